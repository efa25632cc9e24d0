//! Update rules and schedules of the user's.

use layers_core::prelude::*;

use super::{assert_resumes, kept};
use crate::common::{assert_fails, assert_near};
use crate::optim::weights;
use crate::train::{batches, net, score};

/// Adam, written as a user would. It leaves the weight decay to its optimizer.
#[derive(Debug)]
struct OwnAdam(f64);

impl UpdateRule for OwnAdam {
    fn update(&self, step: &mut OptimizerStep) -> Result<()> {
        for p in step.params() {
            let (mean, square) =
                (p.grad().lerp(&p.state("m")?, self.0)?, p.grad().square()?.lerp(&p.state("v")?, 0.999)?);
            let [of_mean, of_square] = [self.0, 0.999].map(|beta| 1.0 - beta.powi(p.count() as i32));
            p.set_weight(
                p.weight() - (&mean * (p.lr() / of_mean))? / ((&square / of_square)?.sqrt()? + 1e-8),
            )?;
            p.set_state("m", mean)?;
            p.set_state("v", square)?;
        }
        Ok(())
    }
}

#[derive(Debug)]
struct Halving(u64);

impl Schedule for Halving {
    fn lr(&self, base_lr: f64, step: u64) -> f64 {
        base_lr * 0.5_f64.powi((step / self.0) as i32)
    }
}

fn bias_group() -> ParamGroup {
    ParamGroup::new("**.bias").lr(0.01).weight_decay(0.0)
}

#[test]
fn they_get_groups_decay_and_exact_copies_as_ours_do() -> Result<()> {
    for (dtype, tolerance) in [(DType::F64, 1e-12), (DType::BF16, 1e-2)] {
        let own = OwnAdam(0.9)
            .optimizer(0.05)
            .weight_decay(0.3)
            .group(bias_group())
            .warm_up(2)
            .schedule(Halving(3));
        let ours = AdamW::new(0.05)
            .weight_decay(0.3)
            .group(bias_group())
            .warm_up(2)
            .schedule(StepLr::new(3).gamma(0.5));
        let train = |optimizer: Box<dyn Optimizer>| {
            let mut model = net(0);
            model.set_dtype(dtype)?;
            let data = batches(32, 8).map(move |(x, y)| Ok((x.to_dtype(dtype)?, y)));
            Trainer::new(&mut model, optimizer, data, score)
                .epochs(2)
                .quiet(true)
                .fit()
                .map(|_| weights(&model))
        };
        assert_near("Adam", &train(Box::new(own))?, &train(Box::new(ours))?, tolerance);
    }
    // Each of these steps alone is lost in rounding.
    let (mut weight, mut optimizer) = (Param::new([1], Init::ones()), OwnAdam(0.9).optimizer(1e-3));
    weight.set_dtype(DType::BF16)?;
    (0..250).try_for_each(|_| optimizer.step_with(&mut weight, |it| it.tensor()?.sum(..)).map(drop))?;
    assert_eq!(weights(&weight), [0.75]);
    Ok(())
}

#[test]
fn each_resumes_exactly() -> Result<()> {
    let optimizers: [fn() -> Box<dyn Optimizer>; 3] = [
        || Box::new(OwnAdam(0.8).optimizer(0.05).schedule(Halving(4))),
        || Box::new(Muon::new(0.02).schedule(OneCycleLr::new(9))),
        || Box::new(Lbfgs::new(0.5).max_iter(3).history_size(4).line_search_fn("strong_wolfe")),
    ];
    optimizers.iter().try_for_each(|optimizer| {
        assert_resumes(
            || net(0),
            |model, folder, stop| {
                kept(Trainer::new(model, optimizer(), batches(24, 8), score), folder, stop).fit().map(drop)
            },
        )
    })
}

#[test]
fn another_rule_or_schedule_does_not_resume() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let run = |beta, every| {
        kept(
            Trainer::new(
                &mut net(0),
                OwnAdam(beta).optimizer(0.1).schedule(Halving(every)),
                batches(24, 8),
                score,
            ),
            folder.path(),
            2,
        )
        .fit()
    };
    run(0.9, 3)?;
    assert_fails(run(0.8, 3), &["OwnAdam(0.9)", "OwnAdam(0.8)"]);
    assert_fails(run(0.9, 4), &["Halving(3)", "Halving(4)"]);
    Ok(())
}

#[test]
fn a_step_that_fails_changes_nothing() -> Result<()> {
    #[derive(Debug)]
    struct Faulty;
    impl UpdateRule for Faulty {
        fn update(&self, step: &mut OptimizerStep) -> Result<()> {
            step.params()[0].set_weight(Tensor::zeros([1, 2]))?;
            step.evaluate()?;
            step.params()[1].set_weight(Tensor::zeros([7]))
        }
    }
    let (mut model, loss) =
        (Linear::new(2, 1), |model: &Linear| model.call(&Tensor::ones([2])?)?.square()?.sum(..));
    let (before, (_, grads)) = (weights(&model), model.value_and_grad(loss)?);
    assert_fails(Faulty.optimizer(0.1).step_with(&mut model, loss), &["`bias` is [1]", "[7]"]);
    assert_fails(Lbfgs::new(1.0).step(&mut model, &grads), &["step_with"]);
    assert_fails(
        Lbfgs::new(1.0).group(ParamGroup::new("bias").lr(0.5)).step_with(&mut model, loss),
        &["no groups"],
    );
    assert_fails(Muon::new(0.1).adjust_lr_fn("rms").step(&mut model, &grads), &["\"match_rms_adamw\""]);
    assert_fails(
        Sgd::new(f64::MAX).schedule(StepLr::new(1).gamma(f64::NAN)).step(&mut model, &grads),
        &["`gamma`"],
    );
    assert_eq!(weights(&model), before);
    Ok(())
}

#[test]
fn muon_steps_a_vector_as_adamw_does_under_one_cycle() -> Result<()> {
    let after = |optimizer: &mut dyn Optimizer| {
        let mut vector = Param::new([1], Init::ones());
        for _ in 0..9 {
            let (_, gradients) = vector.value_and_grad(|it| it.tensor()?.square()?.sum(..))?;
            optimizer.step(&mut vector, &gradients)?;
        }
        vector.tensor()?.item::<f64>()
    };
    let own = after(&mut Muon::new(0.5).schedule(OneCycleLr::new(9)))?;
    let expected = after(&mut AdamW::new(0.5).weight_decay(0.1).schedule(OneCycleLr::new(9)))?;
    assert!((own - expected).abs() < 1e-5, "{own} and {expected}");
    Ok(())
}

#[test]
fn lbfgs_leaves_no_weight_that_is_not_finite() -> Result<()> {
    let mut x = Param::new([1], Init::constant(0.5));
    assert_fails(Lbfgs::new(1.0).step_with(&mut x, |x| x.tensor()?.sqrt()?.sum(..)), &["not finite"]);
    assert_eq!(x.tensor()?.item::<f32>()?, 0.5);
    Ok(())
}
