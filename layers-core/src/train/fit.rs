//! The training loop.
//!
//! All that it remembers is in [`Ledger`], the model, the optimizer and the dataset. Checkpoints fall between
//! steps, where no gradient is pending.

use std::collections::HashSet;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::path::PathBuf;

use indexmap::IndexMap;

use super::best::Best;
use super::callback::After;
use super::divergence::{require_finite, require_finite_weights};
use super::folder::{Folder, LATEST};
use super::history::no_such_score;
use super::ledger::Ledger;
use super::means::Means;
use super::progress::Progress;
use super::scores::{LOSS, VALIDATION, for_model, score_each, scored};
use super::state::first_difference;
use super::{History, Record, Trainer, TrainingState};
use crate::data::{ReadDataset, TrainedOn};
use crate::error::{Result, ensure};
use crate::module::walk::weights;
use crate::module::{Module, modes};
use crate::optim::Ema;
use crate::tensor::{Batching, Tensors};

pub(super) struct Fit<'a, M, B> {
    pub(super) trainer: Trainer<'a, M, B>,
    pub(super) ledger: Ledger,
    pub(super) folder: Option<Folder>,
    pub(super) progress: Progress,
    pub(super) best: Best,
    pub(super) batching: Batching,
    /// Whether the first checkpoint waits for the step that builds the model.
    pub(super) is_unsaved: bool,
    /// For the weights to remember.
    pub(super) trained_on: TrainedOn,
}

