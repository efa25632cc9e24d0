//! The weights of the best epoch, which a run with early stopping ends with.

use indexmap::IndexMap;

use super::Trainer;
use super::folder::BEST;
use crate::checkpoint::Checkpoint;
use crate::error::Result;
use crate::module::Module;
use crate::tensor::{Tensor, Tensors};

/// A run with a folder keeps them there, and not here.
#[derive(Default)]
pub(super) struct Best(IndexMap<String, Tensor>);

impl Best {
    pub(super) fn keep<M: Module, B>(&mut self, trainer: &Trainer<'_, M, B>) -> Result<()> {
        if trainer.options.patience.is_some() && trainer.options.folder.is_none() {
            self.0 = trainer.model.state_dict()?;
        }
        Ok(())
    }

    /// Tells whether they were still to be had: a checkpoint also resumes without the rest of its folder.
    pub(super) fn restore<M: Module, B: Tensors + Send>(
        &self,
        trainer: &mut Trainer<'_, M, B>,
    ) -> Result<bool> {
        let Some(folder) = &trainer.options.folder else {
            return trainer.model.load_state_dict(&self.0).map(|()| true);
        };
        let path = folder.join(BEST);
        let is_here = trainer.is_first() && path.exists();
        if is_here {
            trainer.model.load_weights(path)?;
        }
        #[cfg(feature = "mpi")]
        if let Some(world) = trainer.world {
            world.copy_weights("fit", 0, &super::distributed::distinct_weights(trainer.model)?)?;
        }
        trainer.on_any_rank(is_here)
    }
}
