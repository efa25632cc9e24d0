//! The mistakes that a trainer finds before its first step.

use super::Trainer;
use super::means::Means;
use super::metrics::Metric;
use super::scores::VALIDATION;
use crate::data::{
    DataMark, ReadDataset, require_fit_to_validate, require_labels_as_held, require_meant_for,
    require_normalized_once, samples_of, unread_epoch,
};
use crate::error::{Result, bail, ensure};
use crate::module::{Gradients, Module};
use crate::optim::{Ema, Optimizer};
use crate::tensor::Tensors;

impl<M: Module, B: Tensors + Send> Trainer<'_, M, B> {
    /// Gives the marks of the training and the validation data. It never calls the loss, and reads no batch.
    pub(super) fn check(&self) -> Result<[DataMark; 2]> {
        self.check_options()?;
        if let Some(validation) = &self.validation {
            require_fit_to_validate(&*self.model, &self.batches, validation)?;
        }
        let mut marks = <[DataMark; 2]>::default();
        let roles = [("training", Some(&self.batches)), ("validation", self.validation.as_ref())];
        for ((role, batches), mark) in roles.into_iter().zip(&mut marks) {
            let Some(batches) = batches else { continue };
            let samples = samples_of(batches, 0)?;
            samples.require_hidden_label()?;
            require_meant_for(&*self.model, &samples)?;
            require_normalized_once(&*self.model, &samples)?;
            if role == "training" {
                require_labels_as_held(&*self.model, &samples)?;
            }
            // A callback may be what ends the run.
            if role == "validation" || self.on_step.is_empty() {
                samples.require_end(&format!("an epoch of {role}"))?;
            }
            ensure!(
                samples.size() != Some(0),
                Data,
                "the {role} data has no batches; check its source, filters, and `drop_last`"
            );
            if self.options.folder.is_some() || self.is_distributed() {
                *mark = DataMark::of(batches, if role == "training" { unread_epoch(batches) } else { 0 })?;
            }
        }
        Ok(marks)
    }

    /// Refuses a schedule that does not suit the run's length, once `epochs` are done. Where the data does not tell its size, the
    /// `last_epoch`'s may.
    pub(super) fn check_schedule(&self, epochs: usize, last_epoch: Option<usize>) -> Result<()> {
        let Some(size) = self.batches.size().or(last_epoch) else { return Ok(()) };
        let steps = |batches: usize| batches.div_ceil(self.method.accumulate) as u64;
        let (per_epoch, done) = (steps(size), steps(self.batches.status().pos()));
        let left =
            per_epoch.saturating_mul(self.options.epochs.saturating_sub(epochs) as u64).saturating_sub(done);
        let patience = self
            .options
            .patience
            .map_or(u64::MAX, |it| per_epoch.saturating_mul(it as u64).saturating_add(per_epoch));
        // A callback may end the run at a number of steps, until it has let the schedule's end pass. But that number is
        // hardly the number of epochs. A filter may shorten later epochs.
        let mut judged = self.optimizers().filter(|it| {
            (self.on_step.is_empty() && self.batches.size().is_some())
                || it.stepper().spans(self.options.epochs as u64)
                || it.stepper().is_overrun()
        });
        judged.try_for_each(|it| {
            it.stepper().require_fit(self.options.epochs as u64, per_epoch, left, patience)
        })
    }

    /// Refuses a schedule that is as long as the run has batches, of which an epoch has `size` on all ranks together. A run that
    /// can go on may be meant to stop short, so for that it gives a line to print.
    pub(super) fn check_schedule_end(&self, size: Option<usize>) -> Result<Option<String>> {
        let Some(size) = size else { return Ok(None) };
        #[cfg(not(feature = "mpi"))]
        let ranks = 1;
        #[cfg(feature = "mpi")]
        let ranks = self.world.map_or(1, super::World::size);
        let (accumulate, epochs) = (self.method.accumulate, self.options.epochs as u64);
        let per_epoch = size.div_ceil(ranks).div_ceil(accumulate) as u64;
        let found = self.optimizers().find_map(|optimizer| {
            let mut counts = [1, ranks, accumulate].into_iter().map(|it| size.div_ceil(it) as u64);
            let why = counts.find_map(|it| optimizer.stepper().sized_in_batches(epochs, per_epoch, it))?;
            Some((why, optimizer.is_lent() || self.options.folder.is_some()))
        });
        match found {
            Some((why, false)) => bail!(Value, "{why}"),
            _ => Ok(found.map(|(why, _)| format!("{why}, unless the run is to go on later"))),
        }
    }

    /// Refuses an `optimizer` whose schedule would take the monitored score's progress for the opposite.
    pub(super) fn require_same_aim(&self, optimizer: &dyn Optimizer) -> Result<()> {
        let way = if self.method.maximize { "max" } else { "min" };
        ensure!(
            optimizer.stepper().maximizes().is_none_or(|maximize| maximize == self.method.maximize),
            Value,
            "the trainer is to {way}imize `{}`, but the schedule expects the opposite; use `ReduceLrOnPlateau::{way}()`, or \
             `report` another score in `on_epoch`",
            self.monitored()
        );
        Ok(())
    }

    /// Refuses to minimize one of `scores` that should grow. In the history their names have a `prefix`.
    pub(super) fn require_right_way(&self, scores: &Means, prefix: &str) -> Result<()> {
        let monitored = self.monitored();
        let score = monitored.strip_prefix(prefix).and_then(|it| scores.0.get(it));
        ensure!(
            self.method.maximize || !score.is_some_and(Metric::is_gain),
            Value,
            "to `minimize` `{monitored}` would pick the worst epoch; `maximize` it"
        );
        Ok(())
    }

    fn check_options(&self) -> Result<()> {
        let (method, options) = (&self.method, &self.options);
        for (name, count) in [
            ("epochs", Some(options.epochs)),
            ("accumulate", Some(method.accumulate)),
            ("early_stopping", options.patience),
            ("checkpoint_every", options.checkpoint_every),
            ("log_every", Some(options.log_every)),
        ] {
            ensure!(count != Some(0), Value, "the trainer's `{name}` must be at least 1, but it is 0");
        }
        ensure!(
            options.folder.is_some() || !(options.resume || options.checkpoint_every.is_some()),
            Value,
            "`resume` and `checkpoint_every` need a place for checkpoints; give the trainer a `folder`"
        );
        ensure!(
            !options.has_two_validations,
            Value,
            "a run has one validation set, but `validation` was called twice; `chain` the two, or `evaluate` one in `on_epoch`"
        );
        method.clip(&mut Gradients::default())?;
        method.call(|| Ok(()))?;
        self.ema.iter().try_for_each(Ema::check)?;
        ensure!(
            self.model.named_parameters().values().any(|parameter| !parameter.is_frozen()),
            Value,
            "the model has no parameter to train; `unfreeze` a part of it"
        );
        // A callback may report another score to the first.
        self.optimizers()
            .skip(usize::from(!self.on_epoch.is_empty()))
            .try_for_each(|it| self.require_same_aim(it))?;
        let monitored = self.monitored();
        ensure!(
            self.validation.is_some() || !monitored.starts_with(VALIDATION),
            Value,
            "`{monitored}` cannot be monitored without data for it; give the trainer `validation` batches"
        );
        let (worse, better) =
            if method.maximize { ("maximize", "minimize") } else { ("minimize", "maximize") };
        let score = monitored.strip_prefix(VALIDATION).unwrap_or(&monitored);
        ensure!(
            score != if method.maximize { "loss" } else { "accuracy" },
            Value,
            "to `{worse}` `{monitored}` would pick the worst epoch; `{better}` it, or if that is the aim, give the score another name"
        );
        self.optimizers().try_for_each(|it| it.stepper().check(self.model))?;
        self.check_parts()
    }
}
