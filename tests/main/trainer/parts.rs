//! Several optimizers in one run, and an average of the weights.

use layers_core::prelude::*;

use super::{assert_resumes, kept};
use crate::common::{assert_fails, assert_near};
use crate::optim::weights;
use crate::train::{Batch, batches, net, score};

type Gan = (Linear, Linear);

fn gan() -> Gan {
    seed(0);
    (Linear::new(3, 1), Linear::new(3, 3))
}

fn fooled((critic, generator): &Gan, x: &Tensor) -> Result<Tensor> {
    critic.call(&generator.call(&x.randn_like()?)?)
}

fn critic_loss(gan: &Gan, (x, _): &Batch) -> Result<Tensor> {
    (-gan.0.call(x)?)?.softplus()?.mean(..)? + fooled(gan, x)?.softplus()?.mean(..)
}

fn generator_loss(gan: &Gan, (x, _): &Batch) -> Result<Tensor> {
    (-fooled(gan, x)?)?.softplus()?.mean(..)
}

fn gan_trainer(gan: &mut Gan) -> Trainer<'_, Gan, Batch> {
    Trainer::new(gan, Adam::new(0.1), batches(24, 8), critic_loss).then_train(
        "1",
        Sgd::new(0.2).momentum(0.5),
        generator_loss,
    )
}

#[test]
fn two_losses_take_the_steps_of_a_loop_by_hand() -> Result<()> {
    let (mut by_hand, mut optimizers, mut losses) =
        (gan(), (Adam::new(0.1), Sgd::new(0.2).momentum(0.5)), Vec::new());
    for batch in batches(24, 8).epoch() {
        let (batch, shared) = (batch?, by_hand.share());
        optimizers.0.step_with(&mut by_hand.0, |_| critic_loss(&shared, &batch))?;
        losses.push(
            optimizers.1.step_with(&mut by_hand.1, |_| generator_loss(&shared, &batch))?.item::<f64>()?,
        );
    }
    let mut model = gan();
    let history = gan_trainer(&mut model).validation(batches(8, 4)).quiet(true).fit()?;
    assert_eq!(weights(&model), weights(&by_hand));
    assert_near("loss", &[history.epochs()[0]["1_loss"]], &[losses.iter().sum::<f64>() / 3.0], 1e-6);
    assert!(history.epochs()[0]["val_1_loss"] > 0.0);
    assert_resumes(gan, |model, folder, stop| kept(gan_trainer(model), folder, stop).fit().map(drop))
}

#[test]
fn two_optimizers_of_one_loss_step_as_two_groups_do() -> Result<()> {
    let (mut grouped, optimizer) = (net(0), Adam::new(0.1).group(ParamGroup::new("4").lr(0.01)));
    Trainer::new(&mut grouped, optimizer, batches(24, 8), score).clip_norm(0.1).quiet(true).fit()?;
    let mut parted = net(0);
    fn trainer(model: &mut Sequential) -> Trainer<'_, Sequential, Batch> {
        Trainer::new(model, Adam::new(0.1), batches(24, 8), score).clip_norm(0.1).quiet(true)
    }
    trainer(&mut parted).optimizer_for("4", Adam::new(0.01)).fit()?;
    assert_eq!(weights(&parted), weights(&grouped));

    let sgd = || Sgd::new(0.1);
    assert_fails(trainer(&mut parted).optimizer_for("head", sgd()).fit(), &["`head` matches no parameter"]);
    assert_fails(trainer(&mut parted).optimizer_for("**", sgd()).fit(), &["no parameter left"]);
    assert_fails(
        trainer(&mut parted).optimizer_for("4", sgd()).optimizer_for("*.bias", sgd()).fit(),
        &["`4.bias` belongs to both"],
    );
    Ok(())
}

