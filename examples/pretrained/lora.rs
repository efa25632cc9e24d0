//! Tunes SmolLM2, or another Llama-style model, on a text with LoRA.

#[expect(dead_code, reason = "`llama_config` checks the configuration")]
mod files;
mod language;
#[expect(dead_code, reason = "nothing is generated")]
#[path = "../models/llama.rs"]
mod llama;
#[path = "../models/llama_config.rs"]
mod llama_config;

use std::path::PathBuf;

use clap::Parser;
use layers_core::prelude::*;
use llama::Llama;

/// Tunes SmolLM2, or another Llama-style model, on a text with LoRA. The last tenth of the text is held out.
#[derive(Parser)]
struct Arguments {
    /// A text file in UTF-8
    text: PathBuf,
    /// A new folder for the adapter, which `chat --adapter` and PEFT then accept
    #[arg(long, short)]
    output: PathBuf,
    #[command(flatten)]
    source: language::Source,
    /// Passes over the text
    #[arg(long, default_value_t = 3)]
    epochs: usize,
    /// The tokens in each sample
    #[arg(long, default_value_t = 128, value_parser = clap::value_parser!(u16).range(2..))]
    length: u16,
    /// Samples in each step
    #[arg(long, default_value_t = 2)]
    batch_size: usize,
    /// The rank of each adapter
    #[arg(long, default_value_t = 8)]
    rank: usize,
    /// AdamW's learning rate
    #[arg(long, default_value_t = 5e-4)]
    lr: f64,
    /// Sets the order of the samples, and the adapters' first values
    #[arg(long, default_value_t = 0)]
    seed: u64,
}

fn main() -> Result<()> {
    let Arguments { text: path, output, source, epochs, length, batch_size, rank, lr, seed: chosen } =
        Arguments::parse();
    let text = files::read_text(&path)?.replace("\r\n", "\n").replace('\r', "\n");
    if output.join("adapter_config.json").exists() {
        return Err(Error::other(format!("{} holds an adapter; choose another output", output.display())));
    }
    std::fs::create_dir_all(&output).map_err(|error| Error::from(error).context(output.display()))?;
    let (mut model, tokenizer, _) = source.open()?;
    let tokens = tokenizer.encode(text, true).map_err(Error::other)?.get_ids().to_vec();
    if tokens.len() < 20 {
        return Err(Error::other(format!("{} has too little text to learn from", path.display())));
    }
    let (training, held_out) = tokens.split_at(tokens.len() - tokens.len() / 10);
    let training = samples(training, length.into())?.shuffle(chosen).batch(batch_size).collate();
    let mut held_out = samples(held_out, length.into())?.batch(batch_size).collate();

    seed(chosen);
    model.freeze();
    model.add_lora("model.layers.*.*.*_proj.weight", Lora::new(rank).alpha(2.0 * rank as f64))?;
    let before = evaluate(&mut model, &held_out, loss)?["loss"];
    let trainer = Trainer::new(&mut model, AdamW::new(lr), training, loss).validation(&mut held_out);
    // Early stopping ends with the best epoch's weights.
    trainer.epochs(epochs).early_stopping(1).clip_norm(1.0).fit()?;
    println!(
        "held-out loss: {before:.4} before, {:.4} after",
        evaluate(&mut model, &held_out, loss)?["loss"]
    );
    model.save_lora(&output)
}

/// Windows of one length. The last overlaps the one before it, so that the end is not left out.
fn samples(tokens: &[u32], length: usize) -> Result<InMemory<Tensor>> {
    let length = length.min(tokens.len());
    let window = |start: usize| {
        Tensor::from_vec(tokens[start.min(tokens.len() - length)..][..length].to_vec(), [length])
    };
    (0..tokens.len() - 1).step_by(length - 1).map(window).collect::<Result<Vec<_>>>().map(InMemory::new)
}

fn loss(model: &Llama, tokens: &Tensor) -> Result<Tensor> {
    let logits = index!(tokens[:, :-1])?.apply(model)?;
    cross_entropy(&logits.flatten(0, 1)?, &index!(tokens[:, 1:])?.flatten(0, 1)?)
}
