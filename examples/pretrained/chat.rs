//! Chats with SmolLM2, or with another Llama-style model.

#[expect(dead_code, reason = "`llama_config` checks the configuration")]
mod files;
mod language;
#[path = "../models/llama.rs"]
mod llama;
#[path = "../models/llama_config.rs"]
mod llama_config;
mod template;

use std::io::{IsTerminal, Write};
use std::path::PathBuf;

use clap::Parser;
use layers_core::prelude::*;
use template::{Message, Template};

/// Chats with SmolLM2, or with another Llama-style model. Each line of input is a message.
#[derive(Parser)]
struct Arguments {
    #[command(flatten)]
    source: language::Source,
    /// A folder with a LoRA adapter, from the `lora` example or from PEFT
    #[arg(long)]
    adapter: Option<PathBuf>,
    /// What the model is told before the conversation, in place of its template's default
    #[arg(long)]
    system: Option<String>,
    /// The most tokens in a reply
    #[arg(long, default_value_t = 512)]
    tokens: usize,
    /// 0 always takes the likeliest token, and 1 samples from the model's distribution
    #[arg(long, default_value_t = 0.2)]
    temperature: f64,
    /// Keeps so many of the likeliest tokens, or with 0 all
    #[arg(long, default_value_t = 50)]
    top_k: usize,
    /// Keeps the likeliest tokens whose probabilities add up to this
    #[arg(long, default_value_t = 0.9)]
    top_p: f64,
    /// Keeps the tokens that are at least this many times as likely as the likeliest
    #[arg(long, default_value_t = 0.0)]
    min_p: f64,
    /// Above 1, makes tokens that have occurred less likely
    #[arg(long, default_value_t = 1.0)]
    repetition_penalty: f64,
    /// Makes sampling repeatable
    #[arg(long)]
    seed: Option<u64>,
}

fn main() -> Result<()> {
    let options = Arguments::parse();
    options.seed.into_iter().for_each(seed);
    let sampler = Sampler::new().temperature(options.temperature).top_k(options.top_k).top_p(options.top_p);
    let sampler = sampler.min_p(options.min_p).repetition_penalty(options.repetition_penalty);
    // A bad option shows before the model loads.
    sampler.probabilities(&Tensor::zeros([1])?, &[])?;
    let (mut model, tokenizer, context) = options.source.open()?;
    options.adapter.iter().try_for_each(|folder| model.load_lora(folder))?;
    let template = Template::of(&options.source.hub(), &tokenizer)?;

    let mut messages = Vec::from_iter(options.system.map(|content| Message { role: "system", content }));
    let (mut caches, mut cached, mut out) = (model.caches(DType::BF16), Vec::new(), std::io::stdout());
    while let Some(content) = next_message()? {
        messages.push(Message { role: "user", content });
        let prompt = template.prompt(&messages, &tokenizer)?;
        if prompt.len() >= context {
            return Err(Error::other(format!(
                "the conversation's {} tokens fill the model's {context}",
                prompt.len()
            )));
        }
        // The caches keep what this prompt shares with the tokens that they have read, unless a sliding window has moved on.
        let shared = cached
            .iter()
            .zip(&prompt)
            .take_while(|(a, b)| a == b)
            .count()
            .min(prompt.len().saturating_sub(1));
        let kept: Result<_> = caches.iter().map(|it: &KvCache| it.truncate(shared)).collect();
        cached.truncate(if kept.is_ok() { shared } else { 0 });
        caches = kept.unwrap_or_else(|_| model.caches(DType::BF16));

        let generation = Generation::new(vec![prompt.clone()], options.tokens.min(context - prompt.len()))
            .cached(cached.len());
        let tokens = generation.sampler(sampler.clone()).stop_at(template.stops.clone()).run_cached(
            &mut caches,
            |batch, caches| {
                cached.extend(batch.ids.to_vec::<u32>()?);
                model.next_logits(batch, caches)
            },
        );
        let (mut reply, mut decoder) = (String::new(), tokenizer.decode_stream(true));
        for token in tokens {
            let text = decoder.step(token?.id).map_err(Error::other)?.unwrap_or_default();
            write!(out, "{}", text.replace(|it: char| it.is_control() && !it.is_whitespace(), ""))?;
            out.flush()?;
            reply += &text;
        }
        writeln!(out)?;
        messages.push(Message { role: "assistant", content: reply });
    }
    Ok(())
}

/// The next line of input that is not blank.
fn next_message() -> Result<Option<String>> {
    let ask = || {
        if std::io::stdin().is_terminal() {
            eprint!("> ")
        }
    };
    ask();
    for line in std::io::stdin().lines() {
        match line?.trim_start_matches('\u{feff}').trim() {
            "" => ask(),
            message => return Ok(Some(message.into())),
        }
    }
    Ok(None)
}
