//! Datasets and their adaptors.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use layers_core::data::{Cursor, Position, Samples, from_generator};
use layers_core::prelude::*;

use crate::common::as_f64;
use crate::data_support::{all, assert_fails, numbers, stream};
use crate::optim::weights;
use crate::train::{batches, net, points, score};

type Batches = Pipeline<(Tensor, Tensor)>;

/// 48 random bits from the thread's stream.
fn noise() -> Result<u64> {
    Ok(as_f64(&Tensor::rand([2])?).iter().fold(0, |bits, it| bits << 24 | (it * 16777216.0) as u64))
}

fn distinct(values: impl IntoIterator<Item = u64>) -> usize {
    values.into_iter().collect::<HashSet<_>>().len()
}

#[derive(Default)]
struct Noise(Cursor<u64>);

impl Dataset for Noise {
    type Item = u64;
    fn cursor(&self) -> &Cursor<u64> {
        &self.0
    }
    fn samples(&self, _: u64) -> Result<Samples<u64>> {
        let offset = noise()?;
        Ok(Samples::indexed(6, move |_| Ok(offset ^ noise()?)))
    }
}

/// An adaptor that gives the last of so many reads of each item.
struct Reread<T>(Pipeline<T>, usize, Cursor<T>);

fn reread<T: Send + 'static>(input: Pipeline<T>, times: usize) -> Reread<T> {
    Reread(input, times, Cursor::default())
}

impl<T: Send + 'static> Dataset for Reread<T> {
    type Item = T;
    fn cursor(&self) -> &Cursor<T> {
        &self.2
    }
    fn samples(&self, epoch: u64) -> Result<Samples<T>> {
        let (input, times) = (self.0.samples(epoch)?, self.1);
        let size = input.size().unwrap();
        Ok(Samples::indexed(size, move |i| (1..times).fold(input.get(i), |_, _| input.get(i))))
    }
}

#[test]
fn an_adaptor_of_your_own_draws_anew_for_a_second_read() {
    let read = |times| all(&mut reread(numbers(6).map_seeded(0, |_, random| Ok(random.bits())), times));
    assert_eq!(read(1), all(&mut numbers(6).map_seeded(0, |_, random| Ok(random.bits()))));
    assert_eq!(distinct([read(1), read(2), read(3)].concat()), 18);
}

#[test]
fn an_adaptor_of_your_own_hides_no_leak_from_a_split() -> Result<()> {
    let groups = [0, 0, 1, 1, 2, 2];
    let inputs: [(fn() -> Pipeline<_>, _); 3] = [
        (|| numbers(6).shuffle(0), "before `shuffle`"),
        (|| numbers(6).repeat(2), "before `repeat`"),
        (|| numbers(6).grouped([0, 0, 1, 1, 2, 2]), "call `grouped` after"),
    ];
    for (input, mend) in inputs {
        let twice = reread(reread(input(), 1).map(Ok), 1);
        for error in [reread(input(), 1).split(0.5, 0).unwrap_err(), twice.folds(2, 0).unwrap_err()] {
            assert!(error.message().contains(mend), "{error}");
        }
    }
    let (_, mut held_out) = reread(numbers(6).grouped(groups), 1).grouped(groups).split(0.34, 0)?;
    assert_eq!(distinct(all(&mut held_out).iter().map(|it| *it as u64 / 2)), 1);
    assert_fails(
        reread(Pipeline::new(numbers(6).shuffle(0).batch(2)), 1).split(0.4, 0),
        &["before `shuffle`"],
    );
    assert_eq!(reread(numbers(6).map(Ok), 1).split(0.5, 0)?.0.size(), Some(3));
    Ok(())
}

/// Each place where a user's code runs, for a number of workers.
const NOISY: [fn(usize) -> Pipeline<u64>; 11] = [
    |workers| reread(from_fn(1, |_| noise()), 2).weighted(&[1.0], 6, 0).workers(workers),
    |workers| numbers(6).map(|_| noise()).workers(workers),
    |workers| numbers(6).shuffle(0).par_map(workers, |_| noise()),
    |workers| numbers(6).map_seeded(0, |_, _| noise()).workers(workers),
    |workers| from_fn(6, |_| noise()).workers(workers),
    |workers| from_generator(|_| Ok((0..6).map(|_| noise()))).workers(workers),
    |workers| Noise::default().workers(workers),
    |workers| {
        stream(30).workers(workers).filter(|_| noise().unwrap().is_multiple_of(2)).take(6).map(|_| noise())
    },
    |workers| from_fn(2, |_| noise()).repeat(2).chain(from_fn(2, |_| noise())).workers(workers),
    |workers| from_fn(2, |_| noise()).cycle().take(6).workers(workers),
    |workers| from_fn(1, |_| noise()).weighted(&[1.0], 6, 0).workers(workers),
];

