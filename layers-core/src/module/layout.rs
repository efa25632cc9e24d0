//! What a cell is made of, for telling whether it is still as its constructor left it.

use std::any::Any;
use std::hash::{DefaultHasher, Hash, Hasher};

use indexmap::IndexSet;

use super::DerivedBuffer;
use super::field::{Field, Part, View};
use super::init_args::{InitArgs, Layout};
use super::parameters::parameter_list;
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
    /// Whether `owner` has been changed by anything but the recorded calls.
    pub(super) fn is_outdated(&self, owner: &dyn Field) -> bool {
        self.entries.iter().flatten().any(|it| it.name == EDITED)
            || self.layout.as_ref().is_some_and(|layout| !layout.fits(owner))
    }
}

pub(super) fn init_args(cell: &mut dyn Field) -> Option<&mut InitArgs> {
    cell.field_view_mut().into_iter().find_map(|(_, part)| (part as &mut dyn Any).downcast_mut())
}

/// Has the recorded calls of `cell` stand for it as it is now.
pub(super) fn note_layout(cell: &mut dyn Field) {
    match cell.field_view() {
        View::Some(_) | View::Boxed(..) | View::Inner(_) => {
            cell.field_view_mut().into_iter().for_each(|(_, inner)| note_layout(inner));
        }
        View::Cell(_) => {
            if init_args(cell).is_none_or(|it| it.entries.is_none()) {
                return;
            }
            let layout = Some(Layout::of(cell).into());
            init_args(cell).into_iter().zip([layout]).for_each(|(place, layout)| place.layout = layout);
        }
        _ => {}
    }
}
