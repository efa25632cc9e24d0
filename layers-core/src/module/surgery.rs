//! Editing a model by path, type or pattern.

use std::any::Any;
use std::collections::HashSet;

use super::describe::describe_briefly;
use super::field::{Field, View};
use super::path::{join, split_last, with_parents};
use super::walk::Weight;
use super::{Pattern, Slot, walk};
use crate::error::{Error, Result, did_you_mean, err};

/// Passes over a weight that `visit` has set under another of its names, so that a change counts once.
pub(super) fn visit_each_mut<T: Field>(
    model: &mut dyn Field,
    visit: &mut dyn FnMut(&str, &mut T) -> Result<()>,
) -> Result<()> {
    let (mut changed, state) =
        (HashSet::new(), |part: &T| walk::slot_in(&part.field_view()).map(|it| (it.id(), it.writes())));
    visit_mut(model, "", &mut |path, part| {
        let before = state(part);
        if before.is_some_and(|(id, _)| changed.contains(&id)) {
            return Ok(());
        }
        visit(path, part)?;
        changed.extend(before.zip(state(part)).filter(|(a, b)| a.0 == b.0 && a.1 != b.1).map(|it| it.0.0));
        Ok(())
    })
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
        thaw_statistics(&weights, &paths);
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

/// Unfreezes the buffers of each cell whose last frozen parameters are at the `paths`, if one call froze them together. Such a
/// batch norm then trains as a whole.
fn thaw_statistics(weights: &[Weight<'_>], paths: &HashSet<&str>) {
    let frozen = || weights.iter().filter(|it| it.slot.is_frozen());
    let (chosen, others): (Vec<_>, Vec<_>) =
        frozen().filter(|it| it.is_param).partition(|it| paths.contains(it.path.as_str()));
    let staying: HashSet<_> = others.iter().map(|it| split_last(&it.path).0).collect();
    let call = |it: &Weight<'_>| (split_last(&it.path).0.to_owned(), it.slot.history().frozen_among);
    let undone: HashSet<_> =
        chosen.into_iter().map(call).filter(|it| !staying.contains(it.0.as_str())).collect();
    frozen()
        .filter(|it| !it.is_param && undone.contains(&call(it)))
        .for_each(|it| set_slot_frozen(it.slot, false));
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
