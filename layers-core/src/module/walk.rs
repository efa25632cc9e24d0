//! Visiting the parts of a model by path.

use std::any::Any;
use std::borrow::Cow;
use std::collections::HashSet;

use super::field::{CellView, Field, Part, View};
use super::info::Kind;
use super::lazy::LazySize;
use super::path::{below, join};
use super::{Param, Pattern, Slot};
use crate::error::{Result, ensure};

/// The parts that may hold weights or cells, each with its part of a path. That is empty for the content
/// of a wrapper or a flattened field.
pub(crate) fn children(view: View<'_>) -> Vec<(Cow<'static, str>, &dyn Field)> {
    match view {
        View::Some(inner) | View::Boxed(inner, ..) | View::Inner(inner) => vec![("".into(), inner)],
        View::List(items) | View::Tuple(items) => {
            items.into_iter().enumerate().map(|(index, item)| (index.to_string().into(), item)).collect()
        }
        View::Map(entries) => entries.into_iter().map(|(key, item)| (key.into(), item)).collect(),
        View::Cell(cell) => (cell.entries())
            .filter_map(|(info, part)| match part {
                Part::Field(field, Kind::State | Kind::Cell) => Some((info.key(field).into(), field)),
                _ => None,
            })
            .collect(),
        _ => Vec::new(),
    }
}

/// The value inside any `Option`s and boxes.
pub(crate) fn unwrapped(field: &dyn Field) -> &dyn Field {
    match field.field_view() {
        View::Some(inner) | View::Boxed(inner, ..) | View::Inner(inner) => unwrapped(inner),
        _ => field,
    }
}

/// Visits `root` and all inside it, parents first.
pub(crate) fn walk<'a>(root: &'a dyn Field, visit: &mut dyn FnMut(&str, &'a dyn Field, &View<'a>)) {
    // No recursion: a recursive cell type can be deeper than the stack.
    let mut pending = vec![(String::new(), root)];
    while let Some((path, field)) = pending.pop() {
        let view = field.field_view();
        visit(&path, field, &view);
        if let View::Param(param) = view {
            pending.extend(param.parts(&path).into_iter().rev());
        }
        pending.extend(children(view).into_iter().rev().map(|(key, child)| (join(&path, &key), child)));
    }
}

/// As [`walk`], but quicker for making no paths.
pub(crate) fn each<'a>(root: &'a dyn Field, visit: &mut dyn FnMut(&View<'a>)) {
    let mut pending = vec![root];
    while let Some(field) = pending.pop() {
        let view = field.field_view();
        visit(&view);
        if let View::Param(param) = view {
            pending.extend(param.parts("").into_iter().rev().map(|(_, part)| part));
        }
        pending.extend(children(view).into_iter().rev().map(|(_, child)| child));
    }
}

/// Visits `root` and all inside it, parents first. What a visit puts in place is what is then entered.
pub(crate) fn walk_mut(root: &mut dyn Field, visit: &mut dyn FnMut(&str, &mut dyn Field)) {
    let mut pending = vec![(String::new(), root)];
    while let Some((path, field)) = pending.pop() {
        visit(&path, field);
        if (field as &dyn Any).is::<Param>() {
            let parts = (field as &mut dyn Any).downcast_mut::<Param>().map(|it| it.parts_mut(&path));
            pending.extend(parts.into_iter().flatten().rev());
            continue;
        }
        pending
            .extend(field.field_view_mut().into_iter().rev().map(|(key, child)| (join(&path, &key), child)));
    }
}

/// A parameter or a buffer, under one of its names.
pub(crate) struct Weight<'a> {
    pub(crate) path: String,
    pub(crate) slot: &'a Slot,
    pub(crate) is_param: bool,
    /// Whether an earlier name is tied to this one.
    pub(crate) is_alias: bool,
    /// Whether it is a part of a weight or spectral norm, whose path is its weight's with `_g` or the like.
    is_of_norm: bool,
}

