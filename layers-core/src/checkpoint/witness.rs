//! Telling whether a run that is resumed was given weights that resuming would discard.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Saved;
use super::archive::Archive;
use super::frozen::checksum;
use crate::error::{Result, bail, ensure};
use crate::module::Module;
use crate::module::walk::{Weight, weights};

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
        let sum = checksum(&own.slot.values()?)?;
        if self.checksums.contains(&sum) {
            return Ok(());
        }
        if is_in_any(&open_all(files)?, &own)? {
            self.checksums.push(sum);
            return Ok(());
        }
        bail!(
            Checkpoint,
            "it began with other values of `{}` than this model has loaded, and would replace them; load the weights that it \
             began with, or none, or give this run a `folder` of its own",
            self.path
        )
    }
}

/// Notes that a run in `folder` has ended with the parameters as they are.
pub(crate) fn note_end_of_run(model: &dyn Module, folder: &Path) {
    let folder = Arc::<Path>::from(folder);
    for it in weights(model.as_field()).iter().filter(|it| it.is_param) {
        it.slot.history().end_of_run = Some((folder.clone(), it.slot.writes()));
    }
}

/// Forgets that, since what another run does is no edit, even if it fails.
pub(crate) fn note_start_of_run(model: &dyn Module) {
    weights(model.as_field()).iter().for_each(|it| it.slot.history().end_of_run = None);
}

/// Refuses a `model` that a run in `folder` ended with, and that has since been given values that are in none of its `files`, of which the
/// first is resumed.
pub(crate) fn require_unedited(model: &dyn Module, folder: &Path, files: &[PathBuf]) -> Result<()> {
    let is_set = |it: &Weight<'_>| {
        it.slot
            .history()
            .end_of_run
            .as_ref()
            .is_some_and(|end| *end.0 == *folder && end.1 != it.slot.writes())
    };
    let edited = Vec::from_iter(weights(model.as_field()).into_iter().filter(is_set));
    let archives = if edited.is_empty() { Vec::new() } else { open_all(files)? };
    for edited in
        edited.iter().filter(|it| archives.first().is_some_and(|own| own.entries.contains_key(&it.path)))
    {
        ensure!(
            is_in_any(&archives, edited)?,
            Checkpoint,
            "`{}` was changed after this run's last `fit`, and resuming would undo that; change it in a callback, or give \
             this stage a `folder` of its own",
            edited.path
        );
    }
    Ok(())
}

fn open_all(files: &[PathBuf]) -> Result<Vec<Archive<'static>>> {
    files.iter().filter(|it| it.exists()).map(|it| Ok(Saved::open(it)?.into_archive())).collect()
}

fn is_in_any(archives: &[Archive<'_>], weight: &Weight<'_>) -> Result<bool> {
    let values = weight.slot.values()?;
    let (sizes, own) = (values.sizes()?, checksum(&values)?);
    let alike = || archives.iter().flat_map(|it| it.entries.values()).filter(|it| it.sizes() == sizes);
    // An average of the weights has other keys, which mostly end alike.
    let (likely, others): (Vec<_>, Vec<_>) = alike().partition(|it| it.key().ends_with(&weight.path));
    for entry in likely.into_iter().chain(others) {
        if checksum(&entry.read()?.to_dtype(values.dtype())?)? == own {
            return Ok(true);
        }
    }
    Ok(false)
}
