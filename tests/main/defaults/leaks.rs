//! Held-out data that training has seen.

use layers_core::prelude::*;

use crate::data_support::{assert_fails, write};

type Pairs = Pipeline<(Tensor, Tensor)>;

fn fit(train: Pairs, validation: Pairs) -> Result<()> {
    let (mut model, train) = (Linear::new(1, 1), train.shuffle(0).batch(4).collate());
    Trainer::new(&mut model, Sgd::new(0.001), train, |model, (x, _)| model.call(x)?.mean(..))
        .validation(validation.batch(4).collate())
        .fit()
        .map(drop)
}

#[test]
fn a_trainer_refuses_held_out_samples_that_it_trains_on() -> Result<()> {
    let from = |first: u8| {
        let x = Tensor::from_vec((first..first + 20).map(f32::from).collect(), [20, 1]).unwrap();
        from_tensors(&x, &x).unwrap()
    };
    let (rest, held) = from(0).split(0.3, 0)?;
    let (both, windows) = (from(0).chain(from(20)), from(0).forecast(3, 1));
    for (train, validation) in [
        (rest.clone(), from(0).split(0.3, 1)?.1),
        (from(0).map(Ok), held.clone()),
        (rest.clone(), rest.clone().split(0.5, 0)?.1),
        (from(0).folds(3, 0)?.remove(0).0, from(0).folds(3, 0)?.remove(1).1),
        (both.clone(), both.clone().split(0.5, 0)?.1),
        (windows.clone(), windows.split_by_time(0.3)?.1),
        (from(0).forecast(3, 1), from(0).split_by_time(0.3)?.1.forecast(3, 1)),
        (from(0).split_by_time(0.2)?.0.forecast(2, 1), from(0).split_by_time(0.5)?.1.forecast(2, 1)),
        (rest.clone().chain(held.clone()), held.clone()),
        (from(20).chain(from(0)), held.clone()),
        (rest.clone().chain(from(20)), from(40).chain(from(0).split(0.3, 1)?.1)),
        from(0).chain(from(0).map(|(x, y)| Ok(((x * 2)?, y)))).split(0.3, 0)?,
    ] {
        assert_fails(fit(train, validation), &["also trained on", "from one call"]);
    }
    let (past, future) = from(0).split_by_time(0.5)?;
    let fetched = |offset: f64| {
        InMemory::new(0..20).map(move |at| Tensor::full([1], offset + f64::from(at)).map(|x| (x.clone(), x)))
    };
    for (train, validation) in [
        (rest.clone(), held.clone()),
        (rest.clone(), rest.clone()),
        (from(0), from(0)),
        (rest.clone(), rest.clone().take(3)),
        (rest.clone().split(0.5, 1)?.0, held.clone()),
        (rest.clone(), from(20)),
        (rest.clone().chain(rest.clone().map(Ok)), held.clone()),
        (rest.clone().chain(from(20).split(0.3, 0)?.0), rest.clone()),
        (rest.chain(from(20)), from(40).chain(held)),
        fetched(0.0).chain(fetched(20.0)).split(0.5, 0)?,
        both.split(0.5, 0)?,
        (from(0).take(10), future.clone()),
        (past.forecast(2, 1), future.forecast(2, 1)),
        (fetched(0.0).split(0.3, 0)?.0, fetched(20.0)),
    ] {
        fit(train, validation)?;
    }
    Ok(())
}

