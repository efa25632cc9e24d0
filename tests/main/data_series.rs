//! Tables whose rows follow one another: times, gaps, windows and forecasts.

use std::collections::HashSet;

use layers_core::data::Table;
use layers_core::prelude::*;

use crate::common::as_f64;
use crate::data_support::{all, assert_fails, numbers, stream};
use crate::data_tables::{read, rows};

#[test]
fn windows_follow_time_within_each_series() -> Result<()> {
    let text = "shop,day,sales\na,2024-03-01,3\nb,2024-02-29,20\na,2024-02-29,2\na,2024-02-28,1\nb,2024-03-01,30\n\
                a,2024-03-02,\na,2024-03-03,5\na,2024-03-04,6\n";
    let options = |csv: Csv| csv.label("sales").features(["sales"]).time("day").drop_missing();
    let table = read(text, |csv| options(csv).group("shop"))?;
    let series = table.regression()?;
    let pairs = |length, ahead| -> Vec<_> {
        all(&mut series.clone().forecast(length, ahead))
            .iter()
            .map(|(x, y)| [as_f64(x), as_f64(y)].concat())
            .collect()
    };
    assert_eq!(pairs(1, 1), [[1.0, 2.0], [2.0, 3.0], [5.0, 6.0], [20.0, 30.0]]);
    assert_eq!((pairs(2, 1), pairs(1, 2)), (vec![vec![1.0, 2.0, 3.0]], vec![vec![1.0, 3.0]]));
    assert_eq!(series.clone().forecast(2, 1).next()?.unwrap().0.sizes()?, [2, 1]);
    let new = read(text, |csv| csv.with_columns(table.columns()).drop_missing())?;
    assert_eq!(as_f64(&new.features().windows(3).collate().next()?.unwrap()), [1.0, 2.0, 3.0]);
    assert_fails(series.windows(4).next(), &["longest series without a gap has 3"]);
    assert_fails(read(text, options)?.features().windows(2).next(), &["at one time", "`Csv::group`"]);

    assert_eq!(all(&mut numbers(3).chain(numbers(2)).windows(2)), [[0, 1], [1, 2], [0, 1]]);
    assert_eq!(all(&mut numbers(4).grouped("abab".chars()).windows(2)), [[0, 2], [1, 3]]);
    assert_fails(numbers(9).shuffle(0).windows(2).next(), &["`windows` before `shuffle`"]);
    assert_fails(numbers(9).split(0.2, 0)?.0.windows(2).next(), &["`split_by_time`"]);
    assert_fails(stream(9).windows(2).next(), &["is a stream"]);
    assert_fails(numbers(9).windows(0).next(), &["at least 1"]);
    Ok(())
}

#[test]
fn times_are_ordered_as_instants() -> Result<()> {
    let times = [
        "2023-12-31",
        "2024-1-1 00:30+01:00",
        "2023-12-31T23:45:00Z",
        "2023-12-31 19:00:00.5-0500",
        "2024/02/09",
        "2024-10",
    ];
    let text: String = times.iter().enumerate().rev().map(|(at, time)| format!("{at},{time}\n")).collect();
    let table = read(&format!("x,when\n{text}"), |csv| csv.time("when"))?;
    assert_eq!(
        as_f64(&table.features().windows(6).collate().next()?.unwrap()),
        [0.0, 1.0, 2.0, 3.0, 4.0, 5.0]
    );
    for time in ["01/02/24", "2024-13-01", "2024-01-02 13:00 PM", "soon"] {
        assert_fails(
            read(&format!("x,when\n1,{time}\n"), |csv| csv.time("when")),
            &["line 2", "the year first"],
        );
    }
    let table = read("x,t\n1,1700000002\n2,1700000001\n3,1700000001\n4,1700000000\n", |csv| csv.time("t"))?;
    let (_, mut later) = table.ids().split_by_time(0.5)?;
    assert_eq!(all(&mut later), ["2", "3", "4"]);
    Ok(())
}

