//! The columns and vocabularies that weights were trained with. Under others they would fit, and give wrong results.

use indexmap::IndexMap;

use super::archive::Archive;
use super::write::to_json;
use crate::error::{Result, err};
use crate::module::field::{Field, View};
use crate::module::fingerprint;
use crate::module::walk::walk;

const KEY: &str = "layers.meanings";

/// A fingerprint of each such cell, by its path.
pub(super) fn of(model: &dyn Field) -> IndexMap<String, u64> {
    let mut found = IndexMap::new();
    walk(model, &mut |path, field, view| {
        if let View::Cell(cell) = view
            && cell.info.module_path.starts_with("layers_core::")
            && ["Columns", "Vocabulary"].contains(&cell.info.name)
        {
            found.insert(path.to_owned(), fingerprint(field));
        }
    });
    found
}

pub(super) fn metadata(model: &dyn Field) -> Result<IndexMap<String, String>> {
    Some(of(model)).iter().filter(|it| !it.is_empty()).map(|it| Ok((KEY.into(), to_json(it)?))).collect()
}

pub(super) fn saved(archive: &Archive) -> Result<Vec<(String, u64)>> {
    let json = archive.metadata.get(KEY).map_or("{}", String::as_str);
    let saved = serde_json::from_str::<IndexMap<_, _>>(json);
    saved.map(Vec::from_iter).map_err(|why| err!(Checkpoint, "its `{KEY}` is corrupt: {why}"))
}
