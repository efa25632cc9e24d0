//! The training loop.
//!
//! All that it remembers is in [`Ledger`], the model, the optimizer and the dataset. Checkpoints fall between
//! steps, where no gradient is pending.

use std::path::PathBuf;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::check::DataMark;
use super::folder::{Folder, LATEST};
use super::history::no_such_score;
use super::progress::Progress;
use super::scores::{LOSS, Means, VALIDATION, for_model, in_eval_mode};
use super::{History, Record, Run, Trainer, TrainingState, evaluate};
use crate::data::ReadDataset;
use crate::error::{Error, Result, ensure, err};
use crate::module::walk::weights;
use crate::module::{Gradients, Module};
use crate::optim::require_same_settings;
use crate::tensor::Tensors;

/// The trainer's own part of a checkpoint.
#[derive(Serialize, Deserialize)]
struct Ledger {
    #[serde(with = "crate::module::plain::in_cbor")]
    method: serde_json::Value,
    /// Of the training and the validation data.
    marks: [DataMark; 2],
    steps: u64,
    /// The learning rate of the last step.
    lr: f64,
    this_epoch: Means,
    since_logged: Means,
    history: History,
}

impl Ledger {
    fn require_same_run(&self, saved: &Self) -> Result<()> {
        self.marks[0].require_same(&saved.marks[0], "training")?;
        self.marks[1].require_same(&saved.marks[1], "validation")?;
        require_same_settings("trainer", &saved.method, &self.method)
    }
}

pub(super) struct Fit<'a, M, B> {
    trainer: Trainer<'a, M, B>,
    ledger: Ledger,
    folder: Option<Folder>,
    progress: Progress,
}

impl<'a, M: Module, B: Tensors + Send> Fit<'a, M, B> {
    pub(super) fn start(mut trainer: Trainer<'a, M, B>) -> Result<Self> {
        // All of it: a loaded model with a new head would otherwise train half in evaluation mode.
        trainer.model.train();
        let marks = trainer.check()?;
        trainer.method.monitor = Some(trainer.monitored());
        #[cfg(feature = "mpi")]
        let trainer = trainer.join(&marks)?;
        let ledger = Ledger {
            method: serde_json::to_value(&trainer.method).map_err(Error::other)?,
            marks,
            steps: 0,
            lr: 0.0,
            this_epoch: Means::default(),
            since_logged: Means::default(),
            history: History::default(),
        };
        let (options, is_first) = (&trainer.options, trainer.is_first());
        let folder = options.folder.as_deref().filter(|_| is_first).map(Folder::open).transpose()?;
        let progress = Progress::new(options.quiet || !is_first, options.epochs, trainer.batches.size());
        let mut fit = Self { trainer, ledger, folder, progress };
        if !fit.resume()? {
            if let Some(previous) = fit.folder.as_ref().map(Folder::set_aside).transpose()?.flatten() {
                fit.progress.say(format_args!("moved the last run to {}", previous.display()));
            }
            fit.trainer.batches.reset()?;
            // A model or a disk that cannot take a checkpoint should not cost an epoch.
            fit.save()?;
        }
        if let Some(folder) = &fit.folder {
            folder.write_history(&fit.ledger.history)?;
            folder.restart_events(&fit.ledger.history)?;
        }
        Ok(fit)
    }

    /// Where the checkpoint is, if the run keeps one.
    fn latest(&self) -> Option<PathBuf> {
        self.trainer.options.folder.as_ref().map(|folder| folder.join(LATEST))
    }

    /// Restores the run, if it is to be resumed and has a checkpoint.
    fn resume(&mut self) -> Result<bool> {
        let Some(path) = self.latest().filter(|_| self.trainer.options.resume) else {
            return Ok(false);
        };
        let exists =
            self.folder.is_some() && path.try_exists().map_err(|error| Error::io("read", &path, error))?;
        if !self.trainer.on_any_rank(exists)? {
            self.progress.say(format_args!("there is no {} yet, so the run starts afresh", path.display()));
            return Ok(false);
        }
        let stored = self.trainer.state().open(&path)?;
        let ledger: Ledger = stored.trainer()?;
        self.ledger.require_same_run(&ledger).map_err(|error| stored.locate(error))?;
        self.trainer.state().restore_from(&stored)?;
        self.ledger = ledger;
        let (steps, epochs) = (self.ledger.steps, self.ledger.history.epochs.len());
        self.progress.say(format_args!("resumed {} at step {steps}, after epoch {epochs}", path.display()));
        Ok(true)
    }