#[test]
fn no_row_is_in_windows_on_both_sides() -> Result<()> {
    let windows = || numbers(40).windows(4);
    assert_fails(windows().split(0.2, 0), &["share rows", "`split_by_time`"]);
    let (mut past, mut future) = windows().split_by_time(0.2)?;
    assert_eq!(
        (all(&mut past).pop().unwrap(), &all(&mut future)[0]),
        (vec![26, 27, 28, 29], &vec![30, 31, 32, 33])
    );
    assert_eq!(windows().folds(3, 0)?.iter().map(|(_, held)| held.size().unwrap()).sum::<usize>(), 37);

    let in_groups = numbers(40).grouped((0..40).map(|it| it % 4)).windows(4);
    let schemes = [
        windows().folds(3, 0)?,
        windows().folds_by_time(3)?,
        in_groups.clone().folds(2, 0)?,
        vec![in_groups.split_by_time(0.2)?],
    ];
    for (mut train, mut held) in schemes.into_iter().flatten() {
        let [train, held] = [&mut train, &mut held].map(|it| HashSet::<i64>::from_iter(all(it).concat()));
        assert!(train.is_disjoint(&held) && !train.is_empty() && !held.is_empty());
    }
    assert_fails(numbers(8).windows(6).split_by_time(0.4), &["share no row"]);

    let position = windows().folds(3, 0)?[0].0.position()?;
    assert_fails(windows().folds(3, 0)?[1].0.restore(&position), &["use the same data"]);
    Ok(())
}

/// Each window of a table's first feature.
pub fn windows_of(table: &Table, length: usize) -> Vec<Vec<f64>> {
    let first = |rows: &Vec<Tensor>| rows.iter().map(|row| as_f64(row)[0]).collect();
    all(&mut table.features().windows(length)).iter().map(first).collect()
}

/// 60 days of two shops, which sell the day's number.
fn sales() -> Result<Table> {
    let text: String = (0..120).map(|it| format!("{0},{1},{0}\n", it % 60, it / 60)).collect();
    read(&format!("day,shop,sold\n{text}"), |csv| {
        csv.label("sold").features(["sold"]).time("day").group("shop")
    })
}

#[test]
fn a_label_is_a_feature_only_of_earlier_rows() -> Result<()> {
    let (rows, mut model) = (sales()?.regression()?, Linear::new(1, 1));
    let loss = |model: &Linear, (x, y): &(Tensor, Tensor)| mse_loss(&model.call(x)?, y);
    let batches = rows.clone().split_by_time(0.2)?.0.batch(2).collate();
    let cause = ["`sold` is both the label and a feature", "`forecast"];
    assert_fails(evaluate(&mut model, &batches, loss), &cause);
    assert_fails(Trainer::new(&mut model, Sgd::new(0.1), batches, loss).fit(), &cause);
    assert_fails(rows.clone().next(), &cause);
    let classes = read("t,sold\n1,0\n", |csv| csv.label("sold").features(["sold"]).time("t"))?;
    assert_fails(classes.classification()?.next(), &cause);
    assert_fails(rows.clone().forecast(2, 0).next(), &cause);
    assert_eq!(Standardize::fit(&rows)?.num_features(), 1);
    assert_eq!(all(&mut rows.clone().windows(2)).len(), all(&mut rows.forecast(1, 1)).len());
    let apart = read("t,x,y\n1,2,3\n", |csv| csv.label("y").time("t"))?;
    assert_eq!(all(&mut apart.regression()?.forecast(1, 0)).len(), 1);
    Ok(())
}

#[test]
fn new_rows_keep_the_series_of_training() -> Result<()> {
    let text = "g,x\na,1\na,2\nb,3\nb,4\n";
    let train = read(text, |csv| csv.group("g"))?;
    let new = |text| read(text, |csv| csv.with_columns(train.columns()));
    assert_eq!(windows_of(&new(text)?, 2), [[1.0, 2.0], [3.0, 4.0]]);
    assert_eq!(rows(&new("g,x\n,1\n")?), rows(&new("x\n1\n")?));
    assert_fails(new("x\n1\n2\n")?.features().windows(2).next(), &["lacks `g`", "`group`"]);

    let (timed, text) = (sales()?, "date,shop,sold\n2,a,2\n1,a,1\n");
    let renamed = read(text, |csv| csv.with_columns(timed.columns()))?;
    assert_fails(renamed.features().windows(2).next(), &["lacks `day`", "`time`"]);
    assert_eq!(
        windows_of(&read(text, |csv| csv.with_columns(timed.columns()).time("date"))?, 2),
        [[1.0, 2.0]]
    );
    Ok(())
}

