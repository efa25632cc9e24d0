//! Optimizers, schedules, clipping and accumulation. `tools/optim_cases.py` writes PyTorch's side.

use indexmap::IndexMap;
use layers_core::data::from_tensors;
use layers_core::prelude::*;
use serde::Deserialize;

use crate::common::{as_f64, assert_near};
use crate::data_support::assert_fails;

#[derive(Deserialize)]
struct Cases {
    x: Vec<f64>,
    y: Vec<f64>,
    start: Vec<f64>,
    scores: Vec<f64>,
    cases: IndexMap<String, Case>,
    /// The weights after some steps on all the rows.
    lbfgs: IndexMap<String, Vec<f64>>,
    ema: Vec<f64>,
}

#[derive(Deserialize)]
struct Case {
    rates: Vec<f64>,
    weights: Vec<f64>,
}

impl Cases {
    fn read() -> Self {
        serde_json::from_str(include_str!("../fixtures/train/trajectories.json")).unwrap()
    }

    fn model(&self, dtype: DType) -> Result<Sequential> {
        let mut model = sequential![Linear::new(3, 4), Tanh, Linear::new(4, 2)];
        model.set_dtype(dtype)?;
        let mut start = self.start.iter().copied();
        for parameter in model.named_parameters().values() {
            let values = start.by_ref().take(parameter.parameter_count()).collect();
            parameter.set(&Tensor::from_vec::<f64>(values, parameter.shape())?)?;
        }
        Ok(model)
    }

    fn batches(&self, dtype: DType) -> Result<Pipeline<(Tensor, Tensor)>> {
        let table =
            |values: &[f64], width: usize| Tensor::from_vec(values.to_vec(), [23, width])?.to_dtype(dtype);
        Ok(from_tensors(&table(&self.x, 3)?, &table(&self.y, 2)?)?.batch(5).collate())
    }
}

pub fn weights(model: &impl Module) -> Vec<f64> {
    model.state_dict().unwrap().values().flat_map(as_f64).collect()
}

fn optimizer(case: &str) -> Box<dyn Optimizer> {
    let (sgd, adam) = (Sgd::new(0.1), Adam::new(0.02));
    match case {
        "sgd" | "clip norm" | "clip value" => Box::new(sgd),
        "sgd momentum" => Box::new(sgd.momentum(0.9).dampening(0.2).weight_decay(0.1)),
        "sgd nesterov" => Box::new(sgd.momentum(0.8).nesterov(true).weight_decay(0.01)),
        "adam" => Box::new(adam),
        "adam options" => Box::new(adam.betas((0.5, 0.9)).eps(1e-3).weight_decay(0.1)),
        "adamw" => Box::new(AdamW::new(0.02)),
        "adamw options" => Box::new(AdamW::new(0.02).betas((0.8, 0.95)).eps(1e-4).weight_decay(0.3)),
        "rmsprop" => Box::new(RmsProp::new(0.01)),
        "rmsprop options" => {
            Box::new(RmsProp::new(0.01).alpha(0.9).eps(1e-4).weight_decay(0.1).momentum(0.5).centered(true))
        }
        "groups" => Box::new(
            AdamW::new(0.02)
                .weight_decay(0.5)
                .group(ParamGroup::new("**.bias").weight_decay(0.0))
                .group(ParamGroup::new("2").lr(0.002))
                .schedule(CosineAnnealingLr::new(16).eta_min(1e-3)),
        ),
        "step" => Box::new(sgd.schedule(StepLr::new(5).gamma(0.5))),
        "warm-up" => Box::new(sgd.warm_up(6)),
        "warm-up cosine" => Box::new(adam.warm_up(4).schedule(CosineAnnealingLr::new(12))),
        "one-cycle adam" => Box::new(adam.schedule(OneCycleLr::new(16))),
        "one-cycle sgd" => Box::new(sgd.schedule(OneCycleLr::new(16).pct_start(0.5).base_momentum(0.5))),
        "one-cycle fixed momentum" => Box::new(
            sgd.schedule(OneCycleLr::new(16).cycle_momentum(false).div_factor(5.0).final_div_factor(2.0)),
        ),
        "plateau" => {
            Box::new(sgd.schedule(ReduceLrOnPlateau::min().factor(0.5).patience(1).cooldown(1).min_lr(0.02)))
        }
        "plateau max" => Box::new(sgd.schedule(ReduceLrOnPlateau::max().patience(3))),
        "limits" => Box::new(adam.eps(0.0).schedule(StepLr::new(8).gamma(2.0))),
        "one-cycle rising" => Box::new(sgd.schedule(OneCycleLr::new(16).pct_start(1.0))),
        "muon" => Box::new(Muon::new(0.02)),
        "muon options" => Box::new(
            Muon::new(0.02)
                .momentum(0.8)
                .nesterov(false)
                .ns_steps(3)
                .weight_decay(0.3)
                .adjust_lr_fn("match_rms_adamw"),
        ),
        other => panic!("the case `{other}` has no optimizer"),
    }
}

