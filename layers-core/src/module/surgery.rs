//! Editing a model by path, type or pattern.

use std::any::Any;

use super::field::{Field, View};
use super::walk::{self, find, find_mut, join};
use super::{Forward, Pattern};
use crate::error::Result;

pub(super) fn set_submodule<L: Forward>(model: &mut dyn Field, path: &str, layer: L) -> Result<()> {
    fn put<T: Field>(model: &mut dyn Field, path: &str, value: T) {
        find_mut(model, path).into_iter().zip([value]).for_each(|(place, value)| *place = value);
    }
    if find::<Box<dyn Forward>>(model, path).is_some() {
        put(model, path, layer.into_boxed());
    } else if find::<L>(model, path).is_some() {
        put(model, path, layer);
    } else if find::<Option<L>>(model, path).is_some() {
        put(model, path, Some(layer));
    } else if find::<Option<Box<dyn Forward>>>(model, path).is_some() {
        put(model, path, Some(layer.into_boxed()));
    } else {
        let context =
            "a layer can replace one of its own type, or any in a `Sequential` or a `Box<dyn Forward>`";
        return Err(walk::not_found::<L>(model, path).context(context));
    }
    Ok(())
}

/// Children come first, so that a visit which wraps a cell in another does not meet it again.
pub(super) fn visit_mut<T: Any>(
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
    walk::walk(model, &mut |path, _, view| match (walk::slot_in(view), view) {
        (Some(slot), _) if is_chosen(path) => slot.set_frozen(frozen),
        (_, View::Mode(mode)) if is_chosen(path) => mode.set_frozen(frozen),
        _ => {}
    });
}

pub(super) fn set_frozen_matching(model: &dyn Field, pattern: &str, frozen: bool) -> Result<()> {
    let (pattern, weights) = (Pattern::new(pattern), walk::weights(model));
    if !weights.iter().any(|weight| pattern.covers(&weight.path)) {
        return Err(
            pattern.unmatched("weight", weights.iter().flat_map(|weight| walk::with_parents(&weight.path)))
        );
    }
    set_frozen(model, &|path| pattern.covers(path), frozen);
    Ok(())
}
