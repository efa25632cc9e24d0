//! The training loop.
//!
//! All that it remembers is in [`Ledger`], the model, the optimizer and the dataset. Checkpoints fall between
//! steps, where no gradient is pending.

use std::path::PathBuf;

use indexmap::IndexMap;

use super::best::Best;
use super::folder::{Folder, LATEST};
use super::history::no_such_score;
use super::ledger::{Ledger, Setup};
use super::progress::Progress;
use super::scores::{LOSS, VALIDATION, for_model, score_all};
use super::state::Stored;
use super::{History, Record, Run, Trainer, TrainingState};
use crate::data::ReadDataset;
use crate::error::{Error, Result, ensure, err};
use crate::module::walk::weights;
use crate::module::{Module, modes};
use crate::tensor::Tensors;

pub(super) struct Fit<'a, M, B> {
    trainer: Trainer<'a, M, B>,
    ledger: Ledger,
    folder: Option<Folder>,
    progress: Progress,
    best: Best,
}

impl<'a, M: Module, B: Tensors + Send> Fit<'a, M, B> {
    pub(super) fn start(mut trainer: Trainer<'a, M, B>) -> Result<Self> {
        modes::begin_training(trainer.model);
        #[cfg_attr(not(feature = "mpi"), expect(unused_mut, reason = "only other ranks change them"))]
        let mut marks = trainer.check()?;
        trainer.method.monitor = Some(trainer.monitored());
        #[cfg(feature = "mpi")]
        trainer.join(&mut marks)?;
        let mut ledger = Ledger::default();
        ledger.method = serde_json::to_value(&trainer.method).map_err(Error::other)?;
        (ledger.marks, ledger.setup) = (marks, Some(Setup::of(trainer.model, &trainer.optimizer)));
        let (options, is_first) = (&trainer.options, trainer.is_first());
        let folder = options.folder.as_deref().filter(|_| is_first).map(Folder::open).transpose()?;
        let stored = Self::checkpoint(&mut trainer, folder.is_some(), &mut ledger)?;
        #[cfg(feature = "mpi")]
        let trainer = trainer.sharded();
        let options = &trainer.options;
        let progress = Progress::new(options.quiet || !is_first, options.epochs, trainer.batches.size());
        let mut fit = Self { trainer, ledger, folder, progress, best: Best::default() };
        if let Some(stored) = stored {
            fit.resume(&stored)?;
        } else {
            fit.trainer.batches.reset()?;
            fit.trainer.check_schedule(0)?;
            if let Some(path) = fit.trainer.latest().filter(|_| fit.trainer.options.resume) {
                fit.progress
                    .say(format_args!("there is no {} yet, so the run starts afresh", path.display()));
            }
            if let Some(previous) = fit.folder.as_ref().map(Folder::set_aside).transpose()?.flatten() {
                fit.progress.say(format_args!("moved the last run to {}", previous.display()));
            }
            // A model or a disk that cannot take a checkpoint should not cost an epoch.
            fit.save()?;
        }
        if let Some(folder) = &fit.folder {
            folder.write_history(&fit.ledger.history)?;
            folder.restart_events(&fit.ledger.history)?;
        }
        Ok(fit)
    }

    /// The checkpoint to resume from, if there is one. The `ledger` becomes the one in it.
    fn checkpoint(
        trainer: &mut Trainer<'a, M, B>,
        has_folder: bool,
        ledger: &mut Ledger,
    ) -> Result<Option<Stored>> {
        let Some(path) = trainer.latest().filter(|_| trainer.options.resume) else { return Ok(None) };
        let exists = has_folder && path.try_exists().map_err(|error| Error::io("read", &path, error))?;
        if !trainer.on_any_rank(exists)? {
            return Ok(None);
        }
        let stored = trainer.state().open(&path)?;
        *ledger = ledger.resumed(&stored)?;
        let [training, validation] = &ledger.marks;
        (training.require_values(&trainer.batches, "training"))
            .and_then(|()| {
                trainer.validation.iter().try_for_each(|it| validation.require_values(it, "validation"))
            })
            .map_err(|error| stored.locate(error))?;
        Ok(Some(stored))
    }

    fn resume(&mut self, stored: &Stored) -> Result<()> {
        let Self { trainer, ledger, progress, .. } = self;
        let own = Setup::of(trainer.model, &trainer.optimizer);
        trainer.state().restore_from(stored)?;
        let has_callbacks = !(trainer.on_step.is_empty() && trainer.on_epoch.is_empty());
        ledger.honour(&own, trainer.model, &mut trainer.optimizer, has_callbacks)?;
        let (path, epochs) = (trainer.latest().unwrap_or_default(), ledger.history.epochs.len());
        progress.say(format_args!(
            "resumed {} at step {}, after epoch {epochs}",
            path.display(),
            ledger.steps
        ));
        trainer.check_schedule(epochs)
    }

