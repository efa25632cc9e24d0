//! What a run keeps between its steps, its pauses and its ends.

use std::fs;
use std::path::Path;

use layers_core::prelude::*;

use super::schedules::two;
use crate::common::{as_f64, assert_fails, assert_near, reloaded};
use crate::optim::weights;
use crate::train::{Batch, batches, net, score};

fn loss(model: &Sequential) -> Result<Tensor> {
    model.call(&Tensor::from_vec(vec![1_f32, 2., 3., 0., -1., 5.], [2, 3])?)?.square()?.mean(..)
}

#[test]
fn fits_on_lent_data_read_the_epochs_of_one_fit() -> Result<()> {
    let read = |fits, epochs, peeks| {
        let (mut data, mut seen) = (InMemory::new(0..8_i64).batch(2).collate().cycle().take(2), Vec::new());
        if peeks {
            data.next()?;
        }
        for _ in 0..fits {
            let loss = |model: &Param, batch: &Tensor| {
                seen.extend(batch.to_vec::<i64>()?);
                model.tensor()?.sum(..)
            };
            let mut model = Param::new([1], Init::zeros());
            Trainer::new(&mut model, Sgd::new(0.1), &mut data, loss).epochs(epochs).quiet(true).fit()?;
        }
        Result::<_>::Ok(seen)
    };
    assert_eq!(read(4, 1, false)?, Vec::from_iter((0..8).chain(0..8)));
    assert_eq!(read(4, 1, false)?, read(1, 4, false)?);
    assert_eq!(read(1, 1, true)?, [4, 5, 6, 7], "a run reads whole epochs");
    Ok(())
}

#[test]
fn a_loop_that_saves_in_evaluation_resumes_as_it_trained() -> Result<()> {
    let run = |path: &Path, until, way| {
        let (mut model, mut optimizer) = (net(0), Sgd::new(0.1));
        if way == "calls train" {
            model.train();
        }
        if path.exists() {
            TrainingState::new(&mut model).optimizer(&mut optimizer).restore(path)?;
            assert_eq!(model.is_training(), way == "calls train");
        }
        while optimizer.step_count() < until {
            optimizer.step_with(&mut model, loss)?;
            model.eval();
            TrainingState::new(&mut model).optimizer(&mut optimizer).save(path)?;
            if way != "stays in evaluation" {
                model.train();
            }
        }
        Result::<_>::Ok(weights(&model))
    };
    for way in ["calls train", "starts in training", "stays in evaluation"] {
        let folder = tempfile::tempdir()?;
        let [whole, broken] = ["whole", "broken"].map(|name| folder.path().join(name));
        run(&broken, 2, way)?;
        assert_eq!(run(&broken, 4, way)?, run(&whole, 4, way)?, "{way}");
    }
    Ok(())
}

#[test]
fn a_step_that_overflows_counts_its_batch_once() -> Result<()> {
    let train = |dtype| {
        let (mut model, mut calls) = (net(0), 0);
        let loss = |model: &Sequential, (x, y): &Batch| {
            calls += 1;
            cross_entropy(&model.call(x)?, y)? * 1000
        };
        Trainer::new(&mut model, Sgd::new(1e-9), batches(24, 8), loss).autocast(dtype).quiet(true).fit()?;
        let state = model.state_dict()?;
        Result::<_>::Ok((
            calls,
            ["1.num_batches_tracked", "1.running_var"].map(|it| as_f64(&state[it])).concat(),
        ))
    };
    let (half, full) = (train(DType::F16)?, train(DType::F32)?);
    assert!(half.0 > full.0, "nothing overflowed");
    assert_near("statistics", &half.1, &full.1, 1e-3);
    Ok(())
}

#[test]
fn an_average_is_of_the_weights_that_a_callback_has_constrained() -> Result<()> {
    let mut model = Param::new([1], Init::zeros());
    Trainer::new(&mut model, Sgd::new(1.0), batches(24, 8), |model, _| model.tensor()?.sum(..))
        .ema(Ema::new(0.5))
        .on_step(|run| {
            let weight = run.model();
            weight.set(&weight.tensor()?.clamp(-0.25, 0.25)?)
        })
        .quiet(true)
        .fit()?;
    assert_near("average", &weights(&model), &[-0.25], 1e-6);
    Ok(())
}

