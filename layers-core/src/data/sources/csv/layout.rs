//! Finds a file's delimiter and header in its first rows.

use std::collections::{BTreeMap, HashSet};

use super::Csv;
use super::number::{is_missing, is_number};
use super::rows::{Row, Rows};
use crate::data::names::plain;
use crate::error::{Error, Result, bail, ensure};

/// On a tie the later wins, as a comma may also be a decimal mark or part of a text.
const DELIMITERS: [u8; 4] = *b",|;\t";
const ROWS_TO_LOOK_AT: usize = 100;
const CELLS_TO_LOOK_AT: usize = 1 << 20;

pub(super) const ROW_NAMES: &str =
    "if the rows begin with row names, as R's `write.table` writes them, set `row_names(true)`";

pub(super) struct Layout {
    pub(super) delimiter: u8,
    pub(super) names: Vec<String>,
    /// The line of the header, or 0. Everything after it is data.
    header_line: usize,
}

impl Layout {
    pub(super) fn find(csv: &Csv) -> Result<Self> {
        let delimiters = match csv.delimiter {
            None => DELIMITERS.to_vec(),
            Some(it) if it.is_ascii() && !"\"\r\n".contains(it) => vec![it as u8],
            Some(it) => bail!(Value, "a delimiter must be ASCII and no quote or line end, but got {it:?}"),
        };
        let heads = delimiters.into_iter().map(|delimiter| Head::read(csv, delimiter));
        let best = heads.collect::<Result<Vec<_>>>()?.into_iter().max_by_key(|head| head.fit(csv));
        let layout = best.expect("there is a delimiter to try").into_layout(csv);
        layout.map_err(|error| error.context(csv.path.display()))
    }

    /// Calls `visit` on each row of data, until it returns false. A row of empty cells that is no sample has no cells.
    pub(super) fn for_each_row(&self, csv: &Csv, mut visit: impl FnMut(&Row) -> Result<bool>) -> Result<()> {
        let mut rows = Rows::open(csv, self.delimiter)?;
        // A row of empty cells is a sample where all its cells can be filled. Spreadsheets leave such rows at the
        // end, so each waits for a later value.
        let (is_filled, mut waiting) = (csv.filler.is_some() && csv.labels.is_empty(), Vec::new());
        let width = if is_filled { self.names.len() } else { 0 };
        let mut run = || {
            while let Some(row) = rows.next_with_cells()? {
                if row.line <= self.header_line {
                    continue;
                }
                // In a file of one column, `""` is how pandas tells a missing value from a blank line.
                if row.is_empty() && (row.len(), self.names.len()) != (1, 1) {
                    waiting.push(row.line);
                    continue;
                }
                for row in waiting.drain(..).map(|line| Row::empty(line, width)).chain([row]) {
                    if !visit(&row)? {
                        return Ok(());
                    }
                }
            }
            Ok(())
        };
        run().map_err(|error: Error| error.context(csv.path.display()))
    }
}

/// The first rows, as one delimiter splits them.
struct Head {
    delimiter: u8,
    rows: Vec<Row>,
    /// What ended the reading early. It may be due to the wrong delimiter.
    failure: Option<Error>,
}

impl Head {
    fn read(csv: &Csv, delimiter: u8) -> Result<Self> {
        let mut input = Rows::open(csv, delimiter)?;
        let (mut head, mut cells) = (Self { delimiter, rows: Vec::new(), failure: None }, 0);
        while head.rows.len() < ROWS_TO_LOOK_AT && cells < CELLS_TO_LOOK_AT {
            match input.next() {
                Ok(Some(row)) => {
                    cells += row.cells().map(|cell| 1 + cell.len() / 16).sum::<usize>();
                    head.rows.push(row);
                }
                ending => {
                    head.failure = ending.err();
                    break;
                }
            }
        }
        Ok(head)
    }

    /// Whether the chosen columns show, then the numbers in a typical row, then the rows that are split.
    fn fit(&self, csv: &Csv) -> (bool, usize, usize) {
        let has_columns = csv.header != Some(false) && self.rows.iter().any(column_test(csv));
        let numbers = |row: &Row| row.cells().filter(|cell| is_number(cell)).count();
        let typical = self.rows.iter().map(numbers).filter(|count| *count > 0);
        (has_columns, most_common(typical), self.rows.iter().filter(|row| row.len() > 1).count())
    }

