//! Our side of each job. `peers.py` does the same.

use std::path::Path;
use std::time::Instant;

use layers_core::prelude::*;

use crate::llama::Llama;
use crate::peer::{Outcome, resident_memory};
use crate::timing::median;

/// The tokens that are timed after a context.
const DECODED: usize = 32;

/// Prints the job's figure, the peak of memory, and what the weights and the cache take, in MiB.
pub fn run(folder: &Path, work: &Path, job: &str) -> Outcome<()> {
    let [_, task, kind, count] = job.split('/').collect::<Vec<_>>()[..] else {
        return Err("a job has four parts".into());
    };
    let (config, _) =
        crate::llama_config::parse(&serde_json::from_slice(&std::fs::read(folder.join("config.json"))?)?)?;
    let (mut model, count) = (Llama::new(&config)?, count.parse()?);
    let stored = match kind.parse() {
        Ok(kind) => model.quantize("**", kind)?.bytes,
        Err(_) => model.parameter_count() * if kind == "f32" { 4 } else { 2 },
    };
    model.load_weights_with(folder, &LoadOptions::new().keep_dtype(kind != "f32").convert_dtype(true))?;
    let tokens = read_tensors(work.join("tokens.safetensors"))?["tokens"].to_vec::<u32>()?;
    // As the peers keep theirs.
    let cache = if kind == "f32" { DType::F32 } else { DType::F16 };
    let (figure, positions) = match task {
        "decode" => (decode(&model, &tokens, count, cache)?, count + DECODED),
        "prompt" => {
            let mut read = || {
                Generation::new(vec![tokens[..count].to_vec()], 1)
                    .run_cached(model.caches(cache), |it, caches| model.next_logits(it, caches))
                    .try_for_each(|it| it.map(drop))
            };
            (time(&mut read, 3)?, count)
        }
        "perplexity" => (perplexity(&model, &tokens, count)?, 0),
        _ => (tuning_step(model, &tokens[..count])?, 0),
    };
    let cached = 2 * config.layers * config.key_heads * config.head_width * positions * cache.size_in_bytes();
    let peak = resident_memory(std::process::id(), "VmHWM:").unwrap_or(f64::NAN);
    println!("{figure} {peak} {}", (stored + cached) as f64 / f64::from(1 << 20));
    Ok(())
}

/// The median of some steps in milliseconds, after one more.
fn time(step: &mut dyn FnMut() -> Result<()>, count: usize) -> Result<f64> {
    step()?;
    let mut timed = |_| {
        let start = Instant::now();
        step().map(|()| start.elapsed().as_secs_f64() * 1e3)
    };
    Ok(median((0..count).map(&mut timed).collect::<Result<_>>()?))
}

/// The mean for each token, which is what `llama-bench` gives.
fn decode(model: &Llama, tokens: &[u32], context: usize, dtype: DType) -> Result<f64> {
    let generation =
        Generation::new(vec![tokens.iter().copied().cycle().take(context).collect()], 1 + DECODED);
    let mut tokens = generation.run_cached(model.caches(dtype), |it, caches| model.next_logits(it, caches));
    tokens.next().transpose()?;
    let start = Instant::now();
    tokens.try_for_each(|it| it.map(drop))?;
    Ok(start.elapsed().as_secs_f64() * 1e3 / DECODED as f64)
}

/// As `llama-perplexity` has it: of the second half of each whole chunk.
fn perplexity(model: &Llama, tokens: &[u32], length: usize) -> Result<f64> {
    let loss = |chunk: &[u32]| {
        let (ids, scored) = (Tensor::from_vec(chunk.to_vec(), [1, length])?, length / 2 - 1);
        let logits = model.call(&ids)?.squeeze(0)?.narrow(0, length / 2, scored)?;
        cross_entropy(&logits, &ids.squeeze(0)?.narrow(0, length / 2 + 1, scored)?)?.item::<f64>()
    };
    Ok((tokens.chunks_exact(length).map(loss).sum::<Result<f64>>()? / (tokens.len() / length) as f64).exp())
}

/// Two samples, with adapters of rank 8 on every projection.
fn tuning_step(mut model: Llama, tokens: &[u32]) -> Result<f64> {
    let (ids, mut optimizer) = (Tensor::from_vec(tokens.to_vec(), [2, tokens.len() / 2])?, AdamW::new(1e-4));
    model.freeze();
    model.add_lora("**.*_proj", Lora::new(8))?;
    let loss =
        |model: &Llama| cross_entropy(&model.call(&ids)?.flatten(0, 1)?, &ids.roll(-1, 1)?.flatten(0, 1)?);
    time(
        &mut || model.value_and_grad(loss).and_then(|(_, gradients)| optimizer.step(&mut model, &gradients)),
        3,
    )
}
