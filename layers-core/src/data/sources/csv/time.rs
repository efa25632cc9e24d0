//! Reads a cell as a point in time, which serves to put rows in order and to find gaps.

use std::collections::BTreeMap;

use super::number::Decimal;
use crate::data::place::Time;
use crate::error::{Result, bail, ensure, err};

const YEAR_FIRST: &str = "the year first, as in 2024-01-31 or 2024-01-31 18:30";

/// The ways to write a date that also read as a number, but need not sort or be spaced as one.
const FORMATS: [&str; 13] = [
    "yyyymmddHH",
    "yyyymmddHHMM",
    "yyyymmddHHMMSS",
    "yyyymmdd",
    "yyyymm",
    "yyyy.mm",
    "mm.yyyy",
    "mmyyyy",
    "ddmmyyyy",
    "mmddyyyy",
    "yymmdd",
    "ddmmyy",
    "mmddyy",
];

/// For each second from 1970, the number that it also is, with its first line and its cell.
type Dates = BTreeMap<i64, (Time, usize, String)>;

/// Measures the times of a column.
pub(super) struct Clock {
    are_dates: bool,
    pub(super) has_zone: bool,
    /// For numbers that stand for dates, their seconds from 1970.
    seconds: BTreeMap<Time, f64>,
}

impl Clock {
    /// In seconds from 1970, if `time` is a date.
    pub(super) fn date(&self, time: Time) -> Option<f64> {
        if self.are_dates {
            Some(time.since(Time::default(), 1e-9))
        } else {
            self.seconds.get(&time).copied()
        }
    }

    pub(super) fn between(&self, start: Time, end: Time) -> f64 {
        match self.seconds.get(&start).zip(self.seconds.get(&end)) {
            Some((start, end)) => end - start,
            None => end.since(start, if self.are_dates { 1e-9 } else { 1.0 }),
        }
    }
}

/// The times of a column so far.
pub(super) struct Times {
    decimal: Decimal,
    day_first: Option<bool>,
    /// Whether the first is a date, and its line.
    first: Option<(bool, usize)>,
    /// Whether the first time of day has a zone, and its line.
    first_clock: Option<(bool, usize)>,
    /// For each of the `FORMATS`, while all cells fit it.
    dates: [Option<Dates>; FORMATS.len()],
}

impl Times {
    pub(super) fn new(decimal: Decimal, day_first: Option<bool>) -> Self {
        Self {
            decimal,
            day_first,
            first: None,
            first_clock: None,
            dates: FORMATS.map(|_| Some(Dates::new())),
        }
    }

