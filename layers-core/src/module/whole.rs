//! The bodies of [`Module`](super::Module)'s methods.
//!
//! The compiler copies a provided method for every type of cell, ours and the user's. So those methods only
//! call these, which are compiled once.

use std::any::Any;
use std::collections::HashSet;

use indexmap::IndexMap;

use super::build::require_built;
use super::field::{Field, View};
use super::path::join;
use super::walk::{Weight, keyed_weights, walk, weights};
use super::{Buffer, DerivedBuffer, Param, Slot, Statistic};
use crate::device::{DType, Device};
use crate::error::{Result, bail, ensure};
use crate::tensor::{Tensor, draw_seed, with_temporary_stream};

#[inline(never)]
pub(super) fn named_parameters(root: &dyn Field) -> IndexMap<String, &Param> {
    named(root, |view| if let View::Param(it) = view { Some((it.slot().id(), it.stored())) } else { None })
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
pub(super) fn parameter_count(root: &dyn Field) -> usize {
    let weights = weights(root);
    let parameters = weights.iter().filter(|it| it.is_param && !it.is_alias);
    parameters.fold(0, |sum, it| sum.saturating_add(it.slot.numel()))
}

#[inline(never)]
pub(super) fn state_dict(root: &dyn Field) -> Result<IndexMap<String, Tensor>> {
    require_built(root)?;
    require_no_lost_weights(root)?;
    keyed_weights(root)?.into_iter().map(|it| Ok((it.path, it.slot.values()?))).collect()
}

/// Refuses a parameter that only a skipped field holds. A frozen one, such as a teacher's, is meant to be left out.
pub(crate) fn require_no_lost_weights(model: &dyn Field) -> Result<()> {
    let mut hidden = Vec::new();
    walk(model, &mut |path, field, view| {
        if !matches!(view, View::Cell(_)) {
            return;
        }
        field.field_skipped(&mut |skipped| {
            (skipped.contents)(&mut |content| {
                let trainable = weights(content).into_iter().filter(|it| it.is_param && !it.slot.is_frozen());
                hidden.extend(trainable.map(|it| (join(path, skipped.name), it.slot.id())));
            });
        });
    });
    if hidden.is_empty() {
        return Ok(());
    }
    let reached: HashSet<_> = weights(model).iter().map(|it| it.slot.id()).collect();
    if let Some((path, _)) = hidden.iter().find(|(_, id)| !reached.contains(id)) {
        bail!(
            Checkpoint,
            "the weights in `{path}` would be lost, since that field has `#[cell(skip)]`; to keep them from \
             training, remove `skip` and call `freeze()` on them. Only frozen weights may be left out"
        );
    }
    Ok(())
}

#[inline(never)]
pub(super) fn reset_parameters(root: &dyn Field) {
    let statistics = statistics(root);
    let drawn = weights(root).into_iter().filter(|it| !it.is_alias && !statistics.contains(&it.slot.id()));
    drawn.for_each(|it| it.slot.reset(None));
    named_parameters(root).into_values().for_each(Param::restart_norm);
}

/// The ids of the [`Statistic`]s.
fn statistics(root: &dyn Field) -> Vec<u64> {
    let mut ids = Vec::new();
    walk(root, &mut |_, field, _| {
        ids.extend((field as &dyn Any).downcast_ref::<Statistic>().map(|it| it.0.slot.id()));
    });
    ids
}

#[inline(never)]
pub(super) fn reseed(root: &dyn Field, seed: u64) {
    // Each gets a seed of its own, whatever it was constructed with. The thread may have this `seed` too, and must draw others.
    const SALT: u64 = 0x9e37_79b9_7f4a_7c15;
    with_temporary_stream(seed ^ SALT, || {
        walk(root, &mut |_, _, view| {
            if let View::Stream(stream) = view {
                stream.go_to((draw_seed(), 0));
            }
        });
    });
}

#[inline(never)]
pub(super) fn set_dtype(root: &dyn Field, dtype: DType) -> Result<()> {
    ensure!(dtype.is_float(), DType, "a model's weights must be floats, and cannot be converted to {dtype}");
    let precise = statistics(root);
    let target = |slot: &Slot| {
        let dtype = if dtype != DType::F64 && precise.contains(&slot.id()) { DType::F32 } else { dtype };
        (if slot.dtype().is_float() { dtype } else { slot.dtype() }, slot.device())
    };
    convert_all(&weights(root), target).map(|()| convert_derived(root, Some(dtype), None))
}

#[inline(never)]
pub(super) fn set_device(root: &dyn Field, device: Device) -> Result<()> {
    device.open()?;
    convert_all(&weights(root), |slot| (slot.dtype(), device))
        .map(|()| convert_derived(root, None, Some(device)))
}

fn convert_derived(root: &dyn Field, dtype: Option<DType>, device: Option<Device>) {
    walk(root, &mut |_, field, _| {
        (field as &dyn Any).downcast_ref::<DerivedBuffer>().inspect(|it| it.convert(dtype, device));
    });
}

/// Converts each weight to its `target` dtype and device, without filling it. If a device is absent or
/// cannot hold one of them, none changes.
fn convert_all(weights: &[Weight<'_>], target: impl Fn(&Slot) -> (DType, Device)) -> Result<()> {
    for Weight { path, slot, is_param, .. } in weights {
        let (dtype, device) = target(slot);
        let fits = device
            .require(dtype)
            .and_then(|()| device.require_room((slot.shape().ndims(), slot.numel()), dtype))
            .and_then(|()| slot.require_range(dtype, *is_param));
        fits.map_err(|error| error.context(format!("the weight `{path}`")))?;
    }
    weights.iter().try_for_each(|weight| weight.slot.convert(target(weight.slot)))
}
