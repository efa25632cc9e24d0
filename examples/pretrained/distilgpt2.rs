//! Continues a prompt with distilgpt2, or fine-tunes it on a text of your own.

mod files;
#[path = "../models/gpt2.rs"]
mod gpt2;
mod text;
mod tuning;

use std::io::Write;
use std::path::{Path, PathBuf};

use clap::Parser;
use gpt2::{Config, Gpt2};
use layers_core::prelude::*;
use serde_json::json;
use tokenizers::Tokenizer;
use tuning::Tuning;

const END_OF_TEXT: &str = "<|endoftext|>";
/// The most tokens in one training sample.
const WINDOW: usize = 64;

/// Continues a prompt with distilgpt2, or fine-tunes it on a text of your own.
#[derive(Parser)]
struct Arguments {
    /// A name on huggingface.co, or a folder with config.json, tokenizer.json and model.safetensors
    #[arg(long, global = true, default_value = "distilbert/distilgpt2")]
    model: String,
    #[command(subcommand)]
    job: Job,
}

#[derive(clap::Subcommand)]
enum Job {
    /// Prints the prompt and what follows it
    Generate(Continuation),
    /// Trains the model to predict each next token of a text
    Tune {
        /// A text file in UTF-8
        text: PathBuf,
        #[command(flatten)]
        tuning: Tuning,
    },
}

#[derive(clap::Args)]
struct Continuation {
    /// The text to continue
    prompt: String,
    /// The most tokens to add
    #[arg(long, default_value_t = 40)]
    tokens: usize,
    /// 0 always takes the likeliest token, and 1 samples from the model's distribution
    #[arg(long, default_value_t = 0.0)]
    temperature: f64,
    /// Makes sampling repeatable
    #[arg(long)]
    seed: Option<u64>,
}

fn main() -> Result<()> {
    let Arguments { model: source, job } = Arguments::parse();
    if let Job::Tune { tuning, .. } = &job {
        tuning.prepare(&source, &[files::CONFIG, text::TOKENIZER])?;
    }
    let required = json!({
        "model_type": "gpt2", "activation_function": "gelu_new", "n_inner": null, "scale_attn_weights": true,
        "scale_attn_by_inverse_layer_idx": false, "add_cross_attention": false, "tie_word_embeddings": true,
    });
    let config: Config = files::config(&source, &required)?;
    let mut model = Gpt2::new(&config);
    model.load_weights_with(Hub::new(&source).weights()?, &Gpt2::load_options())?;
    let tokenizer = text::tokenizer(&source)?;
    match job {
        Job::Generate(generation) => generate(model, &tokenizer, config.n_positions, generation),
        Job::Tune { text, tuning } => tune(model, &tokenizer, &text, &tuning),
    }
}

fn generate(mut model: Gpt2, tokenizer: &Tokenizer, context: usize, options: Continuation) -> Result<()> {
    let Continuation { prompt, tokens, temperature, seed: chosen_seed } = options;
    let start = if prompt.is_empty() { END_OF_TEXT } else { &prompt };
    let start: Vec<u32> = text::encode(tokenizer, &[start.into()])?.0.to_vec()?;
    if start.len().saturating_add(tokens) > context {
        let count = start.len();
        return Err(Error::other(format!(
            "the prompt's {count} tokens and {tokens} more exceed the model's {context}"
        )));
    }
    model.eval();
    chosen_seed.into_iter().for_each(seed);
    let generation = Generation::new(vec![start], tokens).sampler(Sampler::new().temperature(temperature));

    let (mut out, mut decoder) = (std::io::stdout(), tokenizer.decode_stream(false));
    write!(out, "{prompt}")?;
    for token in model.generate(generation.stop_at(tokenizer.token_to_id(END_OF_TEXT))) {
        write!(out, "{}", decoder.step(token?).map_err(Error::other)?.unwrap_or_default())?;
        out.flush()?;
    }
    Ok(writeln!(out)?)
}

fn tune(mut model: Gpt2, tokenizer: &Tokenizer, path: &Path, tuning: &Tuning) -> Result<()> {
    let tokens = text::encode(tokenizer, &[files::read_text(path)?])?.0.squeeze(0)?;
    let count = tokens.numel().size()?;
    if count < 2 {
        return Err(Error::other(format!("{} has too little text to learn from", path.display())));
    }
    // The last window overlaps the one before it, so that the end of the text is not left out.
    let length = count.min(WINDOW);
    let window = |start: usize| tokens.narrow(0, start.min(count - length), length);
    let windows = (0..count - 1).step_by(length - 1).map(window).collect::<Result<Vec<_>>>()?;
    let batches = InMemory::new(windows).shuffle(tuning.seed).batch(tuning.batch_size).collate();
    tuning.run(&mut model, batches, Gpt2::loss)?;

    // In the layout of the published file, so that `transformers` reads it too.
    let published = |(key, weight): (String, Tensor)| {
        let is_linear = key.starts_with("h.") && weight.ndims() == 2;
        Ok((format!("transformer.{key}"), if is_linear { weight.t()? } else { weight }))
    };
    let weights = model.state_dict()?.into_iter().map(published).collect::<Result<_>>()?;
    write_tensors(tuning.output.join(tuning::WEIGHTS), &weights)
}
