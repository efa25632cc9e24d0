//! What each adaptor yields.

use std::collections::HashSet;

use layers_core::data::{Random, from_tensors};
use layers_core::prelude::*;
use proptest::prelude::{ProptestConfig, proptest};
use proptest::test_runner::RngSeed;

use crate::common::as_f64;
use crate::data_support::{all, assert_fails, numbers, sorted, stream};

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn adaptors_agree_with_iterators(
        size in 0..20i64, times in 0..3usize, shards in 1..4usize, count in 0..30usize, batch in 1..6usize,
    ) {
        let plain: Vec<i64> = (0..size).chain(0..3).collect::<Vec<_>>().repeat(times);
        let plain: Vec<i64> = plain.into_iter().skip(shards - 1).step_by(shards).take(count).collect();
        for source in [Pipeline::new(numbers(size)), stream(size)] {
            let data = source.chain(numbers(3)).repeat(times).shard(shards, shards - 1).take(count).batch(batch);
            assert_eq!(all(&mut data.clone()), plain.chunks(batch).collect::<Vec<_>>());
            assert_eq!(all(&mut data.drop_last(true)), plain.chunks_exact(batch).collect::<Vec<_>>());
        }
    }
}

#[test]
fn shuffles_depend_on_seed_and_epoch() {
    let shuffles: [fn(u64) -> Pipeline<i64>; 2] =
        [|seed| numbers(30).shuffle(seed), |seed| stream(30).shuffle_buffer(8, seed)];
    for shuffled in shuffles {
        let mut data = shuffled(1);
        let (first, second) = (all(&mut data), all(&mut data));
        assert_eq!(first, all(&mut shuffled(1)));
        assert_ne!(first, second);
        assert_ne!(first, all(&mut shuffled(2)));
        assert_ne!(second, all(&mut shuffled(2)));
        assert_eq!(sorted(first), (0..30).collect::<Vec<_>>());
    }
    let passes = all(&mut numbers(20).shuffle(1).repeat(2));
    assert_ne!(passes[..20], passes[20..]);
    assert_eq!(numbers(20).shuffle(1).cycle().batch(8).take(100).size(), Some(100));
}

#[test]
fn every_order_is_equally_likely() {
    let mut data = numbers(3).shuffle(0);
    let orders: Vec<_> = (0..3000).map(|_| all(&mut data)).collect();
    let distinct: HashSet<_> = orders.iter().collect();
    assert_eq!(distinct.len(), 6);
    for order in distinct {
        // 500 are expected, with a standard deviation of 20.
        assert!((420..580).contains(&orders.iter().filter(|it| *it == order).count()));
    }
}

#[test]
fn a_split_is_disjoint_and_stays() -> Result<()> {
    for source in [Pipeline::new(numbers(200)), stream(200)] {
        let (mut rest, mut held_out) = source.clone().split(0.2, 7)?;
        let held = all(&mut held_out);
        assert_eq!(held, all(&mut held_out));
        assert!((25..55).contains(&held.len()));
        assert_ne!(held, all(&mut source.split(0.2, 8)?.1));
        assert_eq!(sorted([all(&mut rest), held].concat()), (0..200).collect::<Vec<_>>());
    }
    let (rest, held_out) = numbers(1797).split(0.2, 0)?;
    assert_eq!((rest.shuffle(0).size(), held_out.size()), (Some(1438), Some(359)));
    assert_fails(numbers(9).shuffle(0).split(0.2, 0), &["call `split` before `shuffle`"]);
    assert_fails(numbers(9).split(20.0, 0), &["from 0 to 1, but got 20"]);
    assert_fails(numbers(2).split(0.1, 0), &["one part empty"]);
    Ok(())
}

#[test]
fn copies_are_not_split() {
    assert_fails(numbers(9).repeat(2).split(0.2, 0), &["call `split` before `repeat`"]);
    assert_fails(numbers(3).chain(stream(9).cycle().take(20)).split(0.2, 0), &["before `cycle`"]);
    assert_fails(numbers(9).cycle().take(10).split(0.2, 0), &["before `cycle`"]);
    assert_fails(numbers(9).cycle().shard(3, 0).take(9).split(0.2, 0), &["before `cycle`"]);
}

