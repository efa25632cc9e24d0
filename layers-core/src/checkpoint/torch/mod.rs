//! PyTorch's own files: a pickle that describes tensors, and the storages that they are views of.
//!
//! Damage to the container or the pickle fails the file. Whatever is wrong with one tensor fails only its reading.

mod calls;
mod containers;
mod keys;
mod pickle;
mod storage;
mod view;

use indexmap::IndexMap;

pub(super) use containers::Container;

use super::archive::Archive;
use super::content::Content;
use super::entry::{Entry, Place};
use crate::error::{Result, ensure, err};
use crate::sorting::Order;

/// A view can repeat its storage any number of times, and so make a small file fill the memory. Real
/// files repeat little: `expand`ed position ids or masks. Deflate itself packs at most about 1,000 to 1.
const MAX_EXPANSION: u64 = 1024;
const ALWAYS_ALLOWED_BYTES: u64 = 1 << 26;

/// Nested dictionaries and lists give dotted keys, as in `state_dict.fc.weight`.
pub(super) fn open(content: Content<'_>, container: Container) -> Result<Archive<'_>> {
    let file_size = content.size();
    let file = container.open(content)?;
    let mut found = keys::find(&file.pickle, file.root, &|value| file.tensor(value).is_some())?;
    found.tensors.order_by(|a, b| a.0.cmp(&b.0));

    let mut allowed = file_size.saturating_mul(MAX_EXPANSION).max(ALWAYS_ALLOWED_BYTES);
    let mut entries = IndexMap::new();
    for (key, value) in found.tensors {
        let Some(view) = file.tensor(value) else { continue };
        let entry = view.map_err(|why| err!(Checkpoint, "`{key}` {why}")).and_then(|view| {
            ensure!(
                !entries.contains_key(&key),
                Checkpoint,
                "two of its tensors have the key `{key}`; save them under different keys"
            );
            ensure!(
                view.cost() <= allowed,
                Checkpoint,
                "it is corrupt: `{key}` is {:?}, which a file of {file_size} bytes cannot hold",
                view.sizes
            );
            allowed -= view.cost();
            Entry::new(
                &key,
                view.stored,
                view.sizes.clone(),
                Place::Gathered(Box::new(move |bytes| view.read(bytes))),
            )
        });
        let entry = entry.unwrap_or_else(|error| Entry::unreadable(&key, error.message()));
        entries.insert(key, entry);
    }
    Ok(Archive { entries, passed_over: found.passed_over, ..Archive::default() })
}
