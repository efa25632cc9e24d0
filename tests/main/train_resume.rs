//! A resumed run must end bit for bit where an unbroken one does.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, fs, thread};

use layers_core::prelude::*;

use crate::checkpoint_support::edit_header;
use crate::data_support::assert_fails;
use crate::optim::weights;
use crate::train::{Batch, batches, net, points, score};

fn shuffled(order: u64) -> Pipeline<Batch> {
    points(28, 3).shuffle(order).batch(4).collate()
}

/// Draws from the thread's random stream.
fn noisy(model: &Sequential, (x, y): &Batch) -> Result<Scores> {
    score(model, &((x + (Tensor::randn(x.shape())? * 0.5)?)?, y.clone()))
}

/// A run with every kind of state, which ends by stopping early. `pass` hears of each point in it.
fn full_run<'a>(
    model: &'a mut Sequential,
    folder: &Path,
    pass: &'a dyn Fn(&str),
) -> Trainer<'a, Sequential, Batch> {
    let optimizer = AdamW::new(0.2).warm_up(3).schedule(ReduceLrOnPlateau::min().patience(1).factor(0.5));
    let loss = |model: &Sequential, batch: &Batch| {
        pass(if model.is_training() { "batch" } else { "validation" });
        noisy(model, batch)
    };
    Trainer::new(model, optimizer, shuffled(1).workers(2), loss)
        .validation(batches(10, 5))
        .epochs(30)
        .early_stopping(4)
        .accumulate(2)
        .clip_norm(1.0)
        .log_every(5)
        .folder(folder)
        .checkpoint_every(3)
        .resume(true)
        .quiet(true)
        .on_step(|_| {
            pass("step");
            Ok(())
        })
        .on_epoch(|run| {
            if run.record().epoch() == 2 {
                run.model().get_mut(0)?.freeze();
                run.optimizer().set_lr(0.1)?;
            }
            pass("epoch");
            Ok(())
        })
}

/// Each file of a folder. Of an event, only what follows its time is kept, and of the journal, which has times too, nothing.
fn contents(folder: &Path) -> Result<Vec<(String, Vec<u8>)>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        let (name, mut bytes) = (path.file_name().unwrap().to_string_lossy().into_owned(), fs::read(&path)?);
        if name.starts_with("events") {
            let file = std::mem::take(&mut bytes);
            let mut rest = &file[..];
            while let Some(length) = rest.first_chunk().map(|it| u64::from_le_bytes(*it) as usize) {
                bytes.extend(&rest[12 + 9..12 + length]);
                rest = &rest[16 + length..];
            }
        } else if name == "history.cbor" {
            bytes.clear();
        }
        files.push((name, bytes));
    }
    files.sort();
    Ok(files)
}

#[track_caller]
fn assert_same_files(folder: &Path, unbroken: &Path) {
    let [found, expected] = [folder, unbroken].map(|folder| contents(folder).unwrap());
    let names = |files: &[(String, Vec<u8>)]| files.iter().map(|it| it.0.clone()).collect::<Vec<_>>();
    assert_eq!(names(&found), names(&expected));
    for (found, expected) in found.iter().zip(&expected) {
        assert!(found == expected, "{} differs", found.0);
    }
}

