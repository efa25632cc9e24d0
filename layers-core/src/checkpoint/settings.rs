//! The settings of built-in layers that say how their weights are read, and that no shape shows.
//!
//! Those that are changed on purpose for trained weights, such as a dropout rate, a stride or a rotary base, are not among them.

use indexmap::IndexMap;

use super::archive::Archive;
use super::write::to_json;
use crate::error::{Result, err};
use crate::module::describe::describe;
use crate::module::field::{Field, Part, View};
use crate::module::path::join;
use crate::module::walk::walk;

const KEY: &str = "layers.settings";

fn is_binding(cell: &str, field: &str) -> bool {
    matches!(
        (cell, field),
        (_, "num_heads" | "num_groups" | "nonlinearity" | "norm_first")
            | ("RotaryEmbedding", "dim" | "interleaved")
            | ("Standardize", "axis")
    )
}

/// The text of each, by its path.
pub(super) fn of(model: &dyn Field) -> IndexMap<String, String> {
    let mut found = IndexMap::new();
    walk(model, &mut |path, _, view| {
        let View::Cell(cell) = view else { return };
        for (info, part) in cell.entries().filter(|(info, _)| is_binding(cell.info.name, info.name)) {
            if let (Part::Field(value, _), None) = (part, cell.info.origin()) {
                found.insert(join(path, info.name), describe(value));
            }
        }
    });
    found
}

pub(super) fn metadata(model: &dyn Field) -> Result<Option<(String, String)>> {
    Some(of(model)).filter(|it| !it.is_empty()).map(|it| Ok((KEY.into(), to_json(&it)?))).transpose()
}

pub(super) fn saved(archive: &Archive) -> Result<IndexMap<String, String>> {
    let json = archive.metadata.get(KEY).map_or("{}", String::as_str);
    serde_json::from_str(json).map_err(|why| err!(Checkpoint, "its `{KEY}` is corrupt: {why}"))
}
