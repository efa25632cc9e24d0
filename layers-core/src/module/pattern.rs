//! Patterns over paths.

use super::path::with_parents;
use crate::error::{Error, did_you_mean, err};

/// A path in which `*` stands for any text within one part, and `**` for any number of parts.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Pattern(String);

impl Pattern {
    pub(crate) fn new(pattern: &str) -> Self {
        Self(pattern.to_owned())
    }

    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }

    pub(crate) fn matches(&self, path: &str) -> bool {
        let part_matches =
            |pattern: &&str, part: &&str| glob(pattern.as_bytes(), part.as_bytes(), &b'*', u8::eq);
        glob(&parts(&self.0), &parts(path), &"**", part_matches)
    }

    /// Whether it matches `path` or a cell that `path` is inside.
    pub(crate) fn covers(&self, path: &str) -> bool {
        with_parents(path).any(|path| self.matches(path))
    }

    /// The error for a pattern that matches none of `paths`, which are those of each `kind` of part.
    pub(crate) fn unmatched<'a>(&self, kind: &str, paths: impl Iterator<Item = &'a str> + Clone) -> Error {
        let deeper = Self(format!("**.{}", self.0));
        let hint = match paths.clone().find(|path| deeper.covers(path)) {
            Some(path) => format!("; a pattern starts at the model, so for `{path}` write `{}`", deeper.0),
            None => did_you_mean(&self.0, paths),
        };
        err!(Value, "`{}` matches no {kind} of the model{hint}", self.0)
    }
}

fn parts(path: &str) -> Vec<&str> {
    if path.is_empty() { Vec::new() } else { path.split('.').collect() }
}

/// Going back only to the last `star` is enough, and keeps the time quadratic at worst.
fn glob<T: PartialEq>(pattern: &[T], items: &[T], star: &T, matches: impl Fn(&T, &T) -> bool) -> bool {
    let (mut next, mut item, mut retry) = (0, 0, None);
    while item < items.len() {
        match (pattern.get(next), retry) {
            (Some(it), _) if it == star => (next, retry) = (next + 1, Some((next + 1, item + 1))),
            (Some(it), _) if matches(it, &items[item]) => (next, item) = (next + 1, item + 1),
            (_, Some((after_star, from))) => {
                (next, item, retry) = (after_star, from, Some((after_star, from + 1)))
            }
            (_, None) => return false,
        }
    }
    pattern[next..].iter().all(|it| it == star)
}