#[test]
fn what_a_pipeline_draws_follows_from_the_seed() -> Result<()> {
    for (case, noisy) in NOISY.iter().enumerate() {
        let run = |from, workers| {
            let mut data = noisy(workers);
            seed(from);
            [all(&mut data), all(&mut data)].concat()
        };
        let expected = run(1, 0);
        assert_eq!((run(1, 2), run(1, 3)), (expected.clone(), expected.clone()), "case {case}");
        assert_eq!(distinct([expected.clone(), run(2, 2)].concat()), 24, "case {case}");

        let mut stopped = noisy(2);
        seed(1);
        assert_eq!(stopped.samples(1)?.into_iter().collect::<Result<Vec<_>>>()?, expected[6..]);
        stopped.epoch().take(2).for_each(drop);
        let saved = serde_json::to_string(&stopped.position()?).unwrap();
        seed(9);
        let mut resumed = noisy(0);
        resumed.restore(&serde_json::from_str(&saved).unwrap())?;
        let rest = resumed.remaining().collect::<Result<Vec<_>>>()?;
        assert_eq!([rest, all(&mut resumed)].concat(), expected[2..], "case {case}");
    }
    Ok(())
}

#[test]
fn no_two_steps_or_datasets_draw_the_same() {
    seed(1);
    let data = || from_fn(4, |_| noise());
    let mut both = data().zip(data()).map(|(a, b)| Ok([a, b, noise()?]));
    let drawn = [all(&mut both).concat(), all(&mut data()), all(&mut data())].concat();
    assert_eq!(distinct(drawn), 20);
}

#[test]
fn datasets_that_are_only_evaluated_on_draw_their_own() -> Result<()> {
    let sets = [(); 3].map(|()| from_fn(1, |_| Tensor::rand([1])));
    let drawn =
        |set| evaluate(&mut Linear::new(1, 1), set, |_, x: &Tensor| x.sum(..)).map(|it| it["loss"].to_bits());
    let first = sets.iter().map(drawn).collect::<Result<Vec<_>>>()?;
    assert_eq!((drawn(&sets[0])?, distinct(first.clone())), (first[0], 3));
    Ok(())
}

#[test]
fn reading_data_leaves_the_threads_stream_alone() -> Result<()> {
    seed(1);
    let expected = noise()?;
    seed(1);
    let mut data = Noise::default();
    assert_eq!((data.size(), all(&mut data).len()), (Some(6), 6));
    assert!(numbers(1).map(|_| -> Result<()> { panic!("{:?}", noise()) }).next().is_err());
    assert_eq!(noise()?, expected);
    Ok(())
}

#[test]
fn a_look_at_the_data_before_seeding_keeps_runs_equal() {
    let run = || {
        let mut data = NOISY[0](2);
        data.next().unwrap();
        seed(1);
        all(&mut data)
    };
    let first = std::thread::spawn(run).join().unwrap();
    assert_eq!(run(), first);
}

#[test]
fn each_draw_of_a_sample_is_augmented_anew() {
    let augmented = || numbers(1).map_seeded(0, |label, random| Ok((random.bits(), label)));
    let bits = |mut data: Pipeline<(u64, i64)>| distinct(all(&mut data).into_iter().map(|(bits, _)| bits));
    assert_eq!(bits(augmented().weighted(&[1.0], 5, 0)), 5);
    let pairs = augmented().zip(numbers(1)).batch(1).weighted(&[1.0], 5, 0);
    assert_eq!(bits(pairs.map(|batch| Ok(batch[0].0))), 5);
    let mut balanced = numbers(20).map_seeded(0, |i, random| Ok((random.bits(), i / 19))).balanced(0);
    assert_eq!(distinct(all(&mut balanced).into_iter().map(|(bits, _)| bits)), 20);
}

#[test]
fn an_adaptor_does_not_lose_a_restored_position() -> Result<()> {
    let (mut first, mut second) = (numbers(4), numbers(4));
    first.next()?;
    second.restore(&first.position()?)?;
    assert_fails(second.prefetch(2).next(), &["`restore` the whole pipeline"]);
    assert_eq!(first.prefetch(2).next()?, Some(0));
    Ok(())
}

