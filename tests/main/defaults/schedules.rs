//! Rates that are set by hand, and schedules that do not suit their run.

use layers_core::prelude::*;

use crate::checkpoint_support::fixture;
use crate::common::{assert_fails, assert_near};
use crate::optim::weights;
use crate::train::{Batch, batches, net, score};

const SECOND_FORMAT: &str = "v2-run.safetensors";

/// A share of the optimizer's rate for each step.
#[derive(Debug)]
struct Shares(fn(f64) -> f64);

impl Schedule for Shares {
    fn lr(&self, base_lr: f64, step: u64) -> f64 {
        base_lr * self.0(step as f64)
    }
}

pub(super) fn two() -> [Param; 2] {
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
    let mut model = net(0);
    let trainer = Trainer::new(&mut model, sgd().schedule(StepLr::new(30)), batches(10, 2), score);
    assert_fails(trainer.epochs(60).quiet(true).fit(), &["`step_size` is 30", "make it 150"]);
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
    let restarting = Sgd::new(0.1).schedule(CosineAnnealingLr::new(4).eta_min(0.01));
    let logged = Trainer::new(&mut model, restarting, batches(80, 8), score).epochs(5).on_step(|_| Ok(()));
    assert_fails(logged.quiet(true).fit(), &["counts steps, not epochs", "end of epoch 1", "make it 50"]);
    Ok(())
}

#[test]
fn a_plateau_may_follow_another_score_than_the_trainer() -> Result<()> {
    let fit = |reports: bool| {
        let (mut model, optimizer) = (net(0), Sgd::new(0.1).schedule(ReduceLrOnPlateau::min()));
        let trainer = Trainer::new(&mut model, optimizer, batches(24, 8), score).maximize("accuracy");
        let report = |run: &mut layers_core::train::Run<'_, Sequential>| {
            let loss = run.record()["loss"];
            if reports {
                run.optimizer().report(loss);
            }
            Ok(())
        };
        trainer.on_epoch(report).epochs(2).quiet(true).fit().map(drop)
    };
    assert_fails(fit(false), &["expects the opposite"]);
    fit(true)
}

#[test]
fn a_step_size_that_is_longer_than_an_epoch_may_still_count_epochs() {
    let (mut model, optimizer) = (net(0), Sgd::new(0.01).schedule(StepLr::new(20).gamma(0.5)));
    assert_fails(
        Trainer::new(&mut model, optimizer, batches(64, 8), score).epochs(50).fit(),
        &["make it 160"],
    );
}

#[test]
fn a_filter_or_a_callback_does_not_hide_a_schedule_in_epochs() {
    let mut model = net(0);
    let cosine = Sgd::new(0.1).schedule(CosineAnnealingLr::new(5).eta_min(1e-3));
    let filtered = Trainer::new(&mut model, cosine, batches(32, 2).filter(|_| true), score);
    assert_fails(filtered.epochs(5).quiet(true).fit(), &["`t_max` is 5", "make it 80"]);
    let logged = Trainer::new(&mut model, Sgd::new(0.1).schedule(StepLr::new(7)), batches(32, 2), score)
        .on_step(|_| Ok(()));
    assert_fails(logged.epochs(20).quiet(true).fit(), &["`step_size` is 7", "make it 112"]);
}

#[test]
fn set_lr_ends_only_an_own_schedule_that_has_run_out() -> Result<()> {
    #[derive(Debug)]
    struct Own(fn(f64, f64) -> f64);
    impl Schedule for Own {
        fn lr(&self, base_lr: f64, step: u64) -> f64 {
            self.0(base_lr, step as f64)
        }
    }
    let after = |steps, own| {
        let (mut weight, mut optimizer) = (Param::new([1], Init::ones()), Sgd::new(0.1).schedule(own));
        (0..steps).try_for_each(|_| optimizer.step_with(&mut weight, |it| it.tensor()?.sum(..)).map(drop))?;
        optimizer.set_lr(0.05).map(|()| optimizer.lr())
    };
    assert_fails(after(3, Own(|_, step| 0.1 / (step + 1.0).sqrt())), &["`base_lr`"]);
    assert_fails(after(0, Own(|base, step| base * (step / 10.0).min(1.0))), &["`base_lr`"]);
    assert_eq!(after(4, Own(|base, step| base * (1.0 - step / 4.0).max(0.0)))?, 0.05);
    assert_eq!(after(4, Own(|base, step| if step < 3.0 { base } else { 0.01 }))?, 0.05);
    Ok(())
}

#[test]
fn a_cosine_does_not_raise_the_rate_of_a_group() {
    let optimizer = Sgd::new(0.1).group(ParamGroup::new("0").lr(1e-5));
    let mut optimizer = optimizer.schedule(CosineAnnealingLr::new(100).eta_min(1e-3));
    let stepped = optimizer.step_with(&mut net(0), |it| it.call(&Tensor::randn([8, 3])?)?.sum(..));
    assert_fails(stepped, &["the group `0`", "`eta_min`"]);
}
