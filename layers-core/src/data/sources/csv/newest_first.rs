//! Tells a file that lists its newest row first, as exports of prices do, when no column is read as its time.

use std::collections::HashMap;

use super::rows::Row;
use super::time::instant;
use crate::data::place::Time;

/// The first so many rows tell, and dates are slow to read.
const ROWS: usize = 2048;

#[derive(Default)]
pub(super) struct NewestFirst {
    rows: usize,
    /// `None` before the first row.
    readings: Option<Vec<Reading>>,
}

/// A column of dates, read with the day first or the month, for as long as they go one way.
#[derive(Default)]
struct Reading {
    column: usize,
    day_first: bool,
    /// By the group.
    last: HashMap<Option<u64>, Time>,
    rises: usize,
    falls: usize,
}

impl NewestFirst {
    pub(super) fn add(&mut self, row: &Row, group: Option<u64>) {
        self.rows += 1;
        if self.rows > ROWS {
            return;
        }
        let all = || {
            (0..row.len()).flat_map(|column| {
                [true, false].map(|day_first| Reading { column, day_first, ..Reading::default() })
            })
        };
        self.readings.get_or_insert_with(|| all().collect()).retain_mut(|it| {
            let cell = row.cell(it.column).unwrap_or_default();
            let Some(time) = instant(cell, Some(it.day_first)).or_else(|| packed(cell)) else {
                return !it.last.is_empty() || cell.is_empty();
            };
            if let Some(last) = it.last.insert(group, time) {
                it.rises += usize::from(time > last);
                it.falls += usize::from(time < last);
            }
            it.rises == 0 || it.falls == 0
        });
    }

    pub(super) fn is_found(&self) -> bool {
        // A few dates of birth may fall by chance.
        let readings = || self.readings.iter().flatten();
        readings().any(|it| it.falls >= 8) && readings().all(|it| it.rises == 0)
    }
}

/// A date such as `20240120`.
fn packed(cell: &str) -> Option<Time> {
    let date = cell.parse::<u32>().ok().filter(|it| (19_000_000..21_000_000).contains(it))?;
    instant(&format!("{}-{}-{}", date / 10_000, date / 100 % 100, date % 100), None)
}
