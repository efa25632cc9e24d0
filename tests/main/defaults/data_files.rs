//! Files of data, and what their columns and classes mean.

use layers_core::data::Table;
use layers_core::prelude::*;

use crate::common::as_f64;
use crate::data_support::{all, assert_fails, fixture, idx_file, write};

type Labelled = Pipeline<(Tensor, i64)>;

pub(super) fn read_with(bytes: impl AsRef<[u8]>, options: impl Fn(Csv) -> Csv) -> Result<Table> {
    options(Csv::new(write(tempfile::tempdir()?.path(), "t.csv", bytes))).read()
}

fn read(bytes: impl AsRef<[u8]>) -> Result<Table> {
    read_with(bytes, |csv| csv.label("kind"))
}

/// A file with a row for each of the words in `labels`.
fn file(labels: &str) -> String {
    labels.split(' ').fold("a,b,kind\n".to_string(), |text, label| text + "1,2," + label + "\n")
}

fn labelled(text: &str) -> Labelled {
    read(text).unwrap().classification().unwrap()
}

fn labels(mut data: Labelled) -> Vec<i64> {
    all(&mut data).into_iter().map(|(_, label)| label).collect()
}

/// Trains for an epoch on any samples, which only the trainer's checks can refuse.
fn fit<L: layers_core::data::Collate<Batch = Tensor>>(
    training: Pipeline<(Tensor, L)>,
    validation: Pipeline<(Tensor, L)>,
) -> Result<()> {
    let mut model = Linear::new(1, 1);
    let loss = |model: &Linear, _: &(Tensor, Tensor)| model.call(&Tensor::ones([1, 1])?)?.sum(..);
    let training = training.shuffle(0).batch(2).collate().workers(1);
    let trainer = Trainer::new(&mut model, Sgd::new(0.1), training, loss);
    trainer.validation(validation.batch(2).collate()).quiet(true).fit().map(drop)
}

#[test]
fn validation_labels_mean_what_the_training_labels_do() -> Result<()> {
    let (training, lacking) = (|| labelled(&file("ant bee cat")), || labelled(&file("bee cat")));
    let shifted = ["label 0 is `ant` in the training data", "`bee` in the validation data", "with_classes"];
    let scaled = |data: Labelled| data.map(|(x, y)| Ok(((x * 2)?, y)));
    let one_hot = |data: Labelled| data.map(|(x, y)| Ok((x, [y == 0, y == 1, y == 2])));
    assert_fails(fit(training(), lacking()), &shifted);
    assert_fails(fit(scaled(training()), scaled(lacking())), &shifted);
    assert_fails(fit(scaled(training()), Pipeline::new(lacking().filter(|_| true).repeat(2))), &shifted);
    assert_fails(fit(one_hot(training()), one_hot(lacking())), &shifted);
    for (training, validation) in [("a b", "a c"), ("A a", "a"), ("-1 0 1", "0 1"), ("-1 1 5", "5")] {
        assert_fails(fit(labelled(&file(training)), labelled(&file(validation))), &["with_classes"]);
    }

    let listed = read_with(file("bee cat"), |csv| csv.label("kind").with_classes(["ant", "bee", "cat"]))?;
    fit(training(), listed.classification()?)?;
    for (training, validation) in
        [("0 1 2", "2 1"), ("0 1", "3"), ("-1 1", "1"), ("ant bee cat", "Ant Bee"), ("ant bee", "0 1")]
    {
        fit(labelled(&file(training)), labelled(&file(validation)))?;
    }
    fit(training(), lacking().map(|(x, y)| Ok((x, y + 1))))?;
    let unlabelled = |data: Labelled| data.map(|(x, _)| Ok((x.clone(), x)));
    fit(unlabelled(training()), unlabelled(lacking()))
}