#[test]
fn a_killed_process_ends_where_an_unbroken_one_does() -> Result<()> {
    // The process to kill is this test again. It names each point, and may wait at one for its end.
    if let (Some(folder), Ok(wait_at)) = (env::var_os("RUN_FOLDER"), env::var("RUN_WAIT_AT")) {
        let pass = |point: &str| {
            println!("\n{point}");
            if point == wait_at {
                thread::sleep(Duration::from_secs(60));
            }
        };
        return full_run(&mut net(0), folder.as_ref(), &pass).fit().map(drop);
    }

    let (unbroken, broken, mut expected) = (tempfile::tempdir()?, tempfile::tempdir()?, net(0));
    let history = full_run(&mut expected, unbroken.path(), &|_| {}).fit()?;
    let last = history.epochs().last().unwrap();
    assert!(
        (7..30).contains(&last.epoch()) && last["lr"] < 0.1,
        "the run should reduce and stop: {history:?}"
    );

    // With a wait the point is exact. Without, the kill races with the saving that follows a step or an epoch.
    let waits = [("batch", 1, None), ("validation", 1, None), ("epoch", 1, None), ("step", 1, None)];
    let races = [
        ("epoch", 1, 0),
        ("batch", 6, 0),
        ("step", 3, 1),
        ("epoch", 1, 3),
        ("validation", 2, 2),
        ("step", 2, 5),
    ];
    for (point, count, delay) in
        waits.into_iter().chain(races.map(|(point, count, ms)| (point, count, Some(ms))))
    {
        let mut child = Command::new(env::current_exe()?)
            .args([
                "--exact",
                "train_resume::a_killed_process_ends_where_an_unbroken_one_does",
                "--nocapture",
            ])
            .env("RUN_FOLDER", broken.path())
            .env("RUN_WAIT_AT", if delay.is_none() { point } else { "" })
            .stdout(Stdio::piped())
            .spawn()?;
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines().map_while(Result::ok);
        let reached = lines.by_ref().filter(|line| line == point).nth(count - 1).is_some();
        thread::sleep(Duration::from_millis(delay.unwrap_or(0)));
        child.kill()?;
        // A process that won its race may have finished the run.
        assert!(
            child.wait()?.code().is_none_or(|code| code == 0) && (reached || delay.is_some()),
            "at {point}"
        );
    }

    // The second time, the run is over already.
    for _ in 0..2 {
        let mut model = net(9);
        assert_eq!(full_run(&mut model, broken.path(), &|_| {}).fit()?, history);
        assert_eq!(weights(&model), weights(&expected));
        assert_same_files(broken.path(), unbroken.path());
    }
    Ok(())
}

#[test]
fn stopping_after_every_step_changes_nothing() -> Result<()> {
    let (unbroken, broken) = (tempfile::tempdir()?, tempfile::tempdir()?);
    let history = full_run(&mut net(0), unbroken.path(), &|_| {}).epochs(4).fit()?;
    for start in 0..=history.epochs()[3].step() {
        let mut model = net(start);
        let stop = |run: &mut layers_core::train::Run<'_, Sequential>| {
            run.stop();
            Ok(())
        };
        full_run(&mut model, broken.path(), &|_| {}).epochs(4).on_step(stop).fit()?;
    }
    assert_same_files(broken.path(), unbroken.path());
    Ok(())
}

#[test]
fn ten_steps_by_hand_equal_five_a_restart_and_five() -> Result<()> {
    let optimizers: [fn() -> Box<dyn Optimizer>; 3] = [
        || Box::new(AdamW::new(0.05).schedule(CosineAnnealingLr::new(10))),
        || Box::new(Sgd::new(0.05).momentum(0.9).schedule(OneCycleLr::new(10))),
        || Box::new(RmsProp::new(0.01).momentum(0.5).centered(true)),
    ];
    for (optimizer, dtype) in optimizers.into_iter().zip([DType::F32, DType::F64, DType::BF16]) {
        let folder = tempfile::tempdir()?;
        let run = |name: &str, random_seed: u64, steps: u64| -> Result<Vec<f64>> {
            let path = folder.path().join(name);
            // The closure cannot be rebuilt, and the optimizer knows only a part of what is saved.
            let (mut models, mut optimizer) = ((net(random_seed), Lambda::new(Tensor::tanh)), optimizer());
            models.set_dtype(dtype)?;
            let mut data = shuffled(1);
            if path.exists() {
                TrainingState::new(&mut models).optimizer(&mut optimizer).data(&mut data).restore(&path)?;
            }
            while optimizer.step_count() < steps {
                let Some((x, y)) = data.next()? else {
                    data.reset()?;
                    continue;
                };
                let x = (&x + Tensor::rand(x.shape())?)?.to_dtype(dtype)?;
                let (_, grads) = models.0.value_and_grad(|model| cross_entropy(&model.call(&x)?, &y))?;
                optimizer.step(&mut models.0, &grads)?;
            }
            TrainingState::new(&mut models).optimizer(&mut optimizer).data(&mut data).save(&path)?;
            Ok(weights(&models))
        };
        let (unbroken, halfway) = (run("unbroken", 0, 10)?, run("broken", 0, 5)?);
        assert_ne!(halfway, unbroken);
        assert_eq!(run("broken", 1, 10)?, unbroken);
    }
    Ok(())
}

