//! Runs, their rates, and resuming them.

use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, OnceLock, mpsc};

use layers_core::data::from_generator;
use layers_core::prelude::*;
use layers_core::train::History;

use crate::checkpoint_support::fixture;
use crate::common::{assert_fails, assert_near};
use crate::optim::weights;
use crate::train::{Batch, batches, net, points, score};

fn trainer<'a>(model: &'a mut Sequential, optimizer: impl Optimizer + 'a) -> Trainer<'a, Sequential, Batch> {
    Trainer::new(model, optimizer, batches(24, 8), score).quiet(true)
}

fn resumable<'a>(model: &'a mut Sequential, folder: &Path, epochs: usize) -> Trainer<'a, Sequential, Batch> {
    trainer(model, AdamW::new(0.05)).folder(folder).resume(true).epochs(epochs)
}

fn two() -> [Param; 2] {
    [(); 2].map(|()| Param::new([1], Init::zeros()))
}

/// Takes a step with gradients of 1, and tells how far each weight went.
fn rates(model: &mut [Param; 2], optimizer: &mut Sgd) -> Result<Vec<f64>> {
    model.set_dtype(DType::F64)?;
    model.reset_parameters();
    let (_, gradients) = model.value_and_grad(|[a, b]| a.tensor()? + b.tensor()?)?;
    optimizer.step(model, &gradients)?;
    Ok(weights(model).iter().map(|it| -it).collect())
}

#[test]
fn the_trainer_reads_each_sample_and_calls_the_loss_once() -> Result<()> {
    #[derive(Cell)]
    struct Cached {
        fc: Linear,
        #[cell(skip, default)]
        table: OnceLock<Tensor>,
    }
    let (sender, receiver) = mpsc::channel();
    (0..10).for_each(|number| sender.send(number).unwrap());
    let (receiver, folder, mut seen) = (Arc::new(Mutex::new(receiver)), tempfile::tempdir()?, Vec::new());
    let stream = from_generator(move |_| {
        let receiver = Arc::clone(&receiver);
        Ok(std::iter::from_fn(move || {
            receiver.lock().unwrap().try_recv().ok().map(|it: i32| Tensor::full([1], it.into()))
        }))
    });
    let mut model = Cached { fc: Linear::new(1, 1), table: OnceLock::new() };
    let loss = |model: &Cached, x: &Tensor| {
        seen.extend(x.to_vec::<f32>()?);
        (model.fc.call(x)? * model.table.get_or_init(|| x.ones_like().unwrap()))?.mean(..)
    };
    Trainer::new(&mut model, Sgd::new(0.1), stream.batch(2).collate(), loss)
        .folder(folder.path())
        .quiet(true)
        .fit()?;
    assert!(seen.into_iter().eq((0..10).map(|it| it as f32)));
    Ok(())
}

#[test]
fn a_mistake_in_the_validation_data_costs_no_epoch() -> Result<()> {
    let (folder, mut model, mut unbroken) = (tempfile::tempdir()?, net(0), net(0));
    let narrow = resumable(&mut model, folder.path(), 2).validation(points(4, 2).batch(4).collate());
    assert_fails(narrow.fit(), &["0: Linear", "[4, 2]", "validation"]);
    let misspelt = resumable(&mut model, folder.path(), 2).validation(batches(4, 4)).maximize("val_acuracy");
    assert_fails(misspelt.fit(), &["did you mean `val_accuracy`"]);

    let mut steps = Vec::new();
    let mended = resumable(&mut model, folder.path(), 2).validation(batches(4, 4)).on_step(|run| {
        steps.push(run.record().step());
        Ok(())
    });
    let expected = trainer(&mut unbroken, AdamW::new(0.05)).validation(batches(4, 4)).epochs(2).fit()?;
    assert_eq!((mended.fit()?, steps), (expected, vec![4, 5, 6]));
    assert_eq!(weights(&model), weights(&unbroken));
    Ok(())
}

#[test]
fn early_stopping_ends_with_the_best_weights() -> Result<()> {
    let folder = tempfile::tempdir()?;
    // The weight goes up by 1 in each epoch, past the validation data's 2. The last run resumes a finished one.
    for (folder, epochs) in [(None, 20), (None, 4), (Some(folder.path()), 20), (Some(folder.path()), 20)] {
        let mut model = Param::new([1], Init::zeros());
        let data = |target: f64| Result::<_>::Ok(InMemory::new([Tensor::full([1], target)?]));
        let loss = |model: &Param, target: &Tensor| l1_loss(&model.tensor()?, target);
        let trainer = Trainer::new(&mut model, Sgd::new(1.0), data(100.0)?, loss).validation(data(2.0)?);
        let trainer = if let Some(folder) = folder { trainer.folder(folder).resume(true) } else { trainer };
        let history = trainer.epochs(epochs).early_stopping(5).quiet(true).fit()?;
        assert_eq!((weights(&model), history.epochs().len()), (vec![2.0], epochs.min(7)));
    }
    Ok(())
}

