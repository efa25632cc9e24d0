//! Inference by `compile`, against eager calls and against the dedicated runtimes on our own ONNX export.

#[expect(dead_code, reason = "no file is loaded")]
#[path = "../../examples/models/bert.rs"]
mod bert;
#[path = "../../examples/models/mobilenet.rs"]
mod mobilenet;
#[path = "../../examples/models/resnet.rs"]
mod resnet;
#[path = "../../examples/models/vit.rs"]
mod vit;

use std::process::Command;
use std::time::Duration;

use layers_core::prelude::*;

use crate::Options;
use crate::peer::{Outcome, Peer, resident_memory};
use crate::timing::{Step, geometric_mean, median, median_ms};

const MODELS: [&str; 4] = ["resnet18", "minilm", "vit", "mobilenet"];
const BATCHES: [usize; 2] = [1, 8];
const TOKENS: usize = 128;
/// The most that two outputs may differ by, over the largest of ours.
const TOLERANCE: f64 = 1e-3;

/// What is done with a model, whichever input it takes.
trait Task {
    type Output;

    fn on<In: Tensors>(self, model: impl Forward<In>, input: In) -> Outcome<Self::Output>;
}

/// `name` is a model and a batch, as in `vit-8`. The weights are random.
fn with_model<T: Task>(name: &str, task: T) -> Outcome<T::Output> {
    seed(0);
    let (model, batch) = name.split_once('-').ok_or("a name has a batch")?;
    let batch: usize = batch.parse()?;
    let images = || Tensor::randn([batch, 3, 224, 224]);
    match model {
        "resnet18" => task.on(calibrated(resnet::resnet18(1000)?)?, images()?),
        "mobilenet" => task.on(calibrated(mobilenet::mobilenet_v2(1000)?)?, images()?),
        "vit" => task.on(for_inference(vit::Vit::small(1000)), images()?),
        _ => {
            let ids = (Tensor::rand([batch, TOKENS])? * 30_000)?.to_dtype(DType::I64)?;
            let (mask, types) = (ids.ones_like()?, ids.zeros_like()?);
            task.on(for_inference(minilm()?), (ids, mask, types))
        }
    }
}

fn minilm() -> Outcome<bert::Bert> {
    let config = serde_json::json!({
        "vocab_size": 30522, "hidden_size": 384, "num_hidden_layers": 6, "num_attention_heads": 12,
        "intermediate_size": 1536, "max_position_embeddings": 512, "type_vocab_size": 2, "pad_token_id": 0,
        "layer_norm_eps": 1e-12, "hidden_dropout_prob": 0.1, "attention_probs_dropout_prob": 0.1,
    });
    Ok(bert::Bert::new(&serde_json::from_value(config)?))
}

/// Without running statistics the activations would fade away, and any two outputs would agree.
fn calibrated(net: Sequential) -> Result<Sequential> {
    for _ in 0..60 {
        net.call(&Tensor::randn([2, 3, 64, 64])?)?;
    }
    Ok(for_inference(net))
}

fn for_inference<M: Module>(mut model: M) -> M {
    model.eval();
    model
}

pub fn compare(options: &Options) -> Outcome<()> {
    let names = MODELS.iter().flat_map(|model| BATCHES.map(|batch| format!("{model}-{batch}")));
    let names: Vec<String> = names.filter(|name| options.wants(name)).collect();
    if names.is_empty() {
        return Err(
            format!("no name starts with any of {:?}; the models are {MODELS:?}", options.filters).into()
        );
    }
    let start = |name: &String| Peer::python(name, "speed/runtimes.py", &[name], options.threads);
    let mut runtimes = options.runtimes.iter().map(start).collect::<Outcome<Vec<_>>>()?;
    println!("{} threads; times in ms", options.threads);
    print!("{:12} {:>11} {:>11}", "", "eager", "compiled");
    options.runtimes.iter().for_each(|name| print!(" {name:>11}"));
    println!("  eager and compiled over the fastest runtime; a plan's MiB, over the least");
    let mut ratios = [const { Vec::new() }; 3];
    for name in names {
        let (rounds, least) = with_model(&name, Race { runtimes: &mut runtimes, options })?;
        let column = |of: &dyn Fn(&[f64]) -> f64| median(rounds.iter().map(|round| of(round)).collect());
        let times: Vec<f64> = (0..2 + runtimes.len()).map(|at| column(&|round| round[at])).collect();
        let fastest = (2..times.len()).min_by(|&a, &b| times[a].total_cmp(&times[b])).ok_or("no runtime")?;
        let [eager, compiled] = [0, 1].map(|at| column(&|round| round[at] / round[fastest]));
        print!("{name:12}");
        times.iter().for_each(|time| print!(" {time:11.2}"));
        print!("  {eager:.3} {compiled:.3}");
        ratios[0].push(eager);
        ratios[1].push(compiled);
        if let Some(memory) = memory_in_a_process(&name, options.threads)? {
            print!("  {memory:6.1} {:.2}", memory / least);
            ratios[2].push(memory / least);
        }
        println!();
    }
    let titles = ["eager time", "compiled time", "memory over the weights and the largest two activations"];
    for (title, ratios) in titles.iter().zip(ratios).filter(|(_, ratios)| !ratios.is_empty()) {
        let worst = ratios.iter().copied().fold(0.0, f64::max);
        println!("{title}: geometric mean {:.3}, worst {worst:.3}", geometric_mean(&ratios));
    }
    Ok(())
}

