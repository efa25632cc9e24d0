//! From a table to predictions: categories, ids, windows, and splits that do not leak.

use std::collections::HashSet;

use layers_core::data::{Pipeline, Table, write_csv};
use layers_core::prelude::*;

use crate::common::{as_f64, reloaded};
use crate::data_support::{all, assert_fails, numbers, sorted, stream, write};

const TREES: &str =
    "tag,soil,age,kind\n007,sand,3,ash\nb,clay,,ash\n12345678901234567890,loam,5,elm\nd,clay,6,elm\n";

fn read(text: &str, options: impl FnOnce(Csv) -> Csv) -> Result<Table> {
    options(Csv::new(write(tempfile::tempdir()?.path(), "t.csv", text))).read()
}

fn trees() -> Result<Table> {
    read(TREES, |csv| csv.label("kind").id("tag").categorical(["soil"]).drop_missing())
}

fn rows(table: &Table) -> Vec<Vec<f64>> {
    all(&mut table.features()).iter().map(as_f64).collect()
}

#[test]
fn categories_are_encoded_as_scikit_learn_does() -> Result<()> {
    let table = trees()?;
    assert_eq!(table.columns().input_names(), ["soil=clay", "soil=loam", "soil=sand", "age"]);
    assert_eq!(rows(&table), [[0.0, 0.0, 1.0, 3.0], [0.0, 1.0, 0.0, 5.0], [1.0, 0.0, 0.0, 6.0]]);
    let table = read("zip,x\n10,1\n9,2\n10,3\n", |csv| csv.ordinal(["zip"]))?;
    assert_eq!(rows(&table), [[1.0, 1.0], [0.0, 2.0], [1.0, 3.0]]);
    assert_eq!(table.columns().categories("zip").unwrap(), ["9", "10"]);

    let gaps = "soil,x\nNA,1\nnone,2\n,3\n";
    assert_eq!(read(gaps, |csv| csv.categorical(["soil"]))?.columns().width(), 4);
    assert_eq!(rows(&read(gaps, |csv| csv.categorical(["soil"]).drop_missing())?), [[1.0, 2.0]]);
    assert_fails(read(TREES, |csv| csv.label("kind").id("tag")), &["`sand`", "`categorical`"]);
    assert_fails(read("a\nclay\nClay\n", |csv| csv.categorical(["a"])), &["line 3", "spell them alike"]);
    assert_fails(read(TREES, |csv| csv.label("kind").categorical(["kind"])), &["is no feature"]);
    Ok(())
}

#[test]
fn new_rows_are_read_as_the_saved_model_says() -> Result<()> {
    let model = reloaded(&sequential![columns: trees()?.columns().clone(), fc: Linear::new(4, 2)])?;
    let columns = model.submodule::<Columns>("columns")?;
    assert_eq!(columns.classes().unwrap(), ["ash", "elm"]);
    let new = read("note;Age;soil;kind;tag\nhi;1,5;Sand;;x\n", |csv| csv.with_columns(columns))?;
    assert_eq!((rows(&new), all(&mut new.ids())), (vec![vec![0.0, 0.0, 1.0, 1.5]], vec!["x".into()]));
    assert_fails(model.call(&Tensor::zeros([1, 2])?), &["4 features", "with_columns"]);

    let unseen = "soil,age\npeat,1\n";
    assert_fails(read(unseen, |csv| csv.with_columns(columns)), &["line 2", "`peat`", "`allow_unseen()`"]);
    let new = read(unseen, |csv| csv.with_columns(columns).allow_unseen())?;
    assert_eq!((rows(&new), all(&mut new.ids())), (vec![vec![0.0, 0.0, 0.0, 1.0]], vec!["2".into()]));
    assert_fails(read("soil\nclay\n", |csv| csv.with_columns(columns)), &["no column `age`"]);
    assert_fails(read(unseen, |csv| csv.with_columns(columns).features(["age"])), &["settles the features"]);

    let coded = read("a,b\n1,5\n2,6\n", |csv| csv.ordinal(["a"]).fill_missing(9.0))?;
    let new = read("a,b\n2.0,\n7,1\n", |csv| csv.with_columns(coded.columns()).allow_unseen())?;
    assert_eq!(rows(&new), [[1.0, 9.0], [2.0, 1.0]]);
    Ok(())
}

