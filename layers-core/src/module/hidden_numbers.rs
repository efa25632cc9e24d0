//! Telling a number that a constructor passed on to a skipped field from one that equals it by chance.
//!
//! Unlike a string, any number could be anywhere. So one counts as secret only if a new cell holds it in a skipped field,
//! and the parts that the argument went to do not show it anyway, as they do a width or a depth.

use std::collections::HashSet;

use super::field::{Field, Part, View};
use super::info::Kind;
use super::outline::outline;
use super::walk::{each, slot_in};
use crate::tensor::with_temporary_stream;

/// No two numbers of this many digits are equal by chance.
const LONG: usize = 5;
/// An integer of this many digits is no size, and may be a key in any form that a skipped field gives it.
const KEY_LIKE: usize = 9;

/// So many bytes may be a key in any encoding.
const KEY_BYTES: usize = 16;

/// A value that no file will hold.
pub(super) struct Hidden {
    pub(super) name: &'static str,
    pub(super) text: String,
}

impl Hidden {
    /// The skipped fields of `cell` that do not hold their defaults.
    pub(super) fn in_cell(cell: &dyn Field) -> Vec<Self> {
        let mut found = Vec::new();
        cell.field_skipped(&mut |it| {
            if with_temporary_stream(0, it.is_default) != Some(true) {
                found.push(Self { name: it.name, text: (it.beginning)() });
            }
        });
        found
    }

    /// The numbers of an argument that this seems to be made from.
    pub(super) fn taken_from<'a>(&self, name: &str, text: &'a str) -> Vec<&'a str> {
        let (own, mut given) = (numbers(&self.text), numbers(text));
        let is_whole = !own.is_empty() && given.windows(own.len()).any(|run| run == own);
        let is_key_like = |it: &str| it.len() >= KEY_LIKE && it.bytes().all(|it| it.is_ascii_digit());
        let bytes =
            given.iter().map(|it| it.parse::<u8>().ok()).collect::<Option<Vec<_>>>().unwrap_or_default();
        let spells_it = bytes.get(..LONG).is_some_and(|it| self.text.contains(&*String::from_utf8_lossy(it)));
        let is_bytes = self.text.contains('"') && (spells_it || bytes.len() >= KEY_BYTES);
        given.retain(|it| {
            self.name == name
                || is_bytes
                || is_key_like(it)
                || own.contains(it) && (is_whole || it.len() >= LONG)
        });
        given
    }
}

/// Without their signs, and the same for `8` and `8.0`.
fn numbers(text: &str) -> Vec<&str> {
    let words = text.split(|c: char| !c.is_alphanumeric() && c != '.');
    words
        .filter(|it| it.starts_with(|c: char| c.is_ascii_digit()))
        .map(|it| it.trim_end_matches(".0"))
        .collect()
}

/// The numbers that a file of `parts` holds: plain values, and the sizes of weights and lists.
pub(super) fn shown_numbers(parts: &[Part<'_>]) -> HashSet<String> {
    let plain = |part: &Part<'_>| match *part {
        Part::Field(field, Kind::Plain) => Some(outline(field, &|_| String::new())),
        Part::Arg(value) => Some(value.text()),
        _ => None,
    };
    let mut texts: Vec<_> = parts.iter().filter_map(plain).collect();
    for part in parts {
        let Part::Field(field, Kind::Cell | Kind::State) = *part else { continue };
        each(field, &mut |view| match view {
            View::Value(value) => texts.push(value.text()),
            View::List(items) => texts.push(items.len().to_string()),
            View::Map(entries) => texts.push(entries.len().to_string()),
            View::Cell(cell) => texts.extend(cell.parts.iter().filter_map(plain)),
            _ => texts.extend(slot_in(view).map(|slot| slot.shape().to_string())),
        });
    }
    texts.iter().flat_map(|text| numbers(text)).map(str::to_owned).collect()
}
