//! Reads a cell as a number, with either decimal mark.

use crate::error::{Result, bail};

/// From here on, two whole numbers may be one `f64`.
pub(super) const LEAST_INEXACT: f64 = (1u64 << 53) as f64;

/// The decimal mark of a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Decimal {
    Point,
    Comma,
    /// No cell tells. `1.234` is then read with a decimal point only if that is `likely_point`.
    Unknown {
        likely_point: bool,
    },
}

impl Decimal {
    /// The mark that `cell` proves: `1,5` does, but `1,500` does not.
    pub(super) fn shown_by(cell: &str) -> Option<Self> {
        if !cell.contains(['.', ',']) {
            return None;
        }
        match (parse(cell, '.'), parse(cell, ',')) {
            (Some(_), None) => Some(Self::Point),
            (None, Some(_)) => Some(Self::Comma),
            _ => None,
        }
    }

    /// The number in `cell`, or `None` for text. An error is for one that could be misread.
    pub(super) fn read(self, cell: &str) -> Result<Option<f64>> {
        let (mark, other) = if self == Self::Comma { (',', '.') } else { ('.', ',') };
        let number = parse(cell, mark);
        match (self, number) {
            (Self::Unknown { likely_point }, Some(number)) if !likely_point || cell.contains(',') => {
                if let Some(rival) = parse(cell, other).filter(|rival| *rival != number) {
                    bail!(
                        Data,
                        "`{cell}` could be {number} or {rival}; set `decimal('.')` or `decimal(',')`"
                    );
                }
            }
            (_, None) if parse(cell, other).is_some() => {
                bail!(Data, "`{cell}` has the decimal mark `{other}`, but the file's is `{mark}`; use one")
            }
            _ => {}
        }
        Ok(number)
    }
}

pub(super) fn is_number(cell: &str) -> bool {
    parse(cell, '.').or_else(|| parse(cell, ',')).is_some()
}

pub(super) fn is_missing(cell: &str) -> bool {
    let words = ["", "na", "n/a", "#n/a", "<na>", "nan", "-nan", "null", "\\n", "none", "?", "-"];
    words.iter().any(|word| cell.eq_ignore_ascii_case(word))
}

/// Whether `cell` is what a spreadsheet, in any language, writes for a formula that failed.
pub(super) fn is_failure(cell: &str) -> bool {
    let is_code = |code: &str| !code.is_empty() && !code.contains(|it: char| it.is_lowercase());
    let marked = cell.strip_prefix('#').is_some_and(|rest| {
        rest.strip_suffix(['!', '?']).is_some_and(is_code)
            || ["NV", "N/D", "N/B", "Н/Д"].contains(&rest)
            || (rest.len() > 2 && rest.bytes().all(|byte| byte == b'#'))
    });
    marked || cell.strip_prefix("Err:").is_some_and(|code| code.parse::<u16>().is_ok())
}

/// Thousands may be separated by the other mark, a space or an apostrophe, but only in threes.
fn parse(cell: &str, mark: char) -> Option<f64> {
    if (mark == '.' || !cell.contains('.'))
        && let Ok(number) = cell.parse::<f64>()
    {
        // Rust also reads `inf` and `nan`.
        return cell.contains(|it: char| it.is_ascii_digit()).then_some(number);
    }
    let unsigned = cell.strip_prefix(['-', '\u{2212}']);
    let sign = if unsigned.is_some() { "-" } else { "" };
    let unsigned = unsigned.or(cell.strip_prefix('+')).unwrap_or(cell);
    let (whole, fraction) = unsigned.split_once(mark).map_or((unsigned, None), |(a, b)| (a, Some(b)));
    let groups: Vec<&str> = whole.split(['.', ',', ' ', '\u{a0}', '\u{202f}', '\'', '\u{2019}']).collect();
    if let [first, rest @ ..] = &groups[..]
        && !rest.is_empty()
    {
        let in_threes = (1..=3).contains(&first.len()) && rest.iter().all(|group| group.len() == 3);
        let digits = groups.iter().all(|group| group.bytes().all(|byte| byte.is_ascii_digit()));
        (in_threes && digits && !first.starts_with('0')).then_some(())?;
    }
    let fraction = fraction.map(|digits| format!(".{digits}")).unwrap_or_default();
    let plain = format!("{sign}{}{fraction}", groups.concat());
    plain.parse().ok().filter(|_| unsigned.starts_with(|it: char| it.is_ascii_digit() || it == mark))
}
