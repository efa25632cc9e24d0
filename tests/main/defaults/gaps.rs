//! Which steps a series lacks, and which it only rests on.

use layers_core::prelude::*;

use super::data_files::read_with;
use crate::common::as_f64;
use crate::data_support::{all, assert_fails};

#[test]
fn a_series_that_lacks_most_days_still_goes_by_days() -> Result<()> {
    let days = [0, 1, 2, 4, 6, 9, 11, 12, 15, 17, 21];
    let text = days.iter().fold("t,x\n".to_owned(), |text, day| format!("{text}{day},{day}\n"));
    let table = read_with(text, |csv| csv.time("t").max_gap(0))?;
    let windows = all(&mut table.features().windows(2).collate());
    assert_eq!(Vec::from_iter(windows.iter().map(as_f64)), [[0.0, 1.0], [1.0, 2.0], [11.0, 12.0]]);
    Ok(())
}

#[test]
fn hours_that_are_written_as_one_number_have_no_gap_at_midnight() -> Result<()> {
    for rest in ["", "00", "0000"] {
        let hours = (20..28).map(|at| format!("2024013{}{:02}{rest},{at}\n", at / 24, at % 24));
        let table = read_with(format!("t,x\n{}", String::from_iter(hours)), |csv| csv.time("t"))?;
        assert_eq!(all(&mut table.features().windows(3)).len(), 6);
    }
    Ok(())
}

#[test]
fn an_outage_on_a_saturday_is_a_gap() -> Result<()> {
    let hours = (0..96).filter(|at| !(34..37).contains(at));
    let text = hours
        .fold("t,x\n".to_owned(), |text, at| format!("{text}2024-01-{:02} {}:00,0\n", 5 + at / 24, at % 24));
    assert_fails(read_with(text, |csv| csv.time("t"))?.features().windows(2).next(), &["lacks 3"]);
    Ok(())
}

#[test]
fn a_gap_among_rounded_times_has_its_true_length() -> Result<()> {
    let frames = (0..100).chain(299..399).map(|it| format!("{:.2},1\n", f64::from(it) / 30.0));
    let text = format!("t,a\n{}", String::from_iter(frames));
    for (longest, windows) in [(198, 198), (199, 199)] {
        let table = read_with(&text, |csv| csv.time("t").max_gap(longest))?;
        assert_eq!(table.features().windows(2).size(), Some(windows));
    }
    Ok(())
}

#[test]
fn business_hours_have_no_gaps_in_two_weeks_or_when_the_clocks_change() -> Result<()> {
    // 4 March 2024 is a Monday, and New York's clocks change on the 10th.
    for (weeks, zones) in [(2, ["", ""]), (4, ["-05:00", "-04:00"])] {
        let days = (0..weeks).flat_map(|week| (0..5).map(move |day| 4 + 7 * week + day));
        let row =
            |day: usize, hour| format!("2024-03-{day:02} {hour:02}:30{},0\n", zones[usize::from(day > 10)]);
        let rows = Vec::from_iter(days.flat_map(|day| (9..16).map(move |hour| row(day, hour))));
        let windows = |rows: &[String]| {
            read_with(format!("t,x\n{}", rows.concat()), |csv| csv.time("t"))?.features().windows(2).next()
        };
        assert!(windows(&rows)?.is_some());
        assert_fails(windows(&[&rows[..32], &rows[35..]].concat()), &["gaps"]);
    }
    Ok(())
}