#[test]
fn a_trainer_refuses_a_model_that_another_fold_has_trained() -> Result<()> {
    let x = Tensor::rand([12, 1])?;
    let data = from_tensors(&x, &x)?;
    let fit = |model: &mut Linear, (train, validation): &(Pairs, Pairs)| {
        let batches = train.clone().shuffle(0).batch(4).collate();
        Trainer::new(model, Sgd::new(0.01), batches, |model, (x, y)| mse_loss(&model.call(x)?, y))
            .validation(validation.clone().batch(4).collate())
            .fit()
            .map(drop)
    };
    let (folds, mut model) = (data.clone().folds(3, 0)?, Linear::new(1, 1));
    let fresh = model.weights_to_bytes()?;
    fit(&mut model, &(data.clone(), data.clone()))?;
    fit(&mut model, &folds[0])?;
    fit(&mut model, &folds[0])?;
    for model in [&mut model.duplicate(), &mut model] {
        assert_fails(fit(model, &folds[1]), &["an earlier `fit`", "a new model for each fold"]);
    }
    model.reset_parameters();
    fit(&mut model, &folds[1])?;
    model.load_weights_from_bytes(&fresh, &LoadOptions::new())?;
    fit(&mut model, &folds[2])?;
    model.reset_parameters();
    data.folds_by_time(3)?.iter().try_for_each(|fold| fit(&mut model, fold))
}

#[test]
fn a_trainer_refuses_statistics_of_held_out_windows() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let text = String::from_iter((0..20).map(|it| format!("{it},{}\n", it % 2)));
    let table = Csv::new(write(folder.path(), "t.csv", format!("x,y\n{text}"))).label("y").read()?;
    let (train, validation) = table.classification()?.forecast(3, 1).split_by_time(0.3)?;
    let fit = |scale: Standardize| {
        let mut model = sequential![scale, Flatten, Linear::new(3, 2)];
        let batches = train.clone().batch(4).collate();
        Trainer::new(&mut model, Sgd::new(0.01), batches, |it, (x, y)| cross_entropy(&it.call(x)?, y))
            .validation(validation.clone().batch(4).collate())
            .fit()
            .map(drop)
    };
    assert_fails(fit(Standardize::fit(&table.features())?), &["only the training part"]);
    fit(Standardize::fit(&table.features().split_by_time(0.3)?.0)?)?;
    fit(Standardize::fit(&train)?)
}

#[test]
fn a_trainer_refuses_statistics_of_held_out_samples() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let table = Csv::new(write(folder.path(), "t.csv", "x,y\n1,1\n2,4\n3,9\n5,25\n")).label("y").read()?;
    let (train, validation) = table.regression()?.split(0.5, 0)?;
    let fit = |scale: Standardize| {
        let mut model = sequential![scale: scale, fc: Linear::new(1, 1)];
        let batches = train.clone().batch(2).collate();
        Trainer::new(&mut model, Sgd::new(0.001), batches, |model, (x, y)| mse_loss(&model.call(x)?, y))
            .validation(validation.clone().batch(2).collate())
            .fit()
            .map(drop)
    };
    for scale in
        [Standardize::fit(&table.features())?, Standardize::fit(&validation.clone().batch(2).collate())?]
    {
        assert_fails(fit(scale), &["`scale`", "only the training part"]);
    }
    fit(Standardize::fit(&train)?.duplicate())?;
    fit(Standardize::fit(&from_tensors(&Tensor::rand([4, 1])?, &Tensor::zeros([4])?)?)?)
}

#[test]
fn validation_has_the_targets_of_training() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path = write(folder.path(), "t.csv", "x,a,b\n1,10,100\n2,20,200\n");
    let with = |labels: &[&str]| {
        labels.iter().fold(Csv::new(&path).features(["x"]), |csv, name| csv.label(*name)).read()?.regression()
    };
    fit(with(&["a", "b"])?, with(&["a", "b"])?)?;
    assert_fails(fit(with(&["a", "b"])?, with(&["b", "a"])?), &["the targets", "in one order"]);
    assert_fails(fit(with(&["a"])?.map(Ok), with(&["b"])?), &["the targets"]);
    Ok(())
}

