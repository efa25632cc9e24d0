//! Tells a file that lists its newest row first, as exports of prices do, when no column is read as its time.

use super::rows::Row;

/// A year, and the numbers after it as a column's dates would have them in each of two readings.
type Date = [[u32; 6]; 2];

#[derive(Default)]
pub(super) struct NewestFirst {
    /// `None` before the first row.
    columns: Option<Vec<Column>>,
}

/// One whose dates have not risen so far, with the day first or the month.
struct Column {
    index: usize,
    last: Date,
    /// For each reading, how often they fell, until they rise.
    falls: [Option<usize>; 2],
}

impl NewestFirst {
    pub(super) fn add(&mut self, row: &Row) {
        let start = |(index, cell)| Some(Column { index, last: date(cell)?, falls: [Some(0); 2] });
        let columns = self.columns.get_or_insert_with(|| row.cells().enumerate().filter_map(start).collect());
        columns.retain_mut(|column| {
            let Some(date) = row.cell(column.index).and_then(date) else { return true };
            for ((falls, last), now) in column.falls.iter_mut().zip(column.last).zip(date) {
                *falls = falls.filter(|_| now <= last).map(|it| it + usize::from(now < last));
            }
            column.last = date;
            column.falls != [None; 2]
        });
    }

    pub(super) fn is_found(&self) -> bool {
        // A few dates of birth may fall by chance.
        self.columns.iter().flatten().flat_map(|it| it.falls).any(|falls| falls >= Some(8))
    }
}

fn date(cell: &str) -> Option<Date> {
    let mut numbers = cell.split(['-', '/', '.', ' ', 'T', ':']).map_while(|it| it.parse::<u32>().ok());
    let [a, b, c] = [numbers.next()?, numbers.next()?, numbers.next()?];
    let [hour, minute, second] = [(); 3].map(|()| numbers.next().unwrap_or(0));
    let days = match (a, b, c) {
        (1000..=9999, 1..=12, 1..=31) => [[a, b, c]; 2],
        (1..=31, 1..=31, 1000..=9999) => [[c, a, b], [c, b, a]],
        _ => return None,
    };
    Some(days.map(|[year, month, day]| [year, month, day, hour, minute, second]))
}
