//! Learns whether a label column holds classes or quantities.

use std::cell::LazyCell;
use std::collections::{BTreeMap, HashMap, HashSet};

use indexmap::IndexMap;

use super::categories::{require_short, spellings_of_flag};
use super::number::{Decimal, LEAST_INEXACT, is_failure, is_missing, is_number};
use crate::data::names::{plain, some_of};
use crate::data::sources::{MAX_CLASSES, numbered_classes};
use crate::error::{Error, Result, bail, did_you_mean, ensure, err};
use crate::sorting::Order;

/// Whole numbers are taken for quantities if there are more different ones than this,
const ALWAYS_CLASSES: usize = 50;
/// and fewer rows than this for each.
const ROWS_A_CLASS: usize = 5;
/// Text among numbers is taken for a slip if it is in one row, or in fewer than one of so many.
const ROWS_A_SLIP: usize = 100;
/// Fewer may be notes under the table.
const ROWS_OF_A_LOST_CLASS: usize = 5;
const LIST_THEM: &str = "list the `classes` in `with_classes`";

/// An error, and the line that it is about.
pub(super) type AtLine = (usize, Error);

/// The names of the classes and, for each spelling, its class.
pub(super) type Classes = (Vec<String>, Vec<i64>);

/// What the labels can be used for.
pub(super) struct LabelColumn {
    /// The classes, or else why there are none and what to do.
    pub(super) classes: Result<Classes, String>,
    /// Why the labels are not all numbers, and what to do.
    pub(super) not_numbers: Option<String>,
    /// Why `f32` cannot hold them, and what to do.
    pub(super) rounding: Option<String>,
}

/// The labels so far.
pub(super) struct Labels {
    decimal: Decimal,
    /// Each spelling with its first line and its value, until there are more than `MAX_CLASSES`.
    spellings: IndexMap<String, (usize, Option<f64>)>,
    first_text: Option<(usize, String)>,
    first_fraction: Option<(usize, String)>,
    first_too_large: Option<String>,
    /// The first that was dropped as missing, but may be a class.
    first_doubt: Option<(usize, String)>,
    /// The first line and the number of the dropped rows of each label.
    dropped: IndexMap<String, (usize, usize)>,
    rows: usize,
    text_rows: usize,
}

impl Labels {
    pub(super) fn new(decimal: Decimal) -> Self {
        Self {
            decimal,
            spellings: IndexMap::new(),
            first_text: None,
            first_fraction: None,
            first_too_large: None,
            first_doubt: None,
            dropped: IndexMap::new(),
            rows: 0,
            text_rows: 0,
        }
    }

    /// Notes a label, and gives the number of its spelling and its value.
    pub(super) fn add(&mut self, cell: &str, line: usize) -> Result<(u32, f64)> {
        ensure!(!cell.is_empty(), Data, "the label is empty; fill it in, or use `drop_missing()`");
        ensure!(!cell.contains(['\r', '\n']), Data, "the label spans lines; look for a stray quote");
        require_short(cell)?;
        self.rows += 1;
        let (spelling, value) = match self.spellings.get_full(cell) {
            Some((spelling, _, (_, value))) => (spelling, *value),
            None => {
                let (spelling, value) = (self.spellings.len(), self.decimal.read(cell)?);
                if spelling <= MAX_CLASSES {
                    self.spellings.insert(cell.into(), (line, value));
                }
                match value {
                    None => _ = self.first_text.get_or_insert_with(|| (line, cell.into())),
                    Some(value) if value.fract() == 0.0 => {}
                    Some(_) => _ = self.first_fraction.get_or_insert_with(|| (line, cell.into())),
                }
                (spelling, value)
            }
        };
        self.text_rows += usize::from(value.is_none());
        if !(value.unwrap_or(0.0) as f32).is_finite() {
            self.first_too_large.get_or_insert_with(|| {
                format!("line {line} has `{cell:.40}`, which is too large for f32; correct it")
            });
        }
        Ok((spelling as u32, value.unwrap_or(0.0)))
    }

    pub(super) fn note_dropped(&mut self, cell: &str, line: usize, has_features: bool) {
        if may_be_a_class(cell) {
            self.first_doubt.get_or_insert_with(|| (line, cell.into()));
        } else if has_features
            && !is_missing(cell)
            && self.dropped.len() <= MAX_CLASSES
            && require_short(cell).is_ok()
        {
            self.dropped.entry(cell.into()).or_insert((line, 0)).1 += 1;
        }
    }