#[test]
fn set_lr_sets_the_rate_of_the_next_step() -> Result<()> {
    let schedules: [fn(Sgd) -> Sgd; 6] = [
        |it| it,
        |it| it.schedule(StepLr::new(2)),
        |it| it.schedule(CosineAnnealingLr::new(9)),
        |it| it.schedule(OneCycleLr::new(9).cycle_momentum(false)),
        |it| it.schedule(ReduceLrOnPlateau::min().patience(1)),
        |it| it.warm_up(9),
    ];
    for schedule in schedules {
        let optimizer = || schedule(Sgd::new(0.1).group(ParamGroup::new("1").lr(0.01)));
        let (mut model, mut halved, mut plain) = (two(), optimizer(), optimizer());
        for step in 0..6 {
            if step == 3 {
                halved.set_lr(halved.lr() * 0.5)?;
            }
            let expected: Vec<_> =
                rates(&mut model, &mut plain)?.iter().map(|it| it * [1.0, 0.5][step / 3]).collect();
            assert_near("the rates", &rates(&mut model, &mut halved)?, &expected, 1e-15);
            [&mut plain, &mut halved].into_iter().for_each(|it| it.report(1.0));
        }
    }
    Ok(())
}

/// Past the end of its schedule, with a group, and at a rate from `set_lr`.
fn revived(model: &mut [Param; 2]) -> Result<Sgd> {
    let mut optimizer = short_cosine();
    (0..3).try_for_each(|_| rates(model, &mut optimizer).map(drop))?;
    assert_fails(rates(model, &mut optimizer), &["`t_max` is 2", "steps, not epochs", "`set_lr`"]);
    optimizer.set_lr(0.001)?;
    Ok(optimizer)
}

fn short_cosine() -> Sgd {
    Sgd::new(0.1).group(ParamGroup::new("1").lr(0.01)).schedule(CosineAnnealingLr::new(2))
}

