//! What a model knows of its raw input and its classes, for a program that has only the ONNX file.

use std::any::Any;

use super::proto::Entry;
use crate::data::{Columns, ImageTransform, Vocabulary};
use crate::error::{Error, Result};
use crate::module::field::Field;
use crate::module::walk::walk;

/// Each vocabulary, set of columns and image transform as JSON, under its path.
pub(super) fn of(model: &dyn Field) -> Result<Vec<Entry>> {
    let mut entries = Vec::new();
    walk(model, &mut |path, field, _| {
        let field: &dyn Any = field;
        let json =
            (field.downcast_ref().map(|it: &Vocabulary| serde_json::to_string(&Vec::from_iter(it.names()))))
                .or_else(|| field.downcast_ref::<Columns>().map(serde_json::to_string))
                .or_else(|| field.downcast_ref::<ImageTransform>().map(serde_json::to_string));
        entries.extend(json.map(|json| Ok(Entry { key: path.into(), value: json.map_err(Error::other)? })));
    });
    entries.into_iter().collect()
}
