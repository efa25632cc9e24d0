//! What a model knows of its raw input and its classes, for a program that has only the ONNX file.

use super::proto::Entry;
use crate::error::{Error, Result};
use crate::module::field::Field;
use crate::module::preprocessing::held_by;

/// Each vocabulary, set of columns and image transform as JSON, under its path.
pub(super) fn of(model: &dyn Field) -> Result<Vec<Entry>> {
    let held = held_by(model).into_iter();
    held.map(|(key, it)| Ok(Entry { key, value: it.to_json().map_err(Error::other)? })).collect()
}
