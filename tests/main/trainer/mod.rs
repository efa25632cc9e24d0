//! What a trainer is open to: metrics, rules and schedules of the user's, several optimizers, averages and precisions.

mod history;
mod metrics;
mod parts;
mod precision;
mod rules;

use std::path::Path;

use layers_core::prelude::*;

use crate::optim::weights;

/// Requires that a run which is stopped at its fifth step and resumed ends as an unbroken one does. `run` gets a new model,
/// a folder, and the step to stop at.
#[track_caller]
fn assert_resumes<M: Module>(new: fn() -> M, run: impl Fn(&mut M, &Path, u64) -> Result<()>) -> Result<()> {
    let (folders, mut ends) = ([tempfile::tempdir()?, tempfile::tempdir()?], Vec::new());
    for (folder, stops) in folders.iter().zip([&[0][..], &[5, 0]]) {
        for &stop in stops {
            let mut model = new();
            run(&mut model, folder.path(), stop)?;
            ends.push((weights(&model), std::fs::read(folder.path().join("latest.safetensors"))?));
        }
    }
    assert!(ends[0].0 != ends[1].0, "it did not stop");
    assert!(ends[0] == ends[2], "the resumed run differs");
    Ok(())
}

fn kept<'a, M: Module, B: Tensors + Send>(
    trainer: Trainer<'a, M, B>,
    folder: &Path,
    stop: u64,
) -> Trainer<'a, M, B> {
    trainer.epochs(3).quiet(true).folder(folder).resume(true).on_step(move |run| {
        if run.record().step() == stop {
            run.stop();
        }
        Ok(())
    })
}
