//! The threads and the pool of buffers.

use std::panic::catch_unwind;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::{MACHINE, check};
use crate::arena::{Arena, Layout};
use crate::buffer::Pool;
use crate::gemm::{self, Addend, Matrix, Output, Right};
use crate::{Buffer, threads};

#[test]
fn every_task_runs_once_even_when_nested() {
    check(12, |random| {
        let counts: Vec<_> = (0..3 * random.size(0..=20)).map(|_| AtomicUsize::new(0)).collect();
        threads::run(counts.len() / 3, &|outer| {
            threads::run(3, &|inner| _ = counts[3 * outer + inner].fetch_add(1, Ordering::Relaxed));
        });
        assert!(counts.into_iter().all(|count| count.into_inner() == 1));
    });
}

#[test]
#[cfg_attr(target_family = "wasm", ignore = "a panic cannot be caught")]
fn a_panic_in_a_task_reaches_the_caller() {
    check(3, |_| assert!(catch_unwind(|| threads::run(9, &|task| assert_ne!(task, 8))).is_err()));
}

#[test]
#[cfg_attr(target_family = "wasm", ignore = "there is one thread")]
fn callers_on_several_threads_get_the_same_bits() {
    check(3, |random| {
        let (left, right, machine) = (random.floats(5 * 99), random.floats(99 * 7), MACHINE.get());
        let product = || {
            MACHINE.set(machine);
            let (left, right) = (Matrix::row_major(&left, 5, 99), Matrix::row_major(&right, 99, 7));
            let mut out = vec![0.0; 35];
            gemm::multiply(&left, Right::Plain(&right), Addend::Zero, Output::row_major(&mut out, 5, 7));
            out
        };
        let alone = product();
        std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| (0..5).for_each(|_| assert_eq!(product(), alone)));
            }
        });
    });
}

#[test]
fn buffers_start_on_a_cache_line() {
    for len in [1, 17, 5000] {
        let buffer = Buffer::new(len);
        assert_eq!((buffer.len(), buffer.as_ptr().addr() % 64), (len, 0));
    }
}

fn borrow_and_return(pool: &mut Pool, size: usize) -> bool {
    let kept = pool.take(size);
    let reused = kept.is_some();
    pool.give_back(kept.unwrap_or_else(|| vec![0.0; size]));
    reused
}

#[test]
fn the_pool_reuses_blocks_and_stays_bounded() {
    let mut pool = Pool::new();
    for size in (1..200).map(|step| step * 10) {
        assert!(!borrow_and_return(&mut pool, size));
        assert!(borrow_and_return(&mut pool, size));
        assert!(pool.kept() <= size * 3 / 2);
    }
    (0..5000).for_each(|_| _ = borrow_and_return(&mut pool, 5));
    assert_eq!(pool.kept(), 5);
}

#[test]
fn the_pool_learns_to_keep_a_cycle_of_sizes() {
    let mut pool = Pool::new();
    let mut cycle = || [1000, 600, 350, 200].map(|size| borrow_and_return(&mut pool, size));
    (0..3).for_each(|_| _ = cycle());
    assert_eq!(cycle(), [true; 4]);
}

/// Holds buffers of these sizes for these numbers of requests, and checks that none is overwritten meanwhile.
fn hold(lives: &[(usize, usize)]) -> Vec<Buffer> {
    let mut held: Vec<(usize, Buffer)> = Vec::new();
    for (at, &(len, _)) in lives.iter().enumerate() {
        held.push((at, Buffer::new(len)));
        held.last_mut().unwrap().1.fill(at as f32);
        assert!(held.iter().all(|(at, buffer)| buffer.iter().all(|&it| it == *at as f32)));
        held.retain(|(born, _)| born + lives[*born].1 > at);
    }
    held.into_iter().map(|it| it.1).collect()
}

#[test]
fn an_arena_keeps_buffers_apart_whether_or_not_a_run_follows_its_layout() {
    check(3, |random| {
        let mut lives =
            || -> Vec<_> { (0..12).map(|_| (5000 * random.size(1..=3), random.size(0..=4))).collect() };
        let (measured, other, mut arena) = (lives(), lives(), Arena::default());
        let layout = std::sync::Arc::new(Layout::measure(|| hold(&measured)).1);
        assert!(layout.bytes() < 4 * measured.iter().map(|it| it.0).sum::<usize>());
        let (escaped, has_followed) = arena.lend(&layout, || hold(&measured));
        assert!(has_followed);
        let before: Vec<Vec<f32>> = escaped.iter().map(|it| it.to_vec()).collect();
        let longer: Vec<_> = measured.iter().map(|&(len, life)| (len, life + 3)).collect();
        assert!(!arena.lend(&layout, || hold(&longer)).1 && !arena.lend(&layout, || hold(&other)).1);
        assert!(escaped.iter().zip(before).all(|(now, before)| **now == *before));
    });
}