#[test]
fn a_position_refuses_other_content() -> Result<()> {
    fn check<D: Dataset + 'static>(data: impl Fn(i64) -> D) -> Result<()> {
        let batches = |last| data(last).map(Ok).batch(1);
        let mut first = batches(1);
        first.next()?;
        let saved: Position =
            serde_json::from_str(&serde_json::to_string(&first.position()?).unwrap()).unwrap();
        let mut other = batches(2);
        assert_fails(other.restore(&saved), &["held other values", "use the same data"]);
        assert_eq!(other.epoch_id(), None);
        batches(1).restore(&saved)
    }
    let tensor = |value: i64| Tensor::full([2], value as f64).unwrap();
    check(|last| InMemory::new([0, last]))?;
    check(|last| numbers(2).zip(InMemory::new([0, last])).filter(|_| true))?;
    check(|last| InMemory::new([0, last].map(|it| (tensor(0), it))))?;
    check(|last| InMemory::new([0, last].map(|it| (tensor(1_000_000_000), tensor(it)))))?;
    check(|last| InMemory::new([0, last].map(|it| (vec![it], vec![0i64]))))?;
    check(|last| InMemory::new([0, last].map(|it| (it.to_string(), f32::NAN))))?;
    check(|last| InMemory::new([last as f32, 3.0 - last as f32]))?;
    check(|last| from_tensors(&tensor(0), &Tensor::from_vec(vec![0, last], [2]).unwrap()).unwrap())?;
    check(|last| {
        let mut values = vec![1f32; 3 << 19];
        values[(3 << 19) - 1] = last as f32;
        from_tensors(&Tensor::from_vec(values, [3, 1 << 19]).unwrap(), &Tensor::zeros([3]).unwrap()).unwrap()
    })?;

    // As another processor might have computed them.
    let rounded = |round: fn(f32) -> f32| InMemory::new((1..1000).map(|it| round((it as f32).sin())));
    rounded(f32::next_up).restore(&rounded(|it| it).position()?)
}

fn fit(batches: Batches, folder: &std::path::Path, from: u64, epochs: usize) -> Result<(Linear, Vec<f64>)> {
    seed(from);
    let mut model = Linear::new(1, 1);
    let loss = |model: &Linear, (x, y): &(Tensor, Tensor)| mse_loss(&model.call(x)?, y);
    let trainer = Trainer::new(&mut model, Sgd::new(0.01), batches.clone(), loss).validation(batches);
    let history = trainer.epochs(epochs).folder(folder).resume(true).quiet(true).fit()?;
    Ok((model, history.epochs().iter().map(|epoch| epoch["val_loss"]).collect()))
}

#[test]
fn a_run_is_not_resumed_on_other_targets() -> Result<()> {
    struct Own(f64);
    fn sample(index: usize, later: f64) -> Result<(Tensor, Tensor)> {
        Ok((Tensor::ones([1])?, Tensor::full([1], if index < 2 { 0.0 } else { later })?))
    }
    let sources: [fn(f64) -> Batches; 5] = [
        |later| from_generator(move |_| Ok((2..8).map(move |index| sample(index, later)))),
        |later| Pipeline::new(InMemory::new((0..8).map(|index| sample(index, later).unwrap()))),
        |later| from_fn(8, move |index| sample(index, if index == 5 { later } else { 0.0 })),
        |later| numbers(8).map(move |index| sample(index as usize, later)),
        |later| {
            InMemory::new((0..8).map(|index| (index, Arc::new(Own(later))))).map(|(i, it)| sample(i, it.0))
        },
    ];
    for source in sources {
        let folder = tempfile::tempdir()?;
        let run = |later, epochs| fit(source(later).batch(2).collate(), folder.path(), 0, epochs);
        run(1.0, 1)?;
        assert_fails(run(2.0, 2), &["training data held other values"]);
        assert_eq!(run(1.0, 2)?.1.len(), 2);
    }
    Ok(())
}