#[test]
fn a_validation_folder_that_lacks_a_class_is_refused() -> Result<()> {
    let root = tempfile::tempdir()?;
    for name in ["train/ant", "train/bee", "train/cat", "val/bee", "val/cat"] {
        write(root.path(), &format!("{name}/1.png"), std::fs::read(fixture("images/rgb.png"))?);
    }
    let (training, validation) =
        (ImageFolder::open(root.path().join("train"))?, ImageFolder::open(root.path().join("val"))?);
    let flipped = training.clone().transform(ImageTransform::new().random_horizontal_flip(0.5), 0);
    assert_fails(fit(flipped.clone(), Pipeline::new(validation.clone())), &["`ant`", "with_classes"]);
    assert_fails(training.clone().chain(validation.clone()).next(), &["`chain`", "with_classes"]);
    fit(flipped, Pipeline::new(validation.with_classes(training.classes())?))
}

#[test]
fn validation_columns_are_the_training_columns() -> Result<()> {
    let training = || labelled("a,b,kind\n1,2,0\n");
    for other in ["b,a,kind\n2,1,0\n", "a,c,kind\n1,2,0\n", "a,kind\n1,0\n", "a,b,c,kind\n1,2,3,0\n"] {
        assert_fails(fit(training(), labelled(other)), &["the validation data has", "`features`"]);
        assert_fails(fit(read(file("1"))?.regression()?, read(other)?.regression()?), &["`features`"]);
        assert_fails(read(file("1"))?.features().chain(read(other)?.features()).next(), &["`features`"]);
    }
    fit(training(), labelled("kind,A, b\n0,1,2\n"))?;
    fit(
        training(),
        read_with("b,a,kind\n2,1,0\n", |csv| csv.label("kind").features(["a", "b"]))?.classification()?,
    )?;
    fit(training(), read_with("1,2,0\n", |csv| csv.header(false).label("3"))?.classification()?)
}

#[test]
fn a_chain_mixes_no_labels() {
    let data = |labels| labelled(&file(labels));
    assert_fails(data("ant bee").chain(data("cat dog")).next(), &["`ant`", "`cat`", "with_classes"]);
    assert_fails(data("a").chain(data("a b")).chain(data("a c")).next(), &["`b`", "`c`"]);
    assert_eq!(labels(data("0 2").chain(data("1"))), [0, 2, 1]);
    assert_eq!(labels(data("ant bee").chain(data("cat dog").map(|(x, y)| Ok((x, y + 2))))), [0, 1, 2, 3]);
    let inputs = |labels| data(labels).map(|(x, _)| Ok(x));
    assert_eq!(all(&mut inputs("ant").chain(inputs("bee"))).len(), 2);
}

#[test]
fn a_position_refuses_a_file_with_other_content() -> Result<()> {
    fn check<D: Dataset>(open: impl Fn(u8) -> Result<D>) -> Result<()> {
        let mut data = open(0)?;
        data.next()?;
        let saved = data.position()?;
        assert_fails(open(1)?.restore(&saved), &["other values"]);
        open(0)?.restore(&saved)
    }
    let folder = tempfile::tempdir()?;
    let root = folder.path();
    let changed = |name: &str, to: &str, by: u8| {
        let mut bytes = std::fs::read(fixture(name)).unwrap();
        *bytes.last_mut().unwrap() ^= by;
        write(root, to, bytes)
    };
    check(|by| Npy::open(changed("fortran.npy", "x.npy", by)))?;
    check(|by| {
        changed("images/rgb.bmp", "images/cat/1.bmp", by);
        ImageFolder::open(root.join("images"))
    })?;
    check(|by| {
        let images = write(root, "pixels", idx_file(8, &[2, 1, 1], &[1, by]));
        Idx::open(images, write(root, "labels", idx_file(8, &[2], &[0, 1])))
    })?;
    check(|by| read(file(["x y x", "y x y"][usize::from(by)]))?.classification())
}

#[test]
fn each_label_is_a_target_and_options_add_up() -> Result<()> {
    let text = "hour,load,day,temp\n1,20,2,0.5\n3,,4,1\n,30,5,2\n";
    let table = read_with(text, |csv| csv.label("temp").label("load").drop_missing())?;
    assert_eq!(table.feature_names(), ["hour", "day"]);
    let (x, y) = all(&mut table.regression()?).remove(0);
    assert_eq!((as_f64(&x), as_f64(&y)), (vec![1.0, 2.0], vec![0.5, 20.0]));
    assert_fails(table.classification(), &["`label` named 2", "`regression`"]);

    let options = |csv: Csv| csv.label("load").features(["day"]).features(["hour"]);
    let table = read_with(text, |csv| options(csv).fill_missing(-1.0).drop_missing())?;
    assert_eq!(all(&mut table.features()).iter().map(as_f64).collect::<Vec<_>>(), [[2.0, 1.0], [5.0, -1.0]]);
    Ok(())
}

