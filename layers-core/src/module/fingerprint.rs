//! A stable hash of a model's structure.

use indexmap::IndexSet;

use super::field::{Field, Part, View};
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
    // Making a field's default may draw from the thread's stream.
    let position = ThreadPosition::current();
    let hash = hash(root, true);
    position.restore();
    hash
}

/// Whether `part` is like its field's `default`, and so as if the field had never been added.
fn is_default(part: Part<'_>, default: Part<'_>) -> bool {
    match (part, default) {
        (Part::Arg(value), Part::Arg(default)) => value.text() == default.text(),
        // A weight always counts, as it may be tied to one elsewhere.
        (Part::Field(field, _), Part::Field(default, _)) => {
            weights(default).is_empty() && hash(field, false) == hash(default, false)
        }
        _ => false,
    }
}

fn is_option(field: &dyn Field) -> bool {
    matches!(field.field_view(), View::None | View::Some(_))
}

fn hash(root: &dyn Field, omit_defaults: bool) -> u64 {
    let (mut hash, mut weights) = (Hasher(0xcbf2_9ce4_8422_2325), IndexSet::new());
    let mut pending = vec![root];
    while let Some(field) = pending.pop() {
        let mut weight = |kind, slot: &super::Slot| {
            format!("{kind} {} {} {}", slot.shape(), slot.dtype(), weights.insert_full(slot.id()).0)
        };
        match field.field_view() {
            View::Value(value) => hash.write(value.text()),
            View::Param(param) => hash.write(weight("param", param.slot())),
            View::Buffer(buffer) => hash.write(weight("buffer", buffer.slot())),
            View::InitArgs(recorded) => {
                recorded
                    .0
                    .iter()
                    .flat_map(|it| it.iter())
                    .for_each(|(name, text)| hash.write(format_args!("{name}={text}")));
            }
            View::Mode(_) | View::Stream(_) => {}
            View::None => hash.write("none"),
            // Other content tells a `Some` from a `None` by itself.
            View::Some(inner) if is_option(inner) => {
                hash.write("some");
                pending.push(inner);
            }
            View::Some(inner) | View::Boxed(inner, _) | View::Inner(inner) => pending.push(inner),
            View::List(items) | View::Tuple(items) => {
                hash.write(format_args!("list {}", items.len()));
                pending.extend(items.into_iter().rev());
            }
            View::Map(entries) => {
                hash.write(format_args!("map {}", entries.len()));
                entries.iter().for_each(|(key, _)| hash.write(key));
                pending.extend(entries.into_iter().rev().map(|(_, item)| item));
            }
            View::Cell(cell) => {
                hash.write(cell.info.title());
                let mut omitted = Vec::new();
                if omit_defaults {
                    field.field_defaults(&mut |index, default| {
                        omitted.extend(is_default(cell.parts[index], default).then_some(index));
                    });
                }
                for (_, (info, part)) in
                    cell.entries().enumerate().filter(|(index, _)| !omitted.contains(index))
                {
                    match part {
                        Part::Field(field, _) => {
                            hash.write(info.name);
                            pending.push(field);
                        }
                        Part::Arg(value) => hash.write(format_args!("{}={}", info.name, value.text())),
                        Part::Skipped { .. } => {}
                    }
                }
            }
        }
    }
    hash.0
}
