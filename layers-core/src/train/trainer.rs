//! The trainer and its options.

use std::collections::HashMap;
use std::fmt;
use std::path::PathBuf;

use serde::Serialize;

use super::callback::{Callback, Run};
use super::fit::Fit;
use super::parts::Part;
use super::scores::IntoScores;
use super::scores::{LOSS, VALIDATION};
use super::{History, Scores};
use crate::data::Dataset;
use crate::device::DType;
use crate::error::{Error, Result};
use crate::module::{Module, modes};
use crate::optim::{Ema, GradScaler, Optimizer};
use crate::tensor::Tensors;

pub(super) type Loss<'a, M, B> = Box<dyn FnMut(&M, &B) -> Result<Scores> + 'a>;

/// Trains a model `M` on batches `B`, with validation, checkpoints and a history.
///
/// ```no_run
/// # use layers_core::prelude::*;
/// let train = Idx::train("mnist")?.shuffle(1).batch(64).collate();
/// let test = Idx::test("mnist")?.batch(256).collate();
/// let mut model = sequential![Flatten, Linear::new(784, 10)];
/// Trainer::new(&mut model, AdamW::new(1e-3), train, |model, (x, y)| cross_entropy(&model.call(x)?, y))
///     .validation(test)
///     .epochs(10)
///     .folder("runs/mnist")
///     .resume(true)
///     .fit()?;
/// # Ok::<(), Error>(())
/// ```
#[must_use = "a trainer does nothing until `fit`"]
pub struct Trainer<'a, M, B> {
    pub(super) model: &'a mut M,
    pub(super) optimizer: Box<dyn Optimizer + 'a>,
    pub(super) batches: Box<dyn Dataset<Item = B> + 'a>,
    pub(super) validation: Option<Box<dyn Dataset<Item = B> + 'a>>,
    pub(super) loss: Loss<'a, M, B>,
    pub(super) parts: Vec<Part<'a, M, B>>,
    /// What [`owners`](Self::owners) gave, unless a callback may have edited the model since.
    pub(super) known_owners: Option<HashMap<u64, usize>>,
    pub(super) ema: Option<Ema>,
    pub(super) scaler: Option<GradScaler>,
    pub(super) on_step: Vec<Callback<'a, M>>,
    pub(super) on_epoch: Vec<Callback<'a, M>>,
    pub(super) method: Method,
    pub(super) options: Options,
    /// `None` for a process that trains alone.
    #[cfg(feature = "mpi")]
    pub(super) world: Option<&'a super::World>,
}

/// The options that a resumed run must keep.
#[derive(Debug, Default, Serialize)]
pub(super) struct Method {
    pub(super) accumulate: usize,
    pub(super) clip_norm: Option<f64>,
    pub(super) clip_value: Option<f64>,
    pub(super) monitor: Option<String>,
    pub(super) maximize: bool,
    pub(super) autocast: Option<DType>,
}

/// The options that a resumed run may change.
#[derive(Debug, Default)]
pub(super) struct Options {
    pub(super) epochs: usize,
    pub(super) patience: Option<usize>,
    pub(super) allow_unused: bool,
    pub(super) folder: Option<PathBuf>,
    pub(super) resume: bool,
    pub(super) leaves_out_frozen: bool,
    pub(super) checkpoint_every: Option<usize>,
    pub(super) log_every: usize,
    pub(super) quiet: bool,
    pub(super) has_two_validations: bool,
}

#[located]
impl<'a, M: Module, B: Tensors + Send> Trainer<'a, M, B> {
    /// `loss` gives a batch's loss as a tensor, or as [`Scores`] with metrics. It is called once for each
    /// batch. Lend the optimizer or the dataset with `&mut` to keep it, and the next `fit` goes on where this one ended.
    pub fn new<S: IntoScores>(
        model: &'a mut M,
        optimizer: impl Optimizer + 'a,
        batches: impl Dataset<Item = B> + 'a,
        mut loss: impl FnMut(&M, &B) -> Result<S> + 'a, // `|model, (x, y)|`, after `batch(n).collate()`
    ) -> Self {
        Self {
            model,
            optimizer: Box::new(optimizer),
            batches: Box::new(batches),
            validation: None,
            loss: Box::new(move |model, batch| loss(model, batch).map(S::into_scores)),
            parts: Vec::new(),
            known_owners: None,
            ema: None,
            scaler: None,
            on_step: Vec::new(),
            on_epoch: Vec::new(),
            method: Method { accumulate: 1, ..Method::default() },
            options: Options { epochs: 1, log_every: 50, ..Options::default() },
            #[cfg(feature = "mpi")]
            world: None,
        }
    }