#[test]
fn no_window_spans_a_row_that_was_left_out() -> Result<()> {
    let expected = [[1.0, 2.0], [4.0, 5.0]];
    let timed = |csv: Csv| csv.time("t").drop_missing();
    for table in [
        read("t,x\n1,1\n2,2\n,3\n4,4\n5,5\n", timed)?,
        read("t,x\n5,5\n4,4\nNA,3\n2,2\n1,1\n", timed)?,
        read("t,g,x\n4,a,4\n1,a,1\n3,,3\n2,a,2\n5,a,5\n2,,9\n", |csv| timed(csv).group("g"))?,
        read("g,x\na,1\na,2\n,3\na,4\na,5\n", |csv| csv.group("g").drop_missing())?,
        read("x,u\n1,0\n2,0\n3,\n4,0\n5,0\n", Csv::drop_missing)?,
        read("x\n1\n2\n\"\"\n4\n5\n", Csv::drop_missing)?,
    ] {
        assert_eq!(windows_of(&table, 2), expected);
    }
    let unsorted = read("t,x\n1,1\n4,4\n,3\n2,2\n", timed)?;
    assert_fails(unsorted.features().windows(2).next(), &["line 4 has no time"]);
    Ok(())
}

#[test]
fn times_that_are_in_doubt_are_refused() -> Result<()> {
    let table = |times: &str| {
        let text: String = times.split(' ').zip(1..).map(|(time, x)| format!("{time},{x}\n")).collect();
        read(&format!("t,x\n{text}"), |csv| csv.time("t"))
    };
    for times in
        ["12.2023 01.2024", "2024.9 2024.10", "31012024 1022024", "12312023 01012024", "122023 012024"]
    {
        assert_fails(table(times), &["line 3, column 1", "as a date, but not as a number"]);
    }
    assert_fails(table("2024-01-01 20240102"), &["line 3", "line 2 has a date"]);
    for time in ["2024-02-30", "2023-02-29", "1900-02-29", "2024-04-31"] {
        assert_fails(table(time), &["a real date"]);
    }
    for times in [
        "20231231 20240101",
        "2024.25 2024.5",
        "2023.12 2024.01",
        "-2.5 -1",
        "2000-02-29 2024-02-29",
        "1700000000000000001 1700000000000000002",
        "2024-01-01T00:00:00.000000001 2024-01-01T00:00:00.000000002",
    ] {
        assert_eq!(windows_of(&table(times)?, 2), [[1.0, 2.0]], "{times}");
    }
    Ok(())
}

#[test]
fn position_does_not_stand_in_for_a_time_that_it_is_not() -> Result<()> {
    let by_group = || numbers(30).grouped((0..30).map(|it| it / 10));
    assert_fails(by_group().split_by_time(0.3), &["the last groups", "`Csv::time`"]);
    assert_fails(by_group().windows(2).folds_by_time(2), &["the last groups"]);

    let table = read("t,x\n3,3\n2,2\n1,1\n", |csv| csv.time("t"))?;
    assert_fails(table.ids().windows(2).zip(numbers(3).windows(2)).next(), &["`zip` before `windows`"]);
    let later = table.ids().split_by_time(0.3)?.1;
    assert_fails(later.zip(numbers(3).split_by_time(0.3)?.1).next(), &["`zip` before `split_by_time`"]);
    assert_eq!(all(&mut table.ids().windows(2).zip(table.features().windows(2)))[0].0, ["4", "3"]);

    let error = numbers(9).windows(2).filter(|_| true).split_by_time(0.3).unwrap_err().message();
    assert!(error.ends_with("call it before any filter"), "{error}");
    Ok(())
}

