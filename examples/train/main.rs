//! Defines a classifier, trains it, saves it, and tests the model that is rebuilt from the file.

mod data;
mod mlp;
mod options;
mod predict;

use std::path::Path;
use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use layers_core::prelude::*;
use options::{Command, Options};

/// `chain` writes `forward`, which calls each field in turn.
#[derive(Cell)]
#[cell(chain)]
struct Cnn {
    features: Sequential,
    head: Sequential,
    init_args: InitArgs,
}

impl Cnn {
    #[cell_init]
    fn new(channels: usize, height: usize, width: usize, classes: usize) -> Result<Self> {
        let features = sequential![block(32), block(64), Flatten];
        let head = sequential![Linear::lazy(128), Relu, Linear::lazy(classes)];
        let mut cnn = Self { features, head, init_args };
        cnn.build(&Tensor::symbolic(shape!["n", channels, height, width]))?;
        Ok(cnn)
    }
}

/// Halves the height and the width.
fn block(channels: usize) -> Sequential {
    sequential![
        conv: Conv2d::lazy(channels, 3).padding(1).bias(false),
        norm: BatchNorm2d::lazy(),
        act: Relu,
        pool: MaxPool2d::new(2).ceil_mode(true),
    ]
}

fn score(model: &impl Forward, (inputs, labels): &(Tensor, Tensor)) -> Result<Scores> {
    let logits = model.call(inputs)?;
    Ok(Scores::new(cross_entropy(&logits, labels)?).metric("accuracy", accuracy(&logits, labels)?))
}

fn model_text(given: &str, out: &Path) -> Result<String> {
    if given.trim_end().ends_with(')') && !Path::new(given).is_file() {
        return Ok(given.to_owned());
    }
    data::require_other_file(out, given.as_ref())?;
    std::fs::read_to_string(given)
        .or_else(|error| data::bad(format!("cannot read --model {given} as a file of UTF-8 text: {error}")))
}

fn main() -> ExitCode {
    let (options, flags) = (Options::parse(), Options::command());
    let (result, flags) = match &options.command {
        Some(Command::Predict(predict)) => {
            (predict::run(predict), flags.find_subcommand("predict").unwrap_or(&flags))
        }
        None => (train(&options), &flags),
    };
    let Err(error) = result else { return ExitCode::SUCCESS };
    eprintln!("Error: {}", options::in_flags(&error.message(), flags));
    ExitCode::FAILURE
}

fn train(options: &Options) -> Result<()> {
    // Under `mpirun` this program runs as several processes, or ranks, of which the first prints and saves.
    #[cfg(feature = "mpi")]
    let world = World::init()?;
    #[cfg(feature = "mpi")]
    let (rank, ranks) = (world.rank(), world.size());
    #[cfg(not(feature = "mpi"))]
    let (rank, ranks) = (0, 1);
    let text = options.model.as_deref().map(|given| model_text(given, &options.out)).transpose()?;
    let data = data::load(options)?;

    seed(0);
    let mut model: Box<dyn Forward> = match (text, &data.sample_sizes[..]) {
        (Some(text), _) => text.parse()?,
        (None, &[channels, height, width]) => {
            Box::new(Cnn::new(channels, height, width, data.classes.size())?)
        }
        _ => Box::new(mlp::Mlp::for_data(&data.train, data.classes.size())?),
    };

    // A symbolic tensor has a shape but no data, so this computes nothing.
    let input = Tensor::symbolic(data.batch_shape());
    model.build(&input)?;
    data::require_a_score_for_each(&data.classes, &model.call(&input)?)?;
    if rank == 0 {
        println!("{}\n{}", model.cell_init_args(), model.tree());
        println!("{} -> {}", input.shape(), model.call(&input)?.shape());
    }

    model.set_device(options.device)?;
    let epochs = options.epochs.unwrap_or(data.enough_epochs(ranks));
    let steps = epochs.saturating_mul(data.steps_per_epoch(ranks));
    let optimizer = AdamW::new(options.lr).schedule(CosineAnnealingLr::new(steps));
    let trainer = Trainer::new(&mut model, optimizer, data.train, score)
        .validation(data.test.clone())
        .epochs(epochs)
        .folder(options.out.with_added_extension("run"))
        .checkpoint_every(200)
        .resume(options.resume);
    #[cfg(feature = "mpi")]
    let trainer = trainer.distributed(&world);
    trainer.fit()?;
    if rank > 0 {
        return Ok(());
    }
    // With these around it, the file is all that `predict` needs.
    sequential![input: data.input, net: model, classes: data.classes].save(&options.out)?;
    println!("saved {}", options.out.display());

    let mut rebuilt = load_any(&options.out)?;
    println!("test accuracy: {:.2}", evaluate(&mut rebuilt, &data.test, score)?["accuracy"]);
    Ok(())
}