    pub(super) fn are_numbers(&self) -> bool {
        self.first_text.is_none() && self.first_too_large.is_none()
    }

    pub(super) fn finish(self, given: Option<&[String]>) -> Result<LabelColumn, AtLine> {
        let not_numbers = self.first_text.as_ref().map(|(line, cell)| {
            let mend = if is_missing(cell) { "`drop_missing()`" } else { "`classification`" };
            format!("line {line} has `{cell:.40}`; correct it, or use {mend}")
        });
        let not_numbers = not_numbers.or(self.first_too_large.clone());
        let classes = match (given, &self.first_text, &self.first_fraction) {
            (Some(given), ..) => Ok(self.given_classes(given)?),
            (None, Some((line, text)), Some((other, number))) => {
                let mend = if is_missing(text) { "use `drop_missing()`" } else { LIST_THEM };
                return Err((
                    *line,
                    err!(Data, "`{text:.40}` is text, but line {other} has {number}; correct it, or {mend}"),
                ));
            }
            (None, None, Some((line, number))) => {
                Err(quantities(format_args!("line {line} has the fraction {number}")))
            }
            _ if self.spellings.len() > MAX_CLASSES => {
                Err(quantities(format_args!("over {MAX_CLASSES} of them differ")))
            }
            (None, Some(_), None) => Ok(self.named_classes()?),
            (None, None, None) => self.whole_number_classes(),
        };
        Ok(LabelColumn { classes, not_numbers, rounding: None })
    }

    fn given_classes(&self, given: &[String]) -> Result<Classes, AtLine> {
        let exact: HashMap<&str, usize> = given.iter().map(String::as_str).zip(0..).collect();
        let class_of = |cell: &str, value: Option<f64>| -> Result<i64> {
            let is_like = |name: &String| match value {
                Some(value) => value.abs() < LEAST_INEXACT && name.parse() == Ok(value),
                None => plain(name) == plain(cell),
            };
            let only_one_like = || {
                let mut like = (0..given.len()).filter(|class| is_like(&given[*class]));
                like.next().filter(|_| like.next().is_none())
            };
            let Some(class) = exact.get(cell).copied().or_else(only_one_like) else {
                let hint = did_you_mean(cell, given.iter().map(String::as_str));
                bail!(Data, "`{cell:.40}` is not one of the classes {}{hint}", some_of(given))
            };
            ensure!(self.spellings.len() <= MAX_CLASSES, Data, "over {MAX_CLASSES} labels differ");
            Ok(class as i64)
        };
        let classes = self
            .spellings
            .iter()
            .map(|(cell, &(line, value))| class_of(cell, value).map_err(|it| (line, it)));
        Ok((given.to_vec(), classes.collect::<Result<_, _>>()?))
    }

