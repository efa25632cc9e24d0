//! What a callback sees of a run.

use std::fmt;

use super::history::{History, Record};
use crate::error::Result;
use crate::module::{Module, modes};
use crate::optim::Optimizer;

pub(super) type Callback<'a, M> = Box<dyn FnMut(&mut Run<'_, M>) -> Result<()> + 'a>;

/// A run in progress, for [`on_step`](super::Trainer::on_step) and [`on_epoch`](super::Trainer::on_epoch).
///
/// What a callback does to the weights or the optimizer is in the checkpoint of the same step.
pub struct Run<'a, M> {
    pub(super) model: &'a mut M,
    pub(super) optimizer: &'a mut dyn Optimizer,
    pub(super) record: &'a Record,
    pub(super) history: &'a History,
    pub(super) stopped: bool,
}

impl<M> Run<'_, M> {
    /// The model, in training mode. After an `eval()` of the whole, training goes on in the modes that it had.
    pub fn model(&mut self) -> &mut M {
        self.model
    }

    /// The optimizer that the trainer was made with.
    pub fn optimizer(&mut self) -> &mut dyn Optimizer {
        self.optimizer
    }

    /// The scores of the step or the epoch that has just ended.
    pub fn record(&self) -> &Record {
        self.record
    }

    /// The scores so far.
    pub fn history(&self) -> &History {
        self.history
    }

    /// Has [`fit`](super::Trainer::fit) save a checkpoint and return. Resuming goes on from here.
    pub fn stop(&mut self) {
        self.stopped = true;
    }
}

impl<M: Module> Run<'_, M> {
    /// Calls each of `callbacks`, and tells whether one asked to stop.
    pub(super) fn notify(self, callbacks: &mut [Callback<'_, M>]) -> Result<bool> {
        let Self { model, optimizer, record, history, mut stopped } = self;
        for callback in callbacks {
            stopped = modes::around_callback(model, |model| {
                let mut run = Run { model, optimizer: &mut *optimizer, record, history, stopped };
                callback(&mut run).map(|()| run.stopped)
            })?;
        }
        Ok(stopped)
    }
}

impl<M> fmt::Debug for Run<'_, M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Run").field("record", self.record).finish_non_exhaustive()
    }
}
