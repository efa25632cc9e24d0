//! Reads a cell as a point in time, which serves only to put rows in order.

use std::collections::BTreeMap;

use super::number::Decimal;
use crate::data::place::Time;
use crate::error::{Result, bail, ensure, err};

const YEAR_FIRST: &str = "the year first, as in 2024-01-31 or 2024-01-31 18:30";

/// The year, month and day that a number would be as a date.
type Reading = fn(&str) -> Option<[&str; 3]>;

/// The ways to write a date that also read as a number, but need not sort as one.
const READINGS: [Reading; 5] = [
    |cell| cell.split_once(['.', ',']).map(|(month, year)| [year, month, "1"]),
    |cell| cell.split_once(['.', ',']).map(|(year, month)| [year, month, "1"]),
    |cell| split_end(cell, 4).map(|(month, year)| [year, month, "1"]),
    |cell| {
        split_end(cell, 4).and_then(|(rest, year)| split_end(rest, 2).map(|(day, month)| [year, month, day]))
    },
    |cell| {
        split_end(cell, 4).and_then(|(rest, year)| split_end(rest, 2).map(|(month, day)| [year, month, day]))
    },
];

fn split_end(text: &str, count: usize) -> Option<(&str, &str)> {
    text.split_at_checked(text.len().checked_sub(count)?)
}

/// For each date, the number that it also is, with its line and its cell.
type Dates = BTreeMap<[u32; 3], (Time, usize, String)>;

/// The times of a column so far.
pub(super) struct Times {
    decimal: Decimal,
    /// Whether the first is a date, and its line.
    first: Option<(bool, usize)>,
    /// For each of the `READINGS`, while all cells fit it.
    dates: [Option<Dates>; READINGS.len()],
}

impl Times {
    pub(super) fn new(decimal: Decimal) -> Self {
        Self { decimal, first: None, dates: READINGS.map(|_| Some(Dates::new())) }
    }

    pub(super) fn add(&mut self, cell: &str, line: usize) -> Result<Time> {
        let date = instant(cell);
        let time = date.map_or_else(|| self.number(cell), Ok)?;
        let (is_date, first_line) = *self.first.get_or_insert((date.is_some(), line));
        let [this, first] = if is_date { ["number", "date"] } else { ["date", "number"] };
        ensure!(
            is_date == date.is_some(),
            Data,
            "`{cell:.40}` is a {this}, but line {first_line} has a {first}; write all times in one way"
        );
        for (reading, dates) in READINGS.iter().zip(&mut self.dates) {
            match dates.as_mut().and_then(|dates| Some((dates, reading(cell).and_then(recent_date)?))) {
                Some((dates, date)) => _ = dates.entry(date).or_insert_with(|| (time, line, cell.into())),
                None => *dates = None,
            }
        }
        Ok(time)
    }

    fn number(&self, cell: &str) -> Result<Time> {
        let Some(number) = self.decimal.read(cell)?.filter(|it| it.is_finite()) else {
            bail!(
                Data,
                "expected a time, but found `{cell:.40}`; write a number, or a real date with {YEAR_FIRST}"
            )
        };
        // A count of nanoseconds has more digits than `f64`.
        let rest = cell.parse::<i128>().ok().and_then(|whole| i32::try_from(whole - number as i128).ok());
        Ok(Time::new(number, rest.unwrap_or(0)))
    }

    /// If all the numbers may be dates, which would have another order: an error, and its line.
    pub(super) fn doubt(&self) -> Option<(usize, crate::Error)> {
        let pairs = self.dates.iter().flatten().flat_map(|dates| dates.values().zip(dates.values().skip(1)));
        let ((_, _, earlier), (_, line, later)) = pairs.into_iter().find(|(a, b)| a.0 >= b.0)?;
        Some((
            *line,
            err!(
                Data,
                "`{later}` follows `{earlier}` as a date, but not as a number; write dates with {YEAR_FIRST}"
            ),
        ))
    }
}

fn recent_date(parts: [&str; 3]) -> Option<[u32; 3]> {
    let [year, month, day] = parts.map(|part| part.parse::<u32>().ok());
    let date = [year?, month?, day?];
    let fits = parts[0].len() == 4 && parts[1].len() <= 2 && (1900..=2100).contains(&date[0]);
    (fits && is_real(date)).then_some(date)
}

fn is_real([year, month, day]: [u32; 3]) -> bool {
    let is_leap = year.is_multiple_of(4) && (!year.is_multiple_of(100) || year.is_multiple_of(400));
    let days = match month {
        2 => 28 + u32::from(is_leap),
        4 | 6 | 9 | 11 => 30,
        _ => 31,
    };
    (1..=12).contains(&month) && (1..=days).contains(&day)
}

/// In any order of its parts.
pub(super) fn looks_like_a_date(cell: &str) -> bool {
    let date = cell.split(['T', ' ']).next().unwrap_or_default();
    instant(cell).is_some() || numbers(date, &['-', '/', '.']).is_some_and(|parts| parts.len() == 3)
}

/// A date of ISO 8601, perhaps without its day, or with a time of day and a zone.
fn instant(cell: &str) -> Option<Time> {
    let (date, time) = cell.split_once(['T', ' ']).unwrap_or((cell, "0:0"));
    let (year, month, day) = match numbers(date, &['-', '/'])?[..] {
        [year, month] => (year, month, 1.0),
        [year, month, day] => (year, month, day),
        _ => return None,
    };
    (year >= 1000.0 && !date.contains('.') && is_real([year, month, day].map(|it| it as u32)))
        .then_some(())?;
    // With March as the first month, a leap day is the last of its year.
    let (year, month) = if month < 3.0 { (year - 1.0, month + 9.0) } else { (year, month - 3.0) };
    let leap_days = (year / 4.0).floor() - (year / 100.0).floor() + (year / 400.0).floor();
    let days = 365.0 * year + leap_days + ((153.0 * month + 2.0) / 5.0).floor() + day;

    let time = time.trim_end_matches("UTC").trim_end_matches('Z');
    let (clock, zone) = time.split_at(time.find(['+', '-']).unwrap_or(time.len()));
    let offset = match zone.split_at_checked(1) {
        Some((sign, digits)) => {
            let digits: u32 = format!("{:0<4}", digits.replace(':', "")).parse().ok()?;
            f64::from(digits / 100 * 60 + digits % 100) * if sign == "-" { -60.0 } else { 60.0 }
        }
        None => 0.0,
    };
    let (hour, minute, second) = match numbers(clock.trim(), &[':'])?[..] {
        [hour, minute] => (hour, minute, 0.0),
        [hour, minute, second] => (hour, minute, second),
        _ => return None,
    };
    let seconds = (days - 719_469.0) * 86_400.0 + hour * 3600.0 + minute * 60.0 + second.trunc() - offset;
    let nanoseconds = (second.fract() * 1e9).round() as i32;
    (hour <= 24.0 && minute < 60.0 && second < 61.0).then(|| Time::new(seconds, nanoseconds))
}

fn numbers(text: &str, marks: &[char]) -> Option<Vec<f64>> {
    let is_plain = |part: &str| part.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
    text.split(marks).map(|part| part.parse().ok().filter(|it| is_plain(part) && *it < 1e4)).collect()
}
