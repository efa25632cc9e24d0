//! Paths: the fields, keys and positions that lead to a part, joined by dots.

pub(crate) fn join(path: &str, key: &str) -> String {
    let dot = if path.is_empty() || key.is_empty() { "" } else { "." };
    [path, dot, key].concat()
}

/// The path of the parent, and the last part.
pub(crate) fn split_last(path: &str) -> (&str, &str) {
    path.rsplit_once('.').unwrap_or(("", path))
}

/// The paths from the model, `""`, down to `path`.
pub(crate) fn with_parents(path: &str) -> impl Iterator<Item = &str> + Clone {
    let parents = path.match_indices('.').map(|(dot, _)| &path[..dot]);
    [""].into_iter().chain(parents).chain((!path.is_empty()).then_some(path))
}

/// What is left of `path` inside the child `key`, if it leads there.
pub(crate) fn below<'a>(path: &'a str, key: &str) -> Option<&'a str> {
    let rest = path.strip_prefix(key)?;
    if key.is_empty() || rest.is_empty() {
        Some(rest)
    } else {
        rest.strip_prefix('.').filter(|rest| !rest.is_empty())
    }
}
