//! A stable hash of a model's structure.

use std::collections::{BTreeMap, HashMap};

use indexmap::IndexSet;

use super::field::{CellView, Field, Part, View};
use super::info::{Kind, title};
use super::init_args::{CONSTRUCTOR, Edition, SETTER};
use super::parameters::parameters;
use super::path::join;
use super::secrets::shown;
use super::unknowns::unmarked;
use super::walk::{each, walk, weights};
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
    fingerprint_in(Edition::Current, root, &Names::new())
}

/// For a type, a variant or a field, by its cell's name and its aliases, the one to hash in place of its name.
type Names = HashMap<(&'static str, &'static [&'static str]), &'static str>;

/// Whether `saved`, from a training checkpoint of any release, is the fingerprint of `root` under any of its names.
pub(crate) fn has_fingerprint(root: &dyn Field, saved: u64) -> bool {
    /// Any of the renamings may have come before the checkpoint, so their combinations are tried, the oldest first.
    const MOST_TRIED: usize = 4096;
    let mut renamed = IndexSet::new();
    each(root, &mut |view| {
        let View::Cell(CellView { info, .. }) = view else { return };
        let aliases =
            [info.aliases, info.variant_aliases].into_iter().chain(info.fields.iter().map(|it| it.aliases));
        renamed.extend(aliases.filter(|it| !it.is_empty()).map(|it| (info.name, it)));
    });
    let count = renamed.iter().fold(1_usize, |count, (_, aliases)| count.saturating_mul(aliases.len() + 1));
    let names = |mut number: usize| -> Names {
        let choose = |&(cell, aliases): &(_, &'static [&'static str])| {
            let choice = number % (aliases.len() + 1);
            number /= aliases.len() + 1;
            Some(((cell, aliases), *aliases.get(choice)?))
        };
        renamed.iter().filter_map(choose).collect()
    };
    [Names::new()].into_iter().chain((0..(count - 1).min(MOST_TRIED)).map(names)).any(|names| {
        [Edition::Current, Edition::First]
            .into_iter()
            .any(|edition| fingerprint_in(edition, root, &names) == saved)
    })
}

/// A hash of each plain default that the fingerprint leaves out, by its field's path. One that was edited along with the
/// field's value changes no fingerprint.
pub(crate) fn omitted_defaults(root: &dyn Field) -> BTreeMap<String, u64> {
    let mut found = BTreeMap::new();
    without_draws(|| {
        walk(root, &mut |path, field, view| {
            let View::Cell(cell) = view else { return };
            field.field_defaults(&mut |index, default| {
                if let Part::Field(value, Kind::Plain) = cell.parts[index]
                    && is_default(Edition::Current, cell.parts[index], default)
                {
                    found.insert(join(path, cell.info.fields[index].name), fingerprint(value));
                }
            });
        });
    });
    found
}

fn fingerprint_in(edition: Edition, root: &dyn Field, names: &Names) -> u64 {
    without_draws(|| hash(edition, root, Some(names)))
}

/// Runs code that may draw from the thread's stream, as a field's default may, and puts the stream back.
pub(crate) fn without_draws<T>(run: impl FnOnce() -> T) -> T {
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
            weights(default).is_empty() && hash(edition, field, None) == hash(edition, default, None)
        }
        _ => false,
    }
}

fn is_option(field: &dyn Field) -> bool {
    matches!(field.field_view(), View::None | View::Some(_))
}

/// Without `names`, it is for comparing with a default, and omits no field.
fn hash(edition: Edition, root: &dyn Field, names: Option<&Names>) -> u64 {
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
            View::Param(param) => {
                hash.write(weight("param", param.slot()));
                param.rule().iter().flat_map(serde_json::to_string).for_each(|rule| hash.write(rule));
                pending.extend(param.parts("").into_iter().rev().map(|(_, part)| (part, owner)));
            }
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
                let old = |aliases| names?.get(&(cell.info.name, aliases)).copied();
                let variant = old(cell.info.variant_aliases).or(cell.info.variant);
                hash.write(title(old(cell.info.aliases).unwrap_or(cell.info.name), variant));
                if edition == Edition::Current {
                    parameters(field).values().for_each(|text| hash.write(format_args!("<{text}>")));
                }
                let mut omitted = Vec::new();
                if names.is_some() {
                    field.field_defaults(&mut |index, default| {
                        omitted.extend(is_default(edition, cell.parts[index], default).then_some(index));
                    });
                }
                for (_, (info, part)) in
                    cell.entries().enumerate().filter(|(index, _)| !omitted.contains(index))
                {
                    let name = old(info.aliases).unwrap_or(info.name);
                    match part {
                        Part::Field(inner, _) => {
                            hash.write(name);
                            pending.push((inner, Some(field)));
                        }
                        Part::Arg(value) => hash.write(format_args!("{name}={}", value.text())),
                        Part::Skipped => {}
                    }
                }
            }
        }
    }
    hash.0
}