#[test]
fn pairs_are_not_shuffled_apart() {
    assert_fails(numbers(9).shuffle(0).zip(numbers(9)).next(), &["call `zip` before `shuffle`"]);
    assert_fails(numbers(9).zip(stream(9).shuffle_buffer(4, 0)).next(), &["before `shuffle_buffer`"]);
    let pairs = all(&mut numbers(9).shuffle(0).zip(numbers(9).shuffle(0)));
    assert!(pairs.len() == 9 && pairs.iter().all(|(a, b)| a == b));
}

#[test]
fn a_step_that_always_fails_is_not_hidden() {
    let mut broken = numbers(3).map(|_| Tensor::zeros([2])?.reshape([3])).drop_failed();
    assert_fails(broken.next(), &["every item before `drop_failed` failed", "sample 0"]);
    assert_eq!((broken.remaining().count(), broken.dropped()), (0, 3));
    assert_eq!(all(&mut numbers(3).filter(|_| false).drop_failed()), [0; 0]);
}

#[test]
fn samples_are_drawn_by_weight() {
    let drawn = all(&mut numbers(4).weighted(&[0.0, 1.0, 3.0, 0.0], 4000, 1));
    let counts = [0, 1, 2, 3].map(|sample| drawn.iter().filter(|it| **it == sample).count());
    assert!(matches!(counts, [0, 900..1100, 2900..3100, 0]), "{counts:?}");

    let (rest, _) = numbers(2000).map(|i| Ok((i, i64::from(i < 100)))).split(0.5, 0).unwrap();
    let rare = all(&mut rest.balanced(1)).iter().filter(|(_, label)| *label == 1).count();
    assert!((440..560).contains(&rare), "{rare}");
}

#[test]
fn random_numbers_belong_to_the_epoch_and_sample() {
    let draw = |i, random: &mut Random| Ok((i, random.bits()));
    let mut data = numbers(9).map_seeded(3, draw);
    let first = all(&mut data);
    let mut shuffled = all(&mut numbers(9).shuffle(1).map_seeded(3, draw).workers(2));
    shuffled.sort_unstable();
    assert_eq!(first, shuffled);

    let bits = |items: Vec<(i64, u64)>| items.into_iter().map(|(_, bits)| bits).collect::<HashSet<_>>();
    assert!(bits(first).is_disjoint(&bits(all(&mut data))));
    assert_eq!(bits(all(&mut numbers(1).weighted(&[1.0], 9, 0).map_seeded(3, draw))).len(), 9);
    assert_eq!(bits(all(&mut numbers(2).chain(numbers(2)).repeat(2).map_seeded(3, draw))).len(), 8);
    let mut twice = data.map_seeded(3, |(_, bits), random| Ok(bits == random.bits()));
    assert_eq!(all(&mut twice), [false; 9]);

    let mut random = Random::new(0);
    let normal: Vec<f64> = (0..4000).map(|_| random.normal()).collect();
    assert!((normal.iter().sum::<f64>() / 4000.0).abs() < 0.06);
    assert!((normal.iter().map(|it| it * it).sum::<f64>() / 4000.0 - 1.0).abs() < 0.1);
    let noise = |seed| as_f64(&Random::new(seed).tensors().randn([3]).unwrap());
    assert!(noise(1) == noise(1) && noise(1) != noise(2));
}

#[test]
fn dropped_samples_are_counted() {
    let boxes = |i: i64| Ok((i, Tensor::zeros([i as usize % 3, 4])?));
    let mut data = numbers(9).map(boxes).drop_empty().filter(|(i, _)| *i != 1).map(|(i, _)| Ok(i)).batch(9);
    for _ in 0..2 {
        assert_eq!((all(&mut data), data.dropped()), (vec![vec![2, 4, 5, 7, 8]], 4));
    }
    let odd = numbers(4).filter(|i| i % 2 == 1);
    let mut combined = odd.clone().chain(odd).repeat(3);
    assert_eq!((all(&mut combined).len(), combined.dropped()), (12, 12));
}