#[test]
fn a_callback_gets_the_model_that_was_validated() -> Result<()> {
    let (mut model, mut scores) = (net(0), Vec::new());
    let history = Trainer::new(&mut model, Sgd::new(0.1), batches(24, 8), score)
        .ema(Ema::new(0.9))
        .validation(batches(24, 8))
        .on_epoch(|run| {
            scores.push(evaluate(&mut run.averaged()?, &batches(24, 8), score)?["loss"]);
            Ok(())
        })
        .epochs(2)
        .quiet(true)
        .fit()?;
    assert_eq!(scores, Vec::from_iter(history.epochs().iter().map(|it| it["val_loss"])));
    Ok(())
}

#[test]
fn a_base_from_a_file_is_tuned_as_one_from_memory() -> Result<()> {
    let (folder, mut fitted, mut filled) = (tempfile::tempdir()?, net(0), net(1));
    Trainer::new(&mut fitted, Sgd::new(0.1), batches(8, 8), score).quiet(true).fit()?;
    fitted.save(folder.path().join("base"))?;
    filled.load_weights(folder.path().join("base"))?;
    let mut scored = reloaded(&fitted)?;
    scored.eval();
    let rested = (scored.duplicate(), false);
    for (mut model, drops) in
        [(reloaded(&fitted)?, true), (filled, true), (fitted, true), (scored, true), rested]
    {
        model.freeze();
        model.add_lora("0", Lora::new(2))?;
        if !drops {
            model.submodule_mut::<Dropout>("3")?.freeze();
        }
        let loss = |model: &Sequential, batch: &Batch| {
            assert_eq!(model.submodule::<Dropout>("3")?.is_training(), drops);
            score(model, batch)
        };
        Trainer::new(&mut model, Sgd::new(0.1), batches(8, 8), loss).quiet(true).fit()?;
    }
    Ok(())
}

/// The sum of the two weights goes up in each epoch, and is best after the second. The first thaws after the third.
fn overshoot(folder: &Path, epochs: usize, save_frozen: bool) -> Result<Vec<f64>> {
    let mut model = [(); 2].map(|()| Param::new([1], Init::zeros()));
    model[0].freeze();
    let data = |target: f64| Result::<_>::Ok(InMemory::new([Tensor::full([1], target)?]));
    let loss = |[a, b]: &[Param; 2], target: &Tensor| l1_loss(&(a.tensor()? + b.tensor()?)?, target);
    let trainer = Trainer::new(&mut model, Sgd::new(1.0), data(100.0)?, loss).validation(data(2.0)?);
    let trainer = trainer.on_epoch(|run| {
        if run.record().epoch() == 3 {
            run.model().unfreeze();
        }
        Ok(())
    });
    trainer
        .epochs(epochs)
        .early_stopping(9)
        .folder(folder)
        .resume(true)
        .save_frozen(save_frozen)
        .quiet(true)
        .fit()?;
    Ok(weights(&model))
}

#[test]
fn early_stopping_takes_no_other_file_for_the_best() -> Result<()> {
    let [folder, other] = [tempfile::tempdir()?, tempfile::tempdir()?];
    let [best, moved] = ["best.safetensors", "moved"].map(|name| folder.path().join(name));
    overshoot(folder.path(), 4, true)?;
    fs::rename(&best, &moved)?;
    assert_fails(overshoot(folder.path(), 5, true), &["best epoch, 2", "moved or replaced"]);
    overshoot(other.path(), 1, true)?;
    fs::copy(other.path().join("best.safetensors"), &best)?;
    assert_fails(overshoot(folder.path(), 5, true), &["moved or replaced"]);
    fs::rename(&moved, &best)?;
    assert_eq!(overshoot(folder.path(), 5, true)?, [0.0, 2.0]);
    Ok(())
}

#[test]
fn the_best_epoch_has_the_base_that_was_unfrozen_after_it() -> Result<()> {
    let folder = tempfile::tempdir()?;
    for epochs in [5, 7] {
        assert_eq!(overshoot(folder.path(), epochs, false)?, [0.0, 2.0]);
    }
    Ok(())
}

