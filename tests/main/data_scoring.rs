//! Data that would score a model wrongly, and its neighbours that are correct.

use layers_core::data::{Table, write_image};
use layers_core::prelude::*;

use crate::common::reloaded;
use crate::data_support::{all, assert_fails, write};

type Rows = Pipeline<(Tensor, i64)>;

fn loss(model: &Sequential, (x, y): &(Tensor, Tensor)) -> Result<Tensor> {
    cross_entropy(&model.call(x)?, y)
}

fn fit(model: &mut Sequential, train: &Rows) -> Result<()> {
    Trainer::new(model, Sgd::new(0.01), train.clone().batch(16).collate(), loss).fit().map(drop)
}

fn validate(train: &Rows, validation: &Rows) -> Result<()> {
    let [train, validation] = [train, validation].map(|it| it.clone().batch(16).collate());
    Trainer::new(&mut net(), Sgd::new(0.01), train, loss).validation(validation).fit().map(drop)
}

fn score(model: &mut Sequential, data: &Rows) -> Result<f64> {
    Ok(evaluate(model, &data.clone().batch(16).collate(), loss)?["loss"])
}

fn net() -> Sequential {
    sequential![Flatten, Linear::lazy(3)]
}

/// 60 rows under `header`, with the labels 1 to 3.
fn table(header: &str, options: impl FnOnce(Csv) -> Csv) -> Result<Table> {
    let rows = String::from_iter((0..60).map(|at| format!("{},{},{}\n", at % 7, at % 5, 1 + at % 3)));
    options(Csv::new(write(tempfile::tempdir()?.path(), "t.csv", format!("{header}\n{rows}"))).label("y"))
        .read()
}

fn rows(header: &str) -> Result<Rows> {
    table(header, |csv| csv.with_classes(["1", "2", "3"]))?.classification()
}

fn images(folder: &tempfile::TempDir, part: &str, classes: &[&str]) -> Result<ImageFolder> {
    for (class, at) in classes.iter().flat_map(|class| (0..4).map(move |at| (class, at))) {
        write_image(
            &Tensor::rand([3, 2, 2])?,
            write(folder.path(), &format!("{part}/{class}/{at}.png"), ""),
        )?;
    }
    ImageFolder::open(folder.path().join(part))
}

#[test]
fn evaluate_refuses_a_held_out_part_that_the_model_has_seen() -> Result<()> {
    let data = rows("a,b,y")?;
    for count in [2, 3] {
        let (folds, mut model) = (data.clone().folds(count, 0)?, net());
        fit(&mut model, &folds[0].0)?;
        score(&mut model, &folds[0].1)?;
        fit(&mut model, &folds[1].0)?;
        assert_fails(score(&mut model, &folds[1].1), &["an earlier `fit`", "a new model for each fold"]);
        score(&mut model, &folds[1].0)?;
        model.reset_parameters();
        fit(&mut model, &folds[1].0)?;
        score(&mut model, &folds[1].1)?;
    }
    let (train, test) = data.clone().split(0.3, 0)?;
    let mut model = sequential![Standardize::fit(&train)?, net()];
    fit(&mut model, &train)?;
    assert_fails(score(&mut model, &data.clone().split(0.3, 1)?.1), &["`split(0.3, 1)[1]`", "from one call"]);
    for correct in
        [&train, &test, &data, &train.clone().shuffle(0).take(9), &train.clone().chain(test.clone())]
    {
        score(&mut model, correct)?;
    }
    let mut model = sequential![Standardize::fit(&data)?, net()];
    fit(&mut model, &train)?;
    assert_fails(score(&mut model, &test), &["only the training part"]);
    score(&mut model, &train)?;

    let mut model = net();
    fit(&mut model, &data)?;
    assert_fails(score(&mut model, &test), &["not split"]);
    fit(&mut model, &train)?;
    assert_fails(score(&mut model, &test), &["an earlier `fit`", "not split"]);

    let mut model = net();
    for (past, next) in data.folds_by_time(3)? {
        fit(&mut model, &past)?;
        score(&mut model, &next)?;
    }
    // The held-out part may serve as a small copy of the data.
    let mut model = net();
    fit(&mut model, &test.clone().split(0.5, 0)?.0)?;
    score(&mut model, &test).map(drop)
}

#[test]
fn two_takes_are_no_split() -> Result<()> {
    let data = rows("a,b,y")?;
    let part = |seed, count| data.clone().shuffle(seed).take(count);
    assert_fails(validate(&part(0, 40), &part(1, 20)), &["also trained on", "`take`"]);
    for validation in [part(0, 40), part(0, 10), data.clone()] {
        validate(&part(0, 40), &validation)?;
    }
    validate(&data.clone().balanced(0), &part(1, 20))?;
    let mut model = net();
    fit(&mut model, &part(0, 40))?;
    assert_fails(score(&mut model, &part(1, 20)), &["from one call"]);
    score(&mut model, &part(0, 10)).map(drop)
}

