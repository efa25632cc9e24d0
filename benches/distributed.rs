//! Prints how much longer a training step takes among ranks than alone. Run it under `mpirun`.

use std::time::Instant;

use layers_core::prelude::*;

const WARM_UP: usize = 5;
const STEPS: usize = 41;

fn cnn() -> Sequential {
    let block = |inputs, outputs| {
        let conv = Conv2d::new(inputs, outputs, 3).padding(1).bias(false);
        sequential![conv, BatchNorm2d::new(outputs), Relu, MaxPool2d::new(2)]
    };
    sequential![block(1, 32), block(32, 64), Flatten, Linear::new(3136, 128), Relu, Linear::new(128, 10)]
}

fn mlp() -> Sequential {
    sequential![Flatten, Linear::new(784, 1024), Relu, Linear::new(1024, 1024), Relu, Linear::new(1024, 10)]
}

/// The median milliseconds of a trainer's step on this rank. Without a `world`, every rank trains on its own at once.
fn time(mut model: Sequential, batch: usize, world: Option<&World>) -> Result<f64> {
    let sample = (Tensor::rand([batch, 1, 28, 28])?, Tensor::from_vec(vec![0_i64; batch], [batch])?);
    let (batches, mut ends) =
        (InMemory::new(vec![sample; (WARM_UP + STEPS) * world.map_or(1, World::size)]), Vec::new());
    let trainer = Trainer::new(&mut model, AdamW::new(1e-5), batches, |model, (x, y)| {
        cross_entropy(&model.call(x)?, y)
    });
    let trainer = trainer.quiet(true).on_step(|_| {
        ends.push(Instant::now());
        Ok(())
    });
    world.into_iter().fold(trainer, Trainer::distributed).fit()?;
    let mut times: Vec<_> = ends[WARM_UP - 1..].windows(2).map(|it| it[1] - it[0]).collect();
    times.sort();
    Ok(times[STEPS / 2].as_secs_f64() * 1e3)
}

fn main() -> Result<()> {
    let world = World::init()?;
    for (name, model, batch) in [("CNN", cnn(), 64), ("MLP", mlp(), 64), ("MLP", mlp(), 512)] {
        let time = |among| {
            seed(0);
            world.mean(time(model.duplicate(), batch, among)?, 1)
        };
        let (alone, together) = (time(None)?, time(Some(&world))?);
        if world.rank() == 0 {
            println!(
                "{name}, {} parameters, {} ranks at batch {batch}: step {together:.1} ms, alone {alone:.1} ms, communication {:.0}%",
                model.parameter_count(),
                world.size(),
                100.0 * (1.0 - alone / together)
            );
        }
    }
    Ok(())
}