#[test]
fn another_run_is_refused_and_nothing_changes() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let fit = |model: &mut Sequential, optimizer: &mut dyn Optimizer, data, accumulate| {
        let trainer = Trainer::new(model, optimizer, data, score).accumulate(accumulate);
        trainer.folder(folder.path()).resume(true).quiet(true).fit()
    };
    fit(&mut net(0), &mut Adam::new(0.1), shuffled(1), 1)?;
    let (saved, mut model, mut adam) = (contents(folder.path())?, net(1), Adam::new(0.1));

    let mut other = net(0);
    other.set(3, Dropout::new(0.5))?;
    assert_fails(
        fit(&mut other, &mut adam, shuffled(1), 1),
        &["latest.safetensors", "another model", "p=0.2", "p=0.5"],
    );
    assert_fails(fit(&mut model, &mut Sgd::new(0.1), shuffled(1), 1), &["another optimizer", "Adam", "Sgd"]);
    assert_fails(fit(&mut model, &mut Adam::new(0.2), shuffled(1), 1), &["`lr` was 0.1 and is now 0.2"]);
    assert_fails(fit(&mut model, &mut adam, shuffled(2), 1), &["training data was", "seed"]);
    let scaled = points(28, 3).map(|(x, y)| Ok(((x * 2)?, y))).shuffle(1).batch(4).collate();
    assert_fails(fit(&mut model, &mut adam, scaled, 1), &["training data", "use the same data"]);
    assert_fails(fit(&mut model, &mut adam, shuffled(1), 2), &["`accumulate` was 1 and is now 2"]);

    let [latest, best] = ["latest", "best"].map(|name| folder.path().join(format!("{name}.safetensors")));
    assert_fails(TrainingState::new(&mut model).restore(&latest), &["numbers of optimizers and datasets"]);
    assert_fails(TrainingState::new(&mut model).restore(best), &["no training state"]);
    assert_fails(
        TrainingState::new(&mut model).optimizer(&mut adam).data(&mut shuffled(2)).restore(&latest),
        &["data position"],
    );
    assert_eq!((weights(&model), adam.step_count()), (weights(&net(1)), 0));
    assert!(contents(folder.path())? == saved);

    let whole = fs::read(&latest)?;
    edit_header(&latest, |header| header["__metadata__"][".extra.training.version"] = "3".into());
    let newer = fs::read(&latest)?;
    let flipped = [&whole[..whole.len() - 1], &[!whole[whole.len() - 1]]].concat();
    for (bytes, cause) in
        [(&newer[..], "format version 3"), (&flipped, "corrupt"), (&whole[..99], "cannot load")]
    {
        fs::write(&latest, bytes)?;
        assert_fails(fit(&mut model, &mut adam, shuffled(1), 1), &[cause]);
        assert_eq!(fs::read(&latest)?, bytes);
    }
    Ok(())
}

/// The file is `latest.safetensors` of `full_run` from `net(0)`, stopped after step 14.
#[test]
fn resumes_from_format_version_1() -> Result<()> {
    let (unbroken, resumed) = (tempfile::tempdir()?, tempfile::tempdir()?);
    let file = PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/train/version-1.safetensors");
    fs::copy(file, resumed.path().join("latest.safetensors"))?;
    let expected = full_run(&mut net(0), unbroken.path(), &|_| {}).epochs(5).fit()?;
    let found = full_run(&mut net(1), resumed.path(), &|_| {}).epochs(5).fit()?;
    assert_eq!(found.epochs().len(), 5);
    // Only nearly, as the file may come from a processor that rounds differently.
    for (found, expected) in found.epochs().iter().zip(expected.epochs()) {
        assert!((found["loss"] - expected["loss"]).abs() < 1e-4, "{found} is not {expected}");
    }
    Ok(())
}