    fn into_layout(self, csv: &Csv) -> Result<Layout> {
        let Self { delimiter, rows, failure } = self;
        if let Some(failure) = failure {
            return Err(failure);
        }
        ensure!(!rows.is_empty(), Data, "the file is empty");
        ensure!(
            csv.delimiter.is_some()
                || !rows.iter().all(|row| row.len() == 1 && row.cells().all(|it| it.contains(' '))),
            Data,
            "every line has spaces, but no other delimiter; set `delimiter(' ')`, or `delimiter(';')` for one column"
        );
        if csv.header == Some(false) {
            let width = rows.iter().map(Row::width).max().unwrap_or(0).min(rows[0].len());
            let name = |column: usize| {
                if csv.has_row_names && column == 1 { String::new() } else { column.to_string() }
            };
            let names = (1..=width).map(name).collect();
            return Ok(Layout { delimiter, names, header_line: 0 });
        }
        // A title is narrower than the table, or has gaps.
        let width = most_common(rows.iter().map(Row::width));
        let is_wide = |row: &Row| row.width() + usize::from(csv.has_row_names) >= width;
        let names_columns = column_test(csv);
        // Data starts at a full row with a number, and no header comes after that.
        let first_data = rows.iter().position(|row| is_wide(row) && row.cells().any(is_number));
        let candidates = &rows[..first_data.map_or(rows.len(), |at| rows.len().min(at + 2))];
        let named = candidates.iter().position(|row| is_wide(row) && names_columns(row));
        let named = named.or_else(|| candidates.iter().position(names_columns));
        let at = named.or_else(|| rows.iter().position(is_wide)).unwrap_or(0);
        let header = &rows[at];
        if let Some(skipped) = rows[..at].iter().find(|row| looks_like_data(row, rows.get(at + 1))) {
            bail!(
                Data,
                "line {} looks like data, but the header seems to be line {}; set `skip_lines` or `header`",
                skipped.line,
                header.line
            );
        }
        let has_wordy_label = named.is_some() && !csv.labels.iter().any(|it| is_number(it));
        if csv.header.is_none() && !has_wordy_label && looks_like_data(header, rows.get(at + 1)) {
            let mend = match at.checked_sub(1).map(|above| rows[above].line) {
                Some(_) if rows[at - 1].width() + 1 == width => {
                    ROW_NAMES.to_owned()
                        + ", or else give the line above a name for each column, or set `delimiter` or `skip_lines`"
                }
                Some(line) => format!(
                    "if line {line} is the header, give it a name for each column or set `delimiter`, and if it is a \
                     title, set `skip_lines({line})`"
                ),
                None => "add a header, or set `header(false)` or `header(true)`".into(),
            };
            bail!(Data, "line {} looks like data, not like names of columns; {mend}", header.line);
        }
        let mut names: Vec<String> = header.cells().take(header.width()).map(String::from).collect();
        if csv.has_row_names {
            names.splice(..usize::from(names.len() >= width), [String::new()]);
        }
        Ok(Layout { delimiter, names, header_line: header.line })
    }
}

/// Tells whether a row names all the columns that were chosen, if any were.
fn column_test(csv: &Csv) -> impl Fn(&Row) -> bool {
    let wanted = csv.labels.iter().chain(csv.features.iter().flatten()).chain(&csv.ignored);
    let wanted = wanted
        .chain(&csv.categorical)
        .chain(&csv.ordinal)
        .chain([&csv.id, &csv.group, &csv.time].into_iter().flatten());
    let wanted: HashSet<String> = wanted.map(|name| plain(name)).collect();
    move |row| !wanted.is_empty() && wanted.is_subset(&row.cells().map(plain).collect())
}

/// Whether `row` has numbers, and no text where `data` has one. `0, 1, 2` are the names that pandas gives.
fn looks_like_data(row: &Row, data: Option<&Row>) -> bool {
    let numbers: Vec<&str> = row.cells().filter(|cell| is_number(cell)).collect();
    let counts = numbers.len() > 2 && numbers.iter().zip(0..).all(|(cell, index)| cell.parse() == Ok(index));
    let mut pairs = row.cells().zip(data.into_iter().flat_map(Row::cells));
    let agrees = pairs.all(|(cell, below)| is_number(cell) || is_missing(cell) || !is_number(below));
    !numbers.is_empty() && !counts && agrees
}

/// The largest of the most frequent values, or 0.
fn most_common(values: impl Iterator<Item = usize>) -> usize {
    let mut counts = BTreeMap::new();
    values.for_each(|value| *counts.entry(value).or_insert(0) += 1);
    counts.into_iter().max_by_key(|(_, count)| *count).map_or(0, |(value, _)| value)
}
