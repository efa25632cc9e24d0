//! Runs, their rates, and resuming them.

use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, OnceLock, mpsc};

use layers_core::data::from_generator;
use layers_core::prelude::*;
use layers_core::train::History;

use super::schedules::two;
use crate::checkpoint_support::fixture;
use crate::common::{assert_fails, assert_near};
use crate::optim::weights;
use crate::train::{Batch, batches, net, points, score};

pub(super) fn trainer<'a>(
    model: &'a mut Sequential,
    optimizer: impl Optimizer + 'a,
) -> Trainer<'a, Sequential, Batch> {
    Trainer::new(model, optimizer, batches(24, 8), score).quiet(true)
}

fn resumable<'a>(model: &'a mut Sequential, folder: &Path, epochs: usize) -> Trainer<'a, Sequential, Batch> {
    trainer(model, AdamW::new(0.05)).folder(folder).resume(true).epochs(epochs)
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
fn an_average_leaves_alone_what_was_frozen_between_two_fits() -> Result<()> {
    let (mut model, mut optimizer) = (net(0), AdamW::new(0.05));
    trainer(&mut model, &mut optimizer).ema(Ema::new(0.9)).fit()?;
    model.freeze_matching("0")?;
    let before = weights(&model.slice(..1));
    trainer(&mut model, &mut optimizer).ema(Ema::new(0.9)).fit()?;
    assert_eq!(weights(&model.slice(..1)), before);
    Ok(())
}

#[test]
fn a_state_holds_the_weights_that_an_average_has_replaced() -> Result<()> {
    let file = tempfile::tempdir()?;
    let path = file.path().join("state.safetensors");
    let [(mut model, mut optimizer), (mut other, mut restored)] =
        [0, 0].map(|it| (net(it), AdamW::new(0.05)));
    trainer(&mut model, &mut optimizer).ema(Ema::new(0.9)).fit()?;
    TrainingState::new(&mut model).optimizer(&mut optimizer).save(&path)?;
    trainer(&mut model, &mut optimizer).ema(Ema::new(0.9)).fit()?;
    TrainingState::new(&mut other).optimizer(&mut restored).restore(&path)?;
    trainer(&mut other, &mut restored).ema(Ema::new(0.9)).fit()?;
    assert_eq!(weights(&other), weights(&model));
    Ok(())
}

#[test]
fn leaving_out_frozen_weights_loses_none() -> Result<()> {
    let (folder, mut model) = (tempfile::tempdir()?, net(0));
    let run = resumable(&mut model, folder.path(), 2).save_frozen(false).on_epoch(|run| {
        if run.record().epoch() == 1 {
            run.model().freeze();
            run.model().add_lora("0", Lora::new(1))?;
        }
        Ok(())
    });
    run.fit()?;
    assert!(layers_core::read_tensors(folder.path().join("latest.safetensors"))?.contains_key("0.weight"));

    let base = folder.path().join("base.safetensors");
    model.save(&base)?;
    assert_fails(
        TrainingState::new(&mut model).save_frozen(false).save(&base),
        &["holds a model", "another name"],
    );
    Ok(())
}