#[test]
fn a_test_file_keeps_the_classes_and_categories_of_training() -> Result<()> {
    let (train, text) = (trees()?, "soil,age,kind\nloam,1,elm\n");
    let test = read(text, |csv| csv.with_columns(train.columns()).label("kind"))?;
    assert_eq!(all(&mut train.classification()?.chain(test.classification()?))[3].1, 1);
    let alone = read(text, |csv| csv.label("kind").categorical(["soil"]))?;
    assert_fails(train.features().chain(alone.features()).next(), &["soil=clay", "`with_columns`"]);
    let coded = |text| read(text, |csv| csv.ordinal(["a"])).map(|it| it.features());
    assert_fails(coded("a\nx\ny\n")?.chain(coded("a\ny\nz\n")?).next(), &["a=x"]);

    // Small whole numbers may be classes or quantities.
    let counts = read("x,y\n1,0\n2,1\n", |csv| csv.label("y"))?;
    let more = read("x,y\n1,7\n", |csv| csv.with_columns(counts.columns()).label("y"))?;
    assert_eq!(as_f64(&all(&mut more.regression()?)[0].1), [7.0]);
    assert_fails(more.classification(), &["line 2", "`7` is not one of the classes"]);
    Ok(())
}

#[test]
fn ids_and_targets_stay_with_their_rows() -> Result<()> {
    let table = trees()?;
    assert_eq!(all(&mut table.ids()), ["007", "12345678901234567890", "d"]);
    let mut older = table.features().zip(table.ids()).filter(|(x, _)| as_f64(x)[3] > 4.0).batch(9).collate();
    assert_eq!(all(&mut older)[0].1, ["12345678901234567890", "d"]);

    let table = read("p,x,q\n1,2,3\n4,,6\n7,8,9\n", |csv| csv.label("q").label("p").drop_missing())?;
    let targets = Vec::from_iter(all(&mut table.regression()?).iter().map(|(_, y)| as_f64(y)));
    assert_eq!(
        (targets, table.columns().labels()),
        (vec![vec![3.0, 1.0], vec![9.0, 7.0]], &["q".into(), "p".into()][..])
    );
    assert_eq!(all(&mut table.ids()), ["2", "4"]);
    Ok(())
}

#[test]
fn a_column_that_f32_cannot_hold_is_refused() -> Result<()> {
    for cells in [["1700000000", "1700000001"], ["2460000.01", "2460000.5"], ["9007199254740993"; 2]] {
        let text = format!("t,x\n{},1\n{},2\n", cells[0], cells[1]);
        assert_fails(read(&text, |csv| csv), &["column 1 (`t`)", "would round", "`allow_rounding`"]);
        assert_fails(read(&text, |csv| csv.label("t"))?.regression(), &["(`t`)", "would round"]);
        let rounded = read(&text, |csv| csv.allow_rounding(["t"]))?;
        assert_eq!(rows(&read(&text, |csv| csv.with_columns(rounded.columns()))?), rows(&rounded));
        assert_eq!(all(&mut read(&text, |csv| csv.id("t"))?.ids()), cells);
    }
    let harmless = "a,b,c,d\n1e30,0.1234567890123,0.30000000000000004,16777216\n1700000000,52.5,0.3,-3\n";
    assert_eq!(read(harmless, |csv| csv)?.size(), 2);
    Ok(())
}