#[test]
fn a_run_with_noise_in_its_pipeline_resumes_exactly() -> Result<()> {
    let noisy = |workers| {
        from_fn(8, |_| Ok((Tensor::randn([1])?, Tensor::rand([1])?))).batch(2).collate().workers(workers)
    };
    let (unbroken, resumed) = (tempfile::tempdir()?, tempfile::tempdir()?);
    let expected = fit(noisy(0), unbroken.path(), 1, 3)?;
    fit(noisy(2), resumed.path(), 1, 1)?;
    let found = fit(noisy(3), resumed.path(), 2, 3)?;
    assert_eq!((weights(&found.0), found.1), (weights(&expected.0), expected.1));

    // Numbers from elsewhere are no sign of other data.
    let (calls, folder) = (Arc::new(AtomicUsize::new(0)), tempfile::tempdir()?);
    let counted = move |_| Ok((Tensor::ones([1])?, Tensor::full([1], calls.fetch_add(1, SeqCst) as f64)?));
    let batches = from_fn(8, counted).batch(2).collate();
    fit(batches.clone(), folder.path(), 1, 1)?;
    assert_eq!(fit(batches, folder.path(), 1, 2)?.1.len(), 2);
    Ok(())
}

#[test]
fn zip_pairs_no_sides_that_left_out_other_samples() {
    let zipped =
        |a: i64, b: i64| numbers(4).filter(move |it| *it != a).zip(numbers(4).filter(move |it| *it != b));
    assert_eq!(all(&mut zipped(1, 1)), [(0, 0), (2, 2), (3, 3)]);
    assert_fails(
        zipped(1, 3).epoch().collect::<Result<Vec<_>>>(),
        &["sample 2 with sample 1", "`zip` before `filter`"],
    );
}

#[test]
fn an_image_with_its_channels_last_is_not_transformed() -> Result<()> {
    let flip = ImageTransform::new().random_horizontal_flip(1.0);
    assert_fails(
        InMemory::new([(Tensor::ones([8, 8, 3])?, 0_i64)]).transform(flip, 0).next(),
        &["`permute([2, 0, 1])`"],
    );
    Ok(())
}

#[test]
fn data_without_end_is_refused_unless_a_callback_can_stop_it() -> Result<()> {
    let (mut model, endless) = (net(0), || points(8, 3).cycle().batch(4).collate());
    assert_fails(evaluate(&mut model, &endless(), score), &["never end", "`take(count)`"]);
    assert_fails(
        Trainer::new(&mut model, Sgd::new(0.1), batches(8, 4), score).validation(endless()).fit(),
        &["of validation"],
    );
    assert_fails(
        Trainer::new(&mut model, Sgd::new(0.1), endless(), score).fit(),
        &["of training would never end"],
    );
    let trainer = Trainer::new(&mut model, Sgd::new(0.1), endless(), score).quiet(true).on_step(|run| {
        run.stop();
        Ok(())
    });
    trainer.fit().map(drop)
}

#[test]
fn zip_pairs_no_sides_that_were_split_with_other_seeds() -> Result<()> {
    let part = |size, seed| numbers(size).split(0.5, seed).unwrap().0;
    let mend = &["other seeds", "`zip` before `split`"];
    assert_fails(part(20, 0).zip(part(20, 1)).next(), mend);
    assert_fails(part(20, 0).shuffle(2).batch(2).zip(part(20, 1).shuffle(2).batch(2)).next(), mend);
    assert!(all(&mut part(20, 0).shuffle(2).zip(part(20, 0).shuffle(2))).iter().all(|(a, b)| a == b));

    assert_eq!(all(&mut part(20, 0).zip(part(30, 1).take(10))).len(), 10);
    assert_eq!(all(&mut part(20, 0).zip(numbers(10))).len(), 10);
    Ok(())
}

#[test]
fn zip_pairs_no_sides_that_were_moved_differently() -> Result<()> {
    let ways: [fn(Pipeline<i64>) -> Pipeline<i64>; 13] = [
        |it| it,
        |it| it.shuffle(0),
        |it| it.shuffle(1),
        |it| it.shuffle(0).shuffle(1),
        |it| it.take(12).shuffle(0),
        |it| it.shuffle(0).cycle(),
        |it| it.shuffle_buffer(4, 0),
        |it| it.split(0.5, 0).unwrap().0,
        |it| it.split(0.5, 0).unwrap().1,
        |it| it.folds(2, 0).unwrap().remove(0).1,
        |it| it.shard(2, 1),
        |it| it.weighted(&[1.0; 20], 20, 0),
        |it| it.filter(|it| it % 2 == 0),
    ];
    let side = |way: usize| ways[way](Pipeline::new(numbers(20))).take(10);
    for (a, b) in (0..ways.len()).flat_map(|a| (0..ways.len()).map(move |b| (a, b))) {
        match side(a).zip(side(b)).epoch().collect::<Result<Vec<_>>>() {
            Ok(pairs) => assert!(a == b && pairs.iter().all(|(x, y)| x == y), "{a} and {b}"),
            refused if a != b => assert_fails(refused, &["call `zip` before", "`zip_unrelated`"]),
            Err(error) => return Err(error),
        }
        assert_eq!(all(&mut side(a).zip_unrelated(side(b))).len(), 10);
    }
    Ok(())
}

