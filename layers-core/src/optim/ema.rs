//! A running average of a model's weights.

use std::collections::{HashMap, HashSet};
use std::fmt;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::require;
use crate::device::Raw;
use crate::error::{Error, Result, bail, ensure, err};
use crate::module::slot::Slot;
use crate::module::walk::{Weight, keyed_weights};
use crate::module::{Module, OldPaths};
use crate::tensor::Tensor;

/// An exponential moving average of the parameters, and of the norms' running statistics, kept in at least `f32`.
/// A frozen weight takes no memory here until it changes.
///
/// Give it to [`Trainer::ema`](crate::train::Trainer::ema), or in a loop of your own:
///
/// ```
/// # use layers_core::prelude::*;
/// # let (mut model, mut optimizer, x) = (Linear::new(2, 1), Sgd::new(0.1), Tensor::ones([2])?);
/// let mut ema = Ema::new(0.99);
/// for _ in 0..10 {
///     optimizer.step_with(&mut model, |model| model.call(&x)?.square()?.sum(..))?;
///     ema.update(&model)?;
/// }
/// let smooth = ema.averaged(&model)?;
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone)]
#[must_use]
#[doc(alias("AveragedModel", "ExponentialMovingAverage"))]
pub struct Ema {
    pub(crate) options: EmaOptions,
    /// By the parameter's id, each with its number of updates.
    averages: IndexMap<u64, (Raw, u64)>,
    /// The frozen weights that have not changed yet, each with its count of writes. They share the model's memory.
    resting: HashMap<u64, (Tensor, u64)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct EmaOptions {
    decay: f64,
    debiased: bool,
}

/// All of an average but its tensors.
#[derive(Serialize, Deserialize)]
pub(crate) struct SavedEma {
    options: EmaOptions,
    /// By the path in the saved model.
    updates: IndexMap<String, u64>,
}

#[located]
impl Ema {
    /// Each update counts `1 / decay` times as much as the one before.
    pub fn new(decay: f64) -> Self {
        Self {
            options: EmaOptions { decay, debiased: true },
            averages: IndexMap::new(),
            resting: HashMap::new(),
        }
    }

    /// With `false`, as in PyTorch, the first weights stand for all the steps before them, and take about `1 / (1 - decay)` steps to fade.
    pub fn debiased(mut self, debiased: bool) -> Self {
        self.options.debiased = debiased;
        self
    }

    /// Takes in the model's weights, usually after each step.
    pub fn update(&mut self, model: &dyn Module) -> Result<()> {
        self.check()?;
        let tracked = self.slots(model)?.len();
        ensure!(
            tracked == self.averages.len(),
            Value,
            "an `Ema` serves one model, and this lacks some of its parameters; make a new one after an edit"
        );
        let earlier = self.averages.values().map(|it| it.1).max().unwrap_or(1);
        let weights = averaged_weights(model)?;
        for slot in weights.iter().filter(|it| !it.is_alias).map(|it| it.slot) {
            let has_changed = self.resting.get(&slot.id()).is_some_and(|it| it.1 != slot.writes());
            let is_resting = slot.is_frozen() && !self.averages.contains_key(&slot.id()) && !has_changed;
            if slot.numel() == 0 || slot.quantization().is_some() || is_resting {
                continue;
            }
            let widened = |it: Tensor| it.raw("an average")?.convert(slot.dtype().for_sums(), slot.device());
            let weight = widened(slot.values()?)?;
            // Until now, its average was the value that it rested at.
            let first = self
                .resting
                .remove(&slot.id())
                .map(|it| Ok::<_, Error>((widened(it.0)?, earlier)))
                .transpose()?;
            let (average, updates) =
                self.averages.entry(slot.id()).or_insert_with(|| first.unwrap_or((weight.clone(), 0)));
            let EmaOptions { decay, debiased } = self.options;
            *updates = updates.saturating_add(1);
            let share = (1.0 - decay) / if debiased { 1.0 - decay.powf(*updates as f64) } else { 1.0 };
            if *updates > 1 {
                *average = average.convert(weight.dtype(), weight.device())?;
                slot.device().guard(|| {
                    average.blend(1.0 - share, &weight, share);
                    Ok(())
                })?;
            }
        }
        self.note_resting_among(&weights)
    }