impl<M: Module, B: Tensors + Send> Fit<'_, M, B> {
    /// Leaves a model whose run has failed with its best weights, which may be nowhere else.
    pub(super) fn run(mut self, mut modes: modes::Restore) -> Result<History> {
        let outcome = catch_unwind(AssertUnwindSafe(|| self.train()));
        modes.note_run(self.trainer.model);
        if let Err(error) = outcome.unwrap_or_else(|panic| resume_unwind(panic)) {
            let has_best = self.trainer.options.patience.is_some() && self.ledger.history.best.is_some();
            if has_best && !self.trainer.is_distributed() {
                // The run's own error says more than this one would.
                _ = self.best.restore(&mut self.trainer, self.ledger.best_mark.as_deref());
            }
            return Err(error);
        }
        self.finish().inspect(|_| modes.cancel())
    }

    fn train(&mut self) -> Result<()> {
        let mut stopped = false;
        while !stopped && !self.is_finished() {
            let epoch = self.epoch();
            stopped = match self.next_batches()? {
                batches if !self.trainer.on_any_rank(!batches.is_empty())? => self
                    .end_epoch()
                    .map_err(|error| error.during(format_args!("the end of epoch {epoch}")))?,
                batches => {
                    let step = self.ledger.steps.saturating_add(1);
                    self.step(&batches, step)
                        .map_err(|it| it.during(format_args!("step {step}, epoch {epoch}")))?
                }
            };
        }
        require_finite_weights(self.trainer.model, self.trainer.latest())
    }

    fn finish(mut self) -> Result<History> {
        #[cfg(feature = "mpi")]
        self.trainer.reconcile_ranks()?;
        let paused = self.trainer.ema.take().map(|ema| ema.leave_in(self.trainer.model)).transpose()?;
        self.trainer.optimizer.stepper_mut().paused = paused;
        let best = self.ledger.history.best().filter(|_| self.trainer.options.patience.is_some()).cloned();
        if let Some(best) = best.filter(|best| best.step() != self.ledger.steps) {
            let epoch = best.epoch();
            let what = format!("the weights of the best epoch, {epoch}");
            let is_restored = self.best.restore(&mut self.trainer, self.ledger.best_mark.as_deref());
            match is_restored.map_err(|error| error.context(&what))? {
                true => {
                    self.require_score_of(&best)?;
                    self.progress.say(format_args!("took {what}"));
                }
                false => self.progress.say(format_args!("{what}, are gone from the folder")),
            }
        }
        self.trained_on.note_in(self.trainer.model);
        self.trainer
            .options
            .folder
            .iter()
            .for_each(|it| crate::checkpoint::note_end_of_run(self.trainer.model, it));
        modes::finish_training(self.trainer.model);
        Ok(self.ledger.history)
    }

    /// Refuses a model that has the weights of the `best` epoch, but not its score, as a callback has changed something else.
    fn require_score_of(&mut self, best: &Record) -> Result<()> {
        let Some(best_tree) = self.ledger.best_tree.clone() else { return Ok(()) };
        let (tree, name) = (self.trainer.model.tree(), self.trainer.monitored());
        let Some((then, now)) = first_difference(&best_tree, &tree) else { return Ok(()) };
        let is_near = |a: f64, b: f64| (a - b).abs() <= 1e-6 * b.abs();
        let Some((score, best_score)) = self.validate()?.get(&name).copied().zip(best.get(&name)) else {
            return Ok(());
        };
        // A score that is random shows nothing.
        ensure!(
            is_near(score, best_score) || !is_near(self.validate()?[&name], score),
            Value,
            "the model now has the weights of the best epoch, {}, which had `{then}` where a callback has since put `{now}`; \
             set that back, or keep what a callback changes in a `Buffer`, which early stopping restores",
            best.epoch()
        );
        Ok(())
    }

    /// Those of the next step.
    fn next_batches(&mut self) -> Result<Vec<B>> {
        let Trainer { model, batches, method, .. } = &mut self.trainer;
        let (epoch, done) = (batches.epoch_id().unwrap_or(0), batches.status().pos());
        let read = batches.remaining().take(method.accumulate).zip(done..).map(|(batch, index)| {
            let batch = batch?;
            self.ledger.marks[0].note(epoch, index, &batch);
            for_model(*model, &mut self.batching, &batch)
        });
        read.collect()
    }

    /// The epoch that is under way, from 1.
    fn epoch(&self) -> usize {
        self.ledger.history.epochs.len() + 1
    }

    pub(super) fn is_finished(&self) -> bool {
        self.epoch() > self.trainer.options.epochs || self.is_out_of_patience()
    }

    fn is_out_of_patience(&self) -> bool {
        self.trainer.options.patience.is_some_and(|it| self.ledger.history.epochs_since_best() >= it)
    }

    /// Tells whether a callback asked to stop.
    fn step(&mut self, batches: &[B], step: u64) -> Result<bool> {
        let (epoch, lr) = (self.epoch(), self.trainer.optimizer.lr());
        let (means, is_taken) = self.trainer.step(batches, step == 1, &mut self.ledger.running)?;
        self.ledger.running.this_epoch.add(&means)?;
        if !is_taken {
            return Ok(false);
        }
        let record = Record::new(epoch, step, means.values(), lr);

        let Self { trainer, ledger, folder, progress, .. } = self;
        (ledger.steps, ledger.lr) = (step, lr);
        ledger.running.since_logged.add(&means)?;
        if step.is_multiple_of(trainer.options.log_every as u64) {
            let logged =
                Record::new(epoch, step, std::mem::take(&mut ledger.running.since_logged).values(), lr);
            folder.iter().try_for_each(|folder| folder.append_event("step", &logged))?;
            ledger.history.steps.push(logged);
        }
        progress.step(
            epoch,
            batches.len(),
            trainer.batches.status().pos(),
            ledger.running.this_epoch.loss().value(),
        );

        let stopped = trainer.notify(After::Step, &record, &ledger.history)?;
        // Only now, since a callback may clamp or prune the weights.
        trainer.ema.iter_mut().try_for_each(|ema| ema.update(trainer.model))?;
        let is_due = trainer.options.checkpoint_every.is_some_and(|every| step.is_multiple_of(every as u64));
        if std::mem::take(&mut self.is_unsaved) || stopped || is_due {
            self.save(stopped)?;
        }
        Ok(stopped)
    }

    /// Tells whether a callback asked to stop.
    fn end_epoch(&mut self) -> Result<bool> {
        self.trainer.require_right_way(&self.ledger.running.this_epoch, "")?;
        let mut scores = self.ledger.running.this_epoch.required("this epoch of the training data")?;
        if self.ledger.running.has_combined {
            self.ledger.running.this_epoch.loss().require_known_scale()?;
        }
        // Only now does a mistake in the validation data show, and it should not cost an epoch.
        if self.ledger.history.epochs.is_empty() && self.trainer.validation.is_some() {
            self.save(false)?;
        }
        self.ledger.running.this_epoch = Default::default();
        scores.extend(self.validate().map_err(|error| error.context("validation"))?);
        let record = Record::new(self.epoch(), self.ledger.steps, scores, self.ledger.lr);

        let Self { trainer, ledger: Ledger { history, .. }, folder, progress, .. } = self;
        let (name, sign) = (trainer.monitored(), if trainer.method.maximize { -1.0 } else { 1.0 });
        let score = record.get(&name).ok_or_else(|| no_such_score(&name, &record.names()))?;
        let best = history.best().and_then(|best| best.get(&name));
        let is_best = !(score.is_nan() || trainer.has_rival_losses())
            && best.is_none_or(|best| sign * score < sign * best);
        if is_best {
            history.best = Some(history.epochs.len());
        }
        history.epochs.push(record.clone());
        folder.iter().try_for_each(|folder| folder.append_event("epoch", &record))?;
        progress.epoch(&record, trainer.batches.status().pos());
        // Before the callbacks can change the model that was scored, and before the checkpoint that names it.
        if is_best {
            self.save_best(&record)?;
        }

        let trainer = &mut self.trainer;
        trainer.parts.iter_mut().for_each(|part| part.optimizer.report(score));
        trainer.optimizer.stepper_mut().report_by_default(score);
        let stopped = trainer.notify(After::Epoch, &record, &self.ledger.history);
        let is_own_report = trainer.optimizer.stepper_mut().confirm_report();
        let stopped = stopped?;
        if is_own_report {
            trainer.require_same_aim(&trainer.optimizer)?;
        }
        #[cfg(feature = "mpi")]
        trainer.require_same_dropped().and_then(|()| trainer.reconcile_ranks())?;
        let size = trainer.batches.status().pos();
        let is_size_unknown = trainer.batches.size().is_none() && !trainer.is_distributed();
        // Saved at the start of the next epoch, a stream need not be read again to be restored.
        trainer.batches.reset()?;
        self.save(stopped || self.is_finished())?;
        if self.is_out_of_patience() {
            let epochs = self.ledger.history.epochs_since_best();
            ensure!(
                self.ledger.history.best.is_some(),
                Value,
                "`{name}` was NaN in every epoch; mend it, or monitor another score"
            );
            self.progress.say(format_args!("stopped early: {name} has not improved in {epochs} epochs"));
        } else if !stopped && (!self.trainer.on_step.is_empty() || is_size_unknown) {
            self.trainer.check_schedule(self.ledger.history.epochs.len(), Some(size))?;
        }
        Ok(stopped)
    }

    fn validate(&mut self) -> Result<IndexMap<String, f64>> {
        #[cfg(feature = "mpi")]
        let world = self.trainer.world;
        let Trainer { model, validation: Some(batches), loss, parts, method, ema, .. } = &mut self.trainer
        else {
            return Ok(IndexMap::new());
        };
        let (model, mark, mut index) = (&**model, &mut self.ledger.marks[1], 0..);
        let samples = mark.samples(batches)?;
        let score = &mut |model: &M, batch: &B| {
            mark.note(0, index.next().unwrap_or_default(), batch);
            let mut means = scored(method.call(|| loss(model, batch)), batch)?;
            for part in parts.iter_mut() {
                let Some(loss) = &mut part.loss else { continue };
                means.join(&part.pattern, scored(method.call(|| loss(model, batch)), batch)?)?;
            }
            Ok(means)
        };
        let means = averaged(ema.as_ref(), model, || {
            #[cfg(feature = "mpi")]
            if let Some(world) = world {
                return world.score_all(model, samples, score);
            }
            Means::of_dataset(score_each(model, samples, score)?)
        })?;
        self.trainer.require_right_way(&means, VALIDATION)?;
        let scores = means.required("the validation data")?;
        require_finite("validation loss", scores[LOSS], &|| self.trainer.latest())?;
        Ok(scores.into_iter().map(|(name, score)| (format!("{VALIDATION}{name}"), score)).collect())
    }

    fn save_best(&mut self, record: &Record) -> Result<()> {
        let may_change = self.trainer.options.patience.is_some() && self.trainer.has_callbacks();
        self.ledger.best_tree = may_change.then(|| self.trainer.model.tree());
        let mark = self.ledger.best_mark.insert(Best::mark(record));
        let Trainer { model, ema, options, .. } = &self.trainer;
        let Some(folder) = &self.folder else {
            return averaged(ema.as_ref(), *model, || self.best.keep(&self.trainer));
        };
        require_finite_weights(self.trainer.model, self.trainer.latest())?;
        averaged(ema.as_ref(), *model, || {
            modes::in_evaluation(*model, || folder.write_best(*model, mark, options.leaves_out_frozen))
        })
    }

    /// `is_last` tells that the run ends here.
    pub(super) fn save(&mut self, is_last: bool) -> Result<()> {
        let Some(path) = self.trainer.latest() else { return Ok(()) };
        require_finite_weights(self.trainer.model, self.trainer.latest())?;
        let saved = weights(self.trainer.model).into_iter().filter(|it| !it.slot.is_frozen());
        let room = if is_last { usize::MAX } else { saved.map(|it| it.slot.bytes()).sum::<usize>() / 4 };
        let outside = self
            .folder
            .as_mut()
            .map(|it| it.journal.extend(&self.ledger.history, room))
            .transpose()?
            .flatten();
        if !self.ledger.base.is_empty() {
            let unchanged = weights(self.trainer.model).into_iter().filter(|it| !it.slot.is_altered());
            let unchanged: HashSet<_> = unchanged.map(|it| it.path).collect();
            self.ledger.base.retain(|path, _| unchanged.contains(path));
        }
        self.ledger.for_saving(outside, |ledger| {
            self.trainer.state().save_with(&path, Some(ledger), outside.is_some())
        })?;
        self.folder
            .iter_mut()
            .try_for_each(|folder| folder.write_history(&self.ledger.history, outside.is_none()))
    }
}

