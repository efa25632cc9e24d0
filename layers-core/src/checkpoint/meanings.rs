//! The columns and vocabularies that weights were trained with. Under others they would fit, and give wrong results.

use indexmap::IndexMap;

use super::archive::Archive;
use super::write::to_json;
use crate::error::{Result, err};
use crate::module::field::Field;
use crate::module::preprocessing::held_by;

const KEY: &str = "layers.meanings";

/// A fingerprint of each such cell, by its path.
pub(crate) fn of(model: &dyn Field) -> IndexMap<String, u64> {
    held_by(model).into_iter().filter_map(|(path, it)| Some((path, it.meaning()?))).collect()
}

pub(super) fn metadata(model: &dyn Field) -> Result<IndexMap<String, String>> {
    Some(of(model)).iter().filter(|it| !it.is_empty()).map(|it| Ok((KEY.into(), to_json(it)?))).collect()
}

pub(super) fn saved(archive: &Archive) -> Result<Vec<(String, u64)>> {
    let json = archive.metadata.get(KEY).map_or("{}", String::as_str);
    let saved = serde_json::from_str::<IndexMap<_, _>>(json);
    saved.map(Vec::from_iter).map_err(|why| err!(Checkpoint, "its `{KEY}` is corrupt: {why}"))
}