    pub(super) fn run(mut self) -> Result<History> {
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
        self.require_finite_weights()?;
        #[cfg(feature = "mpi")]
        self.trainer.require_same_parameters()?;
        let history = &self.ledger.history;
        if let Some(best) = history.best().filter(|best| best.step() != self.ledger.steps)
            && self.trainer.options.patience.is_some()
        {
            let epoch = best.epoch();
            match self.best.restore(&mut self.trainer)? {
                true => self.progress.say(format_args!("took the weights of the best epoch, {epoch}")),
                false => self
                    .progress
                    .say(format_args!("the weights of the best epoch, {epoch}, are gone from the folder")),
            }
        }
        modes::finish_training(self.trainer.model);
        Ok(self.ledger.history)
    }

    /// Those of the next step.
    fn next_batches(&mut self) -> Result<Vec<B>> {
        let Trainer { model, batches, method, .. } = &mut self.trainer;
        let (epoch, done) = (batches.epoch_id().unwrap_or(0), batches.status().pos());
        let read = batches.remaining().take(method.accumulate).zip(done..).map(|(batch, index)| {
            let batch = batch?;
            self.ledger.marks[0].note(epoch, index, &batch);
            for_model(*model, batch)
        });
        read.collect()
    }

    /// The epoch that is under way, from 1.
    fn epoch(&self) -> usize {
        self.ledger.history.epochs.len() + 1
    }

    fn is_finished(&self) -> bool {
        self.epoch() > self.trainer.options.epochs || self.is_out_of_patience()
    }

    fn is_out_of_patience(&self) -> bool {
        self.trainer.options.patience.is_some_and(|it| self.ledger.history.epochs_since_best() >= it)
    }

    /// Tells whether a callback asked to stop.
    fn step(&mut self, batches: &[B], step: u64) -> Result<bool> {
        let found = self.trainer.accumulated(batches, step == 1)?;
        #[cfg(feature = "mpi")]
        let found = self.trainer.pool(found)?;
        let (means, mut gradients) = found;
        let loss = means.loss();
        if loss.is_undefined() {
            self.ledger.running.this_epoch.add(&means)?;
            return Ok(false);
        }
        let (epoch, lr) = (self.epoch(), self.trainer.optimizer.lr());
        let record = Record::new(epoch, step, means.values(), lr);
        self.require_finite(LOSS, record[LOSS])?;
        // One task of several may have nothing to score in a batch, as long as that spoils no gradient.
        if loss.has_gap() && !gradients.norm()?.item::<f64>()?.is_finite() {
            self.require_finite(LOSS, f64::NAN)?;
        }
        self.trainer.clip(&mut gradients)?;
        self.trainer.optimizer.step(self.trainer.model, &gradients)?;

        let Self { trainer, ledger, folder, progress, .. } = self;
        (ledger.steps, ledger.lr) = (step, lr);
        ledger.running.this_epoch.add(&means)?;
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

        let (model, optimizer, history) = (&mut *trainer.model, &mut *trainer.optimizer, &ledger.history);
        let stopped = Run { model, optimizer, record: &record, history, stopped: false }
            .notify(&mut trainer.on_step)?;
        let stopped = trainer.on_any_rank(stopped)?;
        if stopped || trainer.options.checkpoint_every.is_some_and(|every| step.is_multiple_of(every as u64))
        {
            self.save()?;
        }
        Ok(stopped)
    }

    /// Tells whether a callback asked to stop.
    fn end_epoch(&mut self) -> Result<bool> {
        let mut scores = self.ledger.running.this_epoch.required("this epoch of the training data")?;
        // Only now does a mistake in the validation data show, and it should not cost an epoch.
        if self.ledger.history.epochs.is_empty() && self.trainer.validation.is_some() {
            self.save()?;
        }
        self.ledger.running.this_epoch = Default::default();
        scores.extend(self.validate().map_err(|error| error.context("validation"))?);
        let record = Record::new(self.epoch(), self.ledger.steps, scores, self.ledger.lr);

        let Self { trainer, ledger: Ledger { history, .. }, folder, progress, .. } = self;
        let (name, sign) = (trainer.monitored(), if trainer.method.maximize { -1.0 } else { 1.0 });
        let score = record.get(&name).ok_or_else(|| no_such_score(&name, &record.names()))?;
        let best = history.best().and_then(|best| best.get(&name));
        let is_best = !score.is_nan() && best.is_none_or(|best| sign * score < sign * best);
        if is_best {
            history.best = Some(history.epochs.len());
        }
        history.epochs.push(record.clone());
        trainer.optimizer.report(score);
        folder.iter().try_for_each(|folder| folder.append_event("epoch", &record))?;
        progress.epoch(&record, trainer.batches.status().pos());
        // Before the callbacks can change the model that was scored, and before the checkpoint that names it.
        if is_best {
            self.save_best()?;
        }

        let (trainer, history) = (&mut self.trainer, &self.ledger.history);
        let (model, optimizer) = (&mut *trainer.model, &mut *trainer.optimizer);
        let stopped = Run { model, optimizer, record: &record, history, stopped: false }
            .notify(&mut trainer.on_epoch)?;
        let stopped = trainer.on_any_rank(stopped)?;
        #[cfg(feature = "mpi")]
        trainer.require_same_parameters()?;
        // Saved at the start of the next epoch, a stream need not be read again to be restored.
        trainer.batches.reset()?;
        self.save()?;
        if self.is_out_of_patience() {
            let epochs = self.ledger.history.epochs_since_best();
            ensure!(
                self.ledger.history.best.is_some(),
                Value,
                "`{name}` was NaN in every epoch; mend it, or monitor another score"
            );
            self.progress.say(format_args!("stopped early: {name} has not improved in {epochs} epochs"));
        }
        Ok(stopped)
    }