#[test]
fn shards_of_shuffled_data_are_no_split() -> Result<()> {
    let (x, y) = (Tensor::randn([20, 1])?, Tensor::randn([20, 1])?);
    let data = layers_core::data::from_tensors(&x, &y)?;
    let shard = |at| data.clone().shuffle(0).shard(2, at);
    assert_fails(fit(shard(0), shard(1)), &["other samples in each epoch", "`split`"]);
    fit(data.clone().shard(2, 0).shuffle(0), data.clone().shard(2, 1))
}

#[test]
fn a_trainer_refuses_the_parts_of_a_split_by_time_swapped() -> Result<()> {
    let x = Tensor::randn([20, 1])?;
    let data = from_tensors(&x, &x)?;
    for (past, future) in [data.clone().split_by_time(0.3)?, data.clone().folds_by_time(2)?.remove(1)] {
        assert_fails(fit(future.clone(), past.clone()), &["trained on the future", "`(train, validation)`"]);
        fit(past, future)?;
    }
    let middle = data.clone().split_by_time(0.8)?.1.split_by_time(0.5)?.0;
    fit(middle, data.clone().split_by_time(0.1)?.0.split_by_time(0.2)?.1)?;
    let (rest, held) = data.split(0.8, 0)?;
    fit(held, rest)
}

#[test]
fn held_out_images_are_not_augmented_by_accident() -> Result<()> {
    let images = from_tensors(&Tensor::rand([6, 1, 4, 4])?, &Tensor::zeros([6])?)?;
    let with = |steps| images.clone().transform(steps, 0);
    for steps in [ImageTransform::new().random_crop(2, 2), ImageTransform::new().random_vertical_flip(0.5)] {
        assert_fails(with(steps.clone()).split(0.5, 0), &["at random", "call `split` first"]);
        assert_fails(with(steps).folds(2, 0), &["at random", "call `folds` first"]);
    }
    let fixed = ImageTransform::new().center_crop(2, 2).random_horizontal_flip(1.0);
    assert_eq!(with(fixed).split(0.5, 0)?.1.size(), Some(3));
    Ok(())
}

#[test]
fn a_label_among_the_features_is_found_in_a_zip() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path = write(folder.path(), "sales.csv", "day,sold,price\n1,0.5,1\n2,1.5,2\n3,2.5,1\n");
    let table = Csv::new(path).label("sold").features(["sold", "price"]).time("day").read()?;
    assert_fails(table.features().zip(table.targets()?).next(), &["`sold` is both the label and a feature"]);
    assert_fails(table.features().zip(table.ids()).zip(table.targets()?).next(), &["`sold` is both"]);
    assert!(table.features().windows(2).zip(table.targets()?.windows(2)).next()?.is_some());
    assert!(table.features().zip(table.ids()).next()?.is_some());
    Ok(())
}

#[test]
fn a_file_with_its_newest_row_first_is_not_forecast_backwards() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let dates: [fn(usize) -> String; 4] = [
        |day| format!("2024-01-{day:02}"),
        |day| format!("202401{day:02}"),
        |day| format!("1/{day}/2024 9:30"),
        |day| format!("{day}.01.2024"),
    ];
    for date in dates {
        let csv = |days: Vec<usize>| {
            let rows: String = days.into_iter().map(|day| format!("{},{day},{day}.5\n", date(day))).collect();
            Csv::new(write(folder.path(), "days.csv", format!("date,x,y\n{rows}"))).label("y")
        };
        let falling = || csv((1..=20).rev().collect());
        let rows = falling().ignore(["date"]).read()?.regression()?;
        assert_fails(rows.clone().forecast(3, 1).next(), &["dates fall", "`Csv::time`"]);
        assert_fails(rows.clone().split_by_time(0.2), &["dates fall"]);
        assert_eq!(rows.folds(4, 0)?.len(), 4);
        for csv in [falling().time("date").read()?, csv((1..=20).collect()).ignore(["date"]).read()?] {
            assert_eq!(
                csv.regression()?.forecast(3, 1).next()?.expect("it has windows").1.item::<f32>()?,
                4.5
            );
        }
    }
    Ok(())
}