    /// The number of epochs in the whole run, resumed or not. The default is 1.
    pub fn epochs(mut self, epochs: usize) -> Self {
        self.options.epochs = epochs;
        self
    }

    /// Scores the model on these batches after each epoch, in evaluation mode, as `val_loss` and so on. A run has one
    /// such set: `evaluate` the [`averaged`](super::Run::averaged) model on others in [`on_epoch`](Self::on_epoch).
    pub fn validation(
        mut self,
        batches: impl Dataset<Item = B> + 'a, // It needs `batch(n).collate()`, as the training data does.
    ) -> Self {
        self.options.has_two_validations |= self.validation.replace(Box::new(batches)).is_some();
        self
    }

    /// Monitors a score that should fall. It picks the best epoch, and drives early stopping and a plateau
    /// schedule. The default is `val_loss`, or `loss` without validation.
    pub fn minimize(mut self, score: impl Into<String>) -> Self {
        (self.method.monitor, self.method.maximize) = (Some(score.into()), false);
        self
    }

    /// As [`minimize`](Self::minimize), for a score that should rise, such as `val_accuracy`.
    pub fn maximize(mut self, score: impl Into<String>) -> Self {
        (self.method.monitor, self.method.maximize) = (Some(score.into()), true);
        self
    }

    /// Ends the run when `patience` epochs in a row have not improved the monitored score. However the run
    /// ends, the model is then given the weights of the best epoch (after an error, only in a run of one process), and
    /// loses what `on_epoch` did to them unless that was the last. With a `folder`, they must still be there.
    pub fn early_stopping(mut self, patience: usize) -> Self {
        self.options.patience = Some(patience);
        self
    }

    /// Takes one step for so many batches, as if they were one. An epoch's last step may have fewer.
    pub fn accumulate(mut self, batches: usize) -> Self {
        self.method.accumulate = batches;
        self
    }

    /// Applies [`clip_norm`](crate::Gradients::clip_norm) before each step.
    pub fn clip_norm(mut self, max_norm: f64) -> Self {
        self.method.clip_norm = Some(max_norm);
        self
    }

    /// Applies [`clip_value`](crate::Gradients::clip_value) before each step, ahead of any `clip_norm`.
    pub fn clip_value(mut self, limit: f64) -> Self {
        self.method.clip_value = Some(limit);
        self
    }

    /// Mixed precision: calls the loss under [`autocast`](crate::autocast).
    ///
    /// With `F16`, here or as the type of a parameter, the loss is scaled as a [`GradScaler`] does. A step whose gradients overflow calls the loss again, at a smaller scale.
    #[doc(alias("amp", "mixed_precision"))]
    pub fn autocast(mut self, dtype: DType) -> Self {
        self.method.autocast = Some(dtype);
        self
    }

    /// Updates this average after each step and its `on_step`, and keeps it in the checkpoint. Validation, the best epoch's file and the model
    /// that `fit` leaves have the averaged weights. A lent optimizer keeps the trained ones and the average, so that another `fit` with
    /// an `ema` goes on from those.
    pub fn ema(mut self, ema: Ema) -> Self {
        self.ema = Some(ema);
        self
    }

    /// Whether a batch's loss may leave a parameter unused. By default that is an error.
    pub fn allow_unused(mut self, allow_unused: bool) -> Self {
        self.options.allow_unused = allow_unused;
        self
    }

    /// Keeps the run in this folder: `latest.safetensors` to resume from, the best epoch's model as
    /// `best.safetensors`, and the history as CSV, SVG and TensorBoard events.
    ///
    /// A run that is there already, and is not resumed, moves to the subfolder `previous-1`, or the next.
    ///
    /// Two runs cannot use one folder at a time. Restart TensorBoard after restarting a run.
    pub fn folder(mut self, folder: impl Into<PathBuf>) -> Self {
        self.options.folder = Some(folder.into());
        self
    }