#[test]
fn scaled_gradients_are_unscaled_once_and_first() -> Result<()> {
    let (mut model, mut scaler) = (Param::new([1], Init::ones()), GradScaler::new());
    let plain = model.value_and_grad(|it| it.tensor()?.sum(..))?.1;
    let scaled = |factor: f64| model.value_and_grad(|it| scaler.scale(&(it.tensor()?.sum(..)? * factor)?));
    let (one, mut overflowed, mut sum) = (scaled(1.0)?.1, scaled(1e38)?.1, Gradients::default());
    (0..2).try_for_each(|_| sum.accumulate(&one))?;
    assert_fails(sum.accumulate(&plain), &["different factors"]);
    assert_fails(sum.clip_norm(1.0), &["`unscale`", "clipping"]);
    assert_fails(sum.clip_value(1.0), &["`unscale`", "clipping"]);
    assert_fails(Sgd::new(1.0).step(&mut model, &sum), &["`unscale`", "step"]);
    // Another optimizer's overflow halves the factor in between.
    assert!(!scaler.unscale(&mut overflowed)? && scaler.unscale(&mut sum)?);
    assert_fails(scaler.unscale(&mut sum), &["not scaled"]);
    Sgd::new(1.0).step(&mut model, &sum)?;
    assert_eq!(weights(&model), [-1.0]);

    let loss = |model: &Param, _: &Batch| scaler.scale(&model.tensor()?.sum(..)?);
    assert_fails(
        Trainer::new(&mut model, Sgd::new(1.0), batches(8, 8), loss).fit(),
        &["scales the loss itself"],
    );
    Ok(())
}

#[test]
fn a_callbacks_report_replaces_the_trainers() -> Result<()> {
    let rates = |reported: fn(usize) -> Option<f64>| {
        let optimizer = Sgd::new(1.0).schedule(ReduceLrOnPlateau::min().patience(0).factor(0.5));
        let mut model = Param::new([1], Init::zeros());
        let trainer = Trainer::new(&mut model, optimizer, batches(8, 8), |it, _| it.tensor()?.sum(..)? * 0);
        let trainer = trainer.epochs(4).quiet(true).on_epoch(|run| {
            reported(run.record().epoch()).into_iter().for_each(|score| run.optimizer().report(score));
            Ok(())
        });
        trainer.fit().map(|history| Vec::from_iter(history.epochs().iter().map(|it| it["lr"])))
    };
    assert_eq!(rates(|_| None)?, [1.0, 1.0, 0.5, 0.25]);
    assert_eq!(rates(|_| Some(0.0))?, [1.0, 1.0, 0.5, 0.25]);
    assert_eq!(rates(|epoch| Some(1.0 / epoch as f64))?, [1.0; 4]);
    Ok(())
}

#[test]
fn a_loop_that_has_diverged_keeps_its_checkpoint() -> Result<()> {
    let (folder, mut model) = (tempfile::tempdir()?, net(0));
    let path = folder.path().join("run");
    TrainingState::new(&mut model).save(&path)?;
    Sgd::new(0.1).step_with(&mut model, |it| loss(it)? * f64::NAN)?;
    assert_fails(TrainingState::new(&mut model).save(&path), &["`0.weight` is not finite", "left as it was"]);
    TrainingState::new(&mut model).restore(&path)?;
    assert_eq!(weights(&model), weights(&net(0)));
    Ok(())
}

#[test]
fn a_rule_that_evaluates_gets_clipped_gradients() -> Result<()> {
    #[derive(Debug)]
    struct Again;
    impl UpdateRule for Again {
        fn update(&self, step: &mut OptimizerStep) -> Result<()> {
            step.evaluate()?;
            step.params().iter_mut().try_for_each(|it| it.set_weight(it.weight() - it.grad() * it.lr()))
        }
    }
    let mut model = Param::new([1], Init::zeros());
    let trainer = Trainer::new(&mut model, Again.optimizer(1.0), batches(8, 8), |it, _| it.tensor()?.sum(..));
    trainer.clip_value(0.25).quiet(true).fit()?;
    assert_eq!(weights(&model), [-0.25]);
    Ok(())
}

#[test]
fn a_step_needs_something_to_train() -> Result<()> {
    let mut model = net(0);
    Sgd::new(0.1).step(&mut model, &Gradients::default())?;
    model.freeze();
    assert_fails(Sgd::new(0.1).step_with(&mut model, loss), &["no parameter to train", "`unfreeze`"]);
    Ok(())
}

