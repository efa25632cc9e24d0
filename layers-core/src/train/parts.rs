//! Several optimizers in one run, each for a part of the model.

use std::collections::HashMap;

use super::Trainer;
use super::scores::IntoScores;
use super::trainer::Loss;
use crate::error::{Result, ensure};
use crate::module::walk::keyed_weights;
use crate::module::{Module, Pattern};
use crate::optim::Optimizer;
use crate::tensor::Tensors;

pub(super) struct Part<'a, M, B> {
    pub(super) pattern: String,
    pub(super) optimizer: Box<dyn Optimizer + 'a>,
    /// `None` if it follows the trainer's own.
    pub(super) loss: Option<Loss<'a, M, B>>,
}

impl<'a, M: Module, B: Tensors + Send> Trainer<'a, M, B> {
    /// Hands the parameters at or below `pattern`, as in a [`ParamGroup`](crate::optim::ParamGroup), to another optimizer of
    /// the same loss. The trainer's own keeps the rest.
    pub fn optimizer_for(self, pattern: impl Into<String>, optimizer: impl Optimizer + 'a) -> Self {
        self.with_part(Part { pattern: pattern.into(), optimizer: Box::new(optimizer), loss: None })
    }

    /// Hands the parameters at or below `pattern` to another optimizer with a `loss` of its own, which takes its step
    /// afterwards, on the same batch. Each loss trains only its own parameters, so none needs a `detach`. This one is
    /// reported as `{pattern}_loss`. No epoch is then the best, unless [`minimize`](Self::minimize) or `maximize` names a score.
    ///
    /// ```
    /// # use layers_core::prelude::*;
    /// #[derive(Cell)]
    /// struct Gan {
    ///     generator: Linear,
    ///     critic: Linear,
    /// }
    /// let mut gan = Gan { generator: Linear::new(2, 2), critic: Linear::new(2, 1) };
    /// let fooled = |gan: &Gan, x: &Tensor| gan.critic.call(&gan.generator.call(&x.randn_like()?)?);
    /// let real = InMemory::new(0..32).map(|_| Tensor::randn([2])? + 3).batch(8).collate();
    /// let history = Trainer::new(&mut gan, Adam::new(1e-3), real, |gan, x| {
    ///     (-gan.critic.call(x)?)?.softplus()?.mean(..)? + fooled(gan, x)?.softplus()?.mean(..)
    /// })
    /// .then_train("generator", Adam::new(1e-3), |gan, x| (-fooled(gan, x)?)?.softplus()?.mean(..))
    /// .fit()?;
    /// assert!(history.epochs()[0]["generator_loss"] > 0.0);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn then_train<S: IntoScores>(
        self,
        pattern: impl Into<String>,
        optimizer: impl Optimizer + 'a,
        mut loss: impl FnMut(&M, &B) -> Result<S> + 'a,
    ) -> Self {
        let loss: Loss<'a, M, B> = Box::new(move |model, batch| loss(model, batch).map(S::into_scores));
        self.with_part(Part { pattern: pattern.into(), optimizer: Box::new(optimizer), loss: Some(loss) })
    }

    fn with_part(mut self, part: Part<'a, M, B>) -> Self {
        self.parts.push(part);
        self
    }

    pub(super) fn optimizers(&self) -> impl Iterator<Item = &(dyn Optimizer + 'a)> {
        [&*self.optimizer].into_iter().chain(self.parts.iter().map(|part| &*part.optimizer))
    }

    /// Whether there are several losses, and no score was chosen. A GAN's critic has its least loss when the generator is worst.
    pub(super) fn has_rival_losses(&self) -> bool {
        self.method.monitor.is_none() && self.parts.iter().any(|part| part.loss.is_some())
    }

    /// Refuses a group whose parameters all belong to other optimizers.
    pub(super) fn check_parts(&self) -> Result<()> {
        let (owners, weights) = (self.owners()?, keyed_weights(self.model.as_field())?);
        for (number, optimizer) in self.optimizers().enumerate() {
            for text in optimizer.stepper().group_patterns() {
                let pattern = Pattern::new(text);
                let mut members = weights.iter().filter(|it| it.is_param && it.is_meant_by(&pattern));
                ensure!(
                    members.any(|it| owners.get(&it.slot.id()).unwrap_or(&0) == &number),
                    Value,
                    "the group `{text}` has only parameters of another optimizer; give the group to that one"
                );
            }
        }
        let needs_a_score =
            self.options.patience.is_some() || self.optimizers().any(|it| it.stepper().maximizes().is_some());
        ensure!(
            !(needs_a_score && self.has_rival_losses()),
            Value,
            "of several losses, none need show progress; for early stopping or a plateau, name a score in `minimize` or `maximize`"
        );
        Ok(())
    }

    /// The number, from 1, of the part that each parameter's id belongs to. The rest have none.
    pub(super) fn owners(&self) -> Result<HashMap<u64, usize>> {
        owners(self.model, &Vec::from_iter(self.parts.iter().map(|part| part.pattern.as_str())))
    }
}

fn owners(model: &dyn Module, patterns: &[&str]) -> Result<HashMap<u64, usize>> {
    let mut owners = HashMap::new();
    if patterns.is_empty() {
        return Ok(owners);
    }
    let mut parameters = keyed_weights(model.as_field())?;
    parameters.retain(|it| it.is_param);
    for (number, text) in (1..).zip(patterns) {
        let (pattern, before) = (Pattern::new(text), owners.len());
        for weight in parameters.iter().filter(|it| it.is_meant_by(&pattern)) {
            let first = *owners.entry(weight.slot.id()).or_insert(number);
            ensure!(
                first == number,
                Value,
                "`{}` belongs to both `{}` and `{text}`; give each parameter to one optimizer",
                weight.path,
                patterns[first - 1]
            );
        }
        if owners.len() == before {
            return Err(pattern
                .unmatched("parameter", parameters.iter().map(|it| it.path.as_str()))
                .context("an optimizer's part"));
        }
    }
    ensure!(
        parameters.iter().any(|it| !owners.contains_key(&it.slot.id())),
        Value,
        "the trainer's own optimizer has no parameter left; it trains all that `optimizer_for` and `then_train` do not name"
    );
    Ok(owners)
}