    pub(super) fn add(&mut self, cell: &str, line: usize) -> Result<Time> {
        let date = instant(cell, self.day_first);
        if date.is_none() && readings_of(cell).contains(&true) {
            match self.day_first {
                None => bail!(
                    Data,
                    "`{cell:.40}` may have the day or the month first; set `day_first(true)` or `day_first(false)`"
                ),
                Some(day_first) => bail!(
                    Data,
                    "`{cell:.40}` is no date with the {} first, as this column has it; write all times in one way",
                    if day_first { "day" } else { "month" }
                ),
            }
        }
        let time = date.map_or_else(|| self.number(cell), Ok)?;
        let (is_date, first_line) = *self.first.get_or_insert((date.is_some(), line));
        let [this, first] = if is_date { ["number", "date"] } else { ["date", "number"] };
        ensure!(
            is_date == date.is_some(),
            Data,
            "`{cell:.40}` is a {this}, but line {first_line} has a {first}; write all times in one way"
        );
        if let Some((_, clock)) = cell.split_once(['T', ' ']).filter(|_| is_date) {
            let has_zone = clock.contains(['+', '-', 'Z', 'U']);
            let (had_zone, other) = *self.first_clock.get_or_insert((has_zone, line));
            ensure!(
                has_zone == had_zone,
                Data,
                "of `{cell:.40}` and the time in line {other}, only one has a time zone; write all times in one way"
            );
        }
        for (format, dates) in FORMATS.iter().zip(&mut self.dates) {
            match dates.as_mut().and_then(|dates| Some((dates, second_as(format, cell)?))) {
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

    /// If all the numbers may be dates, which would have another order, it gives an error and its line.
    pub(super) fn finish(&self) -> Result<Clock, (usize, crate::Error)> {
        let readings = self.readings();
        if let Some([(.., earlier), (_, line, later)]) = readings.iter().find_map(|it| out_of_order(it)) {
            return Err((
                *line,
                err!(
                    Data,
                    "`{later}` follows `{earlier}` as a date, but not as a number; write dates with {YEAR_FIRST}"
                ),
            ));
        }
        let dates = readings.into_iter().min_by_key(|it| span(it).0).into_iter().flatten();
        Ok(Clock {
            are_dates: self.first.is_some_and(|(is_date, _)| is_date),
            has_zone: self.first_clock.is_some_and(|(has_zone, _)| has_zone),
            seconds: dates.map(|(second, (time, ..))| (*time, *second as f64)).collect(),
        })
    }

    /// The dates that the numbers may be.
    fn readings(&self) -> Vec<&Dates> {
        let fitting = |has_century: bool| {
            let formats =
                FORMATS.iter().zip(&self.dates).filter(move |(it, _)| it.contains("yyyy") == has_century);
            formats.filter_map(|(_, dates)| dates.as_ref())
        };
        if fitting(true).next().is_some() {
            return fitting(true).collect();
        }
        // Any two digits are a year, so a counter or another format may fit too, but would lie scattered over a century.
        let is_as_in_file = |dates: &Dates| {
            let lines = || dates.values().map(|(_, line, _)| line);
            out_of_order(dates).is_none() && (lines().is_sorted() || lines().rev().is_sorted())
        };
        let close = fitting(false).filter(|it| span(it).0 as f64 <= span(it).1);
        Vec::from_iter(close.min_by_key(|it| (!is_as_in_file(it), span(it).0)))
    }
}

/// The first date that follows another, but not as a number, after that other.
fn out_of_order(dates: &Dates) -> Option<[&(Time, usize, String); 2]> {
    dates.values().zip(dates.values().skip(1)).find(|(a, b)| a.0 >= b.0).map(<[_; 2]>::from)
}

/// From the least to the greatest, in days and as numbers.
fn span(dates: &Dates) -> (i64, f64) {
    let (seconds, numbers) = (|| dates.keys(), || dates.values().map(|(time, ..)| *time));
    let days = seconds().next_back().zip(seconds().next()).map_or(0, |(last, first)| (last - first) / 86_400);
    (days, numbers().max().zip(numbers().min()).map_or(0.0, |(last, first)| last.since(first, 1.0)))
}

/// The second from 1970 that `cell` is in `format`, if that is a recent one. As a number it may have lost a 0, or gained `.0`.
fn second_as(format: &str, cell: &str) -> Option<i64> {
    let (mut parts, mut date) = (cell.strip_suffix(".0").unwrap_or(cell).split(['.', ',']), [0; 6]);
    for letters in format.split('.') {
        let digits = parts.next()?;
        let lost = letters.len().checked_sub(digits.len()).filter(|lost| *lost <= 1)?;
        for (letter, digit) in letters[lost..].chars().zip(digits.chars()) {
            let field = &mut date["ymdHMS".find(letter)?];
            *field = 10 * *field + digit.to_digit(10)?;
        }
    }
    let [year, month, day, hour, minute, second] = date;
    // The century is that of POSIX's `strptime`.
    let year = if format.contains("yyyy") { year } else { year + if year < 69 { 2000 } else { 1900 } };
    let date = [year, month, if format.contains('d') { day } else { 1 }];
    let fits = parts.next().is_none() && (1900..=2100).contains(&year) && is_real(date);
    let clock = (hour < 24 && minute < 60 && second < 60).then_some(3600 * hour + 60 * minute + second)?;
    fits.then(|| 86_400 * days_from_1970(date.map(f64::from)) as i64 + i64::from(clock))
}

fn days_from_1970([year, month, day]: [f64; 3]) -> f64 {
    // With March as the first month, a leap day is the last of its year.
    let (year, month) = if month < 3.0 { (year - 1.0, month + 9.0) } else { (year, month - 3.0) };
    let leap_days = (year / 4.0).floor() - (year / 100.0).floor() + (year / 400.0).floor();
    365.0 * year + leap_days + ((153.0 * month + 2.0) / 5.0).floor() + day - 719_469.0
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
    instant(cell, None).is_some() || numbers(date, &['-', '/', '.']).is_some_and(|parts| parts.len() == 3)
}

/// Whether `cell` is a date with the day first, and whether it is one with the month first.
pub(super) fn readings_of(cell: &str) -> [bool; 2] {
    [true, false].map(|day_first| instant(cell, None).is_none() && instant(cell, Some(day_first)).is_some())
}

/// A date of ISO 8601, perhaps without its day, or one with the year last. It may have a time of day and a zone.
pub(super) fn instant(cell: &str, day_first: Option<bool>) -> Option<Time> {
    let (date, time) = cell.split_once(['T', ' ']).unwrap_or((cell, "0:0"));
    let (year, month, day) = match numbers(date, &['-', '/', '.'])?[..] {
        [year, month] if !date.contains('.') => (year, month, 1.0),
        [day, month, year] if year >= 1000.0 && day_first? => (year, month, day),
        [month, day, year] if year >= 1000.0 => (year, month, day),
        [year, month, day] => (year, month, day),
        _ => return None,
    };
    (year >= 1000.0 && is_real([year, month, day].map(|it| it as u32))).then_some(())?;
    let days = days_from_1970([year, month, day]);

    let time = time.trim_end_matches("UTC").trim_end_matches('Z');
    let (clock, zone) = time.split_at(time.find(['+', '-']).unwrap_or(time.len()));
    let offset = match zone.split_at_checked(1) {
        Some((sign, digits)) => {
            let digits: u32 = format!("{:0<4}", digits.replace(':', "")).parse().ok()?;
            f64::from(digits / 100 * 60 + digits % 100) * if sign == "-" { -60.0 } else { 60.0 }
        }
        None => 0.0,
    };
    let halves = [("AM", 0.0), ("am", 0.0), ("PM", 12.0), ("pm", 12.0)];
    let half = halves.into_iter().find_map(|(mark, start)| Some((clock.trim().strip_suffix(mark)?, start)));
    let (hour, minute, second) = match numbers(half.map_or(clock, |it| it.0).trim(), &[':'])?[..] {
        [hour, minute] => (hour, minute, 0.0),
        [hour, minute, second] => (hour, minute, second),
        _ => return None,
    };
    let hour = half.map_or(Some(hour), |(_, start)| (hour <= 12.0).then_some(start + hour % 12.0))?;
    let seconds = days * 86_400.0 + hour * 3600.0 + minute * 60.0 + second.trunc() - offset;
    let nanoseconds = (second.fract() * 1e9).round() as i32;
    (hour <= 24.0 && minute < 60.0 && second < 61.0).then(|| Time::new(seconds, nanoseconds))
}

fn numbers(text: &str, marks: &[char]) -> Option<Vec<f64>> {
    let is_plain = |part: &str| part.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
    text.split(marks).map(|part| part.parse().ok().filter(|it| is_plain(part) && *it < 1e4)).collect()
}