    /// Whether to go on from the folder's checkpoint, if it has one. The run then ends bit for bit where
    /// an unbroken one would. Another model, optimizer or dataset is an error. What was frozen, unfrozen or given
    /// a rate with `set_lr` since the run began is honoured.
    ///
    /// A checkpoint holds the weights, modes and frozen flags, the optimizer and its schedule, the layers' and the
    /// thread's random streams, the data's position, the running means and the history. It cannot hold what your closures
    /// keep, or random numbers from another library.
    ///
    /// Another model, optimizer, schedule, clipping, accumulation or monitored score is an error that names the
    /// difference. So are another file of weights to start from, weights that were set, loaded or stepped since this model's last `fit` in the folder, and other data, as far as its digest shows. The number of epochs, the patience and the workers may
    /// change, though a schedule whose length follows the epochs is then another schedule.
    pub fn resume(mut self, resume: bool) -> Self {
        self.options.resume = resume;
        self
    }

    /// Whether checkpoints hold the frozen parameters, as by default. Without them they are small, as suits LoRA, and resume or
    /// load only into a model that has the same ones.
    pub fn save_frozen(mut self, save_frozen: bool) -> Self {
        self.options.leaves_out_frozen = !save_frozen;
        self
    }

    /// Saves a checkpoint after every so many steps, besides that after each epoch.
    pub fn checkpoint_every(mut self, steps: usize) -> Self {
        self.options.checkpoint_every = Some(steps);
        self
    }

    /// How many steps make one record of [`History::steps`]. The default is 50.
    pub fn log_every(mut self, steps: usize) -> Self {
        self.options.log_every = steps;
        self
    }

    /// Whether to print nothing. By default, progress goes to standard error.
    pub fn quiet(mut self, quiet: bool) -> Self {
        self.options.quiet = quiet;
        self
    }

    /// Calls `callback` after each optimizer step.
    pub fn on_step(mut self, callback: impl FnMut(&mut Run<'_, M>) -> Result<()> + 'a) -> Self {
        self.on_step.push(Box::new(callback));
        self
    }

    /// Calls `callback` after each epoch and its validation.
    pub fn on_epoch(mut self, callback: impl FnMut(&mut Run<'_, M>) -> Result<()> + 'a) -> Self {
        self.on_epoch.push(Box::new(callback));
        self
    }

    /// Checks the options, trains, and leaves the model in evaluation mode.
    ///
    /// The model is put in training mode first, but for a frozen part that is in evaluation. A loss or a
    /// weight that is not finite is an error, and is never saved. After any error the model has the modes that it came with.
    ///
    /// Before the first step the trainer checks its options, the schedule's length, and that the validation data's
    /// classes and columns are the training data's. With a folder, it saves before the first validation, so a mistake
    /// there can be mended and the run resumed.
    ///
    /// A weight that the closure uses must be the model's or frozen, as a teacher's is. Pass several models as one tuple.
    pub fn fit(self) -> Result<History> {
        #[cfg(feature = "mpi")]
        let world = self.world;
        let run = || {
            let modes = modes::Restore::of(self.model);
            Fit::start(self)?.run(modes)
        };
        #[cfg(feature = "mpi")]
        if let Some(world) = world {
            return world.together("fit", run);
        }
        run()
    }

    /// Whether this process prints and writes. Of several ranks only the first does.
    pub(super) fn is_first(&self) -> bool {
        #[cfg(feature = "mpi")]
        if let Some(world) = self.world {
            return world.rank() == 0;
        }
        true
    }

    pub(super) fn is_distributed(&self) -> bool {
        #[cfg(feature = "mpi")]
        if self.world.is_some() {
            return true;
        }
        false
    }

    /// Whether `condition` holds here or on another rank.
    pub(super) fn on_any_rank(&self, condition: bool) -> Result<bool> {
        #[cfg(feature = "mpi")]
        if let Some(world) = self.world {
            return world.any(condition);
        }
        Ok(condition)
    }

    /// The method as a checkpoint has it, with the pattern of each part, and whether that has a loss of its own.
    pub(super) fn described_method(&self) -> Result<serde_json::Value> {
        let parts = Vec::from_iter(self.parts.iter().map(|part| (&part.pattern, part.loss.is_some())));
        let mut method = serde_json::to_value(&self.method).map_err(Error::other)?;
        method["monitor"] = self.monitored().into();
        method["parts"] = serde_json::json!((!parts.is_empty()).then_some(parts));
        Ok(method)
    }

    pub(super) fn monitored(&self) -> String {
        let prefix = if self.validation.is_some() { VALIDATION } else { "" };
        self.method.monitor.clone().unwrap_or_else(|| format!("{prefix}{LOSS}"))
    }
}

impl<M, B> fmt::Debug for Trainer<'_, M, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut trainer = f.debug_struct("Trainer");
        trainer.field("method", &self.method).field("options", &self.options).finish_non_exhaustive()
    }
}
