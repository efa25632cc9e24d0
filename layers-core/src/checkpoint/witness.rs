//! Telling whether a run that is resumed was given weights that resuming would discard.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::Saved;
use super::frozen::checksum;
use crate::error::{Result, bail};
use crate::module::Module;
use crate::module::walk::weights;

/// One matrix that a run trains, as it was at the start. It stands for all, which would take long to read.
#[derive(Serialize, Deserialize)]
pub(crate) struct Witness {
    path: String,
    /// Then, and in each model that a resume was given, which may be one that the run has ended with.
    checksums: Vec<u32>,
}

impl Witness {
    /// One that was loaded if there is any, since that differs between two files.
    pub(crate) fn of(model: &dyn Module) -> Result<Option<Self>> {
        let mut all = weights(model.as_field());
        all.retain(|it| {
            it.is_param && it.slot.is_built() && !it.slot.is_frozen() && it.slot.shape().ndims() > 1
        });
        let chosen = all.into_iter().min_by_key(|it| !it.slot.history().is_from_file);
        chosen
            .map(|it| Ok(Self { checksums: vec![checksum(&it.slot.values()?)?], path: it.path }))
            .transpose()
    }

    /// Refuses a `model` that has loaded other values for it than those, and than any in the run's own `files`.
    pub(crate) fn require_known(&mut self, model: &dyn Module, files: &[PathBuf]) -> Result<()> {
        let own = weights(model.as_field()).into_iter().find(|it| it.path == self.path);
        let Some(own) = own.filter(|it| !it.slot.is_altered() && it.slot.history().is_from_file) else {
            return Ok(());
        };
        let values = own.slot.values()?;
        let (sizes, own) = (values.sizes()?, checksum(&values)?);
        if self.checksums.contains(&own) {
            return Ok(());
        }
        for file in files.iter().filter(|it| it.exists()) {
            // An average of the weights has other keys.
            let archive = Saved::open(file)?.into_archive();
            for entry in archive.entries.values().filter(|it| it.sizes() == sizes) {
                if checksum(&entry.read()?.to_dtype(values.dtype())?)? == own {
                    self.checksums.push(own);
                    return Ok(());
                }
            }
        }
        bail!(
            Checkpoint,
            "it began with other values of `{}` than this model has loaded, and would replace them; load the weights that it \
             began with, or none, or give this run a `folder` of its own",
            self.path
        )
    }
}