#[test]
fn batches_are_stacked_part_by_part() -> Result<()> {
    let sample = |i: i64| Ok((Tensor::full([2], i as f64)?, i as usize, [i > 0], (0.5f32, i.to_string())));
    let (x, y, flags, (weights, names)) = all(&mut numbers(2).map(sample).batch(2).collate()).remove(0);
    assert_eq!((x.sizes()?, as_f64(&x)), (vec![2, 2], vec![0.0, 0.0, 1.0, 1.0]));
    assert_eq!((y.dtype(), y.to_vec::<i64>()?), (DType::I64, vec![0, 1]));
    assert_eq!((flags.sizes()?, flags.to_vec::<bool>()?), (vec![2, 1], vec![false, true]));
    assert_eq!((weights.to_vec::<f32>()?, names), (vec![0.5, 0.5], vec!["0".to_string(), "1".into()]));

    let inputs = Tensor::arange(6)?.reshape([3, 2])?;
    let (x, y) = all(&mut from_tensors(&inputs, &Tensor::arange(3)?)?.batch(2).collate()).remove(1);
    assert_eq!((x.sizes()?, as_f64(&x), as_f64(&y)), (vec![1, 2], vec![4.0, 5.0], vec![2.0]));
    Ok(())
}

#[test]
fn sequences_are_padded_with_a_mask() -> Result<()> {
    let sample = |i: i64| Ok((Tensor::full([i as usize, 2], i as f64)?, vec![i; 2 - i as usize], i));
    let (frames, tokens, labels) = all(&mut numbers(3).map(sample).batch(3).collate_padded(-1.0)).remove(0);
    assert_eq!(frames.values().sizes()?, [3, 2, 2]);
    assert_eq!(as_f64(frames.values()), [-1., -1., -1., -1., 1., 1., -1., -1., 2., 2., 2., 2.]);
    assert_eq!(frames.mask().to_vec::<bool>()?, [false, false, true, false, true, true]);
    assert_eq!(frames.lengths(), [0, 1, 2]);
    assert_eq!(tokens.values().to_vec::<i64>()?, [0, 0, 1, -1, -1, -1]);
    assert_eq!(labels.to_vec::<i64>()?, [0, 1, 2]);
    Ok(())
}

#[test]
fn misuse_is_explained() -> Result<()> {
    assert_fails(stream(3).shuffle(0).next(), &["FromGenerator is a stream", "`shuffle_buffer`"]);
    assert_fails(numbers(3).filter(|_| true).shuffle(0).next(), &["InMemory(size=3).filter() is a stream"]);
    assert_fails(numbers(3).batch(0).next(), &["at least 1"]);
    assert_fails(numbers(3).shuffle_buffer(0, 0).next(), &["at least 1"]);
    assert_fails(numbers(3).shard(2, 2).next(), &["count 2 and index 2"]);
    assert_fails(numbers(3).weighted(&[1.0], 1, 0).next(), &["each of 3 samples, but got 1"]);
    assert_fails(numbers(2).weighted(&[1.0, f64::NAN], 1, 0).next(), &["weight 1 is NaN"]);
    assert_fails(numbers(1).weighted(&[0.0], 1, 0).next(), &["positive"]);
    assert_fails(numbers(1).shuffle(0).weighted(&[1.0], 1, 0).next(), &["before `shuffle`"]);
    assert_fails(numbers(3).zip(numbers(2)).next(), &["3 and 2"]);
    assert_fails(stream(3).zip(stream(2)).epoch().collect::<Result<Vec<_>>>(), &["ends after 2"]);
    assert_fails(numbers(3).samples(0)?.get(3), &["no item 3"]);
    assert_fails(from_tensors(&Tensor::zeros([3, 2])?, &Tensor::zeros([2])?), &["[3, 2] and [2]"]);

    let ragged = numbers(2).map(|i| Tensor::zeros([1, i as usize + 1])).batch(2);
    assert_fails(ragged.clone().collate().next(), &["batch 0", "[1, 1]", "[1, 2]", "collate_padded"]);
    assert_fails(ragged.collate_padded(0.0).next(), &["only the first is padded"]);
    assert_fails(InMemory::new([vec![1u8]]).batch(1).collate_padded(-1.0).next(), &["cannot pad", "-1"]);
    assert_fails(InMemory::new([u64::MAX]).batch(1).collate().next(), &["too large for i64"]);

    // An epoch that cannot begin is one error, so a loop that skips errors still ends.
    assert_eq!(numbers(3).batch(0).epoch().count(), 1);
    assert_eq!(all(&mut numbers(0).cycle()), [0; 0]);
    Ok(())
}
