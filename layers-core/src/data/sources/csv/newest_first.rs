//! Tells a file that lists its newest row first, as exports of prices do, when no column is read as its time.

use std::collections::HashMap;

use super::number::is_missing;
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

/// A column of dates, read in one way, for as long as they go one way.
#[derive(Default)]
struct Reading {
    column: usize,
    /// `None` for dates such as `20240120`, which may just be numbers.
    day_first: Option<bool>,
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
                [Some(true), Some(false), None].map(|day_first| Reading {
                    column,
                    day_first,
                    ..Reading::default()
                })
            })
        };
        self.readings.get_or_insert_with(|| all().collect()).retain_mut(|it| {
            let cell = row.cell(it.column).unwrap_or_default();
            let Some(time) =
                (if it.day_first.is_some() { instant(cell, it.day_first) } else { packed(cell) })
            else {
                return (it.day_first.is_some() && !it.last.is_empty()) || is_missing(cell);
            };
            if let Some(last) = it.last.insert(group, time) {
                it.rises += usize::from(time > last);
                it.falls += usize::from(time < last);
            }
            it.rises == 0 || it.falls == 0
        });
    }

    pub(super) fn is_found(&self) -> bool {
        let all = || self.readings.iter().flatten().filter(|it| it.rises + it.falls > 0);
        let has_written = all().any(|it| it.day_first.is_some());
        let readings = || all().filter(|it| it.day_first.is_some() == has_written);
        // A few dates of birth may fall by chance.
        readings().any(|it| it.falls >= 8) && readings().all(|it| it.rises == 0)
    }
}

/// The day of `20240120`, whatever follows it.
fn packed(cell: &str) -> Option<Time> {
    let date = cell.get(..8)?.parse::<u32>().ok().filter(|it| (19_000_000..21_000_000).contains(it))?;
    instant(&format!("{}-{}-{}", date / 10_000, date / 100 % 100, date % 100), None)
}
