//! What a callback sees of a run.

use std::collections::HashSet;
use std::fmt;

use super::Trainer;
use super::history::{History, Record};
use crate::error::Result;
use crate::module::walk::weights;
use crate::module::{Module, modes};
use crate::optim::{Ema, Optimizer};
use crate::tensor::Tensors;

pub(super) type Callback<'a, M> = Box<dyn FnMut(&mut Run<'_, M>) -> Result<()> + 'a>;

/// A run in progress, for [`on_step`](super::Trainer::on_step) and [`on_epoch`](super::Trainer::on_epoch).
///
/// What a callback does to the weights or the optimizer is in the checkpoint of the same step.
pub struct Run<'a, M> {
    model: &'a mut M,
    optimizer: &'a mut dyn Optimizer,
    ema: Option<&'a Ema>,
    record: &'a Record,
    history: &'a History,
    stopped: bool,
}

#[located]
impl<M> Run<'_, M> {
    /// The model, with its own weights and not the [`averaged`](Self::averaged) ones. To predict with dropout or batch norm, call `eval()` or `train()` first.
    /// After an `eval()` of the whole, training goes on in the modes that it had.
    pub fn model(&mut self) -> &mut M {
        self.model
    }

    /// A copy of the model as validation has it: in evaluation mode, and with the weights of any [`ema`](Trainer::ema).
    /// Score, sample from or save this.
    pub fn averaged(&self) -> Result<M>
    where
        M: Module,
    {
        let mut copy = super::fit::averaged(self.ema, &*self.model, || Ok(self.model.duplicate()))?;
        copy.eval();
        Ok(copy)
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

#[derive(Clone, Copy)]
pub(super) enum After {
    Step,
    Epoch,
}

impl<M: Module, B: Tensors + Send> Trainer<'_, M, B> {
    /// Calls the callbacks, and tells whether one asked to stop, on any rank.
    pub(super) fn notify(&mut self, after: After, record: &Record, history: &History) -> Result<bool> {
        let callbacks = match after {
            After::Step => &mut self.on_step,
            After::Epoch => &mut self.on_epoch,
        };
        let (mut stopped, mut trained) = (false, HashSet::new());
        if self.options.leaves_out_frozen && !callbacks.is_empty() {
            trained
                .extend(weights(self.model).iter().filter(|it| it.slot.is_altered()).map(|it| it.slot.id()));
        }
        for callback in callbacks {
            self.known_owners = None;
            stopped = modes::around_callback(self.model, |model| {
                let mut run = Run {
                    model,
                    optimizer: &mut *self.optimizer,
                    ema: self.ema.as_ref(),
                    record,
                    history,
                    stopped,
                };
                callback(&mut run).map(|()| run.stopped)
            })?;
        }
        // `add_lora` takes a model that was trained in whole for its base, but no other file holds this one.
        if !trained.is_empty() {
            weights(self.model)
                .iter()
                .filter(|it| trained.contains(&it.slot.id()))
                .for_each(|it| it.slot.set_altered(true));
        }
        self.on_any_rank(stopped)
    }
}

impl<M> fmt::Debug for Run<'_, M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Run").field("record", self.record).finish_non_exhaustive()
    }
}
