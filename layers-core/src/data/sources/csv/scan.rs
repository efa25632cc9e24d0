//! Reads every row of a file into a table.

use super::columns::Columns;
use super::labels::Labels;
use super::layout::Layout;
use super::number::{Decimal, is_missing};
use super::rows::Row;
use super::table::Parsed;
use super::{Csv, Table};
use crate::data::names::plain;
use crate::data::sources::store::Spool;
use crate::error::{Error, Result, bail, ensure};

pub(super) fn read_table(csv: &Csv) -> Result<Table> {
    let in_file = |error: Error| error.context(csv.path.display());
    let layout = Layout::find(csv)?;
    let columns = Columns::choose(csv, &layout.names).map_err(in_file)?;
    let decimal = find_decimal(csv, &layout, &columns)?;
    let mut labels: Vec<_> = columns.labels.iter().map(|&column| (column, Labels::new(decimal))).collect();
    let (mut spool, mut checksum) = (Spool::new(), flate2::Crc::new());
    let (mut record, mut size, mut dropped) = (Vec::new(), 0, 0);
    layout.for_each_row(csv, |row| {
        columns.check(row, size + dropped == 0 && !csv.has_row_names)?;
        let cell = |column: usize| row.cell(column).unwrap_or_default();
        let is_incomplete = || {
            (csv.filler.is_none() && columns.features.iter().any(|column| is_missing(cell(*column))))
                || columns.labels.iter().any(|column| is_missing_label(csv, cell(*column)))
        };
        if csv.drop_missing && is_incomplete() {
            labels.iter_mut().for_each(|(column, labels)| labels.note_dropped(cell(*column), row.line));
            dropped += 1;
            return Ok(true);
        }
        record.clear();
        for &column in &columns.features {
            let value = feature(cell(column), decimal, csv.filler);
            record.extend(value.map_err(|error| columns.locate(error, row.line, column))?.to_le_bytes());
        }
        for &mut (column, ref mut labels) in &mut labels {
            let label = labels.add(cell(column), row.line);
            let (spelling, value) = label.map_err(|error| columns.locate(error, row.line, column))?;
            record.extend([spelling.to_le_bytes(), value.to_le_bytes()].as_flattened());
        }
        checksum.update(&record);
        size += 1;
        spool.push(&record).map(|()| true)
    })?;
    let reason = if dropped > 0 { "every row misses a value" } else { "it has a header but no rows" };
    ensure!(size > 0, Data, "{}: {reason}", csv.path.display());
    let labels = labels.into_iter().map(|(column, labels)| {
        labels
            .finish(csv.classes.as_deref())
            .map_err(|(line, error)| in_file(columns.locate(error, line, column)))
    });
    Ok(Table::new(Parsed {
        path: csv.path.clone(),
        feature_names: columns.feature_names(),
        has_header: csv.header != Some(false),
        labels: labels.collect::<Result<_>>()?,
        records: spool.finish()?,
        size,
        dropped,
        checksum: checksum.sum(),
    }))
}

fn is_missing_label(csv: &Csv, cell: &str) -> bool {
    is_missing(cell) && !csv.classes.iter().flatten().any(|class| plain(class) == plain(cell))
}

/// Reads until a feature proves the mark. A label counts only if none does, since it may be text.
fn find_decimal(csv: &Csv, layout: &Layout, columns: &Columns<'_>) -> Result<Decimal> {
    match csv.decimal {
        Some('.') => return Ok(Decimal::Point),
        Some(',') => return Ok(Decimal::Comma),
        Some(other) => bail!(Value, "a decimal mark must be '.' or ',', but got {other:?}"),
        None => {}
    }
    let shown = |row: &Row, column: usize| row.cell(column).and_then(Decimal::shown_by);
    let (mut by_feature, mut by_label) = (None, None);
    layout.for_each_row(csv, |row| {
        by_feature = columns.features.iter().find_map(|column| shown(row, *column));
        by_label = by_label.or_else(|| columns.labels.iter().find_map(|column| shown(row, *column)));
        Ok(by_feature.is_none())
    })?;
    // Semicolons are the delimiter of the countries that write 1.234 for 1234.
    Ok(by_feature.or(by_label).unwrap_or(Decimal::Unknown { likely_point: layout.delimiter != b';' }))
}

fn feature(cell: &str, decimal: Decimal, filler: Option<f32>) -> Result<f32> {
    if let Some(number) = decimal.read(cell)? {
        ensure!((number as f32).is_finite(), Data, "`{cell}` is too large for f32");
        return Ok(number as f32);
    }
    match (&*cell.to_lowercase(), filler) {
        ("true", _) => Ok(1.0),
        ("false", _) => Ok(0.0),
        (_, Some(value)) if is_missing(cell) => Ok(value),
        _ if is_missing(cell) => {
            let content = if cell.is_empty() { "empty".into() } else { format!("`{cell}`") };
            bail!(Data, "the cell is {content}; fill it in, or use `fill_missing(value)` or `drop_missing()`")
        }
        _ => bail!(Data, "expected a number, but found `{cell:.40}`; correct it, or `ignore` the column"),
    }
}