#[test]
fn a_rate_that_was_set_is_restored() -> Result<()> {
    let (folder, mut model) = (tempfile::tempdir()?, two());
    let (path, mut optimizer) = (folder.path().join("run.safetensors"), revived(&mut model)?);
    TrainingState::new(&mut model).optimizer(&mut optimizer).save(&path)?;
    for path in [path, fixture(SECOND_FORMAT)] {
        let mut optimizer = short_cosine();
        TrainingState::new(&mut model).optimizer(&mut optimizer).restore(&path)?;
        assert_near("the rates", &rates(&mut model, &mut optimizer)?, &[0.001, 0.0001], 1e-15);
        assert!(std::fs::read(path)?.escape_ascii().to_string().contains(r#"training.version\":\"2"#));
    }
    Ok(())
}

const SECOND_FORMAT: &str = "v2-run.safetensors";

#[test]
#[ignore = "writes a kept file"]
fn write_the_run_of_the_second_format() -> Result<()> {
    assert!(!fixture(SECOND_FORMAT).exists(), "a kept file is never rewritten");
    let mut model = two();
    let mut optimizer = revived(&mut model)?;
    TrainingState::new(&mut model).optimizer(&mut optimizer).save(fixture(SECOND_FORMAT))
}

#[test]
fn a_rate_or_a_schedule_is_not_taken_for_another() -> Result<()> {
    let mut rising = Sgd::new(0.1).warm_up(99);
    assert_fails(rising.set_lr(0.01), &["raise 0.01 to 1.000e0", "`new`"]);
    assert_eq!(rising.lr(), 0.001);
    assert_fails(rates(&mut two(), &mut short_cosine().schedule(StepLr::new(1))), &["called twice"]);
    Ok(())
}

#[test]
fn a_run_with_a_folder_computes_each_sample_once() -> Result<()> {
    let (folder, count) = (tempfile::tempdir()?, Arc::new(AtomicUsize::new(0)));
    let counter = Arc::clone(&count);
    let data = points(24, 3).map(move |it| Ok((counter.fetch_add(1, SeqCst), it).1)).batch(8).collate();
    Trainer::new(&mut net(0), Sgd::new(0.1), data.clone(), score)
        .validation(data)
        .folder(folder.path())
        .quiet(true)
        .fit()?;
    assert_eq!(count.load(SeqCst), 48);
    Ok(())
}

#[test]
fn a_schedule_that_counts_epochs_is_refused_before_the_first_step() -> Result<()> {
    let fit = |mut optimizer: Sgd| {
        let result =
            Trainer::new(&mut net(0), &mut optimizer, batches(32, 2), score).epochs(5).quiet(true).fit();
        assert_eq!(optimizer.step_count(), if result.is_ok() { 80 } else { 0 });
        result
    };
    let sgd = || Sgd::new(0.01);
    assert_fails(
        fit(sgd().schedule(CosineAnnealingLr::new(5))),
        &["`t_max` is 5", "counts steps", "make it 80"],
    );
    assert_fails(fit(sgd().schedule(CosineAnnealingLr::new(5).eta_min(0.001))), &["make it 80"]);
    assert_fails(
        fit(sgd().schedule(OneCycleLr::new(16)).warm_up(10)),
        &["`total_steps` is 16", "make it 70"],
    );
    assert_fails(fit(sgd().schedule(StepLr::new(2))), &["`step_size` is 2", "make it 32"]);
    fit(sgd().schedule(CosineAnnealingLr::new(75)))?;
    fit(sgd().schedule(CosineAnnealingLr::new(40).eta_min(0.001)))?;
    fit(sgd().schedule(StepLr::new(1).gamma(0.99)))?;
    Ok(())
}

/// A share of the optimizer's rate for each step.
#[derive(Debug)]
struct Shares(fn(f64) -> f64);

impl Schedule for Shares {
    fn lr(&self, base_lr: f64, step: u64) -> f64 {
        base_lr * self.0(step as f64)
    }
}

#[test]
fn any_schedule_that_dies_early_is_refused() -> Result<()> {
    let sgd = || Sgd::new(0.01);
    let fit = |optimizer: Sgd, patience| {
        let mut model = net(0);
        let trainer = Trainer::new(&mut model, optimizer, batches(32, 2), score).quiet(true);
        if patience { trainer.epochs(1000).early_stopping(1).fit() } else { trainer.epochs(5).fit() }
    };
    let own_loop = |optimizer: Sgd| {
        let (mut model, mut optimizer) = (two(), optimizer);
        (0..80).try_for_each(|_| rates(&mut model, &mut optimizer).map(drop))
    };
    let linear = || sgd().schedule(Shares(|step| (1.0 - step / 5.0).max(0.0)));
    assert_fails(fit(sgd().schedule(StepLr::new(7)), false), &["`step_size` is 7", "make it 112"]);
    assert_fails(fit(sgd().schedule(StepLr::new(3)), true), &["`step_size` is 3"]);
    assert_fails(fit(sgd().schedule(StepLr::new(1).gamma(0.88)), false), &["make it 16"]);
    fit(sgd().schedule(StepLr::new(1).gamma(1e-5_f64.powf(1.0 / 80.0))), false)?;
    assert_fails(fit(linear(), false), &["steps, not epochs", "after step 5"]);
    assert_fails(own_loop(sgd().schedule(StepLr::new(7))), &["`step_size` is 7", "trains nothing"]);
    assert_fails(own_loop(linear()), &["trains nothing"]);

    let sound: [fn(f64) -> f64; 3] = [
        |step| (1.0 - step / 80.0).max(0.0).powi(3),
        |step| 1e-5 / (step + 1.0).sqrt(),
        |step| f64::from(step % 30.0 < 3.0),
    ];
    for shares in sound {
        fit(sgd().schedule(Shares(shares)), false)?;
        own_loop(sgd().schedule(Shares(shares)))?;
    }
    fit(sgd().schedule(StepLr::new(16)), true)?;
    Ok(())
}

#[test]
fn a_schedule_that_counts_batches_is_refused_unless_the_run_can_go_on() -> Result<()> {
    fn accumulating<'a>(
        model: &'a mut Sequential,
        optimizer: impl Optimizer + 'a,
    ) -> Trainer<'a, Sequential, Batch> {
        Trainer::new(model, optimizer, batches(32, 2), score).accumulate(4).epochs(2).quiet(true)
    }
    let (cycle, folder) = (|steps| Sgd::new(0.01).schedule(OneCycleLr::new(steps)), tempfile::tempdir()?);
    assert_fails(accumulating(&mut net(0), cycle(32)).fit(), &["steps, not batches", "make it 8"]);
    assert_fails(accumulating(&mut net(0), cycle(29).warm_up(3)).fit(), &["make it 5"]);
    accumulating(&mut net(0), cycle(8)).fit()?;
    accumulating(&mut net(0), cycle(100)).fit()?;
    accumulating(&mut net(0), &mut cycle(32)).fit()?;
    for epochs in [2, 8] {
        let mut model = net(0);
        let run = accumulating(&mut model, cycle(32)).folder(folder.path()).resume(true).epochs(epochs);
        assert_eq!(run.fit()?.epochs().len(), epochs);
    }
    Ok(())
}

