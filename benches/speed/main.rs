//! Times workloads against PyTorch, and on request Burn and candle: `cargo bench --bench speed -- --help`.

mod compiled;
mod einsum;
mod models;
mod peak;
mod peer;
mod timing;
mod worker;

use std::collections::BTreeMap;
use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;
use layers_core::Device;
use peer::{Outcome, Peer};
use timing::{geometric_mean, median};

/// Each has a name, what the workers are asked to build (see `models.rs`), and the GFLOP of a plain step.
const REFERENCE: [(&str, &str, f64); 5] = [
    ("mlp-train", "mlp train 64 784 320 10", 0.066),
    ("cnn-train", "cnn train 64 28 1 32 64", 1.6),
    ("resnet18-infer", "resnet18 infer 1 224", 3.6),
    ("encoder-infer", "encoder infer 8 128 384 12 1536 6", 23.0),
    ("encoder-train", "encoder train 8 128 384 12 1536 2", 22.0),
];

/// Steps that take second derivatives, and a deep stack to compare with `recompute`.
const DERIVATIVES: [(&str, &str); 3] = [
    ("penalty-mlp", "penalty train 64 784 320 320 1"),
    ("penalty-cnn", "convpenalty train 32 28 1 32 64"),
    ("stack-train", "encoder train 8 256 256 8 1024 12"),
];

/// A family, a batch and sizes. Each is run for both training and inference.
const OTHERS: [(&str, &str); 14] = [
    ("mlp", "37 501 333 77 13"),
    ("mlp", "3 1000 1000 100"),
    ("mlp", "512 1024 1024 1024 10"),
    ("cnn", "17 31 3 19 45"),
    ("cnn", "32 32 3 64 128"),
    ("cnn", "5 67 2 7 11"),
    ("resnet18", "7 65"),
    ("separable", "6 45 40 72 100"),
    ("temporal", "9 301 23 70 5"),
    ("encoder", "3 77 200 5 520 2"),
    ("encoder", "1 700 256 4 1024 1"),
    ("encoder", "33 19 66 3 130 2"),
    ("dropout", "5 90 144 4 400 2"),
    ("lstm", "21 50 150"),
];

/// Times workloads in turns with other frameworks, on the same number of threads.
#[derive(Parser)]
struct Options {
    /// Run only the workloads whose names start with one of these. Those that have no name of their own start with `other`.
    filters: Vec<String>,
    /// What to compare with. `tenfold` is Layers at ten times the batch, `recompute` is Layers with each encoder
    /// layer in a `Recompute`, and `earlier` is Layers at `--commit`.
    #[arg(long, value_delimiter = ',', default_value = "pytorch", value_parser = ["pytorch", "burn", "candle", "tenfold", "recompute", "earlier"])]
    against: Vec<String>,
    #[arg(long, default_value = "HEAD")]
    commit: String,
    /// Turns that each framework gets.
    #[arg(long, default_value_t = 7, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// The length of a turn.
    #[arg(long, default_value_t = 0.3)]
    seconds: f64,
    #[arg(long, default_value_t = layers_core::num_threads())]
    threads: usize,
    /// Where Layers runs: `cpu`, `wgpu` or `cuda`. PyTorch follows it to `cuda`, and is otherwise on the CPU.
    #[arg(long, default_value = "cpu")]
    device: Device,
    /// Instead, time `einsum!` against the same products written by hand.
    #[arg(long, conflicts_with_all = ["filters", "against", "device"])]
    einsum: bool,
    /// Instead, time compiled inference against `--runtimes`. The filters are then of names such as `vit-8`.
    #[arg(long, conflicts_with_all = ["against", "device", "einsum"])]
    compiled: bool,
    #[arg(long, requires = "compiled", value_delimiter = ',', default_value = "onnxruntime,openvino", value_parser = ["onnxruntime", "openvino"])]
    runtimes: Vec<String>,
    #[arg(long, hide = true)]
    plan_memory: Option<String>,
    #[arg(long, hide = true)]
    worker: bool,
    /// Passed by `cargo bench`, and not by `cargo test --benches`.
    #[arg(long, hide = true)]
    bench: bool,
}

impl Options {
    fn wants(&self, name: &str) -> bool {
        self.filters.is_empty() || self.filters.iter().any(|it| name.starts_with(it))
    }
}

