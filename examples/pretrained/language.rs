//! Opens a Llama-style model, for the examples that chat with it and tune it.

use layers_core::prelude::*;
use tokenizers::Tokenizer;

use super::llama::Llama;
use super::{files, llama_config};

#[derive(clap::Args)]
pub struct Source {
    /// A name on huggingface.co, or a folder with config.json, tokenizer.json and the weights
    #[arg(long, default_value = "HuggingFaceTB/SmolLM2-135M-Instruct")]
    model: String,
    /// A branch, a tag or a commit of that name
    #[arg(long)]
    revision: Option<String>,
    /// Q8_0 or Q4_0, for less memory and more speed
    #[arg(long)]
    quantize: Option<Quantization>,
}

impl Source {
    pub fn hub(&self) -> Hub {
        self.revision.iter().fold(Hub::new(&self.model), Hub::revision)
    }

    /// The model, its tokenizer, and the most tokens that it can read.
    pub fn open(&self) -> Result<(Llama, Tokenizer, usize)> {
        let (hub, path) = (self.hub(), self.hub().file(files::CONFIG)?);
        let (config, context) =
            llama_config::parse(&files::read_json(&path)?).map_err(|error| error.context(path.display()))?;
        let mut model = Llama::new(&config)?;
        if let Some(kind) = self.quantize {
            // The embedding and the head lose too much in four bits.
            model.quantize("model.embed_tokens", Quantization::Q8_0)?;
            model.quantize("lm_head", Quantization::Q8_0)?;
            eprintln!("{}", model.quantize("model.layers.*.*.*_proj.weight", kind)?);
        }
        // Older files hold the rotary embedding's frequencies.
        let options = LoadOptions::new().ignore("**.inv_freq").allow_unmatched(true);
        model.load_weights_with(hub.weights()?, &options.keep_dtype(true))?;
        let mut tokenizer: Tokenizer = files::read_json(&hub.file("tokenizer.json")?)?;
        tokenizer.with_padding(None).with_truncation(None).map_err(Error::other)?;
        Ok((model, tokenizer, context))
    }
}
