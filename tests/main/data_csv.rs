//! CSV files, as people save them.

use layers_core::data::Table;
use layers_core::prelude::*;

use crate::common::as_f64;
use crate::data_support::{all, assert_fails, gzip, write};

const CLEAN: &str = "length,größe,kind\n1.5,1200,café\n-0.25,3,tea\n2,4.5,café\n";

fn read_with(bytes: impl AsRef<[u8]>, options: impl Fn(Csv) -> Csv) -> Result<Table> {
    options(Csv::new(write(tempfile::tempdir()?.path(), "t.csv", bytes))).read()
}

fn read(bytes: impl AsRef<[u8]>) -> Result<Table> {
    read_with(bytes, |csv| csv.label("kind"))
}

fn features(table: &Table) -> Vec<Vec<f64>> {
    all(&mut table.features()).iter().map(as_f64).collect()
}

fn labels(table: &Table) -> Vec<i64> {
    all(&mut table.classification().unwrap()).into_iter().map(|(_, label)| label).collect()
}

#[test]
fn every_way_of_saving_gives_the_clean_result() {
    let utf16 = |text: &str, order: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(order).collect();
    let german = CLEAN.replace(',', ";").replace('.', ",");
    let texts = [
        CLEAN.to_string(),
        format!("\u{feff}{CLEAN}"),
        CLEAN.replace('\n', "\r\n"),
        CLEAN.replace('\n', "\r"),
        CLEAN.trim_end().into(),
        CLEAN.replace(',', ";"),
        CLEAN.replace(',', "\t"),
        CLEAN.replace(',', " | "),
        german.replace("1200", "1.200"),
        german.replace("1200", "1\u{a0}200,0").replace('-', "\u{2212}"),
        german.replace(';', "\t"),
        format!("sep=;\n{german}"),
        format!("Drinks, sorted by kind, 2024\n\n{german}"),
        CLEAN.replace("1.5", "\"1,5\"").replace("-0.25", "\"-0,25\"").replace("4.5", "\"4,5\""),
        CLEAN.replace("1200", "\"1,200\""),
        CLEAN.replace("1200", "1.2E+03"),
        CLEAN.replacen('é', "e\u{301}", 1),
        CLEAN.lines().map(|line| format!("Unnamed: 0,{line}\n")).collect(),
        format!("Drinks\n\n{CLEAN}"),
        format!("Drinks,,\nYear,2024,\nkind,,\n,,\n{CLEAN}"),
        CLEAN.replace('\n', "\n\n,,\n  \n"),
        CLEAN.replace('\n', ",,\n"),
        CLEAN.replace(',', " , ").replace("kind", " KIND\u{a0}"),
        CLEAN.replace(",café", ", \"café\""),
        CLEAN.lines().zip(["", "0", "1", "2"]).map(|(line, index)| format!("{index},{line}\n")).collect(),
    ];
    let encoded: [Vec<u8>; 3] = [
        utf16(&format!("\u{feff}{CLEAN}"), u16::to_le_bytes),
        utf16(&format!("\u{feff}{CLEAN}"), u16::to_be_bytes),
        gzip(CLEAN.as_bytes()),
    ];
    for bytes in texts.map(String::into_bytes).into_iter().chain(encoded) {
        let shown = bytes.escape_ascii();
        let table = read(&bytes).unwrap_or_else(|error| panic!("{shown}: {error}"));
        assert_eq!(table.feature_names(), ["length", "größe"], "{shown}");
        assert_eq!(table.classes().unwrap(), ["café", "tea"], "{shown}");
        assert_eq!(features(&table), [[1.5, 1200.0], [-0.25, 3.0], [2.0, 4.5]], "{shown}");
        assert_eq!(labels(&table), [0, 1, 0], "{shown}");
    }
}

