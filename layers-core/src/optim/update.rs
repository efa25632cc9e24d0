//! Update rules that are written in tensor operations: a user's, and some of ours.

use std::collections::HashMap;
use std::fmt::{self, Debug};

use super::RuleOptimizer;
use super::rule::{EXACT, Moments, Rule};
use super::stepper::Stepper;
use crate::device::Raw;
use crate::error::{Result, ensure, err};
use crate::module::Gradients;
use crate::module::slot::Slot;
use crate::module::walk::Weight;
use crate::tensor::operand::Value;
use crate::tensor::{Operand, Tensor};

/// The arithmetic of an optimizer of your own. Its [`optimizer`](Self::optimizer) has groups, schedules and weight decay,
/// serves a `Trainer`, and resumes exactly.
///
/// Keep all that changes in the step's `state`. A run resumes only with a rule whose `Debug` prints the same, so derive that.
///
/// ```
/// # use layers_core::prelude::*;
/// #[derive(Debug)]
/// struct Lion {
///     betas: (f64, f64),
/// }
///
/// impl UpdateRule for Lion {
///     fn update(&self, step: &mut OptimizerStep) -> Result<()> {
///         for p in step.params() {
///             let mean = p.state("exp_avg")?;
///             p.set_weight(p.weight() - p.grad().lerp(&mean, self.betas.0)?.sign()? * p.lr())?;
///             p.set_state("exp_avg", p.grad().lerp(&mean, self.betas.1))?;
///         }
///         Ok(())
///     }
/// }
///
/// let (mut model, mut optimizer) = (Linear::new(2, 1), Lion { betas: (0.9, 0.99) }.optimizer(1e-4).weight_decay(0.1));
/// optimizer.step_with(&mut model, |model| model.call(&Tensor::ones([2])?)?.square()?.sum(..))?;
/// # Ok::<(), Error>(())
/// ```
pub trait UpdateRule: Debug + Send + Sync + 'static {
    /// Takes one step. If it fails, nothing changes.
    fn update(&self, step: &mut OptimizerStep<'_>) -> Result<()>;

    /// An optimizer that follows this rule, with this learning rate.
    fn optimizer(self, lr: f64) -> RuleOptimizer
    where
        Self: Sized,
    {
        RuleOptimizer::new(self, lr)
    }
}

/// What a step's gradients are of.
pub(crate) struct Objective<'a> {
    pub(crate) loss: f64,
    /// Gives the loss and the gradients at the weights as they are now.
    pub(crate) again: &'a mut dyn FnMut() -> Result<(f64, Gradients)>,
    /// Whether the gradients are not clipped, and no other optimizer has a part of them.
    pub(crate) is_whole: bool,
}

/// One step of an [`UpdateRule`].
pub struct OptimizerStep<'a> {
    params: Vec<ParamStep>,
    slots: Vec<&'a Slot>,
    shared: Moments,
    momentum: Option<f64>,
    objective: Option<Objective<'a>>,
}

/// One parameter in an [`OptimizerStep`]. Half-precision tensors are `f32` here.
pub struct ParamStep {
    path: String,
    weight: Tensor,
    grad: Tensor,
    moments: Moments,
    rule: Rule,
    count: u64,
    is_decay_taken: bool,
}

#[located]
impl OptimizerStep<'_> {
    /// The parameters that have a gradient and are not frozen, in order.
    pub fn params(&mut self) -> &mut [ParamStep] {
        &mut self.params
    }

    /// What [`set_state`](Self::set_state) last kept under `name`.
    pub fn state(&self, name: &str) -> Option<Tensor> {
        self.shared.get(name).cloned().map(Tensor::from_raw)
    }

    /// Keeps a tensor or a number that belongs to no single parameter. A float is kept as an `f64`.
    pub fn set_state(&mut self, name: &str, value: impl Operand) -> Result<()> {
        keep(&mut self.shared, name, value.value()?)
    }

    /// The momentum that a [`OneCycleLr`](super::OneCycleLr) asks for in place of the rule's own.
    pub fn scheduled_momentum(&self) -> Option<f64> {
        self.momentum
    }

    /// The loss that the gradients are of. As [`evaluate`](Self::evaluate), it needs
    /// [`step_with`](super::Optimizer::step_with) or a `Trainer`.
    pub fn loss(&self) -> Result<f64> {
        Ok(self.objective.as_ref().ok_or_else(no_objective)?.loss)
    }

    pub(super) fn has_whole_gradient(&self) -> bool {
        self.objective.as_ref().is_none_or(|it| it.is_whole)
    }

    /// Computes the loss again at the weights that have been set, and replaces the gradients, which a trainer clips as it did the first.
    pub fn evaluate(&mut self) -> Result<f64> {
        let Objective { loss, again, .. } = self.objective.as_mut().ok_or_else(no_objective)?;
        let old = self.slots.iter().map(|slot| slot.values()).collect::<Result<Vec<_>>>()?;
        let tried = self.slots.iter().zip(&self.params).try_for_each(|(slot, param)| slot.set(&param.weight));
        let found = tried.and_then(|()| again());
        self.slots.iter().zip(&old).try_for_each(|(slot, old)| slot.set(old))?;
        let gradients;
        (*loss, gradients) = found?;
        let by_id: HashMap<_, _> = gradients.by_path.values().map(|it| (it.weight, it)).collect();
        for (slot, param) in self.slots.iter().zip(&mut self.params) {
            param.grad = by_id.get(&slot.id()).map_or_else(|| param.grad.zeros_like(), |it| it.widened())?;
        }
        Ok(*loss)
    }
}

