//! Users' text, made fit to show.

use std::borrow::Cow;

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

/// As [`printable`], for a message of ours that may have several lines.
pub(crate) fn printable_lines(text: &str) -> String {
    text.split('\n').map(printable).collect::<Vec<_>>().join("\n")
}