#[test]
fn a_metric_adds_up_only_what_tells_its_count() -> Result<()> {
    let (mut built_in, mut own) = (Metric::default(), Metric::default());
    for (count, error) in [(3, 1.0), (1, 3.0)] {
        let (x, y) = (Tensor::full([count, 2], error)?, Tensor::zeros([count, 2])?);
        built_in.add(mse_loss(&x, &y)?)?;
        let both = (mse_loss(&x, &y)? + x.mean(..)?)?;
        own.add(Metric::mean(&both, count)?)?;
        assert_fails(own.add(both), &["`Metric::mean(&it, count)?`"]);
        Metric::default().add(KlDivLoss::new().reduction("batchmean").call(&(x, y))?)?;
    }
    assert_eq!([built_in.value(), own.value()], [3.0, 4.5]);
    Ok(())
}

#[test]
fn an_average_follows_a_weight_whenever_it_is_frozen() -> Result<()> {
    for (is_frozen_at_updates, first_step) in [(true, 0), (false, 2)] {
        let (mut model, mut ema) = (two(), Ema::new(0.5).debiased(false));
        let mut expected = None;
        for step in 0..5 {
            if step >= first_step {
                model[1].unfreeze()
            } else {
                model[1].freeze()
            }
            Sgd::new(1.0).step_with(&mut model, |[a, b]| a.tensor()? + b.tensor()?)?;
            if is_frozen_at_updates {
                model[1].freeze();
            }
            ema.update(&model)?;
            let now = weights(&model)[1];
            expected = Some(expected.map_or(now, |it: f64| 0.5 * (it + now)));
        }
        assert_eq!(Some(weights(&ema.averaged(&model)?)[1]), expected);
    }
    Ok(())
}

#[test]
fn an_average_is_not_lost_in_a_merge() -> Result<()> {
    for has_lora in [true, false] {
        let mut model = sequential![a: Linear::new(2, 2), b: Linear::new(2, 1)];
        if has_lora {
            model.add_lora("a", Lora::new(1))?
        } else {
            model.weight_norm("a")?
        }
        let mut ema = Ema::new(0.9);
        Sgd::new(0.1).step_with(&mut model, |model| model.call(&Tensor::ones([2])?)?.sum(..))?;
        ema.update(&model)?;
        ema.averaged(model.submodule::<Linear>("b")?)?;
        if has_lora {
            model.merge_lora()?
        } else {
            model.merge_norms()?
        }
        assert_fails(ema.averaged(&model), &["`a.weight` was merged"]);
    }
    Ok(())
}

#[test]
fn a_failed_run_leaves_a_model_that_predicts_with_its_best_weights() -> Result<()> {
    let (mut model, mut best) = (net(0), Vec::new());
    model.eval();
    let refused = Trainer::new(&mut model, Sgd::new(-1.0), batches(24, 8), score).quiet(true).fit();
    assert!(refused.is_err() && !model.is_training());

    let run = Trainer::new(&mut model, Sgd::new(0.1), batches(24, 8), score).epochs(9).early_stopping(5);
    let ruined = run.quiet(true).on_epoch(|run| {
        best = weights(run.model());
        run.model().visit_mut(|_, it: &mut Param| it.set(&(it.tensor()? * f64::NAN)?))
    });
    assert_fails(ruined.fit(), &["training stopped"]);
    assert_eq!((weights(&model), model.is_training()), (best, false));
    Ok(())
}

#[test]
fn the_rest_of_a_stream_is_not_dropped_as_one_sample() {
    let rows = layers_core::data::from_generator(|_| {
        Ok(["1", "x", "3"].into_iter().map(|it| Ok(it.parse::<i64>().unwrap())))
    });
    let mut kept = rows.drop_failed();
    assert_eq!(kept.next().unwrap(), Some(1));
    assert_fails(kept.next(), &["the stream cannot go on"]);
}

#[test]
fn a_sum_of_gradients_is_not_carried_into_the_next_step_unseen() -> Result<()> {
    let after_three = |between: fn(&mut Gradients) -> Result<()>| {
        let (mut weight, mut sum) = (Param::new([1], Init::zeros()), Gradients::default());
        for _ in 0..3 {
            sum.accumulate(&weight.value_and_grad(|it| it.tensor()?.sum(..))?.1)?;
            Sgd::new(1.0).step(&mut weight, &sum)?;
            between(&mut sum)?;
        }
        weight.tensor()?.item::<f32>()
    };
    assert_fails(after_three(|_| Ok(())), &["`Gradients::default()`"]);
    assert_eq!(after_three(|sum| sum.scale(0.0))?, -3.0);
    assert_eq!(after_three(|sum| sum.scale(1.0))?, -6.0);
    Ok(())
}