#[test]
fn labels_that_differ_are_not_one_class() -> Result<()> {
    for digits in [17, 20, 45] {
        let [a, b, c] = [1, 2, 3].map(|last| format!("{}{last}", "7".repeat(digits - 1)));
        let table = read(file(&format!("{b} {a} {c} {a}")))?;
        assert_eq!(table.classes().unwrap(), [a.clone(), b.clone(), c]);
        assert_eq!(labels(table.classification()?), [1, 0, 2, 0]);
        assert_fails(read_with(file(&b), |csv| csv.label("kind").with_classes([&a])), &["not one of"]);
    }
    assert_fails(read(file("01 1 001"))?.classification(), &["`1` in line 3 and `01`", "with_classes"]);
    let listed = |labels| read_with(file(labels), |csv| csv.label("kind").with_classes(["1", "01", "001"]));
    assert_eq!(labels(listed("01 1 001")?.classification()?), [1, 0, 2]);
    assert_fails(listed("0001"), &["not one of"]);
    assert_eq!(labels(labelled(&file("02 01 10"))), [2, 1, 10]);
    assert_eq!(all(&mut read(file("01 1"))?.regression()?).len(), 2);
    Ok(())
}

#[test]
fn a_failed_formula_is_no_class() -> Result<()> {
    for failure in ["#DIV/0!", "#NAME?", "#WERT!", "#ЗНАЧ!", "#NV", "#####", "Err:502"] {
        for labels in ["0 1 _ 2 _", "ant bee _ cat", "0.5 1 _"] {
            assert_fails(read(file(&labels.replace('_', failure))), &["line 4, column 3", failure]);
        }
    }
    assert_fails(read(file("0 1 inf 2")), &["line 4, column 3", "text among numbers", "with_classes"]);
    assert_fails(read(file("0.5 NaN")), &["line 3", "drop_missing"]);
    assert_eq!(read(file("1 2 3+ 3+"))?.classes().unwrap(), ["1", "2", "3+"]);
    assert_eq!(read(file("#1 #FFF #wow!"))?.classes().unwrap().len(), 3);
    Ok(())
}

#[test]
fn a_row_called_total_is_a_sample() -> Result<()> {
    for text in ["a,kind\n1,x\n2,y\n3,Total\n", "kind,a\nx,1\ny,2\nTotal,3\n"] {
        assert_eq!(read(text)?.classes().unwrap(), ["Total", "x", "y"]);
    }
    Ok(())
}

#[test]
fn an_encoding_is_marked_or_named() -> Result<()> {
    let named = |bytes: &[u8], name| read_with(bytes, |csv| csv.label("kind").encoding(name));
    let (cyrillic, text) = (b"a,kind\n1,\xea\xee\xf2\n2,\xef\xb8\xf1\n", "a,kind\n1,кот\n2,пёс\n");
    let utf16 = |text: &str| text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
    let marked = format!("\u{feff}{text}");
    for (bytes, name) in [
        (&cyrillic[..], "windows-1251"),
        (&utf16(text), "UTF-16LE"),
        (text.as_bytes(), "utf8"),
        (marked.as_bytes(), "windows-1251"),
        (&utf16(&marked), "windows-1251"),
    ] {
        assert_eq!(named(bytes, name)?.classes().unwrap(), ["кот", "пёс"], "{name}");
    }
    let mend = "`encoding(\"windows-1252\")`";
    assert_fails(read(cyrillic), &["t.csv: line 2", "not UTF-8", mend]);
    assert_fails(
        read([file(&"x ".repeat(300)).trim_end().as_bytes(), b"\xe9"].concat()),
        &["line 302", mend],
    );
    assert_fails(read(utf16(text)), &["UTF-16", mend]);
    assert_fails(named(b"a,kind\n1,\x81 x\n", "shift_jis"), &["line 2", "not Shift_JIS"]);
    assert_fails(named(cyrillic, "cyrilic"), &["`cyrilic`", "windows-1252"]);
    Ok(())
}