    /// Remembers the weights that have no average, in case they are trained later.
    pub(crate) fn note_resting(&mut self, model: &dyn Module) -> Result<()> {
        self.note_resting_among(&averaged_weights(model)?)
    }

    fn note_resting_among(&mut self, weights: &[Weight<'_>]) -> Result<()> {
        for Weight { slot, .. } in weights {
            let is_known = self.averages.contains_key(&slot.id()) || self.resting.contains_key(&slot.id());
            if !is_known && slot.is_built() && (slot.is_frozen() || !self.averages.is_empty()) {
                self.resting.insert(slot.id(), (slot.values()?, slot.writes()));
            }
        }
        Ok(())
    }

    /// A [`duplicate`](Module::duplicate) of `model` with the averaged weights.
    pub fn averaged<M: Module>(&self, model: &M) -> Result<M> {
        let tracked = self.slots(model)?.len();
        ensure!(
            tracked > 0,
            Value,
            "this `Ema` has no average of that model; `update` it with the model after each step"
        );
        // A part of the model lacks some averages too, but has no weight that has taken their place.
        let is_known = |slot: &Slot| {
            self.averages.contains_key(&slot.id())
                || self.resting.get(&slot.id()).is_some_and(|it| it.1 == slot.writes())
        };
        let edited =
            averaged_weights(model)?.into_iter().find(|it| it.slot.is_altered() && !is_known(it.slot));
        if let Some(Weight { path, .. }) = edited.filter(|_| tracked < self.averages.len()) {
            bail!(
                Value,
                "`{path}` was merged or set since the last `update`, so its average would be lost; call `averaged` \
                 first, and edit the model that it gives"
            );
        }
        self.applied(model, || Ok(model.duplicate()))
    }

    pub(crate) fn check(&self) -> Result<()> {
        let decay = self.options.decay;
        require("Ema", "decay", decay, (0.0..1.0).contains(&decay), "at least 0 and below 1, such as 0.999")
    }

    /// Each parameter of `model` that has an average, with its path and that.
    fn slots<'a>(&self, model: &'a dyn Module) -> Result<Vec<(String, &'a Slot, Tensor)>> {
        let own = averaged_weights(model)?.into_iter().filter(|it| !it.is_alias);
        Ok(own
            .filter_map(|it| {
                Some((it.path, it.slot, Tensor::from_raw(self.averages.get(&it.slot.id())?.0.clone())))
            })
            .collect())
    }

    /// Gives `model` the averaged weights for good.
    pub(crate) fn leave_in(self, model: &dyn Module) -> Result<Paused> {
        let own = self.slots(model)?.into_iter().map(|(_, slot, _)| Ok((slot.id(), slot.values()?)));
        let own = own.collect::<Result<_>>()?;
        self.copy_to(model).map(|()| Paused { ema: self, own })
    }

    fn copy_to(&self, model: &dyn Module) -> Result<()> {
        self.slots(model)?.iter().try_for_each(|(_, slot, average)| slot.set(average))
    }

