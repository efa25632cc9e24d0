//! One protocol, checked on every source and adaptor.

use layers_core::data::{Cursor, Position, Samples, from_fn, from_tensors};
use layers_core::prelude::*;

use crate::common::as_f64;
use crate::data_support::{assert_fails, fixture, idx_file, numbers, stream, write};

/// Reads to the end of the epoch with `next`, and checks `drained` and the position on the way.
fn read_on<T: Send + 'static>(data: &mut dyn Dataset<Item = T>, show: &dyn Fn(T) -> String) -> Vec<String> {
    let (start, mut items) = (data.status().pos(), Vec::new());
    while let Some(item) = {
        let was_drained = data.drained();
        let item = data.next().transpose();
        assert!(item.is_none() || !was_drained, "an item after `drained`: {}", data.status());
        assert!(item.is_some() || was_drained || items.is_empty(), "`drained` is late: {}", data.status());
        item
    } {
        items.push(item.map_or_else(|error| error.to_string(), show));
        assert_eq!(data.status().pos(), start + items.len());
    }
    assert!(data.drained() && data.next().unwrap().is_none());
    items
}

fn check_with<D: Dataset + Clone + 'static>(fresh: D, count: usize, show: &dyn Fn(D::Item) -> String) {
    let boxed = || -> Box<dyn Dataset<Item = D::Item>> { Box::new(fresh.clone()) };
    let mut data = boxed();
    let name = data.name();
    assert_eq!((data.epoch_id(), data.drained()), (None, false), "{name}");
    assert!(data.size().is_none_or(|size| size == count), "{name} has size {:?}", data.size());
    let size = data.size().map_or("?".into(), |size| size.to_string());
    assert_eq!(data.status().to_string(), format!("{name}(epoch:-1, size:{size}, pos:0)"));

    let first = read_on(&mut data, show);
    assert_eq!((first.len(), data.epoch_id()), (count, Some(0)), "{name}");
    data.reset().unwrap();
    assert_eq!(data.status().to_string(), format!("{name}(epoch:1, size:{size}, pos:0)"));
    let second = read_on(&mut data, show);

    // A reset midway begins the next epoch, and workers change nothing.
    let mut threaded = fresh.clone().workers(3);
    let _ = threaded.next();
    threaded.reset().unwrap();
    assert_eq!(read_on(&mut threaded, show), second, "{name}");

    threaded = threaded.clone();
    for (epoch, items) in [first, second].iter().enumerate() {
        threaded.reset().unwrap();
        for pos in 0..=count {
            let saved = serde_json::to_string(&threaded.position().unwrap()).unwrap();
            let mut resumed = boxed();
            resumed.restore(&serde_json::from_str(&saved).unwrap()).unwrap();
            assert_eq!(
                (resumed.epoch_id(), resumed.drained()),
                (Some(epoch as u64), pos == count),
                "{saved}"
            );
            assert_eq!(read_on(&mut resumed, show), items[pos..], "{saved}");
            let _ = threaded.next();
        }
    }
    data.restore(&fresh.position().unwrap()).unwrap();
    assert_eq!(data.epoch_id(), None);
}

fn check<D: Dataset<Item: std::fmt::Debug> + Clone + 'static>(fresh: D, count: usize) {
    check_with(fresh, count, &|item| format!("{item:?}"));
}

fn labelled((input, label): (Tensor, i64)) -> String {
    format!("{:?} {label}", as_f64(&input))
}

fn paired((input, target): (Tensor, Tensor)) -> String {
    format!("{:?} {:?}", as_f64(&input), as_f64(&target))
}

#[derive(Clone, Default)]
struct Countdown(Cursor<u64>);

impl Dataset for Countdown {
    type Item = u64;
    fn cursor(&self) -> &Cursor<u64> {
        &self.0
    }
    fn samples(&self, epoch: u64) -> Result<Samples<u64>> {
        Ok(Samples::stream((epoch..epoch + 4).rev().map(Ok)))
    }
}

#[test]
fn every_source_follows_the_protocol() -> Result<()> {
    check(numbers(5), 5);
    check(numbers(0), 0);
    check(stream(5), 5);
    check(stream(0), 0);
    check(from_fn(4, |index| Ok(index * 2)), 4);
    check(Countdown::default(), 4);
    assert_eq!(Countdown::default().status().to_string(), "Countdown(epoch:-1, size:?, pos:0)");
    let inputs = Tensor::arange(6)?.reshape([3, 2])?;
    check_with(from_tensors(&inputs, &Tensor::arange(3)?)?, 3, &paired);

    let folder = tempfile::tempdir()?;
    let images = write(folder.path(), "images", idx_file(8, &[3, 1, 2], &[1, 2, 3, 4, 5, 6]));
    let labels = write(folder.path(), "labels", idx_file(8, &[3], &[2, 0, 1]));
    check_with(Idx::open(images, labels)?, 3, &labelled);
    let table = Csv::new(write(folder.path(), "t.csv", "x,y\n0.5,1\n1.5,0\n")).label("y").read()?;
    check_with(table.classification()?, 2, &labelled);
    check_with(table.regression()?, 2, &paired);
    check_with(table.features(), 2, &|row| format!("{:?}", as_f64(&row)));
    for array in [Npy::open(fixture("fortran.npy"))?, Npz::open(fixture("types.npz"))?.array("<f4")?] {
        check_with(array, 2, &|row| format!("{:?}", as_f64(&row)));
    }
    for name in ["a/1.png", "a/2.png", "b/1.png"] {
        write(&folder.path().join("pictures"), name, std::fs::read(fixture("images/rgb.png"))?);
    }
    check_with(ImageFolder::open(folder.path().join("pictures"))?.resize(2, 2), 3, &labelled);
    Ok(())
}