#[test]
fn evaluate_knows_the_classes_and_columns_of_training() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let (train, test) =
        (images(&folder, "a", &["cat", "dog", "emu"])?, images(&folder, "b", &["cat", "emu"])?);
    let replaced = images(&folder, "replaced", &["ant", "cat", "dog"])?;
    let (lacking, mended) = (Pipeline::new(test.clone()), Pipeline::new(test.with_classes(train.classes())?));
    let (mut plain, mut named) = (net(), sequential![net(), Vocabulary::new(train.classes())?]);
    let train = Pipeline::new(train);
    fit(&mut plain, &train.clone().map(Ok))?;
    fit(&mut named, &train)?;
    for model in [&mut plain, &mut reloaded(&named)?] {
        assert_fails(score(model, &lacking), &["`dog`", "`with_classes`"]);
        score(model, &mended)?;
        assert_fails(score(model, &Pipeline::new(replaced.clone())), &["`ant`", "`with_classes`"]);
        score(model, &lacking.clone().map(|(x, y)| Ok((x, 2 * y))))?;
        score(model, &Pipeline::new(images(&folder, "c", &["ash", "elm"])?))?;
    }
    assert_fails(
        fit(&mut sequential![net(), Vocabulary::new(["dog", "cat", "emu"])?], &train),
        &["`Vocabulary`"],
    );
    fit(&mut sequential![net(), Vocabulary::fit(["dog", "cat", "emu"], 1)], &train)?;

    let mut model = net();
    fit(&mut model, &rows("a,b,y")?)?;
    assert_fails(score(&mut model, &rows("b,a,y")?), &["from feature 1 on", "`with_columns`"]);
    score(&mut model, &rows("A,other,y")?)?;
    // A loop of the user's may have trained it on anything.
    let (x, y) = all(&mut rows("b,a,y")?.batch(8).collate()).remove(0);
    let (_, gradients) = model.value_and_grad(|model| cross_entropy(&model.call(&x)?, &y))?;
    Sgd::new(0.1).step(&mut model, &gradients)?;
    score(&mut model, &rows("b,a,y")?).map(drop)
}

#[test]
fn a_plan_refuses_rows_of_other_columns() -> Result<()> {
    let (first, other) = (table("a,b,y", |csv| csv)?, table("b,a,y", |csv| csv)?);
    let plan =
        sequential![first.columns().clone(), Linear::new(2, 3)].compile(&Tensor::symbolic(shape!["n", 2]))?;
    let call = |table: &Table| plan.call(&all(&mut table.features().batch(8).collate())[0]);
    assert_fails(call(&other), &["`with_columns`"]);
    call(&table("b,a,y", |csv| csv.with_columns(first.columns()))?)?;
    plan.call(&Tensor::ones([1, 2])?).map(drop)
}

#[test]
fn labels_are_not_renumbered_under_the_classes_that_a_model_holds() -> Result<()> {
    let table = table("a,b,y", |csv| csv)?;
    let (columns, shifted) = (table.columns(), table.classification()?.map(|(x, y)| Ok((x, y - 1))));
    let as_read = Vocabulary::new(table.classes().unwrap())?;
    for mut model in [sequential![columns.clone(), net()], sequential![net(), as_read]] {
        assert_fails(fit(&mut model, &shifted), &["label 1 into 0", "`with_classes`"]);
    }
    fit(&mut net(), &shifted)?;
    fit(&mut sequential![columns.clone(), net(), Vocabulary::new(["1", "2", "3"])?], &shifted)?;
    fit(
        &mut sequential![columns.clone(), net()],
        &table.classification()?.map(|(x, y)| Ok((x, i64::from(y > 1)))),
    )
}

#[test]
fn images_are_normalised_on_both_sides_or_neither() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let (train, held) = images(&folder, "a", &["cat", "dog"])?.split(0.3, 0)?;
    let steps = ImageTransform::new().normalize(&[0.5], &[0.25]);
    let scaled = |data: &Rows| data.clone().transform(steps.clone(), 0);
    assert_fails(validate(&scaled(&train), &held), &["the validation data has no `normalize`"]);
    assert_fails(validate(&train, &scaled(&held)), &["the training data has no `normalize`"]);
    let other = held.clone().transform(ImageTransform::new().normalize(&[0.1], &[0.25]), 0);
    assert_fails(validate(&scaled(&train), &other), &["has `normalize(&[0.1], &[0.25])`"]);
    assert_fails(fit(&mut sequential![steps.clone(), net()], &scaled(&train)), &["leave it out of the data"]);
    validate(&scaled(&train), &scaled(&held))?;
    validate(&scaled(&train), &held.clone().map(|(x, y)| Ok((((x - 0.5)? * 4)?, y))))?;
    validate(&scaled(&train), &Pipeline::new(InMemory::new(all(&mut scaled(&held)))))?;
    validate(&train.clone().transform(ImageTransform::new().random_horizontal_flip(0.5), 0), &held)?;

    let mut model = net();
    fit(&mut model, &scaled(&train))?;
    assert_fails(score(&mut model, &held), &["the data to evaluate on has no `normalize`"]);
    let expected = score(&mut model, &scaled(&held))?;
    assert!((score(&mut sequential![steps.clone(), model], &held)? - expected).abs() < 1e-5);
    Ok(())
}
