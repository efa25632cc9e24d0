//! The bodies of [`Module`]'s methods.
//!
//! The compiler copies a provided method for every type of cell, ours and the user's. So those methods only
//! call these, which are compiled once.

use indexmap::IndexMap;

use super::field::{Field, View};
use super::walk::{keyed_weights, walk, weights};
use super::{Buffer, Module, Param, Slot};
use crate::device::{DType, Device};
use crate::error::{Result, ensure};
use crate::tensor::Tensor;

#[inline(never)]
pub(super) fn named_parameters(root: &dyn Field) -> IndexMap<String, &Param> {
    named(root, |view| if let View::Param(it) = view { Some((it.slot().id(), *it)) } else { None })
}

#[inline(never)]
pub(super) fn named_buffers(root: &dyn Field) -> IndexMap<String, &Buffer> {
    named(root, |view| if let View::Buffer(it) = view { Some((it.slot().id(), *it)) } else { None })
}

/// What `pick` finds, by the first path to each id.
fn named<'a, T>(root: &'a dyn Field, pick: impl Fn(&View<'a>) -> Option<(u64, T)>) -> IndexMap<String, T> {
    let mut by_id = IndexMap::new();
    walk(root, &mut |path, _, view| {
        if let Some((id, weight)) = pick(view) {
            by_id.entry(id).or_insert_with(|| (path.to_owned(), weight));
        }
    });
    // `state_dict` refuses two weights with one path. This cannot fail, and must not hide one.
    let mut named = IndexMap::new();
    for (path, weight) in by_id.into_values() {
        let key = if named.contains_key(&path) { format!("{path}#{}", named.len()) } else { path };
        named.insert(key, weight);
    }
    named
}

#[inline(never)]
pub(super) fn named_modules(root: &dyn Field) -> IndexMap<String, &dyn Module> {
    let mut modules = IndexMap::new();
    walk(root, &mut |path, _, view| {
        if let View::Cell(cell) = view {
            modules.entry(path.to_owned()).or_insert(cell.module);
        }
    });
    modules
}

#[inline(never)]
pub(super) fn parameter_count(root: &dyn Field) -> usize {
    let weights = weights(root);
    let parameters = weights.iter().filter(|it| it.is_param && !it.is_alias);
    parameters.fold(0, |sum, it| sum.saturating_add(it.slot.numel()))
}

#[inline(never)]
pub(super) fn state_dict(root: &dyn Field) -> Result<IndexMap<String, Tensor>> {
    super::skipped::require_no_lost_weights(root)?;
    keyed_weights(root)?.into_iter().map(|it| Ok((it.path, it.slot.values()?))).collect()
}

#[inline(never)]
pub(super) fn reset_parameters(root: &dyn Field) {
    weights(root).iter().filter(|it| !it.is_alias).for_each(|it| it.slot.reset(None));
}

#[inline(never)]
pub(super) fn set_dtype(root: &dyn Field, dtype: DType) -> Result<()> {
    ensure!(dtype.is_float(), DType, "a model's weights must be floats, and cannot be converted to {dtype}");
    let target = |slot: &Slot| (if slot.dtype().is_float() { dtype } else { slot.dtype() }, slot.device());
    Slot::convert_all(&weights(root), target)
}

#[inline(never)]
pub(super) fn set_device(root: &dyn Field, device: Device) -> Result<()> {
    device.open()?;
    Slot::convert_all(&weights(root), |slot| (slot.dtype(), device))
}
