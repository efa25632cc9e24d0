//! Reading what `Debug` wrote, and making it the same in every process.

use crate::sorting::Order;
use std::fmt::Debug;

/// `value` as `Debug` writes it, with maps and sets sorted and without addresses.
pub(crate) fn stable(value: &dyn Debug) -> String {
    let (text, pretty) = (format!("{value:?}"), format!("{value:#?}"));
    // The text so far, and for each open bracket where it is and where its items begin.
    let (mut out, mut open) = (String::new(), Vec::<(usize, Vec<usize>)>::new());
    for token in tokens(&text) {
        match token {
            "{" | "[" | "(" => open.push((out.len(), vec![out.len() + 1])),
            "," => open.last_mut().into_iter().for_each(|(_, items)| items.push(out.len() + 1)),
            "}" | "]" | ")" => {
                // A struct has a space after its brace.
                if let Some((at, items)) = open.pop()
                    && out[at..].starts_with('{')
                    && !out[at..].starts_with("{ ")
                {
                    let ends = items[1..].iter().map(|next| next - 1).chain([out.len()]);
                    let mut sorted: Vec<_> =
                        items.iter().zip(ends).map(|(&at, end)| out[at..end].trim()).collect();
                    sorted.order();
                    out.replace_range(at + 1.., &sorted.join(", "));
                }
            }
            _ => {}
        }
        out += if is_address(token, &pretty) { "<address>" } else { token };
    }
    out
}

/// Unlike a number in hex, a pointer is padded with zeros in the `pretty` form. One that a hand-written `Debug`
/// prints is not, and is told by its length.
fn is_address(token: &str, pretty: &str) -> bool {
    let Some(Ok(address)) = token.strip_prefix("0x").map(|digits| usize::from_str_radix(digits, 16)) else {
        return false;
    };
    let padded = format!("{address:#0width$x}", width = 2 + 2 * size_of::<usize>());
    (11..=14).contains(&token.len()) || padded != token && pretty.contains(&padded)
}

/// The strings in `text`, with their quotes.
pub(super) fn strings(text: &str) -> impl Iterator<Item = &str> {
    tokens(text).filter(|token| token.starts_with('"'))
}

/// Splits `text` into quoted strings, quoted characters, words and single marks.
fn tokens(mut text: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let first = text.chars().next()?;
        let length = match first {
            '"' => quoted_length(text, first).unwrap_or(text.len()),
            // Only a character that could be taken for a mark matters, and an apostrophe opens nothing.
            '\'' => quoted_length(text, first).filter(|&length| length <= 4).unwrap_or(1),
            _ if first.is_alphanumeric() => {
                text.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(text.len())
            }
            _ => first.len_utf8(),
        };
        let (token, rest) = text.split_at(length);
        text = rest;
        Some(token)
    })
}

fn quoted_length(text: &str, quote: char) -> Option<usize> {
    let mut is_escaped = false;
    text.char_indices().skip(1).find_map(|(at, c)| {
        let closes = c == quote && !is_escaped;
        is_escaped = c == '\\' && !is_escaped;
        closes.then_some(at + 1)
    })
}
