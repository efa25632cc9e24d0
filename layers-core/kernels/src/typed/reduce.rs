//! The one reduction, along the middle axis of `[outer, size, inner]`. Halves give `f32`.
//!
//! Blocks of the axis are folded, and then their results in the same way. So the error of a sum grows with the
//! logarithm of its length, and no result depends on the threads.

use bytemuck::{cast_slice, cast_slice_mut};

use super::along::{BLOCK, Scratch, room, typed_mut, wide};
use super::{Along, Kind, Number, computed_as};
use crate::real::{self, Real};
use crate::simd::{Vector, vectorized};
use crate::{Buffer, threads};

/// The most terms that are added one after another.
const CHAIN: usize = if cfg!(test) { 4 } else { 64 };
/// The most lanes whose results are kept in the cache together.
const WIDEST: usize = BLOCK / 2;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fold {
    Sum,
    Product,
    Max,
    Min,
}

/// A function of an element's distance from a centre.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Summand {
    Square,
    Exp,
}

/// `[outer, inner]`. NaN is both the largest and the smallest.
pub fn fold(op: Fold, x: Along) -> Buffer {
    Reduction { op, x, summand: None }.run()
}

/// The sums of a function of floats, with `centres` that are like the result.
pub fn sum_about(summand: Summand, x: Along, centres: &[u8]) -> Buffer {
    assert!(matches!(wide(x.kind), Kind::F32 | Kind::F64), "that is for floats");
    assert_eq!(centres.len(), x.outer() * x.inner * wide(x.kind).size(), "each lane has a centre");
    Reduction { op: Fold::Sum, x, summand: Some((summand, centres)) }.run()
}

#[derive(Clone, Copy)]
struct Reduction<'a> {
    op: Fold,
    x: Along<'a>,
    summand: Option<(Summand, &'a [u8])>,
}

impl Reduction<'_> {
    fn run(self) -> Buffer {
        let (Along { size, inner, .. }, kind) = (self.x, wide(self.x.kind));
        // Narrow rows are taken so many at a time that they make whole vectors.
        let together = if inner < 64 { crate::reduce::widened(inner) / inner } else { 1 };
        let terms = if inner == 1 { BLOCK } else { CHAIN * together.min(CHAIN) };
        let blocks = size.div_ceil(terms);
        let len = self.x.outer() * blocks * inner;
        let mut partial = room(kind, len);
        let out: &mut [u8] = typed_mut(&mut partial, len * kind.size());
        let unit = if inner > WIDEST / 8 { 16 } else { inner };
        let cost = (terms.min(size) * if self.summand.is_some() { 3 } else { 1 }).div_ceil(kind.size());
        threads::for_rows(out, unit * kind.size(), cost, &|first, out| match inner {
            1 => self.rows(first, out),
            _ => self.columns(first * unit, [terms, together], out),
        });
        if blocks == 1 { partial } else { fold(self.op, Along { kind, bytes: out, size: blocks, inner }) }
    }

    /// The terms of `len` elements from `start`. Each of the `centres` serves `run` elements, and then they repeat.
    fn terms<'a>(
        &'a self,
        [start, len]: [usize; 2],
        centres: &[u8],
        run: usize,
        scratch: &'a mut [Scratch; 2],
    ) -> &'a [u8] {
        let (kind, [widened, terms]) = (wide(self.x.kind), scratch);
        let elements = self.x.read(start, len, widened);
        let Some((summand, _)) = self.summand else { return elements };
        let terms = terms.of(elements.len());
        summands(summand, kind, elements, (centres, run), terms);
        terms
    }

    fn centres(&self, first: usize, count: usize) -> &[u8] {
        let size = wide(self.x.kind).size();
        self.summand.map_or(&[], |(_, centres)| &centres[first * size..][..count * size])
    }

    /// The results of the blocks from `first` on, where the axis is the last.
    fn rows(&self, mut first: usize, out: &mut [u8]) {
        let (size, kind, mut scratch) = (self.x.size, wide(self.x.kind), Default::default());
        let blocks = size.div_ceil(BLOCK);
        for out in out.chunks_mut((BLOCK / size).max(1) * kind.size()) {
            let (row, start, count) = (first / blocks, first % blocks * BLOCK, out.len() / kind.size());
            let len = BLOCK.min(size - start);
            let terms =
                self.terms([row * size + start, count * len], self.centres(row, count), len, &mut scratch);
            fold_rows(self.op, kind, terms, out);
            first += count;
        }
    }

    /// The elements of `[outer, blocks, inner]` from `first` on, for blocks of so many `terms`.
    fn columns(&self, mut first: usize, [terms, together]: [usize; 2], mut rest: &mut [u8]) {
        let (Along { size, inner, .. }, kind) = (self.x, wide(self.x.kind));
        let (blocks, mut scratch, mut several) =
            (size.div_ceil(terms), Default::default(), Scratch::default());
        let mut tiled = Scratch::default();
        while !rest.is_empty() {
            let (slab, start, lane) = (first / inner / blocks, first / inner % blocks * terms, first % inner);
            let (count, width) =
                (terms.min(size - start), (inner - lane).min(rest.len() / kind.size()).min(WIDEST));
            let out;
            (out, rest) = rest.split_at_mut(width * kind.size());
            let mut centres = self.centres(slab * inner + lane, width);
            let together = if width == inner && count >= 2 * together { together } else { 1 };
            let results = if together == 1 { &mut *out } else { several.of(together * out.len()) };
            if together > 1 && !centres.is_empty() {
                let copies = tiled.of(results.len());
                copies.chunks_exact_mut(centres.len()).for_each(|copy| copy.copy_from_slice(centres));
                centres = copies;
            }
            let step = if width == inner { (BLOCK / (together * inner)).max(1) * together } else { 1 };
            for row in (0..count).step_by(step) {
                let place = [(slab * size + start + row) * inner + lane, step.min(count - row) * width];
                fold_columns(self.op, kind, self.terms(place, centres, 1, &mut scratch), row == 0, results);
            }
            if together > 1 {
                fold_columns(self.op, kind, several.of(together * out.len()), true, out);
            }
            first += width;
        }
    }
}