#[test]
fn each_follows_pytorch() -> Result<()> {
    let given = Cases::read();
    for (name, case) in given.cases.iter().filter(|(name, _)| *name != "accumulate") {
        for (dtype, tolerance) in [(DType::F64, 1e-10), (DType::F32, 1e-5)] {
            let (mut model, mut optimizer, mut rates) = (given.model(dtype)?, optimizer(name), Vec::new());
            for (score, batch) in given.scores.iter().zip(given.batches(dtype)?.cycle().epoch()) {
                let (x, y) = batch?;
                let (_, mut grads) = model.value_and_grad(|model| mse_loss(&model.call(&x)?, &y))?;
                match name.as_str() {
                    "clip norm" => drop(grads.clip_norm(0.8)?),
                    "clip value" => grads.clip_value(0.1)?,
                    "limits" => drop(grads.clip_norm(f64::INFINITY)?),
                    _ => {}
                }
                rates.push(optimizer.lr());
                optimizer.step(&mut model, &grads)?;
                optimizer.report(*score);
            }
            assert_near(name, &rates, &case.rates, 1e-14);
            assert_near(name, &weights(&model), &case.weights, tolerance);
        }
    }
    Ok(())
}

#[test]
fn lbfgs_follows_pytorch_by_hand_and_in_a_trainer() -> Result<()> {
    let given = Cases::read();
    let optimizer = |name: &str| match name {
        "fixed" => Lbfgs::new(0.3).max_iter(4).history_size(3),
        "search" => Lbfgs::new(1.0).max_iter(6).line_search_fn("strong_wolfe"),
        "search short" => Lbfgs::new(0.01).max_iter(3).max_eval(12).line_search_fn("strong_wolfe"),
        "search long" => Lbfgs::new(30.0).max_iter(3).max_eval(6).line_search_fn("strong_wolfe"),
        other => panic!("the case `{other}` has no optimizer"),
    };
    let loss = |model: &Sequential, (x, y): &(Tensor, Tensor)| mse_loss(&model.call(x)?, y);
    let all = (Tensor::from_vec(given.x.clone(), [23, 3])?, Tensor::from_vec(given.y.clone(), [23, 2])?);
    for (name, expected) in &given.lbfgs {
        let (mut model, mut by_hand) = (given.model(DType::F64)?, optimizer(name));
        (0..3).try_for_each(|_| by_hand.step_with(&mut model, |model| loss(model, &all)).map(drop))?;
        assert_near(name, &weights(&model), expected, 1e-10);
        let mut model = given.model(DType::F64)?;
        Trainer::new(&mut model, optimizer(name), given.batches(DType::F64)?, loss)
            .accumulate(5)
            .epochs(3)
            .quiet(true)
            .fit()?;
        assert_near(name, &weights(&model), expected, 1e-10);
    }
    Ok(())
}