    fn named_classes(&self) -> Result<Classes, AtLine> {
        let mut texts = self.spellings.iter().filter(|(_, (_, value))| value.is_none());
        if let Some((line, text)) = &self.first_text
            && texts.all(|(cell, _)| is_missing(cell))
        {
            return Err((*line, err!(Data, "the label is `{text}`; fill it in, or use `drop_missing()`")));
        }
        if let Some((line, cell)) = &self.first_doubt {
            let why = err!(
                Data,
                "`{cell}` may be a class, which `drop_missing()` would drop; {LIST_THEM}, with or without it"
            );
            return Err((*line, why));
        }
        let kept = LazyCell::new(|| HashSet::<String>::from_iter(self.spellings.keys().map(|it| plain(it))));
        let is_lost = |(cell, (_, rows)): &(&String, &(usize, usize))| {
            *rows >= ROWS_OF_A_LOST_CLASS && !kept.contains(&plain(cell))
        };
        if let Some((cell, &(line, rows))) = self.dropped.iter().find(is_lost) {
            let why = err!(
                Data,
                "`drop_missing()` would drop all {rows} rows of the class `{cell:.40}`; if that is meant, {LIST_THEM} without it, or \
                 else use `fill_missing`, with which `NA` may be a category"
            );
            return Err((line, why));
        }
        let is_text_rare = self.rows > 2 && (self.text_rows == 1 || self.text_rows * ROWS_A_SLIP < self.rows);
        let mut seen = HashMap::new();
        for (cell, &(line, value)) in &self.spellings {
            // Single letters are left alone, as `a` and `A` may well be two classes.
            let name = plain(cell);
            let twin = seen
                .insert(spellings_of_flag(&name).map_or(name, |[digit, _]| digit.into()), cell)
                .filter(|other| [cell, other].iter().any(|it| it.chars().count() > 1));
            let doubt = match twin {
                Some(other) => format!("`{cell}` and `{other}` look like one class; spell them alike"),
                None if is_missing(cell) && !may_be_a_class(cell) => {
                    format!("`{cell}` may be a missing label or a class; use `drop_missing()`")
                }
                None if value.is_none()
                    && is_number(cell.trim_matches(['$', '€', '£', '¥', '%', ' ', '\u{a0}'])) =>
                {
                    format!("`{cell}` is a number with a unit; remove the unit")
                }
                None if is_failure(cell) => {
                    format!("`{cell:.40}` is a spreadsheet's error, not a label; correct it")
                }
                None if value.is_none() && is_text_rare => {
                    format!("`{cell:.40}` is text among numbers; correct it")
                }
                None => continue,
            };
            return Err((line, err!(Data, "{doubt}, or {LIST_THEM}")));
        }
        let mut names: Vec<String> = self.spellings.keys().cloned().collect();
        names.order();
        let classes =
            self.spellings.keys().map(|cell| names.partition_point(|it| it < cell) as i64).collect();
        Ok((names, classes))
    }

    fn whole_number_classes(&self) -> Result<Classes, String> {
        let numbers: Vec<Whole> =
            self.spellings.iter().map(|(cell, (_, value))| Whole::new(cell, value.unwrap_or(0.0))).collect();
        let (mut first_spelling, mut twins) = (BTreeMap::new(), None);
        for (number, (cell, (line, _))) in numbers.iter().zip(&self.spellings) {
            let first = *first_spelling.entry(number).or_insert(cell);
            if first != cell && (is_zero_padded(first) || is_zero_padded(cell)) {
                twins.get_or_insert((first, cell, line));
            }
        }
        let sorted = Vec::from_iter(first_spelling.into_keys());
        if sorted.len() > ALWAYS_CLASSES && self.rows < ROWS_A_CLASS * sorted.len() {
            return Err(quantities(format_args!(
                "{} rows have {} different numbers",
                self.rows,
                sorted.len()
            )));
        }
        if let Some((first, cell, line)) = twins {
            return Err(format!(
                "`{cell}` in line {line} and `{first}` may be one class or two; spell them alike, or {LIST_THEM}"
            ));
        }
        // A number that is its own class means the same in every file, even one that lacks a class.
        if let (Some(Whole(0.., _)), Some(&&Whole(last @ ..1000, _))) = (sorted.first(), sorted.last()) {
            return Ok((numbered_classes(last as usize + 1), numbers.iter().map(|it| it.0 as i64).collect()));
        }
        let classes = numbers.iter().map(|number| sorted.partition_point(|it| *it < number) as i64).collect();
        Ok((sorted.iter().map(|it| it.1.clone()).collect(), classes))
    }
}

/// A whole number of any length: its nearest value, by which it sorts, and its name.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Whole(i128, String);

impl Whole {
    fn new(cell: &str, value: f64) -> Self {
        let near = value as i128;
        Self(near, if value.abs() < LEAST_INEXACT { near.to_string() } else { cell.into() })
    }
}

/// Of the words for a missing value, these are common names of classes, as in none, mild and severe, + and -, or sodium.
pub(super) fn may_be_a_class(cell: &str) -> bool {
    cell.eq_ignore_ascii_case("none") || ["-", "Na", "Nan"].contains(&cell)
}

fn is_zero_padded(cell: &str) -> bool {
    matches!(cell.trim_start_matches(['+', '-']).as_bytes(), [b'0', b'0'..=b'9', ..])
}

fn quantities(reason: std::fmt::Arguments<'_>) -> String {
    format!("{reason}; use `regression`, or {LIST_THEM}")
}