/// Gives each round's times (eager, compiled, the runtimes'), and the least memory in MiB that a plan could need.
struct Race<'a> {
    runtimes: &'a mut [Peer],
    options: &'a Options,
}

impl Task for Race<'_> {
    type Output = (Vec<Vec<f64>>, f64);

    fn on<In: Tensors>(self, model: impl Forward<In>, input: In) -> Outcome<Self::Output> {
        let (Self { runtimes, options }, folder) = (self, tempfile::tempdir()?);
        let (fast, (expected, least)) = (model.compile(&input)?, output_and_least_memory(&model, &input)?);
        let check = |name: &str, output: &Tensor| -> Outcome<()> {
            let difference =
                ((output - &expected)?.abs()?.max(..)? / expected.abs()?.max(..)?)?.item::<f64>()?;
            let agrees = output.shape() == expected.shape() && difference <= TOLERANCE;
            if agrees { Ok(()) } else { Err(format!("{name} differs from eager by {difference:e}").into()) }
        };
        check("the plan", &fast.call(&input)?)?;

        model.export_onnx(&input, folder.path().join("model.onnx"))?;
        let mut inputs = IndexMap::new();
        let copy = input.map_tensors(&mut |it| {
            inputs.insert(inputs.len().to_string(), it.clone());
            it.clone()
        });
        write_tensors(folder.path().join("inputs.safetensors"), &inputs)?;
        for runtime in runtimes.iter_mut() {
            runtime.ask(&format!("load {}", folder.path().display()))?;
            check(&runtime.name, &read_tensors(folder.path().join("output.safetensors"))?["output"])?;
        }

        let mut ours: [Step; 2] = [
            Box::new(move || drop(model.call(&input).expect("it has run before"))),
            Box::new(move || drop(fast.call(&copy).expect("it has run before"))),
        ];
        ours.iter_mut().for_each(|step| step());
        // The previous framework's threads spin for a while after its turn, ONNX Runtime's for longest.
        let settle = || std::thread::sleep(Duration::from_secs_f64(options.seconds.min(0.1)));
        let mut rounds = vec![Vec::new(); options.rounds.into()];
        for times in &mut rounds {
            for step in &mut ours {
                settle();
                times.push(median_ms(step, options.seconds));
            }
            for runtime in runtimes.iter_mut() {
                settle();
                times.push(runtime.ask(&format!("time {}", options.seconds))?.parse()?);
            }
        }
        Ok((rounds, least))
    }
}

/// The memory, in MiB, is that of the weights and of the largest two outputs of layers.
fn output_and_least_memory<In: Tensors>(model: &impl Forward<In>, input: &In) -> Result<(Tensor, f64)> {
    let mib = |it: &Tensor| Ok((it.numel().size()? * it.dtype().size_in_bytes()) as f64 / f64::from(1 << 20));
    let mut activations = Vec::new();
    let note = |_: &str, outputs: &mut [Tensor]| {
        outputs.iter().try_for_each(|it| mib(it).map(|it| activations.push(it)))
    };
    let output = Hooks::new().after("**", note).run(model, || model.call(input))?;
    activations.sort_by(|a, b| b.total_cmp(a));
    let weights = model.state_dict()?.values().map(mib).sum::<Result<f64>>()?;
    Ok((output, weights + activations.iter().take(2).sum::<f64>()))
}

/// `None` where the system does not tell.
fn memory_in_a_process(name: &str, threads: usize) -> Outcome<Option<f64>> {
    let mut command = Command::new(std::env::current_exe()?);
    command.args(["--bench", "--plan-memory", name, "--threads", &threads.to_string()]);
    // Otherwise glibc keeps freed blocks of up to 32 MiB, which would count as the plan's.
    let output = command.env("MALLOC_MMAP_THRESHOLD_", "65536").output()?;
    if !output.status.success() {
        return Err(format!("cannot measure {name}: {}", String::from_utf8_lossy(&output.stderr)).into());
    }
    Ok(String::from_utf8(output.stdout)?.trim().parse().ok())
}

/// Prints by how many MiB this process grows for a plan that has been called, once its model is dropped.
pub fn print_plan_memory(name: &str) -> Outcome<()> {
    if let (Some(before), Some(after)) = (own_memory(), with_model(name, Resident)?) {
        println!("{}", after - before);
    }
    Ok(())
}

fn own_memory() -> Option<f64> {
    resident_memory(std::process::id(), "RssAnon:")
}

struct Resident;

impl Task for Resident {
    type Output = Option<f64>;

    fn on<In: Tensors>(self, model: impl Forward<In>, input: In) -> Outcome<Option<f64>> {
        let fast = model.compile(&input)?;
        drop(model);
        (0..3).try_for_each(|_| fast.call(&input).map(drop))?;
        Ok(own_memory())
    }
}