#[test]
fn columns_are_chosen_by_name() -> Result<()> {
    let text = "id,note,a,b,kind\n7,\"two\nlines; \"\"quoted\"\"\",1,TRUE,x\n8,,2,false,y\n";
    let chosen = read_with(text, |csv| csv.label("kind").features(["B", "a"]))?;
    assert_eq!(features(&chosen), [[1.0, 1.0], [0.0, 2.0]]);
    let rest = read_with(text, |csv| csv.ignore(["id"]).ignore(["note", "kind"]))?;
    assert_eq!((features(&rest), rest.classes()), (vec![vec![1.0, 1.0], vec![2.0, 0.0]], None));
    assert_fails(rest.classification(), &["`label`"]);

    let tagged = read_with("tags;a;kind\n1,2,3,4;5;x\n", |csv| csv.label("kind").ignore(["tags"]))?;
    assert_eq!(features(&tagged), [[5.0]]);

    let bare = "5,3,x\n4,2,y\n";
    assert_eq!(features(&read_with(bare, |csv| csv.header(false).label("3"))?), [[5.0, 3.0], [4.0, 2.0]]);
    assert_fails(read_with(bare, |csv| csv.label("3")), &["line 1 looks like data", "header(false)"]);
    assert_eq!(read("2019,2020,kind\n4,2,y\n")?.feature_names(), ["2019", "2020"]);
    assert_eq!(read_with("0,1,2\n4,2,7\n", |csv| csv.label("2"))?.size(), 1);
    assert_eq!(
        features(&read_with("by,me\na b\n1 2\n", |csv| csv.delimiter(' ').skip_lines(1))?),
        [[1.0, 2.0]]
    );
    Ok(())
}

#[test]
fn labels_are_classes_or_quantities() -> Result<()> {
    let file =
        |labels: &str| labels.split(' ').fold("x,kind\n".to_string(), |text, it| text + "0," + it + "\n");
    for (column, classes, expected) in [
        ("b a A", vec!["A", "a", "b"], vec![2, 1, 0]),
        ("3 1.0 1", vec!["0", "1", "2", "3"], vec![3, 1, 1]),
        ("1 -1 10", vec!["-1", "1", "10"], vec![1, 0, 2]),
        ("2020 2019", vec!["2019", "2020"], vec![1, 0]),
        ("None Mild", vec!["Mild", "None"], vec![1, 0]),
        ("- +", vec!["+", "-"], vec![1, 0]),
    ] {
        let table = read(file(column))?;
        assert_eq!(table.classes().unwrap(), classes);
        assert_eq!(labels(&table), expected);
    }
    let listed = |column| read_with(file(column), |csv| csv.label("kind").with_classes(["dog", "cat"]));
    assert_eq!(labels(&listed("cat Dog")?), [1, 0]);
    assert_fails(listed("cat dogs"), &["line 3, column 2", "did you mean `dog`"]);

    let prices = read(file("2 0.5"))?;
    assert_eq!(prices.classes(), None);
    let (_, y) = all(&mut prices.regression()?.batch(2).collate()).remove(0);
    assert_eq!((y.sizes()?, y.to_vec::<f32>()?), (vec![2, 1], vec![2.0, 0.5]));
    assert_fails(prices.classification(), &["line 3 has the fraction 0.5", "`regression`"]);
    assert_eq!(read(file(&(0..60).map(|it| it.to_string()).collect::<Vec<_>>().join(" ")))?.classes(), None);
    assert_fails(read(file("a b"))?.regression(), &["line 2 has `a`"]);
    assert_fails(read(file("cat Cat")), &["line 3, column 2", "look like one class"]);
    assert_fails(read(file("<=50K >50K >50K.")), &["line 4", "look like one class"]);
    assert_fails(read(file("$5 $7.50")), &["line 2", "unit"]);
    assert_fails(read(file("0.5 1..5")), &["line 3, column 2", "`1..5` is text"]);
    assert_fails(read(file("1 NA")), &["line 3, column 2", "drop_missing"]);
    assert_fails(read(file("cat dog NA")), &["line 4, column 2", "drop_missing", "list the `classes`"]);
    let regions =
        read_with(file("NA EU ?"), |csv| csv.label("kind").with_classes(["EU", "NA"]).drop_missing())?;
    assert_eq!((labels(&regions), regions.dropped()), (vec![1, 0], 1));
    Ok(())
}

#[test]
fn missing_values_are_refused_filled_or_dropped() -> Result<()> {
    let text = "a,b,kind\n1,2,x\n3,,y\nNaN,6,x\n";
    assert_fails(read(text), &["t.csv: line 3, column 2 (`b`): the cell is empty", "fill_missing"]);
    let filled = read_with(text, |csv| csv.label("kind").fill_missing(-1.0))?;
    assert_eq!(features(&filled), [[1.0, 2.0], [3.0, -1.0], [-1.0, 6.0]]);
    let dropped = read_with(format!("{text}7,8,\n"), |csv| csv.label("kind").drop_missing())?;
    assert_eq!((features(&dropped), dropped.dropped()), (vec![vec![1.0, 2.0]], 3));
    Ok(())
}

