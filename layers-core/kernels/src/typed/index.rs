//! Reading and writing single elements at positions along an axis. A position outside the axis panics.

use bytemuck::{Pod, cast_slice, cast_slice_mut};

use super::along::{Scratch, for_strips};
use super::{Along, Fold, Kind, Number, computed_as, filled, moved_as};
use crate::Buffer;
use crate::simd::vectorized;

/// The most terms that are added to one `f32`. All of an axis may go to one place, and that sum has no blocks.
const CHAIN: usize = if cfg!(test) { 4 } else { 256 };

vectorized!(
    /// Whether all `positions` are in `0..size`.
    pub fn are_within<V>(positions: &[i64], size: usize) -> bool {
        let size = i64::try_from(size).unwrap_or(i64::MAX);
        // The sign bit is set only where the position is not negative and the difference is.
        positions.iter().fold(-1, |all, &position| all & !position & position.wrapping_sub(size)) < 0
    }
);

/// The length of the middle axis of `positions`, which have the other sizes of `x`.
fn picks(x: Along, positions: &[i64]) -> usize {
    let lanes = x.outer() * x.inner;
    assert!(
        !positions.is_empty() && positions.len().is_multiple_of(lanes),
        "there are as many positions in each lane"
    );
    positions.len() / lanes
}

/// One element for each of `positions`, which are `[outer, any, inner]`.
pub fn gather(x: Along, positions: &[i64]) -> Buffer {
    fn run<T: Pod>(x: Along, given: usize, mut first: usize, positions: &[i64], mut rest: &mut [T]) {
        let Along { size, inner, .. } = x;
        while !rest.is_empty() {
            let slab = &cast_slice::<_, T>(x.bytes)[first / given * size * inner..][..size * inner];
            let out;
            (out, rest) = rest.split_at_mut((given - first % given).min(rest.len()));
            let positions = &positions[first..][..out.len()];
            first += out.len();
            if inner == 1 {
                out.iter_mut().zip(positions).for_each(|(out, &position)| *out = slab[position as usize]);
                continue;
            }
            for (out, positions) in out.chunks_exact_mut(inner).zip(positions.chunks_exact(inner)) {
                for (lane, (out, &position)) in out.iter_mut().zip(positions).enumerate() {
                    *out = slab[position as usize * inner + lane];
                }
            }
        }
    }
    let picks = picks(x, positions);
    moved_as!(x.kind, T => filled([x.outer() * picks, x.inner], 4, &|first, out: &mut [T]| {
        run(x, picks * x.inner, first * x.inner, positions, out)
    }))
}

/// Writes `values` to `target` at `positions`, or folds them in. All are `[outer, any, inner]`, and `target` has `size` there.
/// Halves can only be written.
pub fn scatter(target: &mut [u8], size: usize, positions: &[i64], values: Along, fold: Option<Fold>) {
    let Along { kind, size: given, inner, .. } = values;
    assert_eq!(values.bytes.len(), positions.len() * kind.size(), "there is a value for each position");
    assert_eq!(
        Along { bytes: target, size, ..values }.outer(),
        values.outer(),
        "the target has as many slabs"
    );
    assert!(!(fold.is_some() && kind.is_half()), "halves were widened");
    for_strips((kind, target), [size, inner], (4 * given).div_ceil(size), &|mut strip| {
        let ([mut gathered, mut doubles], width) = (<[Scratch; 2]>::default(), strip.lanes.len());
        for slab in strip.slabs.clone() {
            let start = slab * given * inner + strip.lanes.start;
            let len = (given - 1) * inner + width;
            let values = &values.bytes[start * kind.size()..][..len * kind.size()];
            let entries = Entries { positions: &positions[start..][..len], values, inner, width };
            if strip.is_dense() {
                entries.apply(kind, fold, strip.rows(slab, 0, size), &mut doubles);
                continue;
            }
            let (row, own) = (width * kind.size(), gathered.of(size * width * kind.size()));
            (0..).zip(own.chunks_mut(row)).for_each(|(at, row)| row.copy_from_slice(strip.rows(slab, at, 1)));
            entries.apply(kind, fold, own, &mut doubles);
            (0..).zip(own.chunks(row)).for_each(|(at, row)| strip.rows(slab, at, 1).copy_from_slice(row));
        }
    });
}

/// Rows of `width` positions and values, `inner` apart.
struct Entries<'a> {
    positions: &'a [i64],
    values: &'a [u8],
    inner: usize,
    width: usize,
}

impl Entries<'_> {
    fn apply(&self, kind: Kind, fold: Option<Fold>, target: &mut [u8], scratch: &mut Scratch) {
        let Some(fold) = fold else {
            return moved_as!(kind, T => self.put(cast_slice_mut(target), |_: T, value: T| value));
        };
        if fold != Fold::Sum {
            computed_as!(kind, T => self.put(cast_slice_mut(target), |old: T, value: T| match fold {
                Fold::Max => old.larger(value),
                Fold::Min => old.smaller(value),
                _ => old.times(value),
            }));
        } else if kind == Kind::F32 && self.positions.len() > CHAIN * self.inner {
            let floats: &mut [f32] = cast_slice_mut(target);
            let sums: &mut [f64] = scratch.of(floats.len());
            sums.iter_mut().zip(&*floats).for_each(|(sum, &float)| *sum = float.into());
            self.put(sums, |sum, term: f32| sum + f64::from(term));
            floats.iter_mut().zip(sums).for_each(|(float, sum)| *float = *sum as f32);
        } else {
            computed_as!(kind, T => self.put(cast_slice_mut(target), T::plus));
        }
    }

    fn put<Target: Copy, T: Pod>(&self, target: &mut [Target], combine: impl Fn(Target, T) -> Target) {
        let (&Self { positions, inner, width, .. }, values) = (self, cast_slice::<_, T>(self.values));
        let mut put = |at: usize, value: T| target[at] = combine(target[at], value);
        if inner == 1 {
            return positions
                .iter()
                .zip(values)
                .for_each(|(&position, &value)| put(position as usize, value));
        }
        for (positions, values) in positions.chunks(inner).zip(values.chunks(inner)) {
            for (lane, (&position, &value)) in positions[..width].iter().zip(values).enumerate() {
                put(position as usize * width + lane, value);
            }
        }
    }
}
