//! Times every public operation and layer against PyTorch: `cargo bench --bench operations -- --help`.

mod case;
mod coverage;
mod entry;
mod functions;
#[expect(dead_code, reason = "only its model is used here")]
#[path = "../../examples/recipes/graph.rs"]
mod graph;
mod layers;
#[expect(dead_code, reason = "only PyTorch is started here")]
#[path = "../speed/peer.rs"]
mod peer;
mod step;
#[path = "../speed/timing.rs"]
mod timing;

use std::process::ExitCode;
use std::time::{Duration, Instant};

use case::{Case, Layout, Pass, Precision, Size};
use clap::Parser;
use peer::{Outcome, Peer};
use timing::{geometric_mean, median, median_ms};

/// A ratio above this is counted as slow.
const SLOW: f64 = 1.3;

/// Times operations in turns with PyTorch, on the same number of threads, and lists the worst first.
#[derive(Parser)]
struct Options {
    /// Run only the entries with a name that starts with one of these. End one with `/` for a whole name.
    filters: Vec<String>,
    #[arg(long, value_delimiter = ',')]
    dtype: Vec<Precision>,
    #[arg(long, value_delimiter = ',')]
    size: Vec<Size>,
    #[arg(long, value_delimiter = ',')]
    layout: Vec<Layout>,
    #[arg(long, value_delimiter = ',')]
    pass: Vec<Pass>,
    /// How many combinations of those four each entry is run with.
    #[arg(long, default_value_t = 4)]
    samples: usize,
    /// Chooses the samples.
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// Run every combination.
    #[arg(long, conflicts_with_all = ["samples", "seed"])]
    all: bool,
    /// Turns that each framework gets.
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// The length of a turn. With 0, each case runs once, by default at the small size, to show that it works.
    #[arg(long, default_value_t = 0.006)]
    seconds: f64,
    #[arg(long, default_value_t = layers_core::num_threads())]
    threads: usize,
    /// How many of the worst cases to list. The default is all.
    #[arg(long)]
    worst: Option<usize>,
    /// Passed by `cargo bench`, and not by `cargo test --benches`.
    #[arg(long, hide = true)]
    bench: bool,
}

impl Options {
    fn wants_entry(&self, label: &str) -> bool {
        let starts = |name: &str| self.filters.iter().any(|it| format!("{name}/").starts_with(it));
        self.filters.is_empty() || label.split(' ').any(starts)
    }

    fn wants(&self, case: &Case) -> bool {
        fn allows<T: PartialEq>(list: &[T], value: &T) -> bool {
            list.is_empty() || list.contains(value)
        }
        let sizes = if self.seconds == 0.0 && self.size.is_empty() { &[Size::Small] } else { &self.size[..] };
        allows(&self.dtype, &case.dtype)
            && allows(sizes, &case.size)
            && allows(&self.layout, &case.layout)
            && allows(&self.pass, &case.pass)
    }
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
    let entries: Vec<_> = functions::entries().into_iter().chain(layers::entries()).collect();
    coverage::check(&entries)?;
    let mut cases = Vec::new();
    for entry in entries.iter().filter(|entry| options.wants_entry(entry.label)) {
        let wanted = Case::all(entry).into_iter().filter(|case| options.wants(case)).collect();
        cases.extend(if options.all { wanted } else { case::sample(wanted, options.samples, options.seed) });
    }
    if cases.is_empty() {
        return Err("no case meets the filters".into());
    }
    layers_core::set_num_threads(options.threads)?;
    let mut pytorch = Peer::python("PyTorch", "operations/pytorch.py", &[], options.threads)?;
    eprintln!("{} cases on {} threads", cases.len(), options.threads);
    let mut timings = Vec::new();
    for case in cases {
        match compare(case, &mut pytorch, options).map_err(|error| format!("{case}: {error}"))? {
            Some(timing) => timings.push(timing),
            None => println!("{case}: PyTorch has no kernel"),
        }
    }
    report(timings, options.worst);
    Ok(())
}

struct Timing<'a> {
    case: Case<'a>,
    ours: f64,
    theirs: f64,
    ratio: f64,
}

fn compare<'a>(case: Case<'a>, pytorch: &mut Peer, options: &Options) -> Outcome<Option<Timing<'a>>> {
    let (mut step, outputs) = step::build(&case)?;
    let answer = pytorch.ask(&case.request().to_string())?;
    if answer == "skip" {
        return Ok(None);
    } else if answer != outputs {
        return Err(format!("Layers gives `{outputs}`, but PyTorch `{answer}`").into());
    }
    let (start, mut turns) = (Instant::now(), Vec::new());
    // A case that takes seconds is timed well enough by one call.
    while turns.len() < options.rounds.into() && (turns.is_empty() || start.elapsed().as_secs_f64() < 1.0) {
        // The previous framework's threads spin for a while after its turn.
        let settle =
            |ms| std::thread::sleep(Duration::from_millis(if options.seconds > 0.0 { ms } else { 0 }));
        settle(8);
        let ours = median_ms(&mut step, options.seconds);
        settle(1);
        turns.push([ours, pytorch.ask(&options.seconds.to_string())?.parse()?]);
    }
    let of = |part: fn(&[f64; 2]) -> f64| median(turns.iter().map(part).collect());
    Ok(Some(Timing { case, ours: of(|it| it[0]), theirs: of(|it| it[1]), ratio: of(|it| it[0] / it[1]) }))
}

fn report(mut timings: Vec<Timing>, worst: Option<usize>) {
    timings.sort_by(|a, b| b.ratio.total_cmp(&a.ratio));
    println!("{:>7} {:>11} {:>11}", "ratio", "Layers, µs", "PyTorch, µs");
    for Timing { case, ours, theirs, ratio } in timings.iter().take(worst.unwrap_or(usize::MAX)) {
        println!("{ratio:7.2} {:11.1} {:11.1}  {case}", ours * 1e3, theirs * 1e3);
    }
    println!(
        "\n{:12} {:>6} {:>15} {:>7} {:>9}",
        "",
        "cases",
        "geometric mean",
        "worst",
        format!("over {SLOW}")
    );
    for group in Case::words().into_iter().chain(["all".into()]) {
        let within = timings.iter().filter(|it| group == "all" || it.case.traits().contains(&group));
        let ratios: Vec<f64> = within.map(|it| it.ratio).collect();
        if let Some(worst) = ratios.first() {
            let (mean, slow) = (geometric_mean(&ratios), ratios.iter().filter(|&&it| it > SLOW).count());
            println!("{group:12} {:6} {mean:15.2} {worst:7.2} {slow:9}", ratios.len());
        }
    }
}