#[test]
fn the_average_is_validated_kept_and_left_in_the_model() -> Result<()> {
    let (folder, mut seen) = (tempfile::tempdir()?, Vec::new());
    let mut model = sequential![Linear::new(3, 2)];
    let history = Trainer::new(&mut model, Sgd::new(0.5), batches(24, 8), score)
        .ema(Ema::new(0.5))
        .validation(batches(8, 8))
        .folder(folder.path())
        .quiet(true)
        .on_step(|run| {
            seen.push(weights(run.model()));
            Ok(())
        })
        .fit()?;
    let expected: Vec<f64> =
        (0..8).map(|at| (seen[0][at] + 2.0 * seen[1][at] + 4.0 * seen[2][at]) / 7.0).collect();
    assert_near("average", &weights(&model), &expected, 1e-6);
    assert_eq!(history.epochs()[0]["val_loss"], evaluate(&mut model, &batches(8, 8), score)?["loss"]);
    assert_eq!(weights(&Sequential::load(folder.path().join("best.safetensors"))?), weights(&model));
    assert_eq!(weights(&Sequential::load(folder.path().join("latest.safetensors"))?), seen[2]);

    let run = |model: &mut Sequential, folder: &_, stop, ema: Option<f64>| {
        let trainer = kept(Trainer::new(model, AdamW::new(0.1), batches(24, 8), score), folder, stop);
        ema.map(Ema::new).into_iter().fold(trainer.validation(batches(8, 8)), Trainer::ema).fit().map(drop)
    };
    assert_resumes(|| net(0), |model, folder, stop| run(model, folder, stop, Some(0.7)))?;
    let folder = tempfile::tempdir()?;
    run(&mut net(0), folder.path(), 2, Some(0.7))?;
    assert_fails(run(&mut net(0), folder.path(), 0, None), &["with 1 `Ema`"]);
    assert_fails(run(&mut net(0), folder.path(), 0, Some(0.8)), &["another `Ema`", "0.7"]);
    assert_fails(run(&mut net(0), folder.path(), 0, Some(1.0)), &["`decay`"]);
    Ok(())
}

#[test]
fn rival_losses_have_no_best_epoch_unless_a_score_is_named() -> Result<()> {
    assert!(gan_trainer(&mut gan()).quiet(true).fit()?.best().is_none());
    assert!(gan_trainer(&mut gan()).minimize("1_loss").quiet(true).fit()?.best().is_some());
    assert_fails(gan_trainer(&mut gan()).early_stopping(2).fit(), &["several losses", "`minimize`"]);
    Ok(())
}

#[test]
fn what_would_undo_an_optimizer_is_refused() {
    fn trainer(
        model: &mut Sequential,
        optimizer: impl Optimizer + 'static,
    ) -> Trainer<'_, Sequential, Batch> {
        Trainer::new(model, optimizer, batches(8, 8), score).quiet(true)
    }
    let grouped = Sgd::new(0.1).group(ParamGroup::new("4").lr(1.0));
    assert_fails(
        trainer(&mut net(0), grouped).optimizer_for("4", Sgd::new(0.1)).fit(),
        &["another optimizer"],
    );
    assert_fails(trainer(&mut net(0), Lbfgs::new(1.0)).clip_norm(1.0).fit(), &["leave out clipping"]);
    assert_fails(
        trainer(&mut net(0), Lbfgs::new(1.0)).optimizer_for("4", Sgd::new(0.1)).fit(),
        &["`optimizer_for`"],
    );

    #[derive(Debug)]
    struct Wrapped(ReduceLrOnPlateau);
    impl Schedule for Wrapped {
        fn lr(&self, base_lr: f64, step: u64) -> f64 {
            self.0.lr(base_lr, step)
        }
    }
    let wrapped = Sgd::new(0.1).schedule(Wrapped(ReduceLrOnPlateau::min()));
    assert_fails(trainer(&mut net(0), wrapped).fit(), &["`ReduceLrOnPlateau`"]);
}

#[test]
fn running_statistics_are_averaged_with_the_weights() -> Result<()> {
    let (norm, mut ema) = (BatchNorm1d::new(1).momentum(1.0), Ema::new(0.5));
    for mean in [3.0, 6.0] {
        norm.call(&Tensor::full([2, 1], mean)?)?;
        ema.update(&norm)?;
    }
    assert_eq!(ema.averaged(&norm)?.state_dict()?["running_mean"].item::<f32>()?, 5.0);
    Ok(())
}