#[test]
fn another_fit_with_an_average_goes_on_where_the_last_ended() -> Result<()> {
    let fit = |model: &mut Sequential, optimizer: &mut AdamW, epochs| {
        trainer(model, optimizer).ema(Ema::new(0.9)).epochs(epochs).fit().map(|_| weights(model))
    };
    let (mut model, mut optimizer) = (net(0), AdamW::new(0.05));
    let in_parts = [1, 2].map(|epochs| fit(&mut model, &mut optimizer, epochs));
    assert_eq!(in_parts[1].as_ref().ok(), Some(&fit(&mut net(0), &mut AdamW::new(0.05), 3)?));

    let bias = model.submodule::<Param>("4.bias")?;
    bias.set(&Tensor::full([2], 7.0)?)?;
    optimizer.set_lr(0.0)?;
    assert!(fit(&mut model, &mut optimizer, 1)?.windows(2).any(|it| it == [7.0; 2]));
    Ok(())
}

#[test]
fn a_batch_is_skipped_without_calling_the_model() -> Result<()> {
    let skip = || Ok(Scores::new(Tensor::scalar(0_f32)).count(0));
    let fit = |skipped: usize, accumulate| {
        seed(0);
        let (mut model, mut calls) = (sequential![Linear::lazy(2)], 0..);
        let data = InMemory::new(batches(24, 8).epoch().skip(1 - skipped).collect::<Result<Vec<_>>>()?);
        let loss =
            |model: &_, batch: &_| if calls.next() < Some(skipped) { skip() } else { score(model, batch) };
        let trainer = Trainer::new(&mut model, Sgd::new(0.1), data, loss).maximize("accuracy");
        let history = trainer.accumulate(accumulate).quiet(true).fit()?;
        Result::<_>::Ok((weights(&model), history.epochs()[0]["loss"]))
    };
    for accumulate in [1, 3] {
        assert_eq!(fit(1, accumulate)?, fit(0, accumulate)?);
    }

    let (mut model, mut rare, mut calls) = ((net(0), net(1)), Sgd::new(0.1), 1..);
    let history =
        Trainer::new(&mut model, Sgd::new(0.1), batches(48, 8), |model, batch| score(&model.0, batch))
            .then_train("1", &mut rare, |model, batch| match calls.next() {
                Some(3 | 6) => Ok(Scores::new(cross_entropy(&model.1.call(&batch.0)?, &batch.1)?)),
                _ => skip(),
            })
            .quiet(true)
            .fit()?;
    assert_eq!((rare.step_count(), history.epochs()[0].step()), (2, 6));
    assert!(history.epochs()[0]["1_loss"] > 0.0);
    Ok(())
}

#[test]
fn what_the_user_changes_before_resuming_is_honoured() -> Result<()> {
    let (folder, mut model) = (tempfile::tempdir()?, net(0));
    let body = |model: &Sequential| weights(&model.slice(..1));
    model.get_mut(0)?.freeze();
    let start = body(&model);
    resumable(&mut model, folder.path(), 1).fit()?;
    assert_eq!(body(&model), start);

    model.unfreeze();
    resumable(&mut model, folder.path(), 2).fit()?;
    let thawed = body(&model);
    assert_ne!(thawed, start);

    // As a new process would.
    let (mut model, mut optimizer) = (net(1), AdamW::new(0.05));
    model.get_mut(0)?.freeze();
    optimizer.set_lr(0.002)?;
    let history = trainer(&mut model, optimizer).folder(folder.path()).resume(true).epochs(3).fit()?;
    assert_eq!((body(&model), history.epochs()[2]["lr"]), (thawed, 0.002));
    Ok(())
}

