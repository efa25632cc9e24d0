//! Times a Llama-style model against llama.cpp, PyTorch and PEFT: `cargo bench --bench language -- --help`.

mod jobs;
#[path = "../../examples/models/llama.rs"]
mod llama;
#[path = "../../examples/models/llama_config.rs"]
mod llama_config;
#[expect(dead_code, reason = "only Python is started here")]
#[path = "../speed/peer.rs"]
mod peer;
#[expect(dead_code, reason = "each job times itself")]
#[path = "../speed/timing.rs"]
mod timing;

use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use clap::Parser;
use peer::{Outcome, Peer};
use timing::median;

/// Runs each job in turns with its peer, each in a process of its own, on the same number of threads. `PYTHON` needs
/// transformers, peft and gguf, and llama.cpp's programs must be on the PATH.
#[derive(Parser)]
struct Options {
    /// A folder with the model, in bf16.
    #[arg(long)]
    model: Option<PathBuf>,
    /// Run only the jobs that start with one of these, such as `llama.cpp/decode/Q4_0`.
    filters: Vec<String>,
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    #[arg(long, default_value_t = layers_core::num_threads())]
    threads: usize,
    /// Runs our side of a job, with this folder for the tokens.
    #[arg(long, hide = true)]
    worker: Option<PathBuf>,
    /// Passed by `cargo bench`, and not by `cargo test --benches`.
    #[arg(long, hide = true)]
    bench: bool,
}

/// Each is a peer, a task, the weights' type and a number of tokens.
fn jobs() -> Vec<String> {
    let (stored, mut jobs) = (["bf16", "Q8_0", "Q4_0"], Vec::new());
    let mut add = |task: &str, kinds: &[&str], counts: &[usize]| {
        jobs.extend(
            kinds.iter().flat_map(|kind| counts.iter().map(move |count| format!("{task}/{kind}/{count}"))),
        );
    };
    add("llama.cpp/decode", &stored, &[32, 2048]);
    add("llama.cpp/prompt", &stored, &[512]);
    add("llama.cpp/perplexity", &stored, &[512]);
    add("pytorch/decode", &["f32", "bf16"], &[32, 2048, 8000]);
    add("peft/step", &["f32", "bf16"], &[256]);
    jobs
}

fn main() -> ExitCode {
    let options = Options::parse();
    if let Some(Err(error)) = options.bench.then(|| run(&options)) {
        eprintln!("error: {error}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

fn run(options: &Options) -> Outcome<()> {
    let model = options.model.as_deref().ok_or("give the model's folder with --model")?;
    if let Some(work) = &options.worker {
        layers_core::set_num_threads(options.threads)?;
        return jobs::run(model, work, &options.filters[0]);
    }
    let work = Path::new(env!("CARGO_TARGET_TMPDIR")).join("language");
    let paths = [model, &work].map(|it| it.display().to_string());
    let peer = |job: &str| {
        Peer::python("the peer", "language/peers.py", &[&paths[0], &paths[1]], options.threads)?.ask(job)
    };
    peer("prepare")?;
    println!(
        "{:30} {:>9} {:>9} {:>6} {:>9} {:>9} {:>12}",
        "ms, or perplexity", "Layers", "peer", "ratio", "our MiB", "its MiB", "over stored"
    );
    let is_wanted =
        |job: &&String| options.filters.is_empty() || options.filters.iter().any(|it| job.starts_with(it));
    for job in jobs().iter().filter(is_wanted) {
        let mut rounds = Vec::new();
        for _ in 0..if job.contains("perplexity") { 1 } else { options.rounds } {
            let mut worker = Command::new(std::env::current_exe()?);
            worker.args([
                "--bench",
                job,
                "--model",
                &paths[0],
                "--worker",
                &paths[1],
                "--threads",
                &options.threads.to_string(),
            ]);
            let ours = String::from_utf8(worker.stderr(std::process::Stdio::inherit()).output()?.stdout)?;
            let numbers = format!("{ours} {}", peer(job)?)
                .split_whitespace()
                .map(str::parse)
                .collect::<Result<Vec<f64>, _>>()?;
            let &[ours, peak, stored, theirs, their_peak] = &numbers[..] else {
                return Err(format!("{job} failed").into());
            };
            rounds.push([ours, theirs, ours / theirs, peak, their_peak, peak / stored]);
        }
        let [ours, theirs, ratio, peak, their_peak, excess] =
            std::array::from_fn(|at| median(rounds.iter().map(|it| it[at]).collect()));
        println!("{job:30} {ours:9.3} {theirs:9.3} {ratio:6.3} {peak:9.0} {their_peak:9.0} {excess:12.2}");
    }
    Ok(())
}
