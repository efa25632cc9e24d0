//! Compares and shows the names of columns and classes.

use unicode_normalization::UnicodeNormalization;

use crate::printable;

/// A name without its letter case, its spaces, a final period, and the `#` of NumPy's headers.
pub(super) fn plain(name: &str) -> String {
    let name = name.trim().trim_start_matches("# ").trim_end_matches('.');
    name.nfkc().filter(|it| !it.is_whitespace()).flat_map(char::to_lowercase).collect()
}

/// The first few of `names`, for an error.
pub(super) fn some_of(names: &[String]) -> String {
    printable::some_of(names.iter().map(|name| format!("`{name:.40}`")))
}
