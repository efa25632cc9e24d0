//! Editing a model by path, type or pattern.

use std::any::Any;
use std::collections::{HashMap, HashSet};

use super::describe::describe_briefly;
use super::field::{Field, View};
use super::path::{join, split_last, with_parents};
use super::walk::Weight;
use super::{Pattern, Slot, walk};
use crate::error::{Error, Result, did_you_mean, err};

/// Passes over a weight that `visit` has set under another of its names, so that a change counts once. Unfreezing
/// parameters one by one does what a pattern for them would.
pub(super) fn visit_each_mut<T: Field>(
    model: &mut dyn Field,
    visit: &mut dyn FnMut(&str, &mut T) -> Result<()>,
) -> Result<()> {
    let state = |part: &T| walk::slot_in(&part.field_view()).map(|it| (it.id(), it.writes(), it.frozen_by()));
    let (mut changed, mut thawed) = (HashSet::new(), HashMap::new());
    let visited = visit_mut(model, "", &mut |path, part| {
        let before = state(part);
        if before.is_some_and(|(id, ..)| changed.contains(&id)) {
            return Ok(());
        }
        visit(path, part)?;
        if let Some(((id, writes, call), now)) = before.zip(state(part)).filter(|(a, b)| a.0 == b.0) {
            changed.extend((writes != now.1).then_some(id));
            thawed.extend(call.filter(|_| now.2.is_none()).map(|call| (id, call)));
        }
        Ok(())
    });
    if !thawed.is_empty() {
        let weights = walk::weights(model);
        thaw_statistics(&weights, &thawed);
        let params = weights.into_iter().filter(|it| it.is_param && thawed.contains_key(&it.slot.id()));
        super::modes::thaw_beside(model, &Vec::from_iter(params.map(|it| it.path)));
    }
    visited
}

/// Children come first, so that a visit which wraps a cell in another does not meet it again.
fn visit_mut<T: Any>(
    field: &mut dyn Field,
    path: &str,
    visit: &mut dyn FnMut(&str, &mut T) -> Result<()>,
) -> Result<()> {
    field
        .field_view_mut()
        .into_iter()
        .try_for_each(|(key, child)| visit_mut(child, &join(path, &key), visit))?;
    (field as &mut dyn Any).downcast_mut().map_or(Ok(()), |cell| visit(path, cell))
}

/// Freezes or unfreezes the weights and the modes at the paths that `is_chosen`.
pub(super) fn set_frozen(model: &dyn Field, is_chosen: &dyn Fn(&str) -> bool, frozen: bool) {
    super::adapters::note_freezing(model, is_chosen);
    walk::walk(model, &mut |path, _, view| match (walk::slot_in(view), view) {
        (Some(slot), _) if is_chosen(path) => set_slot_frozen(slot, frozen),
        (_, View::Mode(mode)) if is_chosen(path) => mode.set_frozen(frozen),
        _ => {}
    });
}

pub(super) fn set_frozen_matching(model: &dyn Field, pattern: &str, frozen: bool) -> Result<()> {
    let (pattern, weights) = (Pattern::new(pattern), walk::weights(model));
    let meant = || weights.iter().filter(|it| it.is_meant_by(&pattern));
    let paths: HashSet<_> = meant().map(|it| it.path.as_str()).collect();
    if paths.is_empty() {
        return Err(pattern.unmatched("weight", weights.iter().flat_map(|weight| with_parents(&weight.path))));
    }
    if !frozen {
        thaw_statistics(
            &weights,
            &meant().filter_map(|it| Some((it.slot.id(), it.slot.frozen_by()?))).collect(),
        );
    }
    set_frozen(model, &|path| paths.contains(path) || pattern.covers(path), frozen);
    if !frozen {
        super::modes::thaw_beside(
            model,
            &Vec::from_iter(meant().filter(|it| it.is_param).map(|it| it.path.clone())),
        );
    }
    Ok(())
}

/// Unfreezes the buffers of each cell whose last frozen parameters are `thawed`, if one call froze them together. Such a
/// batch norm then trains as a whole. One without parameters goes with all those of the nearest cell around it that has any.
fn thaw_statistics(weights: &[Weight<'_>], thawed: &HashMap<u64, u64>) {
    let (mut own, mut below) = (HashMap::<_, Vec<_>>::new(), HashMap::<_, Vec<_>>::new());
    for Weight { path, slot, .. } in weights.iter().filter(|it| it.is_param) {
        own.entry(split_last(path).0).or_default().push(*slot);
        with_parents(path).for_each(|cell| below.entry(cell).or_default().push(*slot));
    }
    for Weight { path, slot, .. } in weights.iter().filter(|it| !it.is_param) {
        let Some(call) = slot.frozen_by() else { continue };
        let around = || with_parents(path).filter_map(|cell| below.get(cell)).last();
        let Some(params) = own.get(split_last(path).0).or_else(around) else { continue };
        if params.iter().any(|it| thawed.get(&it.id()) == Some(&call))
            && params.iter().all(|it| !it.is_frozen() || thawed.contains_key(&it.id()))
        {
            set_slot_frozen(slot, false);
        }
    }
}

fn set_slot_frozen(slot: &Slot, frozen: bool) {
    slot.set_frozen(frozen);
    slot.thaws.fetch_add(u64::from(!frozen), std::sync::atomic::Ordering::Relaxed);
}

/// Why `path` holds no `T`.
pub(super) fn not_found<T>(root: &dyn Field, path: &str) -> Error {
    let (mut paths, mut there) = (Vec::new(), None);
    walk::walk(root, &mut |at, field, _| {
        paths.push(at.to_owned());
        there = there.or((at == path).then_some(field));
    });
    match there.map(describe_briefly) {
        Some(found) => err!(Value, "`{path}` is {found}, not a `{}`", std::any::type_name::<T>()),
        None => err!(
            Value,
            "the model has nothing at `{path}`{}",
            did_you_mean(path, paths.iter().map(String::as_str))
        ),
    }
}