#[test]
fn predictions_are_written_as_text_and_numbers() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("out.csv");
    let marked = write_csv(&path, [["=1+1", "-0.5"], ["a,\"b\"", "-1+A1"], [" @x", "'q"], ["+49", "1;=2"]])?;
    assert_eq!(marked, 5);
    let expected = "'=1+1,-0.5\n\"a,\"\"b\"\"\",'-1+A1\n' @x,''q\n'+49,\"1;=2\"\n";
    assert_eq!(std::fs::read_to_string(&path)?, expected);
    assert_fails(write_csv(&path, [vec![1, 2], vec![3]]), &["row 2 has 1 cells"]);
    assert_eq!(std::fs::read_to_string(&path)?, expected);
    Ok(())
}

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
fn folds_have_the_parts_of_scikit_learn() -> Result<()> {
    let parts = |folds: Vec<(Pipeline<i64>, Pipeline<i64>)>| -> Vec<_> {
        folds.into_iter().map(|(mut train, mut held)| (all(&mut train), all(&mut held))).collect()
    };
    // `TimeSeriesSplit(3)` of 9 samples.
    let expected = [(0..3, 3..5), (0..5, 5..7), (0..7, 7..9)].map(|(a, b)| (a.collect(), b.collect()));
    assert_eq!(parts(numbers(9).folds_by_time(3)?), expected);

    let folds = parts(numbers(11).folds(3, 0)?);
    assert_eq!(Vec::from_iter(folds.iter().map(|(_, held)| held.len())), [4, 4, 3]);
    assert_eq!(sorted(folds.iter().flat_map(|(_, held)| held.clone()).collect()), Vec::from_iter(0..11));
    assert!(folds.iter().all(|(train, held)| sorted([&train[..], held].concat()) == Vec::from_iter(0..11)));
    assert_eq!(folds, parts(numbers(11).folds(3, 0)?));
    assert_ne!(folds, parts(numbers(11).folds(3, 1)?));

    assert_fails(numbers(3).folds(4, 0), &["from 2 to 3 folds"]);
    assert_fails(numbers(3).folds_by_time(3), &["leave a part empty"]);
    assert_fails(numbers(9).shuffle(0).folds(2, 0), &["before `shuffle`"]);
    assert_fails(numbers(9).repeat(2).folds(2, 0), &["before `repeat`"]);
    assert_fails(numbers(9).split_by_time(f64::NAN), &["between 0 and 1"]);
    assert_fails(numbers(9).split_by_time(0.01), &["leave a part empty"]);
    Ok(())
}