#[test]
fn a_forecast_trains_on_all_before_the_first_label_that_is_held_out() -> Result<()> {
    for ahead in [1, 3] {
        let forecast = sales()?.regression()?.forecast(28, ahead);
        for (mut train, mut held) in
            [vec![forecast.clone().split_by_time(0.2)?], forecast.folds_by_time(3)?].concat()
        {
            let days_read = all(&mut train).into_iter().flat_map(|(x, y)| [as_f64(&x), as_f64(&y)].concat());
            let labels = all(&mut held).into_iter().map(|(_, y)| as_f64(&y)[0]);
            assert_eq!(days_read.fold(0.0, f64::max) + 1.0, labels.fold(f64::MAX, f64::min));
        }
    }
    Ok(())
}

/// A series whose feature counts its rows.
fn series(times: impl IntoIterator<Item = String>, options: impl FnOnce(Csv) -> Csv) -> Result<Table> {
    let text: String = times.into_iter().zip(1..).map(|(time, x)| format!("{time},{x}\n")).collect();
    read(&format!("t,x\n{text}"), |csv| options(csv.time("t")))
}

/// The year, month and day of so many days, from Monday, 1 January 2024.
fn days(count: usize) -> impl Iterator<Item = [u32; 3]> {
    let months = |year: u32| [31, 28 + u32::from(year == 2024), 31, 30, 31, 30, 31, 31, 30, 31, 30, 31];
    let year =
        move |year| (1..).zip(months(year)).flat_map(move |(m, days)| (1..=days).map(move |d| [year, m, d]));
    (2024..2028).flat_map(year).take(count)
}

#[test]
fn no_window_spans_a_gap_in_time_unasked() -> Result<()> {
    let iso = |[y, m, d]: [u32; 3]| format!("{y}-{m}-{d}");
    let weekdays = |count| days(count).zip(0..).filter(|(_, at)| at % 7 < 5).map(|(day, _)| day);
    let months = || days(800).filter(|[.., day]| *day == 1);
    let hours = |day| (9..17).map(move |hour| format!("{} {hour}:30", iso(day)));
    let steady: [Vec<String>; 10] = [
        (0..30).map(|it| it.to_string()).collect(),
        (0..30).map(|it| (1_700_000_000_000_000_000_i64 + it).to_string()).collect(),
        days(70).map(iso).collect(),
        days(200).step_by(7).map(iso).collect(),
        weekdays(70).map(iso).collect(),
        weekdays(12).map(iso).collect(),
        weekdays(70).map(|[y, m, d]| format!("{y}{m:02}{d:02}")).collect(),
        weekdays(21).flat_map(hours).collect(),
        months().map(iso).collect(),
        months().map(|[y, m, _]| format!("{y}{m:02}")).collect(),
    ];
    for mut times in steady {
        assert_eq!(windows_of(&series(times.clone(), |csv| csv)?, 2).len(), times.len() - 1, "{times:?}");
        times.remove(2);
        let windows = |options: fn(Csv) -> Csv| series(times.clone(), options).map(|it| windows_of(&it, 2));
        let refused = series(times.clone(), |csv| csv)?.features();
        assert_fails(refused.clone().windows(2).next(), &["lines 3 and 4", "`max_gap(0)`", "`max_gap(1)`"]);
        assert_eq!(all(&mut refused.split_by_time(0.5)?.1).len(), times.len().div_ceil(2));
        let (cut, whole) = (windows(|csv| csv.max_gap(0))?, windows(|csv| csv.max_gap(1))?);
        assert_eq!((cut.len(), &cut[..2]), (times.len() - 2, &[vec![1.0, 2.0], vec![3.0, 4.0]][..]));
        assert_eq!(whole.len(), times.len() - 1);
    }
    let events = [0, 1, 4, 6, 15, 20, 51, 63].map(|it| it.to_string());
    assert_eq!(windows_of(&series(events, |csv| csv)?, 2).len(), 7);
    let paces = String::from_iter((1..9).map(|it| format!("a,{it},1\nb,{},2\n", 60 * it)));
    assert_eq!(windows_of(&read(&format!("g,t,x\n{paces}"), |csv| csv.group("g").time("t"))?, 2).len(), 14);
    Ok(())
}

