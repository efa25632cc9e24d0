//! Threads: order, failures, bounds and resuming.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Barrier, mpsc};
use std::time::Duration;

use layers_core::data::{from_fn, from_generator};
use layers_core::prelude::*;

use crate::data_support::{all, assert_fails, numbers, stream};

#[test]
fn resumes_after_batch_three_with_other_workers() -> Result<()> {
    let reads = Arc::new(AtomicUsize::new(0));
    let batches = |workers, reads: Arc<AtomicUsize>| {
        let count = move |i| Ok((i, reads.fetch_add(1, SeqCst)).0);
        numbers(50).shuffle(9).par_map(workers, count).batch(4).prefetch(5)
    };
    let unbroken = all(&mut batches(0, Arc::default()));
    let mut stopped = batches(2, Arc::default());
    assert_eq!(stopped.epoch().take(3).collect::<Result<Vec<_>>>()?, unbroken[..3]);

    let mut resumed = batches(5, reads.clone());
    resumed.restore(&stopped.position()?)?;
    assert_eq!(resumed.remaining().collect::<Result<Vec<_>>>()?, unbroken[3..]);
    assert_eq!(reads.load(SeqCst), 38, "the batches before the position are not computed again");
    Ok(())
}

#[test]
fn a_failure_or_panic_is_an_error_at_its_sample() {
    let faulty = |i| match i {
        2 => Err(Error::other("unreadable")),
        5 => panic!("broken at {i}"),
        _ => Ok(i),
    };
    for workers in [0, 1, 3] {
        for source in [Pipeline::new(numbers(8)), stream(8)] {
            let mut data = source.par_map(workers, faulty);
            let shown = data.epoch().map(|item| item.map_or_else(|it| it.message(), |it| it.to_string()));
            let expected =
                ["0", "1", "sample 2: unreadable", "3", "4", "sample 5: panicked: broken at 5", "6", "7"];
            assert_eq!(shown.collect::<Vec<_>>(), expected);
            let batches: Vec<_> = data.batch(2).epoch().map(Result::ok).collect();
            assert_eq!(batches, [Some(vec![0, 1]), None, None, Some(vec![6, 7])]);
        }
    }
    // The number is the sample's place in its source, where the user can look for it.
    let mut shuffled = numbers(5).shuffle(1).map(faulty);
    assert_fails(shuffled.epoch().collect::<Result<Vec<_>>>(), &["sample 2: unreadable"]);
}

#[test]
fn a_failing_source_is_an_error_in_its_place() {
    let mut panics =
        from_generator(|_| Ok((0..).map(|i| if i < 2 { Ok(i) } else { panic!("dry") }))).workers(2);
    let mut items: Vec<_> = panics.epoch().collect();
    assert_eq!(items.len(), 3);
    assert_fails(items.remove(2), &["sample 2", "cannot go on", "dry"]);

    let mut unopened = from_generator(|_| Err::<Vec<Result<i64>>, _>(Error::other("no such log")));
    assert_fails(unopened.next(), &["no such log"]);
    assert!(unopened.drained());
    assert_fails(from_fn(1, |i| Ok(1 / i)).next(), &["sample 0: panicked", "divide by zero"]);
    assert_fails(numbers(1).filter(|i| 1 / i > 0).next(), &["sample 0: panicked"]);
}

#[test]
fn a_generator_under_par_map_gives_every_sample() {
    let doubled = stream(100).par_map(3, |i| Ok(2 * i));
    assert_eq!(doubled.size(), None);
    assert_eq!(all(&mut doubled.clone()), (0..100).map(|i| 2 * i).collect::<Vec<_>>());
    assert_eq!(all(&mut doubled.take(3)), [0, 2, 4]);
    assert_eq!(all(&mut stream(i64::MAX).par_map(3, Ok).take(3)), [0, 1, 2]);
}

#[test]
fn workers_run_side_by_side_and_keep_the_order() {
    // Each sample waits for two others, so fewer than three threads would never finish.
    let barrier = Barrier::new(3);
    let mut data = numbers(30).par_map(3, move |i| Ok((i, barrier.wait()).0));
    assert_eq!(all(&mut data), (0..30).collect::<Vec<_>>());
}

#[test]
fn reading_ahead_is_bounded() -> Result<()> {
    let (sender, computed) = mpsc::channel();
    let mut data = stream(i64::MAX).par_map(2, move |i| sender.send(i).map_err(Error::other)).prefetch(5);
    data.next()?;
    // The one that was handed out, and five more.
    assert_eq!(computed.iter().take(6).count(), 6);
    assert!(computed.recv_timeout(Duration::from_millis(100)).is_err());
    Ok(())
}

#[test]
fn dropping_a_pipeline_stops_its_workers() -> Result<()> {
    let token = Arc::new(());
    let held = token.clone();
    // After its first sample, this filter would search without end.
    let source = stream(i64::MAX).par_map(2, move |i| Ok((i, held.clone())));
    let mut data = source.filter(|(i, _)| *i == 0).batch(1).workers(2);
    assert!(data.next()?.is_some());
    drop(data);
    assert_eq!(Arc::strong_count(&token), 1, "a thread still holds the pipeline or a sample");
    Ok(())
}

#[test]
fn extreme_options_are_safe() {
    assert_eq!(all(&mut numbers(3).workers(usize::MAX).prefetch(usize::MAX)), [0, 1, 2]);
    assert_eq!(all(&mut numbers(3).shuffle_buffer(usize::MAX, 0).batch(usize::MAX))[0].len(), 3);
    assert_eq!(all(&mut numbers(3).batch(usize::MAX)), [[0, 1, 2]]);
    assert_fails(from_fn(usize::MAX, Ok).shuffle(0).next(), &["use `shuffle_buffer`"]);
    assert_fails(numbers(3).repeat(usize::MAX).next(), &["use `cycle`"]);
}
