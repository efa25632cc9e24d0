//! Operations along the middle axis of a dense `[outer, size, inner]`, which has elements and holds no halves.

use bytemuck::cast_slice;
use smallvec::SmallVec;

use super::{Along, Kind, Number, computed_as, filled};
use crate::{Buffer, reduce};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fold {
    Sum,
    Max,
    Min,
}

/// `[outer, inner]`. NaN is both the largest and the smallest.
pub fn fold(op: Fold, x: Along) -> Buffer {
    /// By halves, so that the error of a sum grows with the logarithm of its length.
    fn halves<T: Number>(rows: &[T], out: &mut [T], combine: impl Fn(T, T) -> T + Copy) {
        let terms = rows.len() / out.len();
        let merge =
            |out: &mut [T], row: &[T]| out.iter_mut().zip(row).for_each(|(a, &b)| *a = combine(*a, b));
        if terms > 128 {
            let ((first, second), mut other) =
                (rows.split_at(terms / 2 * out.len()), SmallVec::<[T; 8]>::from(&*out));
            halves(first, out, combine);
            halves(second, &mut other, combine);
            merge(out, &other);
        } else if let [only] = out {
            *only = rows[1..].iter().copied().fold(rows[0], combine);
        } else {
            out.copy_from_slice(&rows[..out.len()]);
            rows.chunks(out.len()).skip(1).for_each(|row| merge(out, row));
        }
    }
    if (op, x.kind) == (Fold::Sum, Kind::F32) {
        return reduce::middle_sums(x.numbers(), x.size, x.inner);
    }
    computed_as!(x.kind, T => by_slab::<T, T>(x, x.inner, &|slab, out| match op {
        Fold::Sum => halves(slab, out, T::plus),
        Fold::Max => halves(slab, out, T::larger),
        Fold::Min => halves(slab, out, T::smaller),
    }))
}

/// The `i64` position of the first largest or smallest, or of the first NaN: `[outer, inner]`.
pub fn arg_extreme(x: Along, largest: bool) -> Buffer {
    fn search<T: Number>(slab: &[T], out: &mut [i64], largest: bool) {
        let mut best = SmallVec::<[T; 8]>::from(&slab[..out.len()]);
        out.fill(0);
        for (position, row) in (0..).zip(slab.chunks(best.len())) {
            for ((best, out), &value) in best.iter_mut().zip(&mut *out).zip(row) {
                let wins = if largest { value > *best } else { value < *best };
                if wins || (value.is_nan() && !best.is_nan()) {
                    (*best, *out) = (value, position);
                }
            }
        }
    }
    computed_as!(x.kind, T => by_slab::<T, i64>(x, x.inner, &|slab, out| search(slab, out, largest)))
}

/// The running sums. Those of `f32` are kept in `f64`, since there is no way to block them.
pub fn cumulative_sum(x: Along) -> Buffer {
    fn run<T: Number, Sum: Number + From<T>>(x: Along, round: impl Fn(Sum) -> T + Sync) -> Buffer {
        by_slab::<T, T>(x, x.size * x.inner, &|slab, out| {
            let mut sums = SmallVec::<[Sum; 8]>::from_elem(Sum::zeroed(), x.inner);
            for (row, out) in slab.chunks(x.inner).zip(out.chunks_mut(x.inner)) {
                for ((sum, &term), out) in sums.iter_mut().zip(row).zip(out) {
                    *sum = sum.plus(term.into());
                    *out = round(*sum);
                }
            }
        })
    }
    match x.kind {
        Kind::F32 => run::<f32, f64>(x, |sum| sum as f32),
        kind => computed_as!(kind, T => run::<T, T>(x, |sum| sum)),
    }
}

/// Has `make` turn each `[size, inner]` into `width` results.
fn by_slab<T: Number, Out: Number>(
    x: Along,
    width: usize,
    make: &(dyn Fn(&[T], &mut [Out]) + Sync),
) -> Buffer {
    let (values, slab) = (x.numbers::<T>(), x.size * x.inner);
    filled([x.outer(), width], slab.div_ceil(width), &|first, out| {
        values[first * slab..]
            .chunks(slab)
            .zip(out.chunks_mut(width))
            .for_each(|(slab, out)| make(slab, out));
    })
}

impl<'a> Along<'a> {
    pub(super) fn numbers<T: Number>(&self) -> &'a [T] {
        assert!(!self.kind.is_half() && self.outer() > 0, "there are numbers, and halves were widened");
        cast_slice(self.bytes)
    }
}
