//! Mistakes and failures end the job, and it resumes.

use std::fs;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};

use layers_core::data::{from_fn, from_generator};
use layers_core::prelude::*;
use layers_core::train::History;

use crate::job::Job;
use crate::{Batch, assert_near, batches, numbers, parameters, plain, score};

#[test]
fn ranks_that_differ_are_refused() -> Result<()> {
    let job = Job::new(|world, folder, _| {
        let rank = world.rank();
        let refused = |mut model: Sequential, batches, lr, epochs, text: &str| {
            let trainer = Trainer::new(&mut model, Sgd::new(lr), batches, score).epochs(epochs);
            let error = trainer.distributed(world).fit().unwrap_err().to_string();
            assert!(error.contains(text), "{error}");
        };
        let data = || batches(64, 16);
        refused(plain(8 + rank, 0), data(), 0.1, 1, "different fingerprints");
        refused(plain(8 + rank, 0), data(), 0.1, 1, "out_features=9");
        refused(plain(8, 0), data(), 0.1, 1 + rank, "`epochs` is 1 on rank 0, but 2 on rank 1");
        refused(plain(8, 0), data(), 0.1, 1 - rank, "`epochs` must be at least 1");
        refused(plain(8, 0), data(), [0.1, 0.2][rank], 1, "`optimizer` is");
        refused(plain(8, 0), data().shard(2, rank), 0.1, 1, "rank 1 has other training data");
        let readings = AtomicUsize::new(rank * 10);
        let unsteady = from_generator(move |_| {
            let first = readings.fetch_add(1, Ordering::Relaxed) as f64;
            Ok((0..4).map(move |at| Ok((Tensor::full([2, 4], first + f64::from(at))?, Tensor::arange(2)?))))
        });
        refused(plain(8, 0), unsteady.take(4), 0.1, 1, "the same at each reading");
        let batch = move |at: usize| match (at, rank) {
            (2, 1) => Err(Error::other("damaged")),
            _ => Ok((Tensor::ones([2, 4])?, Tensor::arange(2)?)),
        };
        refused(
            plain(8, 0),
            from_fn(40, batch).drop_failed().take(99),
            0.1,
            1,
            "dropped 0 samples on rank 0, but 1",
        );
        let error = world.evaluate(&mut plain(8, 0), &from_fn(40, batch).drop_failed(), score).unwrap_err();
        assert!(error.to_string().contains("dropped 0 samples"), "{error}");

        let mut model = plain(8, 0);
        let trainer = Trainer::new(&mut model, Sgd::new(0.1), data(), score).on_step(|run| {
            run.model().named_parameters().values().take(rank).try_for_each(|it| it.set(&(it.tensor()? * 2)?))
        });
        assert!(trainer.distributed(world).fit().unwrap_err().to_string().contains("`0.weight` differs"));

        let error = world.average(&model, &mut Gradients::default(), 1).unwrap_err();
        assert!(error.to_string().contains("call `broadcast`"), "{error}");
        let error = world.evaluate(&mut model, &data().shard(2, rank), score).unwrap_err();
        assert!(error.to_string().contains("rank 1 has other data"), "{error}");
        let saved = TrainingState::new(&mut model).distributed(world).save(folder.join("diverged"));
        for error in [saved.unwrap_err(), world.evaluate(&mut model, &data(), score).unwrap_err()] {
            assert!(error.to_string().contains("`0.weight` differs"), "{error}");
        }

        let trainer = Trainer::new(&mut model, Sgd::new(0.1), data(), score).on_step(|run| {
            run.stop();
            run.optimizer().set_lr([0.1, 0.2][rank])
        });
        assert!(trainer.distributed(world).fit().unwrap_err().to_string().contains("0.2 on rank 1"));

        let error = if rank == 0 { world.any(true).map(drop) } else { world.mean(1.0, 1).map(drop) };
        assert!(error.unwrap_err().to_string().contains("rank 0 is in `any`, but rank 1 is in `mean`"));
        let error = world.average(&model, &mut Gradients::default(), 0).unwrap_err();
        assert!(error.to_string().contains("all gave 0"));
        let error =
            TrainingState::new(&mut model).distributed(world).restore(folder.join("absent")).unwrap_err();
        assert!(error.to_string().contains("absent"), "{error}");

        if rank == 1 {
            model.freeze();
        }
        assert!(world.broadcast(&mut model).unwrap_err().to_string().contains("frozen on only some ranks"));
        Ok(())
    })?;
    job.run(2, "")?.succeeds();
    Ok(())
}

#[test]
fn a_rank_that_leaves_a_loop_by_hand_ends_the_job() -> Result<()> {
    let job = Job::new(|world, _, _| match world.rank() {
        1 => Err(Error::other("the disk is gone")),
        _ => world.any(true).map(drop),
    })?;
    job.run(2, "")?.fails_with("the disk is gone").fails_with("rank 1 has left the job");
    Ok(())
}