#[test]
fn the_average_follows_pytorch() -> Result<()> {
    let given = Cases::read();
    let (mut model, mut optimizer, mut ema) =
        (given.model(DType::F64)?, Sgd::new(0.1), Ema::new(0.8).debiased(false));
    assert_fails(ema.averaged(&model), &["no average"]);
    for batch in given.batches(DType::F64)?.epoch() {
        let (x, y) = batch?;
        optimizer.step_with(&mut model, |model| mse_loss(&model.call(&x)?, &y))?;
        ema.update(&model)?;
    }
    let own = weights(&model);
    assert_near("average", &weights(&ema.averaged(&model)?), &given.ema, 1e-10);
    assert_eq!(weights(&model), own);
    assert_fails(ema.update(&model.duplicate()), &["serves one model"]);
    Ok(())
}

#[test]
fn accumulating_uneven_batches_follows_pytorch_on_whole_ones() -> Result<()> {
    let given = Cases::read();
    let (mut model, batches) = (given.model(DType::F64)?, given.batches(DType::F64)?);
    let trainer =
        Trainer::new(&mut model, Adam::new(0.02), batches, |model, (x, y)| mse_loss(&model.call(x)?, y));
    trainer.accumulate(3).clip_norm(0.5).epochs(8).quiet(true).fit()?;
    assert_near("accumulate", &weights(&model), &given.cases["accumulate"].weights, 1e-10);
    Ok(())
}

/// A gradient of 1 for each element of each parameter, under each of its names.
fn ones<const N: usize>(model: &[Param; N]) -> Result<Gradients> {
    let total = |model: &[Param; N]| {
        model.iter().try_fold(Tensor::scalar(0_f32), |sum, it| sum + it.tensor()?.sum(..)?)
    };
    Ok(model.value_and_grad(total)?.1)
}

fn one() -> Param {
    Param::new([1], Init::ones())
}

#[test]
fn tied_parameters_step_once_and_frozen_ones_never() -> Result<()> {
    let tied = one();
    let mut model = [tied.share(), tied, one(), one()];
    model[2].freeze();
    let grads = ones(&model)?;
    model[3].freeze();
    Sgd::new(1.0).weight_decay(1.0).group(ParamGroup::new("1").lr(0.25)).step(&mut model, &grads)?;
    assert_eq!(weights(&model), [0.25, 0.25, 1.0, 1.0]);
    Ok(())
}

#[test]
fn a_step_leaves_earlier_copies_alone() -> Result<()> {
    let mut model = [one()];
    let (grads, copy, state) = (ones(&model)?, model.duplicate(), model.state_dict()?);
    Adam::new(0.5).step(&mut model, &grads)?;
    assert_near("stepped", &weights(&model), &[0.5], 1e-6);
    assert_eq!([weights(&copy), as_f64(&state["0"]), as_f64(&grads["0"])], [[1.0]; 3]);
    Ok(())
}

#[test]
fn mistakes_are_errors_that_change_nothing() -> Result<()> {
    let mut model = [one(), one()];
    let grads = ones(&model)?;
    let sgd = || Sgd::new(0.1);
    let bad: [(Box<dyn Optimizer>, &str); 11] = [
        (Box::new(AdamW::new(-1.0)), "AdamW's `lr`"),
        (Box::new(AdamW::new(f64::NAN)), "but it is NaN"),
        (Box::new(Adam::new(0.1).betas((0.9, 1.0))), "`betas.1`"),
        (Box::new(RmsProp::new(0.1).eps(-1.0)), "`eps`"),
        (Box::new(sgd().nesterov(true)), "needs a `momentum`"),
        (Box::new(sgd().group(ParamGroup::new("head"))), "`head` matches no parameter"),
        (Box::new(sgd().group(ParamGroup::new("1").lr(f64::INFINITY))), "the group `1`"),
        (Box::new(sgd().schedule(StepLr::new(0))), "`step_size`"),
        (Box::new(sgd().schedule(CosineAnnealingLr::new(0))), "`t_max`"),
        (Box::new(sgd().schedule(OneCycleLr::new(9).pct_start(1.5))), "`pct_start`"),
        (Box::new(sgd().schedule(ReduceLrOnPlateau::min().factor(2.0))), "`factor`"),
    ];
    for (mut optimizer, cause) in bad {
        assert_fails(optimizer.step(&mut model, &grads), &[cause]);
    }
    let (mut optimizer, foreign) = (Sgd::new(0.5), ones(&[model[0].share(), one()])?);
    assert_fails(optimizer.step(&mut model, &foreign), &["`1`", "this model does not have"]);
    assert_fails(grads.clone().accumulate(&foreign), &["`1`", "two different parameters"]);
    assert_fails(grads.clone().clip_norm(-1.0), &["`max_norm`"]);
    assert_eq!((weights(&model), optimizer.step_count()), (vec![1.0; 2], 0));

    optimizer.step(&mut model, &grads)?;
    model[1] = one();
    let grads = ones(&model)?;
    assert_fails(optimizer.step(&mut model, &grads), &["`1`", "new optimizer"]);
    assert_eq!((weights(&model), optimizer.step_count()), (vec![0.5, 1.0], 1));
    Ok(())
}