impl Weight<'_> {
    /// Whether `pattern` covers it, or the weight whose norm it is a part of.
    pub(crate) fn is_meant_by(&self, pattern: &Pattern) -> bool {
        let whole = self.path.rsplit_once('_').filter(|_| self.is_of_norm);
        pattern.covers(&self.path) || whole.is_some_and(|(path, _)| pattern.matches(path))
    }
}

pub(super) fn slot_in<'a>(view: &View<'a>) -> Option<&'a Slot> {
    match *view {
        View::Param(param) => Some(param.slot()),
        View::Buffer(buffer) => Some(buffer.slot()),
        _ => None,
    }
}

/// Every parameter and buffer under every name, in order.
pub(crate) fn weights(root: &dyn Field) -> Vec<Weight<'_>> {
    let (mut found, mut seen, mut of_norms) = (Vec::new(), HashSet::new(), HashSet::new());
    walk(root, &mut |path, _, view| {
        let Some(slot) = slot_in(view) else { return };
        if let View::Param(param) = view
            && param.rule().is_some_and(|it| !it.is_lora())
        {
            of_norms.extend(param.part_slots().map(Slot::id));
        }
        let (is_param, is_of_norm) = (matches!(view, View::Param(_)), of_norms.contains(&slot.id()));
        found.push(Weight {
            path: path.to_owned(),
            slot,
            is_param,
            is_alias: !seen.insert(slot.id()),
            is_of_norm,
        });
    });
    found
}

pub(super) fn weight_ids(root: &dyn Field) -> Vec<u64> {
    let mut ids = Vec::new();
    each(root, &mut |view| ids.extend(slot_in(view).map(Slot::id)));
    ids
}

/// As [`weights`], for code that will use the paths as keys.
pub(crate) fn keyed_weights(root: &dyn Field) -> Result<Vec<Weight<'_>>> {
    let (weights, mut seen) = (weights(root), HashSet::new());
    for Weight { path, .. } in &weights {
        ensure!(
            seen.insert(path),
            Value,
            "two weights have the path `{path}`; give one another key or `#[cell(rename)]`"
        );
    }
    drop(seen);
    Ok(weights)
}

/// The number of cells, weights and containers in `root`.
pub(crate) fn count_parts(root: &dyn Field) -> usize {
    let mut count = 0;
    each(root, &mut |_| count += 1);
    count
}

/// Every size in `root` that is lazy or could have been, in order.
pub(super) fn sizes(root: &dyn Field) -> Vec<&LazySize> {
    let mut found = Vec::new();
    each(root, &mut |view| match view {
        View::Size(size) => found.push(*size),
        View::Cell(cell) => found.extend(own_sizes(cell)),
        _ => {}
    });
    found
}

/// Those in the plain fields of `cell`, which a walk passes over.
pub(super) fn own_sizes<'a>(cell: &CellView<'a>) -> Vec<&'a LazySize> {
    let plain =
        |part: &Part<'a>| if let Part::Field(field, Kind::Plain) = *part { Some(field) } else { None };
    cell.parts.iter().filter_map(plain).flat_map(sizes).collect()
}

/// The outermost value of type `T` at `path`.
pub(crate) fn find<'a, T: Any>(field: &'a dyn Field, path: &str) -> Option<&'a T> {
    let here = (field as &dyn Any).downcast_ref().filter(|_| path.is_empty());
    here.or_else(|| {
        children(field.field_view()).into_iter().find_map(|(key, child)| find(child, below(path, &key)?))
    })
}

pub(crate) fn find_mut<'a, T: Any>(field: &'a mut dyn Field, path: &str) -> Option<&'a mut T> {
    if path.is_empty() && (field as &dyn Any).is::<T>() {
        return (field as &mut dyn Any).downcast_mut();
    }
    field.field_view_mut().into_iter().find_map(|(key, child)| find_mut(child, below(path, &key)?))
}