#[test]
fn no_group_is_on_both_sides() -> Result<()> {
    let group = |sample: &i64| sample * sample % 23;
    let grouped = || numbers(90).grouped((0..90).map(|it| group(&it))).map(Ok);
    for seed in 0..8 {
        let mut parts = grouped().folds(4, seed)?;
        parts.extend([
            grouped().split(0.25, seed)?,
            numbers(90).zip(grouped()).map(|it| Ok(it.0)).split(0.25, seed)?,
        ]);
        for (mut train, mut held) in parts {
            let (train, held) = (all(&mut train), all(&mut held));
            assert!(
                HashSet::<i64>::from_iter(train.iter().map(group))
                    .is_disjoint(&held.iter().map(group).collect())
            );
            assert!(train.len() + held.len() == 90 && (15..=30).contains(&held.len()), "{}", held.len());
        }
    }
    assert_fails(grouped().folds(13, 0), &["too few groups"]);
    assert_fails(numbers(3).grouped(["a"; 3]).split(0.5, 0), &["too few groups"]);
    assert_fails(grouped().batch(2).split(0.5, 0), &["before `batch`"]);
    assert_fails(grouped().chain(numbers(3)).folds(2, 0), &["both sides of a `chain`"]);
    assert_fails(grouped().filter(|_| true).split(0.5, 0), &["before any filter"]);
    assert_fails(numbers(3).grouped(["a"]).next(), &["each of 3 samples"]);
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

#[test]
fn a_model_that_holds_its_columns_is_not_scored_on_data_that_means_something_else() -> Result<()> {
    let train = read("a,b,kind\n1,2,ash\n3,4,elm\n5,6,oak\n", |csv| csv.label("kind"))?;
    let mut model = sequential![train.columns().clone(), Linear::new(2, 3)];
    let mut score = |table: Table| {
        evaluate(&mut model, &table.classification()?.batch(2).collate(), |it, (x, y)| {
            cross_entropy(&it.call(x)?, y)
        })
    };
    let (fewer, swapped) = ("a,b,kind\n3,4,elm\n5,6,oak\n", "b,a,kind\n2,1,ash\n4,3,elm\n6,5,oak\n");
    assert_fails(score(read(fewer, |csv| csv.label("kind"))?), &["`ash` in the model", "with_classes"]);
    assert_fails(
        score(read(swapped, |csv| csv.label("kind"))?),
        &["the model has the columns", "with_columns"],
    );
    let mended = score(read(swapped, |csv| csv.with_columns(train.columns()).label("kind"))?)?;
    assert_eq!(mended["loss"], score(train.clone())?["loss"]);
    Ok(())
}

#[test]
fn a_label_past_the_limit_is_refused_at_its_line() {
    let text = format!("x,kind\n1,ash\n2,{}\n", "e".repeat(1025));
    assert_fails(read(&text, |csv| csv.label("kind")), &["line 3", "over 1024 bytes"]);
}

/// Each window of a table's first feature.
fn windows_of(table: &Table, length: usize) -> Vec<Vec<f64>> {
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
fn a_second_id_group_or_time_is_refused() -> Result<()> {
    let options: [fn(Csv, &'static str) -> Csv; 3] = [Csv::id, Csv::group, Csv::time];
    for option in options {
        let text = "a,b,x\n1,2,3\n";
        assert_fails(read(text, |csv| option(option(csv, "a"), "b")), &["takes one column", "`a` and `b`"]);
        assert_eq!(read(text, |csv| option(option(csv, "a"), "A"))?.feature_names(), ["b", "x"]);
    }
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
fn new_rows_keep_the_decimal_mark_and_the_gaps_of_training() -> Result<()> {
    let model = reloaded(&sequential![columns: read("x\tu\n1,5\t1.200\n", |csv| csv)?.columns().clone()])?;
    let columns = model.submodule::<Columns>("columns")?;
    let new = |text| read(text, |csv| csv.with_columns(columns));
    assert_eq!(rows(&new("x\tu\n2\t1.250\n")?), [[2.0, 1250.0]]);
    assert_eq!(rows(&new("x\tu\n2.5\t1.250\n")?), [[2.5, 1.25]]);
    assert_fails(new("x,u\n2,1.250\n"), &["1.25 or 1250"]);
    assert_fails(new("x,u\n2,\n"), &["`drop_missing()`, which you must repeat"]);

    let text = "z,x\nG,1\n,2\n";
    let (kept, dropped) =
        (read(text, |csv| csv.categorical(["z"]))?, read(text, |csv| csv.categorical(["z"]).drop_missing())?);
    assert_eq!(rows(&read(text, |csv| csv.with_columns(kept.columns()).drop_missing())?), rows(&kept));
    assert_eq!(rows(&read(text, |csv| csv.with_columns(dropped.columns()).drop_missing())?), rows(&dropped));
    assert_fails(read(text, |csv| csv.with_columns(dropped.columns())), &["line 3", "must repeat"]);

    let filled = read("x,u\n,1\n", |csv| csv.fill_missing(f32::NAN))?;
    let model = reloaded(&sequential![columns: filled.columns().clone()])?;
    let columns = model.submodule::<Columns>("columns")?;
    assert!(rows(&filled)[0][0].is_nan());
    assert!(rows(&read("x,u\n,1\n", |csv| csv.with_columns(columns))?)[0][0].is_nan());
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

#[test]
fn one_error_names_each_column_at_fault() -> Result<()> {
    let text = "name,town,day,age,pay,y\nAnn,,2024-01-31,1,,a\nBo,Lyon,2024-02-01,NA,2,\n";
    let parts = [
        "line 2, column 1 (`name`): expected a number, but found `Ann`; correct it, or name the column in `id`,",
        "likewise `town` (line 3 is `Lyon`)",
        "(`day`): expected a number, but found `2024-01-31`; correct it, or name the column in `time`,",
        "line 2, column 5 (`pay`): the cell is empty",
        "likewise `age` (line 3 is `NA`)",
        "(`y`): the label is empty",
    ];
    assert_fails(read(text, |csv| csv.label("y")), &parts);

    let names =
        |kinds: usize| format!("name\n{}", String::from_iter((0..40).map(|it| format!("n{}\n", it % kinds))));
    assert_fails(read(&names(39), |csv| csv.categorical(["name"])), &["(`name`)", "39 different", "`id`"]);
    assert_eq!(read(&names(30), |csv| csv.categorical(["name"]))?.columns().width(), 30);
    Ok(())
}

#[test]
fn a_model_that_holds_its_columns_does_not_predict_on_others() -> Result<()> {
    #[derive(Cell)]
    struct Holder {
        columns: Columns,
        fc: Linear,
    }
    impl Forward for Holder {
        fn forward(&self, x: &Tensor) -> Result<Tensor> {
            self.fc.call(x)
        }
    }
    let options = |csv: Csv| csv.categorical(["soil"]);
    let train = read("a,b,soil\n1,2,clay\n3,4,sand\n", options)?;
    let model = reloaded(&Holder { columns: train.columns().clone(), fc: Linear::new(4, 1) })?;
    let inputs = |table: Table| -> Result<_> {
        let batch = all(&mut table.features().batch(2).collate()).remove(0);
        let picked =
            batch.index_select(0, &Tensor::arange(1)?)?.to_dtype(DType::F64)?.to_dtype(DType::F32)?;
        let window = all(&mut table.features().windows(2).collate().batch(1).collate()).remove(0);
        Ok([all(&mut table.features()).remove(0), batch.select(0, 1)?, batch, picked, window])
    };
    let swapped = "b,a,soil\n2,1,clay\n4,3,sand\n";
    for text in [swapped, "a,b,soil\n1,2,loam\n3,4,sand\n"] {
        for x in inputs(read(text, options)?)? {
            assert_fails(model.call(&x), &["the model has the columns", "its input has", "`with_columns`"]);
            assert_fails(sequential![train.columns().clone()].call(&x), &["`with_columns`"]);
        }
    }
    let expected = inputs(train.clone())?.map(|x| as_f64(&model.call(&x).unwrap()));
    for table in [
        read(swapped, |csv| csv.with_columns(&model.columns))?,
        read("A,b,soil,note\n1,2,clay,x\n3,4,sand,y\n", |csv| options(csv).id("note"))?,
    ] {
        assert_eq!(inputs(table)?.map(|x| as_f64(&model.call(&x).unwrap())), expected);
    }
    let [.., by_hand, _, _] = inputs(read(swapped, options)?)?;
    let by_hand = by_hand.index_select(1, &Tensor::from_vec(vec![1_i64, 0, 2, 3], [4])?)?;
    assert_eq!(as_f64(&model.call(&by_hand)?), expected[2]);
    Ok(())
}

#[test]
fn weights_load_whatever_names_the_rows() -> Result<()> {
    let net = |text, options: fn(Csv) -> Csv| -> Result<_> {
        Ok(sequential![columns: read(text, options)?.columns().clone(), fc: Linear::new(2, 1)])
    };
    let bytes = net("tag,a,b\nx,1.5,2\n", |csv| csv.id("tag"))?.weights_to_bytes()?;
    let load = |mut net: Sequential| net.load_weights_from_bytes(&bytes, &LoadOptions::new());
    load(net("a;b\n1,5;2\n", |csv| csv)?)?;
    load(net("name,g,a,b\nx,y,1,2\n", |csv| csv.id("name").group("g"))?)?;
    assert_fails(load(net("tag,b,a\nx,1.5,2\n", |csv| csv.id("tag"))?), &["other columns"]);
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
fn no_id_is_on_both_sides_of_a_random_split() -> Result<()> {
    let text = String::from_iter((0..60).map(|it| format!("p{},{it},{it}\n", it % 20)));
    let table = read(&format!("who,t,x\n{text}"), |csv| csv.id("who").time("t"))?;
    let pairs = || table.features().zip(table.ids()).map(|(_, id)| Ok(id));
    for (mut train, mut held) in [pairs().folds(4, 0)?, vec![pairs().split(0.25, 1)?]].concat() {
        let (train, held) = (all(&mut train), all(&mut held));
        assert_eq!((train.len(), held.len()), (45, 15));
        assert!(held.iter().all(|id| !train.contains(id)));
    }
    assert_eq!(all(&mut table.ids().split_by_time(0.5)?.1).len(), 30);
    assert_eq!(windows_of(&table, 2).len(), 59);
    assert_fails(table.ids().windows(2).split(0.5, 0), &["share rows"]);
    assert_fails(
        read("who,x\na,1\na,2\n", |csv| csv.id("who"))?.ids().split(0.5, 0),
        &["too few different ids"],
    );
    let unnamed = read("who,x\n,1\n,2\n,3\n,4\n", |csv| csv.id("who"))?;
    assert_eq!(all(&mut unnamed.ids().split(0.5, 0)?.1).len(), 2);
    Ok(())
}

#[test]
fn a_validation_table_has_no_row_of_the_training_table() -> Result<()> {
    let train = read("tag,x,kind\n1,0.5,ash\n2,1.5,elm\n3,2,elm\n", |csv| csv.id("tag").label("kind"))?;
    let fit = |text| {
        let validation = read(text, |csv| csv.with_columns(train.columns()).label("kind"))?;
        let (mut model, batches) = (Linear::new(1, 2), train.classification()?.shuffle(0).batch(2).collate());
        Trainer::new(&mut model, Sgd::new(0.1), batches, |it, (x, y)| cross_entropy(&it.call(x)?, y))
            .validation(validation.classification()?.batch(2).collate())
            .fit()
            .map(drop)
    };
    assert_fails(fit("kind,x,tag\nelm,2.0,3\nash,7,4\n"), &["1 of the 2", "`3`", "remove them"]);
    fit("tag,x,kind\n4,2,elm\n5,7,ash\n")?;
    fit("tag,x,kind\n1,9,ash\n2,1.5,elm\n3,2,ash\n")?;
    fit("tag,x,kind\n1,0.5,ash\n2,1.5,elm\n3,2,elm\n")
}

#[test]
fn large_amounts_are_read_unless_their_steps_are_lost() -> Result<()> {
    let column =
        |step: i64, start: i64| String::from_iter((0..3000).map(|at| format!("{}\n", start + at * step)));
    for text in [column(100_003, 7), column(0, 20_000_001), "1\n16777217\n1411778724.5\n".into()] {
        read(&format!("price\n{text}"), |csv| csv)?;
        read(&format!("price\n{text}"), |csv| csv.label("price"))?.targets()?.next()?;
    }
    assert_fails(read(&format!("t\n{}", column(60, 1_700_000_000)), |csv| csv), &["would round"]);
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
fn a_file_of_labels_is_zipped_with_the_rows_of_its_ids() -> Result<()> {
    let inputs = read("id,x\na,1\nb,2\nc,3\n", |csv| csv.id("id"))?.features();
    let labels = |text| read(text, |csv| csv.id("id").label("y"));
    let (same, other) = (labels("id,y\na,0\nb,2\nc,1\n")?, labels("id,y\na,0\nc,1\nb,2\n")?);
    let pairs = all(&mut inputs.clone().zip(same.labels()?));
    assert_eq!(Vec::from_iter(pairs.iter().map(|(x, y)| (as_f64(x)[0], *y))), [(1.0, 0), (2.0, 2), (3.0, 1)]);
    assert_eq!(as_f64(&all(&mut same.targets()?)[1]), [2.0]);
    assert_fails(same.classification()?.next(), &["`labels()` or `targets()`"]);
    assert_fails(
        inputs.clone().zip(other.labels()?).next(),
        &["the id `b` the row of `c`", "`zip_unrelated`"],
    );
    assert_fails(inputs.clone().batch(2).zip(other.labels()?.batch(2)).next(), &["the id `b`"]);
    assert_eq!(all(&mut inputs.clone().zip_unrelated(other.labels()?)).len(), 3);
    assert_eq!(all(&mut inputs.zip(labels("id,y\np,0\nq,1\na,2\n")?.labels()?)).len(), 3);
    Ok(())
}

#[test]
fn a_quoted_blank_in_one_column_is_a_missing_value() -> Result<()> {
    let text = "x\n1\n\"\"\n\n3\n\"\"\n";
    assert_fails(read(text, |csv| csv), &["line 3", "the cell is empty"]);
    assert_eq!(rows(&read(text, |csv| csv.fill_missing(9.0))?), [[1.0], [9.0], [3.0], [9.0]]);
    assert_eq!(read(text, Csv::drop_missing)?.dropped(), 2);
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

#[test]
fn a_filter_in_the_wrong_place_is_told_the_whole_order() -> Result<()> {
    let order = ["`split` first, then `shuffle`, and then `filter` on each part"];
    let is_even = |it: &i64| it % 2 == 0;
    assert_fails(numbers(20).filter(is_even).split(0.2, 0)?.0.shuffle(0).next(), &order);
    assert_fails(numbers(20).shuffle(0).filter(is_even).split(0.2, 0), &order);
    let (train, held) = numbers(20).split(0.2, 0)?;
    assert_eq!(all(&mut train.shuffle(0).filter(is_even).chain(held.filter(is_even))).len(), 10);
    Ok(())
}

fn fit_classes(
    model: &mut Sequential,
    train: Pipeline<(Tensor, i64)>,
    held: Option<Pipeline<(Tensor, i64)>>,
) -> Result<()> {
    let trainer = Trainer::new(model, Sgd::new(0.1), train.batch(4).collate(), |it, (x, y)| {
        cross_entropy(&it.call(x)?, y)
    });
    held.into_iter()
        .fold(trainer, |trainer, held| trainer.validation(held.batch(4).collate()))
        .quiet(true)
        .fit()
        .map(drop)
}

#[test]
fn training_data_must_mean_what_the_model_holds() -> Result<()> {
    let labelled = |text| read(text, |csv| csv.label("y").fill_missing(-1.0));
    let old = labelled("x,y\n1,cat\n2,dog\n3,fox\n")?;
    let mut model = sequential![old.columns().clone(), Linear::new(1, 3)];
    let (text, before) = ("x,y\n2,dog\n3,fox\n", model.weights_to_bytes()?);
    assert_fails(fit_classes(&mut model, labelled(text)?.classification()?, None), &["`with_classes`"]);
    assert_eq!(model.weights_to_bytes()?, before);
    fit_classes(
        &mut model,
        read(text, |csv| csv.with_columns(old.columns()).label("y"))?.classification()?,
        None,
    )?;

    let otherwise = read("x,y\n,cat\n", |csv| csv.label("y").fill_missing(0.0))?;
    assert_fails(model.call(&all(&mut otherwise.features())[0]), &["as -1", "as 0"]);
    assert_fails(labelled("x,y\n1,1\n2,0\n3,True\n4,False\n"), &["`True` and `1` look like one class"]);
    Ok(())
}

#[test]
fn pretraining_may_see_held_out_rows_but_not_their_labels() -> Result<()> {
    let text = String::from_iter((0..20).map(|it| format!("{it}.5,{}\n", it % 2)));
    let table = read(&format!("x,y\n{text}"), |csv| csv.label("y"))?;
    let (train, held) = table.classification()?.split(0.5, 1)?;
    let mut model = sequential![Linear::new(1, 2)];
    let unlabelled = table.features().split(0.1, 0)?.0.batch(4).collate();
    Trainer::new(&mut model, Sgd::new(1e-3), unlabelled, |it, x| it.call(x)?.square()?.mean(..))
        .quiet(true)
        .fit()?;
    fit_classes(&mut model, train.clone(), Some(held.clone()))?;
    fit_classes(&mut model, table.classification()?, None)?;
    assert_fails(fit_classes(&mut model, train, Some(held)), &["an earlier `fit`", "not split"]);
    Ok(())
}