#[test]
fn every_adaptor_follows_the_protocol() -> Result<()> {
    let fail_at_three = |i| if i == 3 { Err(Error::other("three")) } else { Ok(i) };
    for source in [Pipeline::new(numbers(7)), stream(7), numbers(7).cycle().take(7)] {
        let source = || source.clone();
        check(source().map(fail_at_three), 7);
        check(source().par_map(2, fail_at_three).batch(2), 4);
        check(source().map_seeded(1, |i, random| Ok((i, random.bits()))), 7);
        check(source().prefetch(2), 7);
        check(source().workers(2).filter(|i| i % 3 == 0), 3);
        check(source().map(|i| Ok(vec![0u8; i as usize % 2])).drop_empty(), 3);
        check(source().map(fail_at_three).drop_failed(), 6);
        check(source().take(3), 3);
        check(source().take(30), 7);
        check(source().shard(3, 1), 2);
        check(source().shuffle_buffer(3, 5), 7);
        check(source().chain(numbers(2)), 9);
        check(source().zip(numbers(7)), 7);
        check(source().shuffle_buffer(3, 5).repeat(2), 14);
        check(source().repeat(2), 14);
        check(source().repeat(0), 0);
        check(source().cycle().take(9), 9);
        check(source().batch(3), 3);
        check(source().batch(3).drop_last(true), 2);
        check_with(source().batch(3).collate(), 3, &|batch| format!("{:?}", as_f64(&batch)));
        let padded = source().map(|i| Ok(vec![i; i as usize])).batch(4).collate_padded(0.0);
        check_with(padded, 2, &|batch| format!("{:?}", as_f64(batch.values())));
        let images = source().map(|i| Ok((Tensor::from_vec(vec![i as f32, 9.0], [1, 1, 2])?, i)));
        check_with(images.transform(ImageTransform::new().random_horizontal_flip(0.5), 3), 7, &labelled);
        let (rest, held_out) = source().split(0.4, 2)?;
        let count = held_out.clone().epoch().count();
        check(held_out, count);
        check(rest, 7 - count);
    }
    check(numbers(7).shuffle(1), 7);
    check(numbers(4).shuffle(1).repeat(2).shuffle(2), 8);
    check(numbers(3).weighted(&[1.0, 0.0, 2.0], 5, 1), 5);
    check(numbers(6).map(|i| Ok((i, i / 5))).balanced(1), 6);
    Ok(())
}

#[test]
fn a_position_of_version_1_keeps_its_order() -> Result<()> {
    let saved: Position = serde_json::from_slice(&std::fs::read(fixture("position-v1.json"))?).unwrap();
    let (rest, _) = numbers(20).split(0.25, 3)?;
    let drawn = rest.weighted(&[1.0; 15], 12, 4).shuffle(5).shuffle_buffer(4, 6);
    let mut data = drawn.map_seeded(7, |i, random| Ok((i, random.below(100)))).batch(3);
    data.restore(&saved)?;
    // The order is part of the format: were it to change, old checkpoints would resume wrongly.
    assert_eq!(data.next()?, Some(vec![(10, 67), (1, 17), (7, 91)]));
    Ok(())
}

#[test]
fn a_position_from_another_pipeline_is_refused() -> Result<()> {
    let mut data = numbers(10).shuffle(1).batch(2);
    data.next()?;
    let saved = data.position()?;
    for mut other in [
        numbers(11).shuffle(1).batch(2),
        numbers(10).shuffle(2).batch(2),
        numbers(10).shuffle(1).batch(3),
        numbers(10).shuffle(1).batch(2).drop_last(true),
        numbers(10).batch(2),
        from_fn(10, |i| Ok(i as i64)).shuffle(1).batch(2),
    ] {
        assert_fails(other.restore(&saved), &["saved from InMemory(size=10).shuffle(1).batch(2), but this"]);
        assert_eq!(other.epoch_id(), None);
    }

    let text = serde_json::to_string(&saved).unwrap();
    let edited = |from, to| serde_json::from_str::<Position>(&text.replace(from, to)).unwrap();
    assert_fails(data.restore(&edited("\"version\":1", "\"version\":2")), &["format version 2"]);
    assert_fails(data.restore(&edited("\"pos\":1", "\"pos\":6")), &["after 6 items", "ends after 5"]);
    assert_fails(data.restore(&edited("\"epoch\":0", "\"epoch\":null")), &["damaged"]);
    assert_eq!(data.position()?, saved);

    let mut long = stream(5);
    assert_eq!(long.epoch().count(), 5);
    assert_fails(stream(3).restore(&long.position()?), &["after 5 items", "ends after 3"]);
    Ok(())
}