vectorized!(
    fn summands<V>(summand: Summand, kind: Kind, elements: &[u8], centres: (&[u8], usize), out: &mut [u8]) {
        #[inline(always)]
        fn run<V: Vector, T: Real>(summand: Summand, x: &[T], (centres, run): (&[u8], usize), out: &mut [T]) {
            let (centres, squares): (&[T], _) = (cast_slice(centres), summand == Summand::Square);
            let term = |distance: T| if squares { distance * distance } else { distance };
            if run == 1 {
                for (out, x) in out.chunks_mut(centres.len()).zip(x.chunks(centres.len())) {
                    out.iter_mut()
                        .zip(x)
                        .zip(centres)
                        .for_each(|((out, &x), &centre)| *out = term(x - centre));
                }
            } else {
                for ((out, x), &centre) in out.chunks_mut(run).zip(x.chunks(run)).zip(centres) {
                    out.iter_mut().zip(x).for_each(|(out, &x)| *out = term(x - centre));
                }
            }
            if !squares {
                for out in out {
                    *out = real::exp::<V, T>(*out);
                }
            }
        }
        match kind {
            Kind::F64 => run::<V, f64>(summand, cast_slice(elements), centres, cast_slice_mut(out)),
            _ => run::<V, f32>(summand, cast_slice(elements), centres, cast_slice_mut(out)),
        }
    }
);

/// Evaluates `$body` with `$combine` as the function that `$op` names, and `$T` as the type of `$kind`.
macro_rules! combining {
    ($op:expr, $kind:expr, $T:ident, $combine:ident => $body:expr) => {
        computed_as!($kind, $T => match $op {
            Fold::Sum => { let $combine = $T::plus; $body }
            Fold::Product => { let $combine = $T::times; $body }
            Fold::Max => { let $combine = $T::larger; $body }
            Fold::Min => { let $combine = $T::smaller; $body }
        })
    };
}

#[inline(always)]
fn merge<T: Copy>(results: &mut [T], terms: &[T], combine: impl Fn(T, T) -> T) {
    for (result, &term) in results.iter_mut().zip(terms) {
        *result = combine(*result, term);
    }
}

vectorized!(
    /// Folds rows of `terms` into `results`, which hold nothing yet if they are `fresh`. The last row may be short.
    fn fold_columns<V>(op: Fold, kind: Kind, terms: &[u8], fresh: bool, results: &mut [u8]) {
        let (first, terms) = terms.split_at(if fresh { results.len() } else { 0 });
        results[..first.len()].copy_from_slice(first);
        combining!(op, kind, T, combine => {
            let results: &mut [T] = cast_slice_mut(results);
            for row in cast_slice(terms).chunks(results.len()) {
                merge(results, row, combine);
            }
        })
    }
);

vectorized!(
    /// Folds each of as many rows as there are `results`.
    fn fold_rows<V>(op: Fold, kind: Kind, terms: &[u8], results: &mut [u8]) {
        let width = terms.len() / results.len();
        combining!(op, kind, T, combine => {
            for (result, row) in cast_slice_mut::<_, T>(results).iter_mut().zip(cast_slice(terms).chunks(width)) {
                *result = fold_row(row, combine);
            }
        })
    }
);

#[inline(always)]
fn fold_row<T: Copy>(row: &[T], combine: impl Fn(T, T) -> T + Copy) -> T {
    let (vectors, mut rest) = row.as_chunks::<16>();
    let mut result = row[0];
    if let Some((mut lanes, mut vectors)) = vectors.split_first().map(|(first, rest)| (*first, rest)) {
        // Four chains hide the latency of each step.
        if let Some((&[mut b, mut c, mut d], more)) = vectors.split_first_chunk() {
            let fours;
            (fours, vectors) = more.as_chunks::<4>();
            for four in fours {
                merge(&mut lanes, &four[0], combine);
                merge(&mut b, &four[1], combine);
                merge(&mut c, &four[2], combine);
                merge(&mut d, &four[3], combine);
            }
            merge(&mut c, &d, combine);
            merge(&mut lanes, &b, combine);
            merge(&mut lanes, &c, combine);
        }
        for vector in vectors {
            merge(&mut lanes, vector, combine);
        }
        // Seeing the steps below, the compiler would cut the vectors above into pairs.
        let mut lanes = std::hint::black_box(lanes);
        for half in [8, 4, 2, 1] {
            let (low, high) = lanes.split_at_mut(half);
            merge(low, high, combine);
        }
        result = lanes[0];
    } else {
        rest = &rest[1..];
    }
    for &term in rest {
        result = combine(result, term);
    }
    result
}