    pub(super) fn run(mut self) -> Result<History> {
        let mut stopped = false;
        while !stopped && !self.is_finished() {
            let (accumulate, epoch) = (self.trainer.method.accumulate, self.epoch());
            let (model, batches) = (&*self.trainer.model, self.trainer.batches.remaining().take(accumulate));
            let batches: Result<Vec<B>> = batches.map(|batch| for_model(model, batch?)).collect();
            stopped = match batches? {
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
        self.trainer.model.eval();
        Ok(self.ledger.history)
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
        let found = self.trainer.mean_gradients(batches)?;
        #[cfg(feature = "mpi")]
        let found = self.trainer.pool(found)?;
        let (means, mut gradients) = found;
        let (epoch, lr) = (self.epoch(), self.trainer.optimizer.lr());
        let record = Record::new(epoch, step, means.values(), lr);
        self.require_finite(LOSS, record[LOSS])?;
        self.trainer.clip(&mut gradients)?;
        self.trainer.optimizer.step(self.trainer.model, &gradients)?;

        let Self { trainer, ledger, folder, progress } = self;
        (ledger.steps, ledger.lr) = (step, lr);
        ledger.this_epoch.add(&means);
        ledger.since_logged.add(&means);
        if step.is_multiple_of(trainer.options.log_every as u64) {
            let logged = Record::new(epoch, step, std::mem::take(&mut ledger.since_logged).values(), lr);
            folder.iter().try_for_each(|folder| folder.append_event("step", &logged))?;
            ledger.history.steps.push(logged);
        }
        progress.step(epoch, batches.len(), trainer.batches.status().pos(), ledger.this_epoch.values()[LOSS]);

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
        ensure!(
            self.ledger.this_epoch.weight() > 0.0,
            Data,
            "the training data had no batches in this epoch"
        );
        let mut scores = std::mem::take(&mut self.ledger.this_epoch).values();
        scores.extend(self.validate()?);
        let record = Record::new(self.epoch(), self.ledger.steps, scores, self.ledger.lr);

        let Self { trainer, ledger: Ledger { history, .. }, folder, progress } = self;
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
        #[cfg(feature = "mpi")]
        let scores = match world {
            Some(world) => world.evaluate(*model, batches, loss)?,
            None => evaluate(*model, batches, loss)?,
        };
        #[cfg(not(feature = "mpi"))]
        let scores = evaluate(*model, batches, loss)?;
        self.require_finite("validation loss", scores[LOSS])?;
        Ok(scores.into_iter().map(|(name, score)| (format!("{VALIDATION}{name}"), score)).collect())
    }

    fn save_best(&mut self) -> Result<()> {
        let Some(folder) = &self.folder else { return Ok(()) };
        self.require_finite_weights()?;
        in_eval_mode(self.trainer.model, |model| folder.write_best(model))
    }

    fn save(&mut self) -> Result<()> {
        let Some(path) = self.latest() else { return Ok(()) };
        self.require_finite_weights()?;
        self.trainer.state().save_with(&path, Some(&self.ledger))?;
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
        let latest = self.latest().filter(|path| path.exists());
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
    /// The scores and gradients that `batches` would have as one batch.
    fn mean_gradients(&mut self, batches: &[B]) -> Result<(Means, Gradients)> {
        let (mut means, mut total, mut unit) = (Means::default(), Gradients::default(), None);
        for batch in batches {
            let mut scores = None;
            let loss = |model: &M| {
                let found = (self.loss)(model, batch)?;
                found.check()?;
                Ok(scores.insert(found).loss.clone())
            };
            let (_, mut gradients) = match self.options.allow_unused {
                true => self.model.value_and_grad_allow_unused(loss)?,
                false => self.model.value_and_grad(loss)?,
            };
            // Only now, so that a GPU has the backward pass to work on during the wait.
            let scores = scores.expect("the loss was computed").read(batch)?;
            // In units of the first batch, most batches need no scaling.
            gradients.scale(scores.weight() / *unit.get_or_insert(scores.weight()))?;
            total.accumulate(&gradients)?;
            means.add(&scores);
        }
        total.scale(unit.map_or(1.0, |unit| unit / means.weight()))?;
        Ok((means, total))
    }

    pub(super) fn clip(&self, gradients: &mut Gradients) -> Result<()> {
        self.method.clip_value.map(|limit| gradients.clip_value(limit)).transpose()?;
        self.method.clip_norm.map(|max_norm| gradients.clip_norm(max_norm)).transpose()?;
        Ok(())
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