#[test]
fn dates_that_are_typed_as_numbers_do_not_sort_wrongly() -> Result<()> {
    let wrong: [fn([u32; 3]) -> String; 6] = [
        |[y, m, d]| format!("{d:02}{m:02}{:02}", y % 100),
        |[y, m, d]| format!("{d}{m:02}{:02}", y % 100),
        |[y, m, d]| format!("{m:02}{d:02}{:02}", y % 100),
        |[y, m, d]| format!("{d:02}{m:02}{y}"),
        |[y, m, d]| format!("{d}{m:02}{y}.0"),
        |[y, m, d]| format!("{m}{d:02}{y}"),
    ];
    for (first, count, step) in [(340, 50, 1), (0, 800, 1), (0, 800, 7), (360, 10, 3)] {
        let dates = || days(first + count).skip(first).step_by(step);
        for format in wrong {
            assert_fails(
                series(dates().map(format), |csv| csv),
                &["as a date, but not as a number", "year first"],
            );
        }
        let right = series(dates().map(|[y, m, d]| format!("{}{m:02}{d:02}", y % 100)), |csv| csv)?;
        assert_eq!(windows_of(&right, 2).len(), dates().count() - 1);
    }
    for times in [
        Vec::from_iter((10_100..11_300).map(|it| it.to_string())),
        Vec::from_iter((0..36).map(|it| format!("{}{:02}01", 19 + it / 12, 1 + it % 12))),
        Vec::from_iter((0..36).map(|it| format!("{}{:02}", 2010 + it / 12, 1 + it % 12))),
        Vec::from_iter((1..30).map(|day| format!("{day:02}0124"))),
    ] {
        assert_eq!(windows_of(&series(times.clone(), |csv| csv)?, 2).len(), times.len() - 1);
    }
    Ok(())
}

#[test]
fn no_window_spans_ids_that_may_be_series() -> Result<()> {
    let text = "unit,x\na,1\na,2\nb,4\nb,5\n";
    let by_id = read(text, |csv| csv.id("unit"))?;
    assert_fails(by_id.features().windows(2).next(), &["several ids", "`Csv::group`"]);
    assert_eq!(all(&mut by_id.features().grouped("aabb".chars()).windows(2)).len(), 2);
    assert_eq!(windows_of(&read(text, |csv| csv.id("unit").group("unit"))?, 2), [[1.0, 2.0], [4.0, 5.0]]);
    assert_eq!(windows_of(&read(text, |csv| csv.ignore(["unit"]))?, 2).len(), 3);
    assert_eq!(windows_of(&read("id,x\na,1\nb,2\nb,3\nc,4\n", |csv| csv.id("id"))?, 2).len(), 3);
    Ok(())
}

#[test]
fn dates_with_the_year_last_are_read_as_their_column_shows() -> Result<()> {
    let order = |times: &str, options: fn(Csv) -> Csv| {
        let text: String = times.split(',').zip(1..).map(|(time, x)| format!("{time},{x}\n")).collect();
        let table = read(&format!("t,x\n{text}"), |csv| options(csv.time("t").max_gap(999)))?;
        Ok(windows_of(&table, 3).concat())
    };
    assert_eq!(order("02/01/2015,01/02/2015,1/31/2015", |csv| csv)?, [2.0, 3.0, 1.0]);
    assert_eq!(
        order("02.01.2015 00:00:00,01.02.2015 00:00:00,31.01.2015 00:10:00", |csv| csv)?,
        [1.0, 3.0, 2.0]
    );
    assert_eq!(
        order("1/31/2015 1:00 PM,1/31/2015 12:00 PM,1/31/2015 12:30:00 am", |csv| csv)?,
        [3.0, 2.0, 1.0]
    );
    let unclear = "02/01/2015,01/02/2015,03/01/2015";
    assert_fails(order(unclear, |csv| csv), &["line 2", "`day_first(true)`"]);
    assert_eq!(order(unclear, |csv| csv.day_first(true))?, [1.0, 3.0, 2.0]);
    assert_eq!(order(unclear, |csv| csv.day_first(false))?, [2.0, 1.0, 3.0]);
    assert_fails(order("13/01/2015,01/14/2015,01/01/2015", |csv| csv), &["line 3", "with the day first"]);
    Ok(())
}