#[test]
fn schedules_stay_where_they_end() -> Result<()> {
    let (mut model, none) = (one(), Gradients::default());
    let mut cosine = Sgd::new(1.0).schedule(CosineAnnealingLr::new(2).eta_min(0.25));
    let mut cycle = Sgd::new(1.0).schedule(OneCycleLr::new(1).div_factor(2.0).final_div_factor(2.0));
    for _ in 0..5 {
        cosine.step(&mut model, &none)?;
        cycle.step(&mut model, &none)?;
    }
    assert_eq!([cosine.lr(), cycle.lr()], [0.25; 2]);
    Ok(())
}

#[test]
fn half_precision_keeps_tiny_gradients_and_steps() -> Result<()> {
    for dtype in [DType::F16, DType::BF16] {
        let mut model = Param::new([2], Init::ones());
        model.set_dtype(dtype)?;
        let slope = Tensor::from_vec(vec![0.0, 1e-4_f32], [2])?.to_dtype(dtype)?;
        let (_, grads) = model.value_and_grad(|it| (it.tensor()? * &slope)?.sum(..))?;
        // Each step is less than half of the spacing of these numbers.
        let mut optimizer = Adam::new(2e-4);
        (0..200).try_for_each(|_| optimizer.step(&mut model, &grads))?;
        assert_near("small steps", &weights(&model), &[1.0, 0.96], 2e-3);

        model.set(&Tensor::full([2], 4.0)?)?;
        optimizer.step(&mut model, &grads)?;
        assert_eq!(weights(&model), [4.0; 2]);

        let (_, overflown) = model.value_and_grad(|it| ((it.tensor()? * 1e30)? * 1e30)?.sum(..))?;
        assert_fails(optimizer.step(&mut model, &overflown), &["not finite"]);
    }
    Ok(())
}

#[test]
fn one_gradient_can_be_replaced_or_removed() -> Result<()> {
    let mut model = (Param::new([2], Init::ones()), Param::new([1], Init::ones()));
    let (_, mut grads) = model.value_and_grad(|(a, b)| (a.tensor()? * b.tensor()?)?.sum(..))?;
    assert_fails(grads.set("0", &Tensor::ones([3])?), &["`0` is [2]", "[3]"]);
    assert_fails(grads.set("0", &Tensor::symbolic([2])), &["symbolic"]);
    assert_fails(grads.set("2", &Tensor::ones([2])?), &["no gradient at `2`"]);
    grads.set("0", &Tensor::from_vec(vec![3_f64, -1.0], [2])?)?;
    assert_eq!(grads.remove("1")?.item::<f32>()?, 2.0);
    assert_fails(grads.remove("1"), &["no gradient at `1`"]);

    Sgd::new(1.0).step(&mut model, &grads)?;
    assert_eq!(
        (model.0.tensor()?.to_vec::<f32>()?, model.1.tensor()?.item::<f32>()?),
        (vec![-2.0, 2.0], 1.0)
    );
    Ok(())
}
