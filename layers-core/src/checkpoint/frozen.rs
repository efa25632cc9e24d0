//! Files that leave out the frozen parameters that were never trained, and hold a checksum of each instead.

use std::collections::HashSet;

use indexmap::IndexMap;

use super::archive::Archive;
use super::compact::held_bytes;
use crate::error::{Result, ensure, err};
use crate::module::walk::{Weight, weights};
use crate::module::{Module, OldPaths};
use crate::tensor::Tensor;

pub(super) const LEFT_OUT_KEY: &str = "layers.left_out";

/// Of the values, whether or not they are kept as halves, or else of the quantised blocks.
pub(super) fn checksum(values: &Tensor) -> Result<u32> {
    Ok(crc32fast::hash(&if values.is_quantized() { held_bytes(values) } else { values.to_le_bytes() }?))
}

/// Takes them out of `weights`, and gives their checksums.
pub(super) fn leave_out(weights: &mut Vec<Weight<'_>>) -> Result<IndexMap<String, u32>> {
    weights
        .extract_if(.., |it| it.is_param && it.slot.is_frozen() && !it.slot.is_altered())
        .map(|it| Ok((it.path, checksum(&it.slot.values()?)?)))
        .collect()
}

/// Of the frozen parameters that have their values from a file.
pub(crate) fn base_checksums(model: &dyn Module) -> Result<IndexMap<String, u32>> {
    let mut loaded = weights(model.as_field());
    loaded.retain(|it| !it.is_alias && it.slot.history().is_from_file);
    leave_out(&mut loaded)
}

/// Takes those that `archive` left out from `weights`, which must have their values.
pub(super) fn pass_over(archive: &Archive, old: &OldPaths, weights: &mut Vec<Weight<'_>>) -> Result<()> {
    let Some(json) = archive.metadata.get(LEFT_OUT_KEY) else { return Ok(()) };
    let sums: IndexMap<String, u32> = serde_json::from_str(json)
        .map_err(|why| err!(Checkpoint, "its list of frozen weights is corrupt: {why}"))?;
    let sums: IndexMap<String, u32> =
        sums.into_iter().filter_map(|(path, sum)| Some((old.now(&path)?, sum))).collect();
    for Weight { path, slot, .. } in weights.extract_if(.., |it| sums.contains_key(&it.path)) {
        ensure!(
            checksum(&slot.values()?)? == sums[&path],
            Checkpoint,
            "it leaves out the frozen `{path}`, which had other values than this model's; first load, and perhaps quantise, the \
             weights that the run began with"
        );
    }
    Ok(())
}

/// Runs `load`, which restores a run. What that changes is not in the model that the run is given, so no later file may leave it out.
pub(crate) fn noting_changes<M: Module + ?Sized>(
    model: &mut M,
    load: impl FnOnce(&mut M) -> Result<()>,
) -> Result<()> {
    let of_base = |model: &M| {
        let mut all = weights(model.as_field());
        all.retain(|it| it.is_param && it.slot.is_built() && !it.slot.is_altered());
        all.iter().map(|it| Ok((it.slot.id(), checksum(&it.slot.values()?)?))).collect::<Result<HashSet<_>>>()
    };
    let before = of_base(model)?;
    load(model)?;
    let changed: HashSet<_> = of_base(model)?.difference(&before).map(|it| it.0).collect();
    weights(model.as_field())
        .iter()
        .filter(|it| changed.contains(&it.slot.id()))
        .for_each(|it| it.slot.set_altered(true));
    Ok(())
}
