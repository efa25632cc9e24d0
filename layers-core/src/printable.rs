//! Users' text, made fit to show.

use std::borrow::Cow;
use std::fmt::Display;

/// `text` with an escape such as `\u{1b}` for each character that would steer a terminal, reorder the line around
/// it, or be ill-formed in XML.
pub(crate) fn printable(text: &str) -> Cow<'_, str> {
    let is_unfit = |c: char| {
        c.is_control()
            || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}')
    };
    if !text.contains(is_unfit) {
        return text.into();
    }
    text.chars().map(|c| if is_unfit(c) { c.escape_default().to_string() } else { c.into() }).collect()
}

/// As [`printable`], for a message of ours that may have several lines. What they quote may be of any length.
pub(crate) fn printable_lines(text: &str) -> String {
    const LONGEST: usize = 800;
    text.split('\n').map(|line| clipped(&printable(line), LONGEST)).collect::<Vec<_>>().join("\n")
}

/// `text` within `width` characters. It loses its middle, since its end often says what to do.
pub(crate) fn clipped(text: &str, width: usize) -> String {
    let length = text.chars().count();
    if length <= width {
        return text.to_owned();
    }
    let end = width / 3;
    text.chars()
        .take(width.saturating_sub(end + 1))
        .chain(['…'])
        .chain(text.chars().skip(length - end))
        .collect()
}

/// `a, b, c and 17 more`
pub(crate) fn some_of(items: impl IntoIterator<Item = impl Display>) -> String {
    const SHOWN: usize = 8;
    let mut items = items.into_iter();
    let shown: Vec<String> = items.by_ref().take(SHOWN).map(|item| item.to_string()).collect();
    match items.count() {
        0 => shown.join(", "),
        rest => format!("{} and {rest} more", shown.join(", ")),
    }
}

/// `text` as a cell of a CSV file that a spreadsheet takes for text.
pub(crate) fn csv_text(text: &str) -> String {
    // Quotes do not stop a formula, but an apostrophe does. A text's own gets one too, so that none collide.
    let is_formula = text.trim_start().starts_with(['=', '+', '-', '@', '\'', '＝', '＋', '－', '＠']);
    let text = format!("{}{text}", if is_formula { "'" } else { "" });
    // Some spreadsheets also split at semicolons and tabs.
    match text.contains([',', ';', '\t', '"', '\n', '\r']) {
        true => format!("\"{}\"", text.replace('"', "\"\"")),
        false => text,
    }
}
