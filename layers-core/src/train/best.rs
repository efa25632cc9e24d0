//! The weights of the best epoch, which a run with early stopping ends with.

use std::collections::HashMap;
use std::path::Path;

use indexmap::IndexMap;

use super::folder::{BEST, BEST_MARK_KEY, LATEST};
use super::{Record, Trainer};
use crate::checkpoint::{Checkpoint, Saved};
use crate::error::{Result, ensure};
use crate::module::Module;
use crate::module::walk::weights;
use crate::tensor::{Tensor, Tensors};

#[derive(Default)]
pub(super) struct Best {
    /// A run with a folder keeps them there, and not here.
    weights: IndexMap<String, Tensor>,
    /// The parameters that the run was given, by their ids, if its files leave out the frozen ones. One of those may be
    /// unfrozen and trained after the best epoch. Until then, this shares its memory.
    base: HashMap<u64, Tensor>,
}

impl Best {
    pub(super) fn of<M: Module, B: Tensors + Send>(trainer: &Trainer<'_, M, B>) -> Result<Self> {
        let options = &trainer.options;
        let needs_base = options.leaves_out_frozen && options.patience.is_some() && options.folder.is_some();
        let mut base = HashMap::new();
        if needs_base && trainer.is_first() {
            for weight in weights(trainer.model).iter().filter(|it| it.is_param && it.slot.is_built()) {
                base.insert(weight.slot.id(), weight.slot.values()?);
            }
        }
        Ok(Self { base, ..Self::default() })
    }

    /// Tells the file of this epoch from that of any other, in any run.
    pub(super) fn mark(record: &Record) -> String {
        format!("step {}: {:?}", record.step(), Vec::from_iter(record.iter().map(|(_, score)| score)))
    }

    pub(super) fn keep<M: Module, B>(&mut self, trainer: &Trainer<'_, M, B>) -> Result<()> {
        if trainer.options.patience.is_some() && trainer.options.folder.is_none() {
            self.weights = trainer.model.state_dict()?;
        }
        Ok(())
    }

    /// Tells whether it did. A checkpoint without a `mark` is of a run that needed no best file to resume.
    pub(super) fn restore<M: Module, B: Tensors + Send>(
        &self,
        trainer: &mut Trainer<'_, M, B>,
        mark: Option<&str>,
    ) -> Result<bool> {
        let Some(folder) = &trainer.options.folder else {
            return trainer.model.load_state_dict(&self.weights).map(|()| true);
        };
        let path = folder.join(BEST);
        if mark.is_none() && !trainer.on_any_rank(trainer.is_first() && path.exists())? {
            return Ok(false);
        }
        if trainer.is_first() {
            self.load(trainer.model, &path, mark)?;
        }
        #[cfg(feature = "mpi")]
        if let Some(world) = trainer.world {
            world.copy_weights("fit", 0, &super::distributed::distinct_weights(trainer.model)?)?;
        }
        Ok(true)
    }

    /// A failure leaves `model` as it was.
    fn load(&self, model: &mut dyn Module, path: &Path, mark: Option<&str>) -> Result<()> {
        ensure!(
            path.exists()
                && Saved::open(path)?.extras()?.metadata.get(BEST_MARK_KEY).map(String::as_str) == mark,
            Checkpoint,
            "{} was moved or replaced; put it back and resume, or resume without `early_stopping` for the last \
             weights, which are in {LATEST}",
            path.display()
        );
        let last = exchange(model, &self.base)?;
        model.load_weights(path).or_else(|error| exchange(model, &last).and(Err(error)))
    }
}

/// Gives the weights that were trained or set these values, by their ids, and returns those that they had.
fn exchange(model: &dyn Module, values: &HashMap<u64, Tensor>) -> Result<HashMap<u64, Tensor>> {
    let mut old = HashMap::new();
    for slot in weights(model).iter().filter(|it| !it.is_alias && it.slot.is_altered()).map(|it| it.slot) {
        if let Some(new) = values.get(&slot.id()) {
            old.insert(slot.id(), slot.values()?);
            slot.set(new)?;
        }
    }
    Ok(old)
}