#[test]
fn each_epoch_that_is_taken_from_a_cycle_goes_on_from_the_last() -> Result<()> {
    for source in [Pipeline::new(numbers(7)), stream(7)] {
        let cycles = [
            source.clone().cycle().map(|it| Ok(vec![it])),
            source.clone().batch(2).cycle(),
            Pipeline::new(source.clone().cycle().batch(2)),
            Pipeline::new(source.clone().cycle().shard(3, 1).batch(2)),
            source.clone().cycle().zip(numbers(4).cycle()).map(|(a, b)| Ok(vec![a, b])),
        ];
        for cycle in cycles {
            let mut epochs = cycle.clone().take(3);
            let expected = all(&mut cycle.clone().take(18));
            assert_eq!([(); 5].map(|()| all(&mut epochs)).concat(), expected[..15]);
            assert_eq!(epochs.epoch().next().transpose()?.as_ref(), Some(&expected[15]));
            let mut resumed = cycle.take(3);
            resumed.restore(&epochs.position()?)?;
            assert_eq!(resumed.remaining().collect::<Result<Vec<_>>>()?, expected[16..]);
        }
    }
    let mut windowed = stream(40).shuffle_buffer(2, 0).cycle().take(10);
    assert!([(); 4].map(|()| all(&mut windowed)).concat().iter().any(|&it| it > 30));
    assert_fails(numbers(9).cycle().take(6).split(0.5, 0), &["before `cycle`"]);
    Ok(())
}

#[test]
fn a_split_after_a_filter_keeps_each_sample_on_one_side() -> Result<()> {
    let read = |(mut rest, mut held): (Pipeline<i64>, Pipeline<i64>)| {
        (0..3).try_for_each(|_| rest.epoch().chain(held.epoch()).try_for_each(|it| it.map(drop)))
    };
    let (data, is_small) = (numbers(60), |it: &i64| *it < 20);
    let drawn = numbers(60).map_seeded(0, |_, random| Ok(random.below(40) as i64));
    assert_fails(
        read(drawn.filter(is_small).split(0.3, 0)?),
        &["in both parts", "before `chain` and `filter`"],
    );
    assert_fails(read(data.clone().chain(data.clone().filter(is_small)).split(0.3, 0)?), &["in both parts"]);
    read(data.clone().filter(is_small).chain(data.clone().filter(move |it| !is_small(it))).split(0.3, 0)?)
}

fn validated<L: layers_core::data::Collate<Batch = Tensor> + Send + 'static>(
    train: Pipeline<(Tensor, L)>,
    held: Pipeline<(Tensor, L)>,
) -> Result<()> {
    let mut model = net(0);
    let trainer = Trainer::new(&mut model, Sgd::new(0.1), train.batch(7).collate(), score);
    trainer.validation(held.batch(8).collate()).quiet(true).fit().map(drop)
}

#[test]
fn a_last_filter_hides_no_overlap() -> Result<()> {
    let data = from_tensors(&Tensor::randn([40, 3])?, &Tensor::randint(0, 2, [40])?)?;
    let fit = |seeds: [u64; 2]| {
        let train = data.clone().split(0.3, seeds[0])?.0.drop_failed().shuffle_buffer(8, 0);
        let held = data.clone().split(0.3, seeds[1])?.1.filter(|_| true);
        validated(train, held)
    };
    assert_fails(fit([0, 1]), &["are also trained on"]);
    fit([0, 0])
}

#[test]
fn a_source_of_the_users_own_is_known_by_its_clones() -> Result<()> {
    let data = layers_core::data::from_fn(40, |at| Ok((Tensor::full([3], at as f64)?, at as i64 % 2)));
    let fit = |seeds: [u64; 2]| {
        let (train, held) = (data.clone().split(0.3, seeds[0])?.0, data.clone().split(0.3, seeds[1])?.1);
        validated(train, held)
    };
    assert_fails(fit([0, 1]), &["are also trained on"]);
    fit([0, 0])
}

