//! From a table to predictions: categories, ids, and splits that do not leak.

use std::collections::HashSet;

use layers_core::data::{Pipeline, Table, write_csv};
use layers_core::prelude::*;

use crate::common::{as_f64, reloaded};
use crate::data_series::windows_of;
use crate::data_support::{all, assert_fails, numbers, sorted, write};

const TREES: &str =
    "tag,soil,age,kind\n007,sand,3,ash\nb,clay,,ash\n12345678901234567890,loam,5,elm\nd,clay,6,elm\n";

pub fn read(text: &str, options: impl FnOnce(Csv) -> Csv) -> Result<Table> {
    options(Csv::new(write(tempfile::tempdir()?.path(), "t.csv", text))).read()
}

fn trees() -> Result<Table> {
    read(TREES, |csv| csv.label("kind").id("tag").categorical(["soil"]).drop_missing())
}

pub fn rows(table: &Table) -> Vec<Vec<f64>> {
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