#[test]
fn a_row_has_a_line_and_a_limit() {
    for end in ["\n", "\r\n", "\r"] {
        let text = "by \"me\nnote,a,kind\n\n\"two\n\nlines\",1,x\n\n\n,?,y".replace('\n', end);
        assert_fails(
            read_with(text, |csv| csv.label("kind").ignore(["note"]).skip_lines(1)),
            &["line 9, column 2"],
        );
    }
    let endless = format!("a,kind\n1,\"{}", "x".repeat(17 << 20));
    assert_fails(read_with(endless, |csv| csv.delimiter(',')), &["line 2", "16 MiB"]);
}

#[test]
fn a_doubtful_layout_names_its_option() -> Result<()> {
    let names = |text: &str, delimiter| {
        read_with(text, |csv| csv.delimiter(delimiter)).map(|it| it.feature_names().to_vec())
    };
    for (text, delimiter, expected) in
        [("a b\n10 200\n30 400\n", ' ', &["a", "b"][..]), ("temp\n21,5\n22,7\n", ';', &["temp"])]
    {
        assert_fails(read_with(text, |csv| csv), &["`delimiter"]);
        assert_eq!(names(text, delimiter)?, expected);
    }
    assert_eq!(names(",Unnamed: 0.1,Unnamed: 0,a\n0,0,0,1.5\n", ',')?, ["a"]);
    Ok(())
}

#[test]
fn a_first_column_of_quantities_is_no_index() -> Result<()> {
    let text = ",b,kind\n1.5,2,x\n-3.7,4,y\n1.5,3,x\n";
    assert_fails(read(text), &["line 2, column 1", "name it", "`row_names(true)`"]);
    assert_eq!(read_with(text, |csv| csv.label("kind").row_names(true))?.feature_names(), ["b"]);
    assert_eq!(read(",b,kind\n7,2,x\n2024-01-02,4,y\n7,3,x\n")?.feature_names(), ["b"]);
    Ok(())
}

#[test]
fn a_row_of_empty_cells_is_filled_unless_it_trails() -> Result<()> {
    for text in ["a,b\n1,2\n,\n\n3,4\n,\n,\n", "a,b\n1,2\nNA,NA\n3,4\n", "a\n1\n\"\"\n3\n"] {
        let rows = all(&mut read_with(text, |csv| csv.fill_missing(9.0))?.features());
        assert_eq!(Vec::from_iter(rows.iter().map(|it| as_f64(it)[0])), [1.0, 9.0, 3.0], "{text}");
    }
    Ok(())
}

#[test]
fn a_column_that_is_left_out_still_shows_a_decimal_comma() -> Result<()> {
    let first = |text: &str| read_with(text, |csv| csv.ignore(["b"]));
    assert_fails(first("a\tb\n1.234\t0,5\n2.500\t1,5\n"), &["could be 1.234 or 1234"]);
    assert_eq!(as_f64(&all(&mut first("a\tb\n1.250\tx,y\n")?.features())[0]), [1.25]);
    Ok(())
}

#[test]
fn a_header_that_comes_again_is_no_sample() {
    let joined = "soil,kind\nclay,x\nclay,y\n".repeat(2);
    assert_fails(
        read_with(joined, |csv| csv.label("kind").categorical(["soil"])),
        &["line 4 repeats the header"],
    );
}

#[test]
fn a_few_cells_do_not_decide_what_all_the_others_mean() -> Result<()> {
    let of = |last: &str| format!("lat,rooms\n{}50.110,{last}\n", "48.137,2\n".repeat(50));
    assert_fails(read_with(of("\"3,5\""), |csv| csv), &["could be 48.137 or 48137"]);
    assert_fails(read_with(of("\"1,2\""), |csv| csv.label("rooms")), &["could be 48.137 or 48137"]);
    let german = read_with(format!("a,b\n{}", "48.137,\"3,5\"\n".repeat(50)), |csv| csv)?;
    assert_eq!(all(&mut german.features())[0].to_vec::<f32>()?, [48137.0, 3.5]);
    Ok(())
}

