//! Lazy sizes in recorded text, which must show each once it is known.
//!
//! An unknown size is written `_`. Inside the library its id stands before that, after a character that text
//! from users has only as an escape.

use std::borrow::Cow;

use super::field::Field;
use super::lazy::LazySize;
use super::walk::sizes;

const MARK: char = '\u{1}';

pub(super) fn marked(size: &LazySize) -> String {
    match (size.get(), size.id()) {
        (None, Some(id)) => format!("{MARK}{id}_"),
        _ => format!("{size:?}"),
    }
}

/// `text` with the sizes that `owner` knows by now. A constructor may have kept duplicates of its argument, so those
/// count if they agree.
pub(super) fn resolved<'a>(text: &'a str, owner: Option<&dyn Field>) -> Cow<'a, str> {
    let Some(owner) = owner.filter(|_| text.contains(MARK)) else { return text.into() };
    let sizes = sizes(owner);
    let known = |id| {
        let mut kin = sizes.iter().filter(|size| size.lineage().contains(&id)).map(|size| size.get());
        let agreed = kin.next().flatten().filter(|&first| kin.all(|other| other == Some(first)));
        agreed.map_or_else(|| format!("{MARK}{id}_"), |size| size.to_string())
    };
    replaced(text, known).into()
}

/// `text` as users and files get it.
pub(super) fn unmarked(text: &str) -> String {
    replaced(text, |_| "_".into())
}

fn replaced(text: &str, size: impl Fn(u64) -> String) -> String {
    let mut pieces = text.split(MARK);
    let first = pieces.next().unwrap_or_default().to_owned();
    pieces.fold(first, |text, piece| {
        match piece.split_once('_').and_then(|(id, rest)| Some((id.parse().ok()?, rest))) {
            Some((id, rest)) => text + &size(id) + rest,
            None => format!("{text}{MARK}{piece}"),
        }
    })
}