/// Runs `run` while `model` has the averaged weights, if there are any.
pub(super) fn averaged<T>(
    ema: Option<&Ema>,
    model: &dyn Module,
    run: impl FnOnce() -> Result<T>,
) -> Result<T> {
    match ema {
        Some(ema) => ema.applied(model, run),
        None => run(),
    }
}

impl<M: Module, B: Tensors + Send> Trainer<'_, M, B> {
    /// Where the checkpoint is, if the run keeps one.
    pub(super) fn latest(&self) -> Option<PathBuf> {
        self.options.folder.as_ref().map(|folder| folder.join(LATEST))
    }

    pub(super) fn has_callbacks(&self) -> bool {
        !(self.on_step.is_empty() && self.on_epoch.is_empty())
    }

    pub(super) fn state(&mut self) -> TrainingState<'_> {
        let state = TrainingState::new(self.model).optimizer(&mut self.optimizer).data(&mut self.batches);
        let state = self.parts.iter_mut().fold(state, |state, part| state.optimizer(&mut part.optimizer));
        let state = self.ema.iter_mut().fold(state, TrainingState::ema);
        let state = self.scaler.iter_mut().fold(state, TrainingState::scaler);
        let state = state.save_frozen(!self.options.leaves_out_frozen);
        #[cfg(feature = "mpi")]
        if let Some(world) = self.world {
            return state.distributed(world);
        }
        state
    }
}