#[test]
fn names_and_times_that_could_mean_two_things_are_refused() {
    assert_fails(
        read_with("x,g\n0,aB3\n1,Ab3\n", |csv| csv.group("g")),
        &["look like one group", "`grouped`"],
    );
    let times = "t,x\n2024-01-01 10:00,0\n2024-01-01 11:00+05:00,1\n";
    assert_fails(read_with(times, |csv| csv.time("t")), &["only one has a time zone", "in one way"]);
    assert_fails(
        read_with("x,y\n0,K\n1,Na\n", |csv| csv.label("y").drop_missing()),
        &["`Na`", "with_classes"],
    );
    let quotes = "x\tnote\ty\n0\t\"\t1\n1\tok\t0\n2\t\"\t1\n3\tok\t0\n";
    assert_fails(read_with(quotes, |csv| csv.ignore(["note"])), &["line 2", "the next 2 lines"]);
}

#[test]
fn a_missing_value_leaves_numbers_in_their_order() -> Result<()> {
    let ranks = read_with("rank,x\n10,0\n,0\n2,0\n1,0\n", |csv| csv.ordinal(["rank"]))?;
    let codes = ranks.features().epoch().map(|it| it?.select(0, 0)?.item()).collect::<Result<Vec<f32>>>()?;
    assert_eq!(codes, [2.0, 3.0, 1.0, 0.0]);
    Ok(())
}

#[test]
fn a_scale_is_not_fitted_on_the_first_of_each_list() -> Result<()> {
    let rows = InMemory::new(Tensor::arange(40)?.to_dtype(DType::F32)?.reshape([20, 2])?.unbind(0)?);
    assert_fails(Standardize::fit(&rows.clone().windows(6)), &["`windows`", "`collate()`"]);
    assert_fails(Standardize::fit(&rows.clone().batch(4)), &["`batch`", "`collate()`"]);
    assert_eq!(Standardize::fit(&rows.windows(6).collate())?.mean().tensor()?.to_vec::<f32>()?, [19.0, 20.0]);
    Ok(())
}

#[test]
fn an_id_stays_together_across_chained_tables() -> Result<()> {
    let visit = |at: i32| {
        let text = (0..20).fold("who,x\n".to_owned(), |text, who| format!("{text}p{who},{at}\n"));
        read_with(text, |csv| csv.id("who")).map(|it| it.ids())
    };
    let (mut rest, mut held) = visit(1)?.chain(visit(2)?).split(0.3, 0)?;
    let (rest, held) = (all(&mut rest), all(&mut held));
    assert!(held.len() == 12 && !held.iter().any(|it| rest.contains(it)), "{held:?}");
    Ok(())
}

#[test]
fn a_later_file_may_spell_a_missing_category_in_another_way() -> Result<()> {
    let first = read_with("soil,x\nclay,1\n,2\n", |csv| csv.categorical(["soil"]))?;
    let later = read_with("soil,x\nNA,2\n", |csv| csv.with_columns(first.columns()))?;
    assert_eq!(as_f64(&all(&mut later.features())[0]), as_f64(&all(&mut first.features())[1]));
    Ok(())
}

#[test]
fn rows_without_a_header_must_have_their_columns_in_place() -> Result<()> {
    for (label, is_last) in [("1", false), ("3", true)] {
        let first = read_with("0,1,0\n1,2,1\n", |csv| csv.header(false).label(label))?;
        let later = |text| read_with(text, |csv| csv.header(false).with_columns(first.columns())).map(drop);
        later("0,5,0\n")?;
        assert_fails(later("7,0,5,0\n"), &["4 columns where the earlier file had 3"]);
        assert_eq!(later("5,0\n").is_ok(), is_last);
    }
    Ok(())
}

