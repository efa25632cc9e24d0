//! Reading and writing at positions along an axis. A position outside the axis panics.

use bytemuck::{Pod, cast_slice};

use super::{Kind, Number, computed_as, filled, moved_as};
use crate::Buffer;

/// A dense array, seen as `[outer, size, inner]`.
#[derive(Clone, Copy)]
pub struct Along<'a> {
    pub kind: Kind,
    pub bytes: &'a [u8],
    pub size: usize,
    pub inner: usize,
}

impl Along<'_> {
    pub(super) fn outer(&self) -> usize {
        let slab = self.size.checked_mul(self.inner).and_then(|count| count.checked_mul(self.kind.size()));
        let slab = slab.filter(|&slab| slab > 0 && self.bytes.len().is_multiple_of(slab));
        self.bytes.len() / slab.expect("an array is made of whole slabs that have elements")
    }

    /// The length of the middle axis of `positions`, which has this array's other sizes.
    fn picks(&self, positions: &[i64]) -> usize {
        let lanes = self.outer() * self.inner;
        assert!(
            lanes > 0 && positions.len().is_multiple_of(lanes),
            "there are as many positions in each lane"
        );
        positions.len() / lanes
    }
}

/// `[outer, positions, inner]`.
pub fn select(x: Along, positions: &[i64]) -> Buffer {
    fn run<T: Pod + Send + Sync>(x: Along, positions: &[i64]) -> Buffer {
        let (values, Along { size, inner, .. }) = (cast_slice::<_, T>(x.bytes), x);
        filled([x.outer() * positions.len(), inner], 1, &|first, out: &mut [T]| {
            let (mut rows, mut skipped) = (out.chunks_exact_mut(inner), first % positions.len());
            for slab in values.chunks(size * inner).skip(first / positions.len()) {
                for &position in &positions[std::mem::take(&mut skipped)..] {
                    match rows.next() {
                        None => return,
                        Some([only]) => *only = slab[position as usize],
                        Some(row) => row.copy_from_slice(&slab[position as usize * inner..][..inner]),
                    }
                }
            }
        })
    }
    moved_as!(x.kind, T => run::<T>(x, positions))
}

/// The transpose of [`select`], for `f32` or `f64`: sums the rows of `x` into `[outer, size, inner]` at `positions`.
pub fn select_add(x: Along, positions: &[i64], size: usize) -> Buffer {
    fn run<T: Number + Into<f64>>(
        x: Along,
        order: &[(usize, usize)],
        size: usize,
        round: fn(f64) -> T,
    ) -> Buffer {
        let (values, inner) = (x.numbers::<T>(), x.inner);
        filled([x.outer() * size, inner], x.size.div_ceil(size), &|first, out: &mut [T]| {
            let (mut sums, mut next) =
                (vec![0.0; inner], order.partition_point(|&(to, _)| to < first % size));
            for (row, out) in (first..).zip(out.chunks_exact_mut(inner)) {
                next = if row % size == 0 { 0 } else { next };
                let count = order[next..].iter().take_while(|&&(to, _)| to == row % size).count();
                let source =
                    |&(_, from): &(usize, usize)| &values[(row / size * x.size + from) * inner..][..inner];
                match &order[next..next + count] {
                    [] => out.fill(T::zeroed()),
                    [only] => out.copy_from_slice(source(only)),
                    several => {
                        for terms in several.iter().map(source) {
                            sums.iter_mut().zip(terms).for_each(|(sum, &term)| *sum += term.into());
                        }
                        out.iter_mut()
                            .zip(&mut sums)
                            .for_each(|(out, sum)| *out = round(std::mem::take(sum)));
                    }
                }
                next += count;
            }
        })
    }
    // In the order of their targets, each row is written once, by one thread, from a sum in `f64`.
    let mut order: Vec<(usize, usize)> = positions.iter().map(|&to| to as usize).zip(0..).collect();
    order.sort_unstable();
    assert!(order.len() == x.size && order.last().is_some_and(|&(to, _)| to < size), "each row has a place");
    match x.kind {
        Kind::F32 => run(x, &order, size, |sum| sum as f32),
        Kind::F64 => run(x, &order, size, |sum| sum),
        kind => panic!("a gradient is not {kind:?}"),
    }
}

/// One element for each of `positions`, which are `[outer, any, inner]`.
pub fn gather(x: Along, positions: &[i64]) -> Buffer {
    let (Along { size, inner, .. }, picks) = (x, x.picks(positions));
    moved_as!(x.kind, T => filled([x.outer() * picks, inner], 2, &|first, out: &mut [T]| {
        let rows = out.chunks_exact_mut(inner).zip(positions[first * inner..].chunks_exact(inner));
        for (row, (out, positions)) in (first..).zip(rows) {
            let slab = &cast_slice::<_, T>(x.bytes)[row / picks * size * inner..][..size * inner];
            for (lane, (out, &position)) in out.iter_mut().zip(positions).enumerate() {
                *out = slab[position as usize * inner + lane];
            }
        }
    }))
}

/// `x` with `values` written or added at `positions`. Both are `[outer, any, inner]`, and none is a half.
pub fn scatter(x: Along, positions: &[i64], values: &[u8], add: bool) -> Buffer {
    let (slab, given) = (x.size * x.inner, x.picks(positions) * x.inner);
    assert_eq!(values.len(), positions.len() * x.kind.size(), "there is a value for each position");
    computed_as!(x.kind, T => filled([x.outer(), slab], 1 + 2 * given / slab, &|first, out: &mut [T]| {
        out.copy_from_slice(&x.numbers()[first * slab..][..out.len()]);
        for (outer, out) in (first..).zip(out.chunks_exact_mut(slab)) {
            let entries = positions.iter().zip(cast_slice::<_, T>(values)).skip(outer * given).take(given);
            for (lane, (&position, &value)) in (0..x.inner).cycle().zip(entries) {
                let target = &mut out[position as usize * x.inner + lane];
                *target = if add { target.plus(value) } else { value };
            }
        }
    }))
}
