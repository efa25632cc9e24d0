//! Finds a file's decimal mark, and the order of the day and the month in its dates.

use super::Csv;
use super::chosen::Chosen;
use super::columns::{Encoding, Notation};
use super::layout::Layout;
use super::number::{Decimal, is_missing, is_number};
use super::rows::Row;
use super::time::readings_of;
use crate::error::{Result, bail};

/// So many rows settle a mark that is unusual for the delimiter.
const PROOFS: usize = 100;

/// Reads until a feature proves the mark. A label or a time counts only if none does, since it may be text, and any
/// other column only raises a doubt.
pub(super) fn find_decimal(csv: &Csv, layout: &Layout, chosen: &Chosen<'_>) -> Result<Decimal> {
    match csv.decimal {
        Some('.') => return Ok(Decimal::Point),
        Some(',') => return Ok(Decimal::Comma),
        Some(other) => bail!(Value, "a decimal mark must be '.' or ',', but got {other:?}"),
        None => {}
    }
    let shown = |row: &Row, column: usize| row.cell(column).and_then(Decimal::shown_by);
    // Semicolons are the delimiter of the countries that write 1.234 for 1234.
    let (likely, mark) = if layout.delimiter == b';' { (Decimal::Comma, ',') } else { (Decimal::Point, '.') };
    let (mut by_feature, mut by_label, mut has_comma) = (None, None, false);
    // The rows that prove a mark, and those that would change with it.
    let (mut proofs, mut open) = (0, 0);
    layout.for_each_row(csv, |row| {
        let numbers = || chosen.features.iter().filter(|(_, it)| *it == Encoding::Number).map(|it| it.0);
        let of_feature = numbers().find_map(|column| shown(row, column));
        let of_label = chosen.labels.iter().chain(&chosen.time).find_map(|column| shown(row, *column));
        (by_feature, by_label) = (by_feature.or(of_feature), by_label.or(of_label));
        proofs += usize::from(of_feature.or(of_label).is_some());
        let is_open = |it: &str| it.contains(mark) && is_number(it) && Decimal::shown_by(it).is_none();
        open += usize::from(
            numbers().chain(chosen.labels.iter().copied()).filter_map(|it| row.cell(it)).any(is_open),
        );
        has_comma = has_comma
            || row.cells().any(|it| it.contains(',') && Decimal::shown_by(it) == Some(Decimal::Comma));
        Ok(by_feature.is_none_or(|it| it != likely && proofs < PROOFS))
    })?;
    // A few cells against the delimiter's custom may be slips.
    if by_feature.or(by_label).is_some_and(|it| it != likely) && open > 10 * proofs {
        return Ok(Decimal::Unknown { likely_point: false });
    }
    let earlier = csv.columns.as_ref().and_then(|it| it.notation);
    Ok(by_feature.or(by_label).unwrap_or(match earlier {
        Some(Notation { delimiter, has_decimal_comma }) if delimiter == char::from(layout.delimiter) => {
            if has_decimal_comma {
                Decimal::Comma
            } else {
                Decimal::Point
            }
        }
        // Another program wrote this file, and may have kept the earlier mark or not.
        Some(Notation { has_decimal_comma: true, .. }) => Decimal::Unknown { likely_point: false },
        _ => Decimal::Unknown { likely_point: likely == Decimal::Point && !has_comma },
    }))
}

/// Reads until a date has only one reading, or a time is of another kind.
pub(super) fn find_day_first(csv: &Csv, layout: &Layout, chosen: &Chosen<'_>) -> Result<Option<bool>> {
    let (Some(column), mut found @ None) = (chosen.time, csv.day_first) else { return Ok(csv.day_first) };
    layout.for_each_row(csv, |row| {
        let Some(cell) = row.cell(column).filter(|it| !is_missing(it)) else { return Ok(true) };
        let [day_first, month_first] = readings_of(cell);
        found = (day_first != month_first).then_some(day_first);
        Ok(day_first && month_first)
    })?;
    Ok(found)
}
