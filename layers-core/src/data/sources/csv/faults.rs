//! Gathers the first fault of each column, so that one error tells of them all.

use std::collections::BTreeMap;

use super::chosen::Chosen;
use super::time::looks_like_a_date;
use crate::error::{Error, Result, bail, err};
use crate::sorting::Order;

/// How many columns of one kind an error names, and how many other faults.
const COLUMNS_SHOWN: usize = 100;
const OTHERS_SHOWN: usize = 8;

/// Columns of one kind share their mend.
#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Text,
    Date,
    Gap,
    Other,
}

pub(super) enum Fault {
    Text,
    Gap,
    Other(Error),
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Other(error)
    }
}

struct Found {
    kind: Kind,
    line: usize,
    cell: String,
    error: Error,
}

pub(super) struct Faults {
    /// Whether an earlier table settled what the columns are.
    are_settled: bool,
    by_column: BTreeMap<usize, Found>,
}

impl Faults {
    pub(super) fn new(are_settled: bool) -> Self {
        Self { are_settled, by_column: BTreeMap::new() }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.by_column.is_empty()
    }

    /// What `read` makes of a cell, unless that or an earlier one of its column is at fault.
    pub(super) fn read<T>(
        &mut self,
        (line, column, cell): (usize, usize, &str),
        read: impl FnOnce(&str) -> Result<T, Fault>,
    ) -> Option<T> {
        // A column that begins with a gap may yet turn out to hold text.
        let earlier = self.by_column.get(&column).map(|it| it.kind);
        if earlier.is_some_and(|kind| kind != Kind::Gap) {
            return None;
        }
        match read(cell) {
            Ok(value) => return Some(value),
            Err(Fault::Gap) if earlier.is_some() => {}
            Err(fault) => self.note(line, column, cell, fault),
        }
        None
    }

    fn note(&mut self, line: usize, column: usize, cell: &str, fault: Fault) {
        let cell = if cell.is_empty() { "empty".into() } else { format!("`{cell:.40}`") };
        let no_number = |mend| err!(Data, "expected a number, but found {cell}; correct it{mend}");
        let (kind, error) = match fault {
            Fault::Text if self.are_settled => {
                (Kind::Text, no_number(", as this column held numbers in training"))
            }
            Fault::Text if looks_like_a_date(cell.trim_matches('`')) => {
                (Kind::Date, no_number(", or name the column in `time`, `id`, `categorical` or `ignore`"))
            }
            Fault::Text => (Kind::Text, no_number(", or name the column in `id`, `categorical` or `ignore`")),
            Fault::Gap => {
                let mend = match self.are_settled {
                    true => {
                        "use `drop_missing()`, which you must repeat for each file, or for numbers `fill_missing(value)`"
                    }
                    false => "use `fill_missing(value)` or `drop_missing()`",
                };
                (Kind::Gap, err!(Data, "the cell is {cell}; fill it in, or {mend}"))
            }
            Fault::Other(error) => (Kind::Other, error),
        };
        self.by_column.insert(column, Found { kind, line, cell, error });
    }

    pub(super) fn report(&mut self, chosen: &Chosen<'_>) -> Result<()> {
        let (mut found, mut lines) = (Vec::from_iter(std::mem::take(&mut self.by_column)), Vec::new());
        found.order_by_key(|(_, it)| it.line);
        for kind in [Kind::Text, Kind::Date, Kind::Gap, Kind::Other] {
            let mut alike = found.extract_if(.., |(_, it)| it.kind == kind);
            let in_full = alike.by_ref().take(if kind == Kind::Other { OTHERS_SHOWN } else { 1 });
            lines.extend(in_full.map(|(column, it)| chosen.locate(it.error, it.line, column).message()));
            let name = |(column, it): (usize, Found)| {
                format!("`{:.40}` (line {} is {})", chosen.name(column), it.line, it.cell)
            };
            let mut names = Vec::from_iter(alike.by_ref().take(COLUMNS_SHOWN).map(name));
            names.extend(Some(alike.count()).filter(|it| *it > 0).map(|rest| format!("and {rest} more")));
            lines.extend((!names.is_empty()).then(|| format!("  likewise {}", names.join(", "))));
        }
        if lines.is_empty() {
            return Ok(());
        }
        bail!(Data, "{}", lines.join("\n  "))
    }
}