    /// Runs `run` while `model` has the averaged weights.
    pub(crate) fn applied<T>(&self, model: &dyn Module, run: impl FnOnce() -> Result<T>) -> Result<T> {
        struct Restore<'a>(Vec<(&'a Slot, Tensor)>);
        impl Drop for Restore<'_> {
            fn drop(&mut self) {
                // They have been there before, so they fit.
                self.0.iter().for_each(|(slot, own)| _ = slot.set(own));
            }
        }
        let own = self.slots(model)?.into_iter().map(|(_, slot, _)| Ok((slot, slot.values()?)));
        let _restore = Restore(own.collect::<Result<_>>()?);
        self.copy_to(model)?;
        run()
    }

    /// Adds its tensors to `tensors`, under names that begin with `prefix`.
    pub(crate) fn save(
        &self,
        model: &dyn Module,
        prefix: &str,
        tensors: &mut IndexMap<String, Tensor>,
    ) -> Result<SavedEma> {
        let mut updates = IndexMap::new();
        for (path, slot, average) in self.slots(model)? {
            tensors.insert(format!("{prefix}.{path}"), average);
            updates.insert(path, self.averages[&slot.id()].1);
        }
        ensure!(
            updates.len() == self.averages.len(),
            Value,
            "the `Ema` averages another model; save it with its own"
        );
        Ok(SavedEma { options: self.options, updates })
    }

    /// What this is to become. It must have the saved one's options.
    pub(crate) fn restored(
        &self,
        saved: &SavedEma,
        model: &dyn Module,
        prefix: &str,
        tensors: &IndexMap<String, Tensor>,
    ) -> Result<Self> {
        ensure!(
            saved.options == self.options,
            Checkpoint,
            "it was saved with another `Ema`, of {:?}; use the same options, or start afresh",
            saved.options
        );
        let (weights, old) = (averaged_weights(model)?, OldPaths::of(model.as_field()));
        let by_path: IndexMap<_, _> = weights.iter().map(|it| (&it.path, it.slot)).collect();
        let average = |(path, &updates): (&String, &u64)| {
            let found =
                old.now(path).and_then(|now| by_path.get(&now)).zip(tensors.get(&format!("{prefix}.{path}")));
            let found = found.filter(|(slot, it)| it.shape() == slot.shape() && it.dtype().is_float());
            let (slot, tensor) =
                found.ok_or_else(|| err!(Checkpoint, "the average of `{path}` is damaged"))?;
            Ok((slot.id(), (tensor.raw("resuming")?, updates)))
        };
        Ok(Self {
            options: self.options,
            averages: saved.updates.iter().map(average).collect::<Result<_>>()?,
            resting: HashMap::new(),
        })
    }
}

/// An average that was left in a model, and the weights that it replaced, by their ids.
pub(crate) struct Paused {
    ema: Ema,
    own: IndexMap<u64, Tensor>,
}

impl Paused {
    /// As [`Ema::save`], of the weights that `model` still has.
    pub(crate) fn save(
        &self,
        model: &dyn Module,
        prefix: &str,
        tensors: &mut IndexMap<String, Tensor>,
    ) -> Result<SavedEma> {
        let (mut ema, slots) = (self.ema.clone(), self.ema.slots(model)?);
        let ids: HashSet<_> = slots.iter().map(|it| it.1.id()).collect();
        ema.averages.retain(|id, _| ids.contains(id));
        tensors.extend(
            slots
                .iter()
                .map(|(path, slot, _)| (format!("{prefix}_own.{path}"), self.own[&slot.id()].clone())),
        );
        ema.save(model, prefix, tensors)
    }

    pub(crate) fn restored(
        saved: &SavedEma,
        model: &dyn Module,
        prefix: &str,
        tensors: &IndexMap<String, Tensor>,
    ) -> Result<Self> {
        let read = |prefix: &str| {
            Ema { options: saved.options, ..Ema::new(0.0) }.restored(saved, model, prefix, tensors)
        };
        let own =
            read(&format!("{prefix}_own"))?.averages.into_iter().map(|(id, it)| (id, Tensor::from_raw(it.0)));
        Ok(Self { ema: read(prefix)?, own: own.collect() })
    }

    /// Gives `model` back its own weights, and `ema` their averages. A weight that has been changed or frozen since stays as it is.
    pub(crate) fn go_on(self, ema: &mut Ema, model: &dyn Module) -> Result<()> {
        for (_, slot, average) in self.ema.slots(model)? {
            if slot.is_frozen() || slot.values()?.ne(slot.fitted(&average)?)?.sum(..)?.item::<i64>()? > 0 {
                continue;
            }
            slot.set(&self.own[&slot.id()])?;
            if ema.options == self.ema.options {
                ema.averages.entry(slot.id()).or_insert_with(|| self.ema.averages[&slot.id()].clone());
            }
        }
        Ok(())
    }
}

/// Other buffers may be constants, which blending would round.
fn averaged_weights(model: &dyn Module) -> Result<Vec<Weight<'_>>> {
    let mut weights = keyed_weights(model.as_field())?;
    weights.retain(|it| {
        it.is_param || matches!(it.path.rsplit('.').next(), Some("running_mean" | "running_var"))
    });
    Ok(weights)
}

impl fmt::Debug for Ema {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Ema").field("options", &self.options).finish_non_exhaustive()
    }
}