#[test]
fn a_clone_in_a_chain_or_a_zip_draws_numbers_of_its_own() {
    let drawn = numbers(20).map_seeded(0, |_, random| Ok(random.below(1 << 30) as u64));
    assert_eq!(distinct(all(&mut drawn.clone().chain(drawn.clone()))), 40);
    assert!(all(&mut drawn.clone().zip(drawn.clone())).iter().all(|(a, b)| a != b));
    assert!(all(&mut drawn.clone().map(Ok).zip(drawn.map(Ok))).iter().all(|(a, b)| a == b));
}

#[test]
fn a_share_of_a_cycle_comes_to_all_its_items() {
    let later = numbers(10).shuffle(1).map(|it| Ok(it + 10));
    let mut chained = numbers(10).shuffle(0).chain(later).cycle().take(5);
    assert!((0..4).flat_map(|_| all(&mut chained)).any(|it| it >= 10));
    let mut sifted = numbers(20).cycle().filter(|it| it % 5 == 0).take(2);
    assert_eq!(all(&mut sifted), [0, 5]);
    assert_fails(sifted.reset(), &["call `filter` before `cycle`"]);
    let mut zipped = numbers(20).cycle().zip_unrelated(numbers(7).shuffle(0).cycle()).take(5);
    assert_eq!(distinct((0..4).flat_map(|_| all(&mut zipped)).map(|it| it.0 as u64)), 20);
}

#[test]
fn parts_that_are_joined_again_have_lost_their_places() -> Result<()> {
    let (rest, held) = numbers(10).split(0.3, 0)?;
    assert_fails(rest.chain(held).zip(numbers(10)).next(), &["call `zip` before `split`"]);
    Ok(())
}

#[test]
fn one_seed_does_not_pair_sides_of_two_sizes() {
    let side = |count| numbers(count).shuffle(0).take(5);
    assert_fails(side(20).zip(side(21)).next(), &["before `shuffle(0)` they have 20 and 21"]);
}

#[test]
fn one_view_is_not_paired_with_itself() -> Result<()> {
    let sample = (Tensor::rand([1, 8, 8])?, Tensor::rand([1, 8, 8])?.round()?);
    let augmented = InMemory::new(vec![sample; 100]).transform(ImageTransform::new().random_crop(4, 4), 0);
    let images = || augmented.clone().map(|it| Ok(it.0));
    let read = |mut pairs: Pipeline<(Tensor, Tensor)>| pairs.epoch().try_for_each(|it| it.map(drop));
    assert_fails(read(images().zip(images())), &["each image with itself", "another seed"]);
    read(images().zip(augmented.clone().map(|it| Ok(it.1))))
}

#[test]
fn a_target_that_is_an_image_is_resized_as_one() -> Result<()> {
    let image = Tensor::rand([3, 13, 17])?;
    let steps = ImageTransform::new()
        .pad(2)
        .resize(9, 11)
        .random_crop(6, 7)
        .random_horizontal_flip(0.5)
        .random_vertical_flip(0.5);
    for pair in InMemory::new(vec![(image.clone(), image); 8]).transform(steps, 0).epoch() {
        let (input, target) = pair?;
        assert!((input - target)?.abs()?.max(..)?.item::<f32>()? < 1e-5);
    }
    let stroke = Tensor::rand([1, 9, 3])?.pad([7, 7, 2, 2], 0.0)?;
    let mut pairs =
        InMemory::new([(stroke.clone(), stroke)]).transform(ImageTransform::new().resize(5, 7), 0);
    let (input, target) = pairs.next()?.unwrap();
    assert!((input - target)?.abs()?.max(..)?.item::<f32>()? < 1e-5);
    // As `read_image` gives a mask of the classes 0 and 4.
    let mask = (Tensor::arange(17)?.gt(8)?.to_dtype(DType::F32)? * (4.0 / 255.0))?.expand([3, 13, 17])?;
    let mut pairs =
        InMemory::new([(Tensor::rand([3, 13, 17])?, mask)]).transform(ImageTransform::new().resize(5, 7), 0);
    let classes = (pairs.next()?.unwrap().1 * 255)?.round()?.to_vec::<f32>()?;
    assert!(classes.iter().all(|it| [0.0, 4.0].contains(it)), "{classes:?}");
    Ok(())
}

#[test]
fn statistics_of_bytes_do_not_normalise_an_image_from_0_to_1() -> Result<()> {
    let for_bytes = ImageTransform::new().normalize(&[123.7], &[58.4]);
    assert_fails(
        InMemory::new([(Tensor::full([1, 4, 4], 0.5)?, 0_i64)]).transform(for_bytes, 0).next(),
        &["by 255"],
    );
    Ok(())
}
