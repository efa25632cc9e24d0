//! Finding positions: of true elements, and of values among sorted ones.

use bytemuck::cast_slice;

use super::{Along, Kind, Number, filled};
use crate::Buffer;

/// The `i64` positions of the `count` bytes of `mask` that are 1.
pub fn list_true(mask: &[u8], count: usize) -> Buffer {
    filled([1, count], 1, &|_, out: &mut [i64]| {
        let mut found = 0;
        // Every position is written, and kept only if it is true, since a branch could not be predicted.
        for (position, &flag) in (0..).zip(mask) {
            let Some(place) = out.get_mut(found) else { break };
            *place = position;
            found += usize::from(flag);
        }
        assert_eq!(found, out.len(), "so many are true");
    })
}

/// For each of `values`, as an `i64`, how many of its row of `sorted` are smaller, or with `right` no larger. Each row
/// has as many values. Both hold `f32`, `f64` or `i64`, and NaN is the largest.
pub fn search_sorted(sorted: Along, values: &[u8], right: bool) -> Buffer {
    fn run<T: Number>(sorted: Along, values: &[T], right: bool) -> Buffer {
        let (all, each): (&[T], _) = (cast_slice(sorted.bytes), values.len() / sorted.outer());
        assert!(sorted.inner == 1 && each * sorted.outer() == values.len(), "each row has as many values");
        let is_less = |a: T, b: T| (a < b) | (b.is_nan() & !a.is_nan());
        filled([values.len(), 1], 32, &|first, out: &mut [i64]| {
            for ((at, out), &value) in (first..).zip(out).zip(&values[first..]) {
                let row = &all[at / each * sorted.size..][..sorted.size];
                let is_before = |&it: &T| if right { !is_less(value, it) } else { is_less(it, value) };
                *out = row.partition_point(is_before) as i64;
            }
        })
    }
    match sorted.kind {
        Kind::F32 => run::<f32>(sorted, cast_slice(values), right),
        Kind::F64 => run::<f64>(sorted, cast_slice(values), right),
        Kind::I64 => run::<i64>(sorted, cast_slice(values), right),
        _ => panic!("halves and bytes were widened"),
    }
}
