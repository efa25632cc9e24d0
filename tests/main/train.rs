//! The trainer, short of resuming.

use std::fs;

use layers_core::data::from_generator;
use layers_core::prelude::*;

use crate::data_support::assert_fails;
use crate::optim::weights;

pub type Batch = (Tensor, Tensor);

/// Points of `width` features, whose class is the sign of the first.
pub fn points(count: i64, width: usize) -> Pipeline<(Tensor, i64)> {
    InMemory::new(0..count).map(move |index| {
        let features: Vec<f32> =
            (1..=width).map(|axis| (index as f32 * 1.7 * axis as f32 + 0.3).sin()).collect();
        let label = i64::from(features[0] > 0.0);
        Ok((Tensor::from_vec(features, [width])?, label))
    })
}

pub fn batches(count: i64, size: usize) -> Pipeline<Batch> {
    points(count, 3).batch(size).collate()
}

pub fn net(random_seed: u64) -> Sequential {
    seed(random_seed);
    sequential![
        Linear::new(3, 6).bias(false),
        BatchNorm1d::new(6),
        Relu,
        Dropout::new(0.2),
        Linear::new(6, 2)
    ]
}

pub fn score(model: &Sequential, (x, y): &Batch) -> Result<Scores> {
    let logits = model.call(x)?;
    Ok(Scores::new(cross_entropy(&logits, y)?).metric("accuracy", accuracy(&logits, y)?))
}

fn trainer(model: &mut Sequential) -> Trainer<'_, Sequential, Batch> {
    Trainer::new(model, AdamW::new(0.05), batches(24, 8), score).quiet(true)
}

#[test]
fn equals_the_hand_written_loop() -> Result<()> {
    let (mut by_hand, mut optimizer, mut losses) = (net(0), AdamW::new(0.05), Vec::new());
    for batch in batches(24, 8).repeat(4).epoch() {
        let (x, y) = batch?;
        let (loss, grads) = by_hand.value_and_grad(|model| cross_entropy(&model.call(&x)?, &y))?;
        optimizer.step(&mut by_hand, &grads)?;
        losses.push(loss.item::<f64>()?);
    }
    let mut model = net(0);
    let history = trainer(&mut model).validation(batches(11, 4)).epochs(4).log_every(2).fit()?;
    assert_eq!(weights(&model), weights(&by_hand));
    assert!(!model.is_training());

    let last = &history.epochs()[3];
    assert_eq!((last.epoch(), last.step(), last["lr"]), (4, 12, 0.05));
    assert!((last["loss"] - losses[9..].iter().sum::<f64>() / 3.0).abs() < 1e-12);
    assert!((history.steps()[1]["loss"] - (losses[2] + losses[3]) / 2.0).abs() < 1e-12);
    // Batches of 4, 4 and 3 must weigh as one of 11.
    let whole = evaluate(&mut model, &batches(11, 11), score)?;
    assert!(
        (last["val_loss"] - whole["loss"]).abs() + (last["val_accuracy"] - whole["accuracy"]).abs() < 1e-6
    );
    Ok(())
}

#[test]
fn stops_early_and_keeps_the_best_model() -> Result<()> {
    let (folder, mut model, mut seen) = (tempfile::tempdir()?, net(0), Vec::new());
    let epoch = std::cell::Cell::new(0);
    let scripted = |model: &Sequential, batch: &Batch| {
        Ok(score(model, batch)?
            .metric("merit", Tensor::scalar([1.0, 3.0, f64::NAN, 3.0, 2.0, 9.0][epoch.get()])))
    };
    let optimizer = Sgd::new(0.1).schedule(ReduceLrOnPlateau::max().patience(1).factor(0.5));
    let history = Trainer::new(&mut model, optimizer, batches(8, 8), scripted)
        .epochs(6)
        .maximize("merit")
        .early_stopping(3)
        .folder(folder.path())
        .quiet(true)
        .on_epoch(|run| {
            epoch.set(run.record().epoch());
            seen.push(weights(run.model()));
            Ok(())
        })
        .fit()?;
    assert_eq!(history.epochs().iter().map(|it| it["lr"]).collect::<Vec<_>>(), [0.1, 0.1, 0.1, 0.1, 0.05]);
    assert_eq!(history.best().map(|best| best.epoch()), Some(2));
    let best = Sequential::load(folder.path().join("best.safetensors"))?;
    assert_eq!((weights(&best), best.is_training()), (seen[1].clone(), false));
    assert_eq!(weights(&Sequential::load(folder.path().join("latest.safetensors"))?), seen[4]);
    assert_eq!(weights(&model), seen[1]);

    let table = fs::read_to_string(folder.path().join("history.csv"))?;
    let second = &history.epochs()[1];
    assert_eq!(table.lines().next(), Some("epoch,step,loss,accuracy,merit,lr"));
    assert_eq!(
        table.lines().nth(2),
        Some(&*format!("2,2,{:?},{:?},3.0,0.1", second["loss"], second["accuracy"]))
    );
    assert!(!fs::read_to_string(folder.path().join("history.svg"))?.contains("NaN"));
    Ok(())
}