#[test]
fn a_second_stage_needs_epochs_of_its_own() -> Result<()> {
    let stages = |folder: &Path, epochs| {
        let mut model = net(0);
        model.freeze_matching("0")?;
        resumable(&mut model, folder, 2).fit()?;
        model.unfreeze();
        resumable(&mut model, folder, epochs).fit()?;
        Result::<_>::Ok(weights(&model))
    };
    let folder = tempfile::tempdir()?;
    assert_fails(stages(folder.path(), 2), &["ended after epoch 2", "a `folder` of its own"]);
    assert_eq!(stages(folder.path(), 3)?, stages(folder.path(), 3)?);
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
fn a_resumed_run_never_leaves_out_what_it_has_trained() -> Result<()> {
    let (folder, mut trained) = (tempfile::tempdir()?, net(0));
    resumable(&mut trained, folder.path(), 1).save_frozen(false).fit()?;
    let mut resumed = net(0);
    resumed.freeze_matching("0")?;
    resumable(&mut resumed, folder.path(), 2).save_frozen(false).fit()?;
    let mut fresh = net(0);
    fresh.load_weights(folder.path().join("latest.safetensors"))?;
    assert_eq!(weights(&fresh), weights(&resumed));
    Ok(())
}

#[test]
fn an_average_resumes_across_an_unfreezing() -> Result<()> {
    let fit = |folder: &Path, epochs| {
        let mut model = net(0);
        model.freeze_matching("0")?;
        let run = resumable(&mut model, folder, epochs).ema(Ema::new(0.9));
        run.on_epoch(|run| run.model().unfreeze_matching("0")).fit()?;
        Result::<_>::Ok(weights(&model))
    };
    let [unbroken, broken] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    fit(broken.path(), 1)?;
    assert_eq!(fit(broken.path(), 2)?, fit(unbroken.path(), 2)?);
    Ok(())
}

#[test]
fn resuming_does_not_replace_another_frozen_base() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let run = |base: u64, epochs| {
        let mut model = net(9);
        model.load_weights_from_bytes(&net(base).to_bytes()?, &LoadOptions::new())?;
        // A copy of a model that was drawn is another at each start.
        model
            .submodule_mut::<Linear>("4")?
            .load_state_dict(&net(epochs as u64).submodule::<Linear>("4")?.state_dict()?)?;
        model.freeze_matching("0")?;
        model.freeze_matching("4")?;
        resumable(&mut model, folder.path(), epochs).fit()
    };
    run(0, 1)?;
    assert_fails(run(1, 2), &["other values of the frozen `0.weight`", "`folder` of its own"]);
    assert_eq!(run(0, 2)?.epochs().len(), 2);
    Ok(())
}

#[test]
fn a_resume_does_not_discard_weights_that_were_loaded() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let run = |start: &[u8], epochs| {
        let mut model = net(9);
        model.load_weights_from_bytes(start, &LoadOptions::new())?;
        resumable(&mut model, folder.path(), epochs).fit()?;
        model.to_bytes()
    };
    let trained = run(&net(0).to_bytes()?, 1)?;
    assert_fails(run(&net(1).to_bytes()?, 2), &["other values of `0.weight`", "`folder` of its own"]);
    run(&trained, 2)?;
    run(&std::fs::read(folder.path().join("best.safetensors")).unwrap(), 3)?;
    run(&net(0).to_bytes()?, 4).map(drop)
}

#[test]
fn a_frozen_base_that_a_partial_load_missed_is_not_trained_on() -> Result<()> {
    let file = sequential![encoder: Linear::new(2, 2), head: Linear::new(2, 2)].to_bytes()?;
    let train = |options: LoadOptions| {
        let mut model = sequential![body: Linear::new(2, 2), head: Linear::new(2, 2)];
        model.load_weights_from_bytes(&file, &options.partial(true))?;
        model.freeze_matching("body")?;
        model.value_and_grad(|model| model.call(&Tensor::ones([1, 2])?)?.sum(..)).map(drop)
    };
    assert_fails(train(LoadOptions::new()), &["`body.weight`", "would stay random"]);
    train(LoadOptions::new().ignore("body"))?;
    train(LoadOptions::new().rename("encoder", "body"))
}

#[test]
fn early_stopping_does_not_mix_the_best_weights_with_a_later_model() -> Result<()> {
    let run = |change: fn(&mut Sequential) -> Result<()>| {
        let mut model = net(0);
        let trainer =
            trainer(&mut model, Sgd::new(0.1)).validation(batches(24, 8)).epochs(5).early_stopping(2);
        let spoil = |model: &mut Sequential| {
            model.submodule::<Param>("4.bias")?.set(&Tensor::from_vec(vec![50_f32, 0.0], [2])?)
        };
        trainer.on_epoch(|run| spoil(run.model()).and_then(|()| change(run.model()))).fit()
    };
    assert_fails(
        run(|model| model.set_submodule("2", Tanh).map(drop)),
        &["the best epoch, 1", "Relu", "Tanh", "`Buffer`"],
    );
    assert_eq!(run(|model| model.set_submodule("3", Dropout::new(0.4)).map(drop))?.epochs().len(), 3);
    Ok(())
}