#[test]
fn tables_that_dropped_other_rows_are_not_zipped() -> Result<()> {
    let rows = |text| read_with(text, Csv::drop_missing).map(|it| it.features());
    assert_fails(rows("a\n1\nNA\n3\n")?.zip(rows("b\n1\n2\nNA\n")?).next(), &["left out other rows"]);
    rows("a\n1\nNA\n3\n")?.zip(rows("b\n1\nNA\n3\n")?).next().map(drop)
}

#[test]
fn a_table_that_names_the_images_must_have_their_order() -> Result<()> {
    let folder = tempfile::tempdir()?;
    std::fs::create_dir(folder.path().join("all"))?;
    for name in ["1.png", "10.png", "2.png"] {
        layers_core::data::write_image(&Tensor::zeros([3, 1, 1])?, folder.path().join("all").join(name))?;
    }
    let pair = |names: &str| {
        let table = read_with(format!("file,y\n{}", names.replace(' ', ".png,1\n")), |csv| {
            csv.id("file").label("y")
        })?;
        ImageFolder::open(folder.path())?.zip(table.targets()?).next().map(drop)
    };
    assert_fails(pair("1 2 10 "), &["the id `10.png` the row of `2.png`"]);
    pair("1 10 2 ")
}

#[test]
fn new_rows_are_read_by_the_earlier_files_columns_alone() -> Result<()> {
    let twice = read_with("temp,wind,temp\n1,2,3\n", |csv| csv)?;
    assert_fails(
        read_with("temp,wind\n7,0\n", |csv| csv.with_columns(twice.columns())),
        &["`temp` would stand for two"],
    );
    let bare = read_with("5,6\n7,8\n", |csv| csv.header(false))?;
    let later = read_with("2,1\n30,40\n", |csv| csv.with_columns(bare.columns()))?;
    assert_eq!(Vec::from_iter(all(&mut later.features()).iter().map(as_f64)), [[2.0, 1.0], [30.0, 40.0]]);
    Ok(())
}

#[test]
fn no_class_is_dropped_whole() -> Result<()> {
    let dropping = |labels, classes: &[&str]| {
        let listed = |csv: Csv| if classes.is_empty() { csv } else { csv.with_classes(classes) };
        read_with(file(labels), |csv| listed(csv.label("kind").drop_missing())).map(|it| it.dropped())
    };
    assert_fails(dropping("Mild None Severe", &[]), &["line 3", "`None` may be a class", "with_classes"]);
    assert_eq!(dropping("Mild None Severe", &["None", "Mild", "Severe"])?, 0);
    assert_eq!((dropping("Mild None Severe", &["Mild", "Severe"])?, dropping("1 None 2", &[])?), (1, 1));

    let (root, image) = (tempfile::tempdir()?, std::fs::read(fixture("images/rgb.png"))?);
    for index in 0..3 {
        write(root.path(), &format!("cat/{index}.png"), &image);
        write(root.path(), &format!("dog/{index}.webp"), "RIFF");
    }
    let samples: Result<Vec<_>> = ImageFolder::open(root.path())?.drop_failed().epoch().collect();
    assert_fails(samples, &["every item of class 1", "0.webp"]);
    Ok(())
}

#[test]
fn the_nulls_of_databases_and_of_c_are_missing() -> Result<()> {
    let table = read_with(file("cat \\N dog -nan"), |csv| csv.label("kind").drop_missing())?;
    assert_eq!(table.dropped(), 2);
    Ok(())
}

#[test]
fn a_category_is_known_as_another_program_saves_it() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let file = |name, text| crate::data_support::write(folder.path(), name, text);
    for [first, second, saved] in [["01234", "02345", "2345"], ["False", "True", "1.0"], ["0", "1", "TRUE"]] {
        let trained = Csv::new(file("a.csv", format!("x,y\n{first},0.5\n{second},1.5\n")));
        let trained = trained.label("y").categorical(["x"]).read()?;
        let later = Csv::new(file("b.csv", format!("x\n{saved}\n"))).with_columns(trained.columns());
        let row = later.allow_unseen().read()?.features().next()?.expect("it has a row");
        assert_eq!(row.to_vec::<f32>()?, [0.0, 1.0], "{saved}");
    }
    Ok(())
}