    fn validate(&mut self) -> Result<IndexMap<String, f64>> {
        #[cfg(feature = "mpi")]
        let world = self.trainer.world;
        let Trainer { model, validation: Some(batches), loss, .. } = &mut self.trainer else {
            return Ok(IndexMap::new());
        };
        let (mark, mut index) = (&mut self.ledger.marks[1], 0..);
        let samples = mark.samples(batches)?;
        let loss = |model: &M, batch: &B| {
            mark.note(0, index.next().unwrap_or_default(), batch);
            loss(model, batch)
        };
        #[cfg(feature = "mpi")]
        let means = match world {
            Some(world) => world.score_all(*model, samples, loss)?,
            None => score_all(*model, samples, loss)?,
        };
        #[cfg(not(feature = "mpi"))]
        let means = score_all(*model, samples, loss)?;
        let scores = means.required("the validation data")?;
        self.require_finite("validation loss", scores[LOSS])?;
        Ok(scores.into_iter().map(|(name, score)| (format!("{VALIDATION}{name}"), score)).collect())
    }

    fn save_best(&mut self) -> Result<()> {
        let model = &*self.trainer.model;
        let Some(folder) = &self.folder else { return self.best.keep(&self.trainer) };
        self.require_finite_weights()?;
        modes::in_evaluation(model, || folder.write_best(model))
    }

    fn save(&mut self) -> Result<()> {
        let Some(path) = self.trainer.latest() else { return Ok(()) };
        self.require_finite_weights()?;
        self.trainer.state().save_with(&path, Some(self.ledger.for_saving()))?;
        self.folder.iter().try_for_each(|folder| folder.write_history(&self.ledger.history))
    }

    /// A finite loss can have a gradient that is not, which the next loss would show too late.
    fn require_finite_weights(&self) -> Result<()> {
        for weight in
            weights(self.trainer.model).iter().filter(|it| !it.is_alias && it.slot.dtype().is_float())
        {
            // On the CPU, since a shader's compiler may assume that all is finite.
            let values = weight.slot.values()?.to_device(crate::Device::Cpu)?;
            // Times zero, an infinity is NaN too. A buffer or a frozen parameter may have them on purpose, as a mask.
            let values = if weight.is_param && !weight.slot.is_frozen() { (values * 0)? } else { values };
            if values.ne(&values)?.to_dtype(crate::DType::F32)?.sum(..)?.item::<f32>()? > 0.0 {
                return Err(self.diverged(&format!("`{}` is not finite", weight.path)));
            }
        }
        Ok(())
    }

    fn require_finite(&self, name: &str, value: f64) -> Result<()> {
        if value.is_finite() { Ok(()) } else { Err(self.diverged(&format!("the {name} is {value}"))) }
    }

    fn diverged(&self, symptom: &str) -> Error {
        let latest = self.trainer.latest().filter(|path| path.exists());
        let kept =
            latest.map(|path| format!(", and {} is left as it was", path.display())).unwrap_or_default();
        err!(
            Value,
            "{symptom}, so training stopped{kept}; look for NaN or huge values in the data, or begin a new run, \
             perhaps from those weights, with a lower learning rate or `clip_norm`"
        )
    }
}

impl<M: Module, B: Tensors + Send> Trainer<'_, M, B> {
    /// Where the checkpoint is, if the run keeps one.
    fn latest(&self) -> Option<PathBuf> {
        self.options.folder.as_ref().map(|folder| folder.join(LATEST))
    }

    fn state(&mut self) -> TrainingState<'_> {
        let state = TrainingState::new(self.model).optimizer(&mut self.optimizer).data(&mut self.batches);
        #[cfg(feature = "mpi")]
        if let Some(world) = self.world {
            return state.distributed(world);
        }
        state
    }
}