/// Its body rests for an epoch. The file `v1-trainer.safetensors` holds step 5 of it.
fn thawing(folder: &Path, stop_at: u64) -> Result<(Vec<f64>, History)> {
    let mut model = net(0);
    model.get_mut(0)?.freeze();
    let trainer = resumable(&mut model, folder, 3).validation(batches(6, 4)).log_every(4);
    let trainer = trainer.on_epoch(|run| {
        run.model().unfreeze();
        Ok(())
    });
    let trainer = trainer.on_step(|run| {
        if run.record().step() == stop_at {
            run.stop();
        }
        Ok(())
    });
    let history = trainer.fit()?;
    Ok((weights(&model), history))
}

#[test]
fn a_run_that_unfreezes_in_a_callback_resumes() -> Result<()> {
    let [unbroken, broken, old] = [(); 3].map(|()| tempfile::tempdir().unwrap());
    let expected = thawing(unbroken.path(), 0)?;
    for stop_at in [2, 5, 7] {
        thawing(broken.path(), stop_at)?;
    }
    assert_eq!(thawing(broken.path(), 0)?, expected);

    std::fs::copy(fixture("v1-trainer.safetensors"), old.path().join("latest.safetensors"))?;
    let numbers = |(weights, history): (Vec<f64>, History)| {
        let records = history.epochs().iter().chain(history.steps());
        records.flat_map(|it| it.iter().map(|(_, score)| score)).chain(weights).collect::<Vec<_>>()
    };
    assert_near("the first format", &numbers(thawing(old.path(), 0)?), &numbers(expected), 1e-5);
    Ok(())
}

#[test]
fn unfreezing_before_a_resume_undoes_what_a_callback_froze() -> Result<()> {
    let (folder, mut model) = (tempfile::tempdir()?, net(0));
    // Tells whether the last epoch trained the body, which the end of each odd one freezes.
    let trains = |model: &mut Sequential, epochs| {
        let mut before = net(0);
        if epochs > 1 {
            before.load_weights(folder.path().join("latest.safetensors"))?;
        }
        let trainer = resumable(model, folder.path(), epochs).on_epoch(|run| {
            if run.record().epoch() % 2 == 1 {
                run.model().get_mut(0)?.freeze();
            }
            Ok(())
        });
        trainer.fit()?;
        Result::<_>::Ok(weights(&model.slice(..1)) != weights(&before.slice(..1)))
    };
    let thawed = || {
        let mut model = net(0);
        model.unfreeze();
        model
    };
    assert!(trains(&mut model, 1)?);
    assert!(!trains(&mut net(0), 2)?);
    assert!(trains(&mut thawed(), 3)?);
    // The same program again has changed nothing.
    let mut model = thawed();
    assert!(!trains(&mut model, 4)?);
    model.unfreeze();
    assert!(trains(&mut model, 5)?);
    Ok(())
}

#[test]
fn restoring_keeps_a_freeze_unless_the_run_undid_it() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let (path, mut model) = (folder.path().join("run.safetensors"), two());
    model[1].freeze();
    model[1].unfreeze();
    TrainingState::new(&mut model).save(&path)?;
    for _ in 0..2 {
        let mut model = two();
        model.freeze();
        TrainingState::new(&mut model).restore(&path)?;
        let (_, gradients) = model.value_and_grad(|[a, b]| a.tensor()? + b.tensor()?)?;
        assert_eq!(["0", "1"].map(|it| gradients.get(it).is_some()), [false, true]);
        TrainingState::new(&mut model).save(&path)?;
    }
    Ok(())
}

#[test]
fn a_schedule_may_cool_down_or_be_a_budget_of_steps() -> Result<()> {
    let (mut model, cosine) =
        (net(0), |steps| Sgd::new(0.1).schedule(CosineAnnealingLr::new(steps).eta_min(1e-6)));
    Trainer::new(&mut model, cosine(16), batches(80, 8), score).epochs(2).quiet(true).fit()?;
    let mut budget = |last: u64| {
        let trainer = Trainer::new(&mut model, cosine(20), batches(80, 8), score).epochs(1000).quiet(true);
        let trainer = trainer.on_step(move |run| {
            if run.record().step() == last {
                run.stop();
            }
            Ok(())
        });
        trainer.fit().map(drop)
    };
    budget(20)?;
    assert_fails(budget(500), &["counts steps, not epochs"]);
    let in_epochs = Sgd::new(0.1).schedule(CosineAnnealingLr::new(5).eta_min(1e-3));
    let logged = Trainer::new(&mut model, in_epochs, batches(80, 8), score).epochs(5).on_step(|_| Ok(()));
    assert_fails(logged.fit(), &["counts steps, not epochs", "make it 50"]);
    Ok(())
}
