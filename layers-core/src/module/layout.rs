//! What a cell is made of, for telling whether it is still as its constructor left it.

use std::any::Any;
use std::hash::{DefaultHasher, Hash, Hasher};

use indexmap::IndexSet;

use super::DerivedBuffer;
use super::field::{Field, Part, View};
use super::init_args::{InitArgs, Layout};
use super::parameters::parameter_list;
use super::path::below;
use super::syntax::EDITED;
use super::walk::slot_in;

impl Layout {
    pub(super) fn of(root: &dyn Field) -> Self {
        let (mut hash, mut sizes, mut weights) = (DefaultHasher::new(), Vec::new(), IndexSet::new());
        let mut pending = vec![root];
        while let Some(field) = pending.pop() {
            let view = field.field_view();
            if let View::Boxed(inner, ..) | View::Inner(inner) = view {
                pending.push(inner);
                continue;
            }
            std::mem::discriminant(&view).hash(&mut hash);
            if let Some(slot) = slot_in(&view) {
                (weights.insert_full(slot.id()).0, slot.shape().ndims()).hash(&mut hash);
                sizes.extend(slot.shape().iter().map(|dim| dim.get_static().filter(|_| slot.is_built())));
            }
            match view {
                // Its value is its dtype, which no text gives.
                View::Value(_) if (field as &dyn Any).is::<DerivedBuffer>() => {}
                View::Value(value) => value.text().hash(&mut hash),
                View::Size(size) => sizes.push(size.get()),
                View::Param(param) => {
                    format!("{:?}", param.rule()).hash(&mut hash);
                    pending.extend(param.parts("").into_iter().map(|(_, part)| part));
                }
                View::Some(inner) => pending.push(inner),
                View::List(items) | View::Tuple(items) => {
                    items.len().hash(&mut hash);
                    pending.extend(items);
                }
                View::Map(entries) => {
                    entries.iter().for_each(|(key, _)| key.hash(&mut hash));
                    pending.extend(entries.into_iter().map(|(_, item)| item));
                }
                View::Cell(cell) => {
                    (cell.info.name, cell.info.variant, parameter_list(field)).hash(&mut hash);
                    for part in cell.parts {
                        match part {
                            Part::Field(field, _) => pending.push(field),
                            Part::Arg(value) => value.text().hash(&mut hash),
                            Part::Skipped => {}
                        }
                    }
                }
                _ => {}
            }
        }
        Self { hash: hash.finish(), sizes }
    }

    /// Whether `cell` is laid out so, once any lazy sizes are built.
    pub(super) fn fits(&self, cell: &dyn Field) -> bool {
        let now = Self::of(cell);
        self.hash == now.hash
            && self.sizes.iter().zip(&now.sizes).all(|(then, now)| then.is_none() || then == now)
    }
}

impl InitArgs {
    /// Whether `owner` has been edited through `Module` or `Adapt` since the recorded calls.
    pub(super) fn is_outdated(&self, owner: &dyn Field) -> bool {
        self.entries.iter().flatten().any(|it| it.name == EDITED)
            || self.layout.as_ref().is_some_and(|layout| !layout.fits(owner))
    }
}

pub(super) fn init_args(cell: &mut dyn Field) -> Option<&mut InitArgs> {
    cell.field_view_mut().into_iter().find_map(|(_, part)| (part as &mut dyn Any).downcast_mut())
}

/// Notes how the cells with recorded calls are laid out, before the part at `path`, or else any part, may be changed.
pub(crate) fn before_edit(model: &mut dyn Field, path: Option<&str>) {
    let mut pending = vec![(model, path)];
    while let Some((field, path)) = pending.pop() {
        if init_args(field).is_some_and(|it| it.entries.is_some() && it.layout.is_none()) {
            let layout = Some(Layout::of(field).into());
            init_args(field).into_iter().zip([layout]).for_each(|(place, layout)| place.layout = layout);
        }
        pending.extend(field.field_view_mut().into_iter().filter_map(|(key, child)| match path {
            Some(path) => Some((child, Some(below(path, &key)?))),
            None => Some((child, None)),
        }));
    }
}

/// Has the recorded calls of `cell` stand for the edits that they made too.
pub(super) fn accept_edits(cell: &mut dyn Field) {
    if matches!(cell.field_view(), View::Cell(_)) {
        init_args(cell).into_iter().for_each(|it| it.layout = None);
    } else {
        cell.field_view_mut().into_iter().for_each(|(_, inner)| accept_edits(inner));
    }
}