fn main() -> ExitCode {
    let options = Options::parse();
    if options.worker {
        worker::serve(|workload| models::build(&workload, options.device).expect("the workload is valid"));
    } else if let Some(Err(error)) = options.bench.then(|| run(&options)) {
        eprintln!("error: {error}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

fn run(options: &Options) -> Outcome<()> {
    layers_core::set_num_threads(options.threads)?;
    if options.einsum {
        return Ok(einsum::compare(options.rounds, options.seconds)?);
    } else if options.compiled {
        return compiled::compare(options);
    } else if let Some(name) = &options.plan_memory {
        return compiled::print_plan_memory(name);
    }
    let mut workloads: Vec<_> =
        REFERENCE.map(|(name, request, work)| (name.to_owned(), request.to_owned(), Some(work))).into();
    workloads.extend(DERIVATIVES.map(|(name, request)| (name.to_owned(), request.to_owned(), None)));
    for mode in ["train", "infer"] {
        workloads.extend(OTHERS.map(|(family, sizes)| {
            (
                format!("other-{family}-{mode}-{}", sizes.replace(' ', "x")),
                format!("{family} {mode} {sizes}"),
                None,
            )
        }));
    }
    workloads.retain(|(name, ..)| options.wants(name));
    if workloads.is_empty() {
        return Err(format!("no workload's name starts with any of {:?}", options.filters).into());
    }
    options.against.iter().try_for_each(|name| Peer::build(name, &options.commit))?;
    layers_core::Tensor::scalar(0_f32).to_device(options.device)?;
    if options.device != Device::Cpu {
        println!("on {}; the peak and the memory are still the CPU's", options.device);
    }
    let peak = peak::measure(options.threads);
    println!("{} threads, multiply-add peak {peak:.0} GFLOP/s", options.threads);
    println!(
        "{:42} {:>9} {:>5} {:>5}  against: ms, MiB, our time over its (least-most)",
        "", "ms", "MiB", "peak"
    );

    // PyTorch takes seconds to start, so one process serves all workloads, and its memory is not shown.
    let wanted = options.against.iter().any(|name| name == "pytorch");
    let mut pytorch = wanted.then(|| Peer::start("pytorch", options.threads, options.device)).transpose()?;
    let mut ratios_by_kind = BTreeMap::<String, Vec<f64>>::new();
    for (name, request, work) in workloads {
        let names = ["layers"]
            .into_iter()
            .chain(options.against.iter().map(String::as_str))
            .filter(|&it| it != "pytorch");
        let mut fresh = names
            .map(|name| Peer::start(name, options.threads, options.device))
            .collect::<Outcome<Vec<_>>>()?;
        let turns = take_turns(fresh.iter_mut().chain(&mut pytorch), &request, options)?;
        let ours = median(turns[0].times.clone());
        let share = work.map_or("".into(), |work| format!("{:.0}%", work / ours * 1e5 / peak));
        let mib = |memory: Option<f64>| memory.map_or("-".into(), |mib| format!("{mib:.0}"));
        print!("{name:42} {ours:9.3} {:>5} {share:>5}", mib(turns[0].memory));
        let kind = match name.starts_with("other") {
            true => Some(if request.contains("train") { "other training" } else { "other inference" }),
            false => work.map(|_| "reference"),
        };
        for Turns { name, times, memory } in &turns[1..] {
            let ratios: Vec<f64> =
                turns[0].times.iter().zip(times).map(|(ours, theirs)| ours / theirs).collect();
            let (least, most) = ratios.iter().fold((f64::MAX, 0.0), |(a, b), it| (it.min(a), it.max(b)));
            let ratio = median(ratios);
            print!(
                "  {name}: {:9.3} {:>4} {ratio:.3} ({least:.3}-{most:.3})",
                median(times.clone()),
                mib(*memory)
            );
            let of_memory = turns[0].memory.zip(*memory).map(|(ours, theirs)| ours / theirs);
            for (what, ratio) in [("time", Some(ratio)), ("memory", of_memory)] {
                if let Some((kind, ratio)) = kind.zip(ratio) {
                    ratios_by_kind
                        .entry(format!("{kind} workloads, {what} over {name}"))
                        .or_default()
                        .push(ratio);
                }
            }
        }
        println!();
    }
    for (kind, ratios) in ratios_by_kind {
        let mean = geometric_mean(&ratios);
        let worst = ratios.iter().copied().fold(0.0, f64::max);
        println!("{} {kind}: geometric mean {mean:.3}, worst {worst:.3}", ratios.len());
    }
    Ok(())
}

/// What one framework took in each round.
struct Turns {
    name: String,
    times: Vec<f64>,
    memory: Option<f64>,
}

fn take_turns<'a>(
    peers: impl Iterator<Item = &'a mut Peer>,
    request: &str,
    options: &Options,
) -> Outcome<Vec<Turns>> {
    let mut ready = Vec::new();
    for peer in peers {
        let mut words: Vec<String> = request.split(' ').map(String::from).collect();
        if peer.name == "tenfold" {
            words[2].push('0');
        } else if peer.name == "recompute" {
            words[0].insert_str(0, "recomputed-");
        }
        if peer.ask(&words.join(" "))? == "ready" {
            ready.push((peer, Vec::new()));
        }
    }
    for _ in 0..options.rounds {
        for (peer, times) in &mut ready {
            // The previous framework's threads spin for a while after its turn.
            std::thread::sleep(Duration::from_millis(20));
            times.push(peer.ask(&format!("time {}", options.seconds))?.parse()?);
        }
    }
    let finish = |(peer, times): (&mut Peer, _)| {
        let memory = peer.peak_memory().filter(|_| peer.name != "pytorch");
        Turns { name: peer.name.clone(), times, memory }
    };
    Ok(ready.into_iter().map(finish).collect())
}
