//! What a file says of a model's LoRA, besides the factors.

use std::collections::{HashMap, HashSet};

use indexmap::IndexMap;
use serde::de::DeserializeOwned;

use super::archive::Archive;
use super::write::to_json;
use crate::error::{Result, ensure, err};
use crate::module::adapters::{adapted, beside_factors};
use crate::module::field::Field;
use crate::module::history::{Freezer, Source};
use crate::module::rule::Rule;
use crate::module::walk::weights;

const ALPHAS_KEY: &str = "layers.lora_alpha";
/// The weights whose values the adapter's base lacks.
const ALTERED_KEY: &str = "layers.lora_altered";
/// The weights that are frozen only because they have LoRA.
const FROZEN_KEY: &str = "layers.lora_frozen";
/// The weights that were loaded with `transpose`, which an adapter from or for another library has the other way round.
const TRANSPOSED_KEY: &str = "layers.transposed";

pub(super) fn metadata(model: &dyn Field) -> Result<IndexMap<String, String>> {
    let (all, mut metadata) = (adapted(model), IndexMap::new());
    let transposed = weights(model).into_iter().filter(|it| it.slot.history().is_published_transposed);
    let transposed = Vec::from_iter(transposed.map(|it| it.path));
    if !transposed.is_empty() {
        metadata.insert(TRANSPOSED_KEY.into(), to_json(&transposed)?);
    }
    if all.is_empty() {
        return Ok(metadata);
    }
    let alphas: IndexMap<_, _> = all.iter().map(|it| (&it.path, it.alpha)).collect();
    metadata.insert(ALPHAS_KEY.into(), to_json(&alphas)?);
    let altered = Vec::from_iter(beside_factors(model).into_iter().filter(|it| it.1).map(|it| it.0.path));
    let frozen = all.into_iter().filter(|it| it.param.slot().history().freezer == Freezer::Lora);
    for (key, paths) in [(ALTERED_KEY, altered), (FROZEN_KEY, frozen.map(|it| it.path).collect())] {
        if !paths.is_empty() {
            metadata.insert(key.into(), to_json(&paths)?);
        }
    }
    Ok(metadata)
}

fn read<T: DeserializeOwned + Default>(archive: &Archive, key: &str) -> Result<T> {
    let parsed = archive.metadata.get(key).map_or_else(|| Ok(T::default()), |it| serde_json::from_str(it));
    parsed.map_err(|why| err!(Checkpoint, "its `{key}` is corrupt: {why}"))
}

/// The keys of the tensors that are no part of the base.
pub(super) fn altered(archive: &Archive) -> Result<HashSet<String>> {
    read(archive, ALTERED_KEY)
}

pub(super) fn transposed(archive: &Archive) -> Result<HashSet<String>> {
    read(archive, TRANSPOSED_KEY)
}

/// Whether some factor of `model` `is_loaded`, by its id.
pub(super) fn has_factors(model: &dyn Field, is_loaded: &dyn Fn(u64) -> bool) -> bool {
    adapted(model).iter().any(|it| is_loaded(it.factors[1].slot().id()))
}

/// Tensors that hold an adapter, but do not say what its base lacks, are judged by the base that `model` has loaded. This
/// gives whether each weight is of that, by its id, and nothing in any other case.
pub(super) fn own_base(
    model: &dyn Field,
    archive: &Archive,
    keys: &HashMap<u64, &str>,
) -> HashMap<u64, bool> {
    if archive.metadata.contains_key(ALPHAS_KEY) || !has_factors(model, &|id| keys.contains_key(&id)) {
        return HashMap::new();
    }
    let known =
        beside_factors(model).into_iter().filter(|it| it.1 || it.0.slot.history().source == Source::Loaded);
    known.map(|(it, is_lacking)| (it.slot.id(), !is_lacking)).collect()
}

/// Factors under another alpha would fit, and give other results. `keys` has the one that each weight gets, by its id.
pub(super) fn check_alphas(model: &dyn Field, archive: &Archive, keys: &HashMap<u64, &str>) -> Result<()> {
    let by_factor = |(path, alpha): (String, f64)| Some((Rule::Lora { alpha }.paths(&path).last()?, alpha));
    let saved: HashMap<String, f64> = read(archive, ALPHAS_KEY)?;
    let saved: HashMap<_, _> = saved.into_iter().filter_map(by_factor).collect();
    for it in adapted(model) {
        let (path, own) = (it.path, it.alpha);
        let saved = keys.get(&it.factors[1].slot().id()).and_then(|&key| saved.get(key)).unwrap_or(&own);
        ensure!(
            *saved == own,
            Checkpoint,
            "its LoRA of `{path}` has an alpha of {saved}, but the model's has {own}; give `add_lora` that `alpha`"
        );
    }
    Ok(())
}

/// Gives the weights that `archive` `held`, of a model that was rebuilt from it, the history that they were saved with.
pub(super) fn note_rebuilt(model: &dyn Field, archive: &Archive, held: &HashSet<u64>) -> Result<()> {
    let (altered, frozen): (_, HashSet<String>) = (altered(archive)?, read(archive, FROZEN_KEY)?);
    let transposed = transposed(archive)?;
    for it in weights(model).iter().filter(|it| held.contains(&it.slot.id())) {
        let mut history = it.slot.history();
        history.note_loaded(altered.contains(&it.path), !archive.is_snapshot);
        history.is_published_transposed = transposed.contains(&it.path);
        if frozen.contains(&it.path) {
            history.freezer = Freezer::Lora;
        }
    }
    Ok(())
}