#[test]
fn mistakes_show_before_the_first_step() -> Result<()> {
    let mut model = net(0);
    // A batch that has been seen moves the running statistics, but no parameter.
    let parameters = |model: &Sequential| [0, 4].map(|index| weights(&model.slice(index..=index)));
    let before = parameters(&model);
    assert_fails(trainer(&mut model).validation(batches(0, 4)).fit(), &["validation data has no batches"]);
    assert_fails(trainer(&mut model).maximize("acuracy").fit(), &["did you mean `accuracy`"]);
    assert_fails(trainer(&mut model).minimize("val_loss").fit(), &["`validation`"]);
    assert_fails(trainer(&mut model).accumulate(0).fit(), &["`accumulate`"]);
    assert_fails(trainer(&mut model).clip_norm(f64::NAN).fit(), &["`max_norm`"]);
    assert_fails(trainer(&mut model).resume(true).fit(), &["`folder`"]);

    let sgd = || Sgd::new(0.1);
    let rising = sgd().schedule(ReduceLrOnPlateau::max());
    assert_fails(Trainer::new(&mut model, rising, batches(8, 4), score).fit(), &["ReduceLrOnPlateau::min()"]);
    let unreduced = Trainer::new(&mut model, sgd(), batches(8, 4), |model, (x, _)| model.call(x));
    assert_fails(unreduced.fit(), &["`loss` must be one number", "[4, 2]"]);
    let clash =
        |model: &Sequential, batch: &Batch| Ok(score(model, batch)?.metric("lr", Tensor::scalar(1.0)));
    assert_fails(Trainer::new(&mut model, sgd(), batches(8, 4), clash).fit(), &["`lr` is taken"]);
    model.freeze();
    assert_fails(trainer(&mut model).fit(), &["no parameter to train"]);
    assert_eq!(parameters(&model), before);
    Ok(())
}

#[test]
fn divergence_never_reaches_a_checkpoint() -> Result<()> {
    let nan_loss: fn(&Tensor) -> Result<Tensor> = |loss| loss * f64::NAN;
    let nan_gradient: fn(&Tensor) -> Result<Tensor> = |loss| (loss * 0)?.sqrt();
    for (spoil, symptom) in [(nan_loss, "the loss is NaN"), (nan_gradient, "`0.weight` is not finite")] {
        let (folder, mut model, mut good) = (tempfile::tempdir()?, net(0), Vec::new());
        let steps = std::cell::Cell::new(0);
        let loss = |model: &Sequential, (x, y): &Batch| {
            let loss = mse_loss(&model.call(x)?.sum(1)?, &y.to_dtype(DType::F32)?)?;
            if steps.get() == 2 { spoil(&loss) } else { Ok(loss) }
        };
        let trainer = Trainer::new(&mut model, Sgd::new(0.1), batches(24, 8), loss).on_step(|run| {
            steps.set(run.record().step());
            good.push(weights(run.model()));
            Ok(())
        });
        assert_fails(
            trainer.folder(folder.path()).checkpoint_every(1).quiet(true).fit(),
            &[symptom, "step 3"],
        );
        assert_eq!(weights(&Sequential::load(folder.path().join("latest.safetensors"))?), good[1]);
    }
    Ok(())
}

#[test]
fn takes_streams_padding_and_losses_that_read_data() -> Result<()> {
    let sequences = from_generator(|_| Ok((1..6).map(|length| Tensor::ones([length, 2]))));
    let mut model = Linear::new(2, 1);
    let trainer =
        Trainer::new(&mut model, Sgd::new(0.1), sequences.batch(2).collate_padded(0.0), |model, padded| {
            let tokens = padded.mask().to_dtype(DType::F32)?.sum(..)?.item::<f32>()?;
            let loss = model.call(padded.values())?.pow(2)?.mean(..)?;
            Ok(Scores::new(loss).metric("tokens", Tensor::scalar(tokens)).count(tokens as usize))
        });
    let history = trainer.epochs(2).quiet(true).fit()?;
    assert_eq!((history.epochs()[1].step(), history.epochs()[1]["tokens"]), (6, (9.0 + 49.0 + 25.0) / 15.0));
    Ok(())
}

#[test]
fn a_model_that_is_partly_in_evaluation_mode_trains_whole() -> Result<()> {
    let mut model = net(0);
    model.get_mut(1)?.eval();
    let trainer = trainer(&mut model).validation(batches(4, 4)).epochs(2).on_step(|run| {
        assert_eq!([1, 3].map(|index| run.model()[index].is_training()), [true, true]);
        Ok(())
    });
    assert_eq!(trainer.fit()?.epochs().len(), 2);
    Ok(())
}

#[test]
fn a_folder_serves_one_run_and_loses_none() -> Result<()> {
    let (folder, mut first) = (tempfile::tempdir()?, net(0));
    let intrude = trainer(&mut first).folder(folder.path()).on_epoch(|_| {
        assert_fails(trainer(&mut net(1)).folder(folder.path()).fit(), &["another run"]);
        Ok(())
    });
    intrude.fit()?;
    trainer(&mut net(2)).folder(folder.path()).fit()?;
    trainer(&mut net(3)).folder(folder.path()).fit()?;
    assert_eq!(
        weights(&Sequential::load(folder.path().join("previous-1/latest.safetensors"))?),
        weights(&first)
    );
    Ok(())
}

#[test]
fn accuracy_does_not_broadcast() -> Result<()> {
    let logits = Tensor::from_vec(vec![1_f32, 0.0, 0.0, 1.0, 1.0, 0.0, 1.0, 0.0], [4, 2])?;
    let labels = Tensor::from_vec(vec![0_i64, 1, 1, 0], [4])?;
    assert_eq!(accuracy(&logits, &labels)?.item::<f32>()?, 0.75);
    let padded = Tensor::from_vec(vec![0_i64, -100], [2])?;
    assert_eq!(accuracy(&Tensor::eye(2)?, &padded)?.item::<f32>()?, 1.0);
    assert_fails(accuracy(&logits, &labels.unsqueeze(1)?), &["labels of [4]", "[4, 1]"]);
    Ok(())
}
