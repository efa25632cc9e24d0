//! Ranks sentences by their meaning with MiniLM, or fine-tunes it on pairs of your own.

#[path = "../models/bert.rs"]
mod bert;
mod files;
mod text;
mod tuning;

use std::path::{Path, PathBuf};

use bert::Bert;
use clap::Parser;
use layers_core::prelude::*;
use serde_json::json;
use tokenizers::Tokenizer;
use tuning::Tuning;

/// What cosines are multiplied by to make logits.
const SHARPNESS: f64 = 20.0;

/// Ranks sentences by their meaning with MiniLM, or fine-tunes it on pairs of your own.
#[derive(Parser)]
struct Arguments {
    /// A name on huggingface.co, or a folder with config.json, tokenizer.json and model.safetensors
    #[arg(long, global = true, default_value = "sentence-transformers/all-MiniLM-L6-v2")]
    model: String,
    #[command(subcommand)]
    job: Job,
}

#[derive(clap::Subcommand)]
enum Job {
    /// Prints the sentences with their cosine similarity to the query, the nearest first
    Rank {
        /// What to look for
        query: String,
        /// Texts longer than the tokenizer's limit, 128 tokens for MiniLM, are cut there
        #[arg(required = true)]
        sentences: Vec<String>,
    },
    /// Trains each query to be nearer to its own answer than to the others in its batch
    Tune {
        /// A text file with a query, a tab and its answer on each line. It has no header, and quotes are text
        pairs: PathBuf,
        #[command(flatten)]
        tuning: Tuning,
    },
}

fn main() -> Result<()> {
    let Arguments { model: source, job } = Arguments::parse();
    if let Job::Tune { tuning, .. } = &job {
        tuning.prepare(&source, &[files::CONFIG, text::TOKENIZER])?;
    }
    let required = json!({"model_type": "bert", "hidden_act": "gelu", "position_embedding_type": "absolute", "is_decoder": false });
    let mut model = Bert::new(&files::config(&source, &required)?);
    model.load_weights_with(Hub::new(&source).weights()?, &Bert::load_options())?;
    let tokenizer = text::tokenizer(&source)?;
    match job {
        Job::Rank { query, sentences } => rank(model, &tokenizer, query, &sentences),
        Job::Tune { pairs, tuning } => tune(model, &tokenizer, &pairs, &tuning),
    }
}

/// The cosine of each query with each answer.
fn similarities(
    model: &Bert,
    tokenizer: &Tokenizer,
    queries: &[String],
    answers: &[String],
) -> Result<Tensor> {
    let embed = |texts| text::encode(tokenizer, texts).and_then(|(ids, mask)| model.embed(&ids, &mask));
    embed(queries)?.matmul(&embed(answers)?.t()?)
}

fn rank(mut model: Bert, tokenizer: &Tokenizer, query: String, sentences: &[String]) -> Result<()> {
    model.eval();
    let (scores, order) = similarities(&model, tokenizer, &[query], sentences)?.sort(-1, true)?;
    for (score, index) in scores.to_vec::<f32>()?.into_iter().zip(order.to_vec::<i64>()?) {
        println!("{score:6.3}  {}", sentences[index as usize]);
    }
    Ok(())
}

fn tune(mut model: Bert, tokenizer: &Tokenizer, pairs: &Path, tuning: &Tuning) -> Result<()> {
    let pairs = read_pairs(pairs).map_err(|error| error.context("cannot read the pairs"))?;
    if pairs.len().min(tuning.batch_size) < 2 {
        return Err(Error::other(
            "a batch needs at least two pairs, so that there is a wrong answer to avoid",
        ));
    }
    let batches = InMemory::new(pairs).shuffle(tuning.seed).batch(tuning.batch_size);
    tuning.run(&mut model, batches, |model, batch| {
        let (queries, answers): (Vec<_>, Vec<_>) = batch.iter().cloned().unzip();
        let logits = (similarities(model, tokenizer, &queries, &answers)? * SHARPNESS)?;
        cross_entropy(&logits, &Tensor::arange(batch.len())?)
    })?;
    model.save_weights(tuning.output.join(tuning::WEIGHTS))
}

fn read_pairs(path: &Path) -> Result<Vec<(String, String)>> {
    let pair = |(number, line): (usize, &str)| match line
        .trim()
        .split('\t')
        .map(str::trim)
        .collect::<Vec<_>>()[..]
    {
        [query, answer] if !query.is_empty() && !answer.is_empty() => Ok((query.into(), answer.into())),
        _ => Err(Error::other(format!(
            "line {number} of {} is not two texts with a tab between",
            path.display()
        ))),
    };
    let text = files::read_text(path)?.replace("\r\n", "\n");
    (1..).zip(text.split(['\n', '\r'])).filter(|(_, line)| !line.trim().is_empty()).map(pair).collect()
}