#[test]
fn doubt_and_damage_are_located() -> Result<()> {
    for (text, parts) in [
        ("a;kind\n1.234;x\n", &["line 2, column 1", "1.234 or 1234", "decimal("][..]),
        ("a\tkind\n1,234\tx\n", &["line 2, column 1", "1234 or 1.234"]),
        ("a;kind\n1,5;x\n2.5;x\n", &["line 3, column 1", "decimal mark"]),
        ("a,kind\r\n\r\n1,x\r\n12 kg,x\r\n", &["line 4, column 1 (`a`)", "`12 kg`"]),
        ("a,kind\r1,x\rinf,x\r", &["line 3", "`inf`"]),
        ("a,kind\n1e39,x\n", &["too large"]),
        ("a,kind\n1,x\n1,5,x\n1,x\n", &["line 3: expected 2 cells, but it has 3"]),
        ("a,b,kind\n1,2,x\n1,x\n", &["line 3: expected 3 cells, but it has 2"]),
        ("a,kind\n1,x\n2,\n", &["line 3, column 2", "label is empty"]),
        ("a,kind\n1,\"x\n2,y\n3,y\n", &["line 2", "never closed"]),
        ("a,,kind\n1,2,x\n", &["line 2, column 2", "no name"]),
        ("a,kinds\n1,x\n", &["no column `kind`", "did you mean `kinds`"]),
        ("kind,a,kind\nx,1,x\n", &["columns 1 and 3"]),
        ("a,kind\n", &["no rows"]),
        ("\n\n", &["empty"]),
        ("PK\x03\x04", &["save it as CSV"]),
        ("ab\0\0cd", &["not text"]),
    ] {
        assert_fails(read(text), &[&["t.csv"], parts].concat());
    }
    assert_eq!(features(&read_with("a;b\n1.250;2\n", |csv| csv.decimal(','))?), [[1250.0, 2.0]]);
    assert_fails(read_with(CLEAN, |csv| csv.label("kind").features(["kind"])), &["both the label and"]);
    assert_fails(Csv::new("absent.csv").read(), &["cannot read absent.csv"]);
    assert_fails(Csv::new(env!("CARGO_MANIFEST_DIR")).read(), &["folder"]);
    Ok(())
}

#[test]
fn row_names_are_named_as_the_cause_and_then_read() -> Result<()> {
    let rows = "\"1\",1.5,\"x\"\n\"2\",2.5,\"y\"\n";
    let from_r = format!("\"a\",\"kind\"\n{rows}");
    assert_fails(read(&from_r), &["row names", "`row_names(true)`"]);
    assert_fails(read_with(&from_r, |csv| csv.ignore([""; 0])), &["row names", "`row_names(true)`"]);
    for header in ["\"a\",\"kind\"", "\"\",a,kind", "id,a,kind"] {
        let table = read_with(format!("{header}\n{rows}"), |csv| csv.label("kind").row_names(true))?;
        assert_eq!((features(&table), labels(&table)), (vec![vec![1.5], vec![2.5]], vec![0, 1]));
    }
    let spaced = read_with("a b\nr1 1 2\nr2 3 4\n", |csv| csv.delimiter(' ').row_names(true))?;
    assert_eq!(features(&spaced), [[1.0, 2.0], [3.0, 4.0]]);
    Ok(())
}

#[test]
fn a_missing_quantity_names_drop_missing() -> Result<()> {
    for (count, step) in [(3, 0.5), (3, 1.0), (70_000, 1.0)] {
        let rows: String = (0..count).map(|row| format!("1,{}\n", f64::from(row) * step)).collect();
        for text in [format!("a,y\n1,NaN\n{rows}"), format!("a,y\n{rows}1,NaN\n")] {
            assert_fails(
                read_with(&text, |csv| csv.label("y")).and_then(|it| it.regression()),
                &["`drop_missing()`"],
            );
            let table = read_with(&text, |csv| csv.label("y").drop_missing())?;
            assert_eq!(table.regression()?.size(), Some(count as usize));
        }
    }
    Ok(())
}
