//! A stable hash of a model's structure.

use indexmap::IndexSet;

use super::field::{Field, Part, View};
use super::init_args::{CONSTRUCTOR, Edition, SETTER};
use super::parameters::parameters;
use super::secrets::shown;
use super::unknowns::unmarked;
use super::walk::weights;
use crate::tensor::ThreadPosition;

/// FNV-1a, since the standard library's hashers may change between releases.
struct Hasher(u64);

impl Hasher {
    /// Ends each item with a byte that no text has, so that items cannot run together.
    fn write(&mut self, item: impl ToString) {
        for byte in item.to_string().bytes().chain([0xff]) {
            self.0 = (self.0 ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
        }
    }
}

/// Training checkpoints hold this, so what it gives for a model must never change.
pub(crate) fn fingerprint(root: &dyn Field) -> u64 {
    fingerprint_in(Edition::Current, root)
}

/// Whether `saved`, from a training checkpoint of any release, is the fingerprint of `root`.
pub(crate) fn has_fingerprint(root: &dyn Field, saved: u64) -> bool {
    [Edition::Current, Edition::First].into_iter().any(|edition| fingerprint_in(edition, root) == saved)
}

fn fingerprint_in(edition: Edition, root: &dyn Field) -> u64 {
    without_draws(|| hash(edition, root, true))
}

/// Runs code that makes a field's default, which may draw from the thread's stream.
pub(super) fn without_draws<T>(run: impl FnOnce() -> T) -> T {
    let position = ThreadPosition::current();
    let result = run();
    position.restore();
    result
}

/// Whether `part` is like its field's `default`, and so as if the field had never been added.
fn is_default(edition: Edition, part: Part<'_>, default: Part<'_>) -> bool {
    match (part, default) {
        (Part::Arg(value), Part::Arg(default)) => value.text() == default.text(),
        // A weight always counts, as it may be tied to one elsewhere.
        (Part::Field(field, _), Part::Field(default, _)) => {
            weights(default).is_empty() && hash(edition, field, false) == hash(edition, default, false)
        }
        _ => false,
    }
}

fn is_option(field: &dyn Field) -> bool {
    matches!(field.field_view(), View::None | View::Some(_))
}

fn hash(edition: Edition, root: &dyn Field, omit_defaults: bool) -> u64 {
    let (mut hash, mut weights) = (Hasher(0xcbf2_9ce4_8422_2325), IndexSet::new());
    // Each with the nearest cell around it.
    let mut pending = vec![(root, None)];
    while let Some((field, owner)) = pending.pop() {
        let mut weight = |kind, slot: &super::Slot| {
            format!("{kind} {} {} {}", slot.shape(), slot.dtype(), weights.insert_full(slot.id()).0)
        };
        match field.field_view() {
            View::Value(value) => hash.write(value.text()),
            View::Size(size) => hash.write(format_args!("{size:?}")),
            View::Param(param) => hash.write(weight("param", param.slot())),
            View::Buffer(buffer) => hash.write(weight("buffer", buffer.slot())),
            View::InitArgs(recorded) => {
                let shown = shown(recorded, edition, owner).unwrap_or_default();
                // What a setter did shows in the fields, so recording one changes no fingerprint.
                let of_constructor = shown.iter().take_while(|(name, _)| !name.starts_with(SETTER));
                for (name, text) in of_constructor.filter(|(name, _)| !name.starts_with(CONSTRUCTOR)) {
                    hash.write(format_args!("{name}={}", unmarked(text)));
                }
            }
            View::Mode(_) | View::Stream(_) => {}
            View::None => hash.write("none"),
            // Other content tells a `Some` from a `None` by itself.
            View::Some(inner) if is_option(inner) => {
                hash.write("some");
                pending.push((inner, owner));
            }
            View::Some(inner) | View::Boxed(inner, ..) | View::Inner(inner) => pending.push((inner, owner)),
            View::List(items) | View::Tuple(items) => {
                hash.write(format_args!("list {}", items.len()));
                pending.extend(items.into_iter().rev().map(|item| (item, owner)));
            }
            View::Map(entries) => {
                hash.write(format_args!("map {}", entries.len()));
                entries.iter().for_each(|(key, _)| hash.write(key));
                pending.extend(entries.into_iter().rev().map(|(_, item)| (item, owner)));
            }
            View::Cell(cell) => {
                hash.write(cell.info.title());
                if edition == Edition::Current {
                    parameters(field).values().for_each(|text| hash.write(format_args!("<{text}>")));
                }
                let mut omitted = Vec::new();
                if omit_defaults {
                    field.field_defaults(&mut |index, default| {
                        omitted.extend(is_default(edition, cell.parts[index], default).then_some(index));
                    });
                }
                for (_, (info, part)) in
                    cell.entries().enumerate().filter(|(index, _)| !omitted.contains(index))
                {
                    match part {
                        Part::Field(inner, _) => {
                            hash.write(info.name);
                            pending.push((inner, Some(field)));
                        }
                        Part::Arg(value) => hash.write(format_args!("{}={}", info.name, value.text())),
                        Part::Skipped => {}
                    }
                }
            }
        }
    }
    hash.0
}
