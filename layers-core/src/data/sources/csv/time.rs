//! Reads a cell as a point in time, which serves only to put rows in order.

use super::number::Decimal;
use crate::error::{Result, err};

/// The number in `cell`, or the seconds that a date stands for.
pub(super) fn read_time(cell: &str, decimal: Decimal) -> Result<f64> {
    if let Some(seconds) = seconds(cell) {
        return Ok(seconds);
    }
    decimal.read(cell)?.filter(|it| it.is_finite()).ok_or_else(|| {
        err!(Data, "expected a time, but found `{cell:.40}`; write a number, or the year first, as in 2024-01-31 or 2024-01-31 18:30")
    })
}

/// A date of ISO 8601, perhaps without its day, or with a time of day and a zone.
fn seconds(cell: &str) -> Option<f64> {
    let (date, time) = cell.split_once(['T', ' ']).unwrap_or((cell, "0:0"));
    let (year, month, day) = match numbers(date, &['-', '/'])?[..] {
        [year, month] => (year, month, 1.0),
        [year, month, day] => (year, month, day),
        _ => return None,
    };
    (year >= 1000.0 && (1.0..=12.0).contains(&month) && (1.0..=31.0).contains(&day)).then_some(())?;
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
    // Days count from 1970, which leaves the digits for microseconds.
    let seconds = (days - 719_469.0) * 86_400.0 + hour * 3600.0 + minute * 60.0 + second - offset;
    (hour <= 24.0 && minute < 60.0 && second < 61.0).then_some(seconds)
}

fn numbers(text: &str, marks: &[char]) -> Option<Vec<f64>> {
    let is_plain = |part: &str| part.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
    text.split(marks).map(|part| part.parse().ok().filter(|it| is_plain(part) && *it < 1e4)).collect()
}
