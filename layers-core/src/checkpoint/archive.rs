//! Named tensors, whatever the format that they come from.

use indexmap::IndexMap;

use super::entry::Entry;
use crate::error::{Error, Result};
use crate::tensor::Tensor;

/// The tensors of a file, none of them read yet.
#[derive(Default)]
pub(super) struct Archive<'a> {
    /// What errors call it.
    pub(super) origin: String,
    pub(super) entries: IndexMap<String, Entry<'a>>,
    pub(super) metadata: IndexMap<String, String>,
    /// The keys of values that are not tensors, which `ignore` may name all the same.
    pub(super) passed_over: Vec<String>,
    /// Whether this is a moment of a model's training, and so no new base: a state dict, or a run's checkpoint.
    pub(super) is_snapshot: bool,
}

impl<'a> Archive<'a> {
    pub(super) fn new(entries: IndexMap<String, Entry<'a>>, metadata: IndexMap<String, String>) -> Self {
        Self { entries, metadata, ..Self::default() }
    }

    pub(super) fn of_tensors(tensors: &IndexMap<String, Tensor>) -> Result<Self> {
        let entries = tensors.iter().map(|(key, tensor)| Ok((key.clone(), Entry::of_tensor(key, tensor)?)));
        Ok(Self {
            origin: "the state dict".into(),
            is_snapshot: true,
            entries: entries.collect::<Result<_>>()?,
            ..Self::default()
        })
    }

    /// Names the file in `error`.
    pub(super) fn locate(&self, error: Error) -> Error {
        error.context(format_args!("cannot load {}", self.origin))
    }
}