#[test]
fn a_failure_has_its_kind_and_advice_on_every_rank() -> Result<()> {
    let job = Job::new(|world, folder, _| {
        let fail = || Linear::new(4, 1).call(&Tensor::ones([4 + world.rank()])?).map(drop);
        let error = noisy_run(world, folder, fail).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Shape);
        assert_eq!(error.location().map(|it| it.file()), Some(file!()));
        assert_eq!(error.message().matches("(at step 8, epoch 2)").count(), 1, "{error}");
        assert!(error.message().ends_with("`Linear::lazy` and call `build`"), "{error}");
        Ok(())
    })?;
    job.run(2, "")?.succeeds();
    Ok(())
}

/// Three epochs of five steps, with every kind of random number. Only rank 0's folder is the real one.
fn noisy_run(world: &World, folder: &Path, mut at_step_8: impl FnMut() -> Result<()>) -> Result<History> {
    seed(0);
    let mut model = sequential![Linear::new(4, 8), BatchNorm1d::new(8), Dropout::new(0.3), Linear::new(8, 3)];
    let loss =
        |model: &Sequential, (x, y): &Batch| score(model, &((x + Tensor::randn(x.shape())?)?, y.clone()));
    Trainer::new(&mut model, AdamW::new(0.01), batches(70, 8), loss)
        .validation(batches(24, 8))
        .epochs(3)
        .folder(if world.rank() == 0 { folder.into() } else { folder.join("elsewhere") })
        .checkpoint_every(3)
        .resume(true)
        .on_step(|run| if run.record().step() == 8 { at_step_8() } else { Ok(()) })
        .distributed(world)
        .fit()
}

#[test]
fn a_failure_on_one_rank_ends_the_job_and_it_resumes_exactly() -> Result<()> {
    let job = Job::new(|world, folder, stage| {
        let (run, failure) = stage.split_once(' ').unwrap_or((stage, ""));
        let fail = || match (failure, world.rank()) {
            ("error", 1) => Err(Error::other("a bad sample")),
            ("panic", 1) => panic!("a bad index"),
            ("kill", 1) => {
                std::process::Command::new("sh").args(["-c", "kill -KILL $PPID"]).status()?;
                unreachable!("this process was killed")
            }
            _ => Ok(()),
        };
        noisy_run(world, &folder.join(run), fail).map(drop)
    })?;
    job.run(2, "unbroken")?.succeeds();
    job.run(2, "broken error")?.fails_with("rank 1 failed: a bad sample (at step 8, epoch 2)\n");
    job.run(2, "broken panic")?.fails_with("a bad index").fails_with("at step 6");
    job.run(2, "broken kill")?.fails_with("signal 9");
    job.run(3, "broken")?.fails_with("its number of ranks is 2, but this run's is 3");
    job.run_without_mpirun("broken")?.fails_with("its number of ranks is 2, but this run's is 1");
    assert!(job.run(2, "broken")?.succeeds().printed.contains("at step 6"));

    for file in ["best.safetensors", "latest.safetensors", "history.csv"] {
        let read = |run| fs::read(job.folder().join(run).join(file));
        assert!(read("broken")? == read("unbroken")?, "{file} differs");
    }
    assert!(!job.folder().join("broken/elsewhere").exists());
    Ok(())
}

#[test]
fn resumes_two_ranks_from_format_version_1() -> Result<()> {
    let job = Job::new(|world, folder, _| {
        let losses = |run| -> Result<Vec<f64>> {
            Ok(noisy_run(world, &folder.join(run), || Ok(()))?.epochs().iter().map(|it| it["loss"]).collect())
        };
        // Only nearly, as the file may come from a processor that rounds differently.
        assert_near(&losses("kept")?, &losses("unbroken")?, 1e-4);
        Ok(())
    })?;
    let file =
        Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/train/version-1-two-ranks.safetensors");
    fs::create_dir(job.folder().join("kept"))?;
    fs::copy(file, job.folder().join("kept/latest.safetensors"))?;
    assert!(job.run(2, "")?.succeeds().printed.contains("at step 6"));
    Ok(())
}

#[test]
fn a_loop_by_hand_restores_each_ranks_own_state() -> Result<()> {
    let job = Job::new(|world, folder, _| {
        let (mut model, path) = ((plain(8, 0), Dropout::new(0.5)), folder.join("state"));
        world.broadcast(&mut model)?;
        let mut own = batches(64, 8).shard(world.size(), world.rank());
        own.next()?;
        TrainingState::new(&mut model).data(&mut own).distributed(world).save(&path)?;
        let mut draws = Vec::new();
        for _ in 0..2 {
            let (x, _) = own.next()?.expect("there are four batches");
            draws.push((numbers([model.1.call(&x), Tensor::rand([4])])?, parameters(&model)?));
            TrainingState::new(&mut model).data(&mut own).distributed(world).restore(&path)?;
        }
        assert_eq!(draws[0], draws[1]);
        Ok(())
    })?;
    job.run(2, "")?.succeeds();
    Ok(())
}