#[test]
fn the_best_epoch_is_not_the_worst() -> Result<()> {
    assert_fails(
        trainer(&mut net(0), Sgd::new(0.1)).maximize("loss").fit(),
        &["the worst epoch", "`minimize` it"],
    );
    assert_fails(trainer(&mut net(0), Sgd::new(0.1)).minimize("accuracy").fit(), &["`maximize` it"]);
    for name in ["f1", "val_f1"] {
        let with_f1 = |model: &Sequential, (x, y): &Batch| {
            let logits = model.call(x)?;
            Ok(Scores::new(cross_entropy(&logits, y)?).metric("f1", f1_score(&logits, y, "macro")?))
        };
        let mut model = net(0);
        let trainer =
            Trainer::new(&mut model, Sgd::new(0.1), batches(24, 8), with_f1).validation(batches(24, 8));
        assert_fails(trainer.minimize(name).quiet(true).fit(), &["`maximize` it"]);
    }
    Ok(())
}

#[test]
fn gradients_that_overflowed_take_no_step() -> Result<()> {
    let (mut model, mut optimizer, mut scaler) = (Linear::new(1, 1), Sgd::new(0.1), GradScaler::new());
    let (x, before) = ((Tensor::ones([1, 1])? * 100)?, weights(&model));
    let loss = |model: &Linear| scaler.scale(&autocast(DType::F16, || model.call(&x)?.sum(..))?);
    let (_, mut gradients) = model.value_and_grad(loss)?;
    assert!(!scaler.unscale(&mut gradients)?);
    gradients.clip_norm(1.0)?;
    optimizer.step(&mut model, &gradients)?;
    assert_eq!((weights(&model), optimizer.step_count()), (before, 0));
    Ok(())
}

#[test]
fn a_group_that_would_have_no_effect_is_refused() -> Result<()> {
    let [narrow, broad] = [("4.bias", 0.01), ("4", 0.5)].map(|(pattern, lr)| ParamGroup::new(pattern).lr(lr));
    let fit = |first: &ParamGroup, second: &ParamGroup| {
        trainer(&mut net(0), Sgd::new(0.1).group(first.clone()).group(second.clone())).fit()
    };
    assert_fails(fit(&narrow, &broad), &["`4.bias`", "the broader group first"]);
    fit(&broad, &narrow).map(drop)
}

#[test]
fn a_mild_decay_that_was_sized_in_epochs_is_refused() -> Result<()> {
    let fit = |step_size| {
        let optimizer = Sgd::new(0.1).schedule(StepLr::new(step_size).gamma(0.9));
        trainer(&mut net(0), optimizer).epochs(20).fit()
    };
    assert_fails(fit(1), &["counts steps, not epochs", "make it 3"]);
    fit(3).map(drop)
}

#[test]
fn a_second_validation_set_does_not_replace_the_first() {
    let mut model = net(0);
    let twice = Trainer::new(&mut model, Sgd::new(0.1), batches(4, 4), score)
        .validation(batches(4, 4))
        .validation(batches(8, 4));
    assert_fails(twice.fit(), &["`validation` was called twice"]);
}

#[test]
fn resuming_does_not_undo_an_edit_since_the_last_fit() -> Result<()> {
    let (folder, mut model) = (tempfile::tempdir().unwrap(), net(0));
    let fit = |model: &mut Sequential, epochs| {
        let trainer = Trainer::new(model, Sgd::new(0.1), batches(24, 8), score);
        trainer.folder(folder.path()).resume(true).epochs(epochs).quiet(true).fit()
    };
    fit(&mut model, 1)?;
    let kept = model.state_dict()?;
    let (path, pruned) =
        model.named_parameters().into_iter().next().map(|(path, it)| (path, it.share())).unwrap();
    pruned.set(&pruned.tensor()?.zeros_like()?)?;
    assert_fails(fit(&mut model, 2), &[&format!("`{path}` was changed")]);
    assert_eq!(pruned.tensor()?.abs()?.sum(..)?.item::<f32>()?, 0.0);
    model.load_state_dict(&kept)?;
    fit(&mut model, 2).map(drop)
}

#[test]
fn a_part_that_rested_in_a_fit_needs_a_mode_once_it_is_unfrozen() -> Result<()> {
    let mut model = sequential![body: net(0), head: Linear::new(2, 2)];
    let fit =
        |model: &mut Sequential| Trainer::new(model, Sgd::new(0.1), batches(24, 8), score).quiet(true).fit();
    fit(&mut model)?;
    model.freeze_matching("body")?;
    fit(&mut model)?;
    model.unfreeze();
    let stepped = Sgd::new(0.1).step_with(&mut model, |it| it.call(&Tensor::randn([8, 3])?)?.sum(..));
    assert_fails(stepped, &["call `train()`"]);
    Ok(())
}