fn no_objective() -> crate::Error {
    err!(
        Value,
        "this optimizer computes the loss itself; call `optimizer.step_with(&mut model, |model| loss)` in place of `value_and_grad` and `step`"
    )
}

#[located]
impl ParamStep {
    /// Its first path in the model.
    pub fn path(&self) -> &str {
        &self.path
    }

    /// Its values.
    pub fn weight(&self) -> &Tensor {
        &self.weight
    }

    /// Its gradient.
    pub fn grad(&self) -> &Tensor {
        &self.grad
    }

    /// Its learning rate, after its group and the schedule.
    pub fn lr(&self) -> f64 {
        self.rule.lr
    }

    /// Its weight decay, after its group, for a rule that applies it in its own way. Unless it is taken, the optimizer subtracts
    /// [`AdamW`](super::AdamW)'s term from the rule's result, so a rule that clamps or normalises must take it. Taking it again gives the same.
    pub fn take_weight_decay(&mut self) -> f64 {
        self.is_decay_taken = true;
        self.rule.weight_decay
    }

    /// How many steps it has had, this one included.
    pub fn count(&self) -> u64 {
        self.count
    }

    /// What [`set_state`](Self::set_state) last kept under `name`, or at first zeros like the weight.
    pub fn state(&self, name: &str) -> Result<Tensor> {
        self.moments
            .get(name)
            .cloned()
            .map_or_else(|| self.weight.zeros_like(), |it| Ok(Tensor::from_raw(it)))
    }

    /// Keeps a tensor of any shape for the next step.
    pub fn set_state(&mut self, name: &str, value: impl Operand) -> Result<()> {
        keep(&mut self.moments, name, value.value()?)
    }

    /// Gives it new values, of its shape.
    pub fn set_weight(&mut self, weight: impl Operand) -> Result<()> {
        let (weight, shape) = (tensor_of(weight.value()?)?, self.weight.shape());
        ensure!(
            weight.shape() == shape,
            Shape,
            "`{}` is {shape}, but the update rule set it to {}",
            self.path,
            weight.shape()
        );
        self.weight = weight.like(&self.weight)?;
        Ok(())
    }
}

fn tensor_of(value: Value) -> Result<Tensor> {
    Ok(match value {
        Value::Tensor(tensor) => Tensor::from_raw(tensor.raw("an update rule")?),
        Value::Float(number) => Tensor::scalar(number),
        Value::Int(number) => Tensor::scalar(number),
        Value::Size(size) => Tensor::scalar(size.size()? as i64),
    })
}

fn keep(moments: &mut Moments, name: &str, value: Value) -> Result<()> {
    ensure!(
        name != EXACT && !name.contains('.'),
        Value,
        "an optimizer's state cannot be called `{name}`; choose a name other than `{EXACT}`, with no dot"
    );
    moments.insert(name.to_owned().into(), tensor_of(value)?.raw("an update rule")?);
    Ok(())
}

impl Stepper {
    /// `updates` have their gradients, and `rules` their options by their ids.
    pub(super) fn step_by_rule(
        &mut self,
        rule: &dyn UpdateRule,
        updates: &[(&Weight<'_>, Raw)],
        rules: &HashMap<u64, Rule>,
        objective: Option<Objective<'_>>,
    ) -> Result<()> {
        let mut params = Vec::new();
        for (Weight { path, slot, .. }, gradient) in updates {
            let (mut moments, count) =
                self.states.get(path).map(|it| (it.moments.clone(), it.count)).unwrap_or_default();
            let (own, working) = (slot.values()?.raw("step")?, slot.dtype().for_sums());
            let exact = moments.remove(EXACT).filter(|_| own.dtype() != working && own.numel() > 0);
            let weight = own
                .device()
                .guard(|| Ok(exact.map_or_else(|| own.cast(working), |it| own.refined_by(&it))))?;
            let (weight, grad) =
                (Tensor::from_raw(weight), Tensor::from_raw(gradient.clone()).to_dtype(working)?);
            let (rule, count) = (rules[&slot.id()], count.saturating_add(1));
            params.push(ParamStep {
                path: path.clone(),
                weight,
                grad,
                moments,
                rule,
                count,
                is_decay_taken: false,
            });
        }
        let before: Vec<Tensor> = params.iter().map(|it| it.weight.clone()).collect();
        let mut step = OptimizerStep {
            momentum: params
                .first()
                .filter(|_| self.settings.schedule.cycles_momentum())
                .map(|it| it.rule.momentum),
            params,
            slots: updates.iter().map(|it| it.0.slot).collect(),
            shared: self.shared.clone(),
            objective: objective.map(|Objective { loss, again, is_whole }| Objective {
                loss,
                again,
                is_whole,
            }),
        };
        rule.update(&mut step)?;
        for (param, before) in step.params.iter_mut().zip(before).filter(|it| !it.0.is_decay_taken) {
            if param.rule.weight_decay != 0.0 {
                param.weight = (&param.weight - before * (param.rule.lr * param.rule.weight_decay))?;
            }
        }
        for (ParamStep { weight, mut moments, .. }, (own, _)) in step.params.into_iter().zip(updates) {
            own.slot.set(&weight)?;
            own.slot.set_altered(true);
            if own.slot.dtype() != weight.dtype() {
                moments.insert(EXACT.into(), weight.raw("step")?);
            }
            self.stepped(own).moments = moments;
        }
        self.shared = step.shared;
        Ok(())
    }
}

impl Debug for OptimizerStep<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OptimizerStep").field("params", &self.params).finish_non_exhaustive()
    }
}

impl Debug for ParamStep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ParamStep").field("path", &self.path).finish_non_exhaustive()
    }
}
