//! Operations that go through the middle axis of `[outer, size, inner]` in order.

use bytemuck::{cast_slice, cast_slice_mut};

use super::along::{BLOCK, Scratch, for_strips, room, typed_mut, wide, write};
use super::{Along, Fold, Kind, Number, computed_as, filled, fold};
use crate::Buffer;
use crate::axis::pieces;
use crate::real::select;
use crate::simd::vectorized;

/// The `i64` position of the first largest or smallest, or of the first NaN: `[outer, inner]`.
pub fn arg_extreme(x: Along, largest: bool) -> Buffer {
    let (Along { size, inner, .. }, kind) = (x, wide(x.kind));
    let (extremes, len) = (fold(if largest { Fold::Max } else { Fold::Min }, x), x.outer() * inner);
    let mut out = room(Kind::I64, len);
    for_strips((Kind::I64, typed_mut(&mut out, len * 8)), [1, inner], size, &|mut strip| {
        let (mut scratch, lanes) = (Scratch::default(), strip.lanes.clone());
        let step = if strip.is_dense() { (BLOCK / inner).max(1) } else { 1 };
        for slab in strip.slabs.clone() {
            let wanted = &cast_slice(&extremes)[(slab * inner + lanes.start) * kind.size()..];
            let found: &mut [i64] = cast_slice_mut(strip.rows(slab, 0, 1));
            found.fill(i64::MAX);
            for rows in pieces(0..size, step) {
                let start = (slab * size + rows.start) * inner + lanes.start;
                let block = x.read(start, rows.len() * lanes.len(), &mut scratch);
                search(kind, block, wanted, rows.start as i64, found);
                if inner == 1 && found[0] < i64::MAX {
                    break;
                }
            }
        }
    });
    out
}

vectorized!(
    /// Lowers each of `found` to the first row that has the `wanted` element in its lane. The rows count from `first`.
    fn search<V>(kind: Kind, rows: &[u8], wanted: &[u8], first: i64, found: &mut [i64]) {
        #[inline(always)]
        fn run<T: Number>(rows: &[T], wanted: &[T], first: i64, found: &mut [i64]) {
            // Only a lane whose extreme is NaN has one.
            let is_hit = |value: T, wanted: T| (value == wanted) | value.is_nan();
            if let [only] = found {
                let has_hit =
                    |part: &[T; 32]| part.iter().fold(false, |any, &it| any | is_hit(it, wanted[0]));
                let mut at = 0;
                for part in rows.as_chunks().0 {
                    if has_hit(part) {
                        break;
                    }
                    at += part.len();
                }
                let hit = rows[at..].iter().position(|&it| is_hit(it, wanted[0]));
                *only = hit.map_or(*only, |hit| (first + (at + hit) as i64).min(*only));
                return;
            }
            for (at, row) in (first..).zip(rows.chunks(found.len())) {
                for ((found, &value), &wanted) in found.iter_mut().zip(row).zip(wanted) {
                    *found = select(is_hit(value, wanted), at, i64::MAX).min(*found);
                }
            }
        }
        let wanted = &wanted[..found.len() * kind.size()];
        computed_as!(kind, T => run::<T>(cast_slice(rows), cast_slice(wanted), first, found))
    }
);

/// The running sums of floats or `i64`. Those of `f32` are kept in `f64`, since there is no way to block them.
pub fn cumulative_sum(x: Along) -> Buffer {
    let Along { kind, size, inner, .. } = x;
    assert!(!matches!(kind, Kind::U8 | Kind::Bool), "bytes are summed as i64");
    let mut out = room(kind, x.outer() * size * inner);
    for_strips((kind, typed_mut(&mut out, x.bytes.len())), [size, inner], 3, &|mut strip| {
        let ([mut widened, mut results], lanes) = (<[Scratch; 2]>::default(), strip.lanes.clone());
        let (step, mut sums) =
            (if strip.is_dense() { (BLOCK / inner).max(1) } else { 1 }, vec![0; lanes.len()]);
        for slab in strip.slabs.clone() {
            sums.fill(0);
            for rows in pieces(0..size, step) {
                let start = (slab * size + rows.start) * inner + lanes.start;
                let terms = x.read(start, rows.len() * lanes.len(), &mut widened);
                write(kind, strip.rows(slab, rows.start, rows.len()), &mut results, |out| {
                    add_up(wide(kind), terms, &mut sums, out)
                });
            }
        }
    });
    out
}

vectorized!(
    /// Adds each row of `terms` to `sums`, whose bits are those of `f64` for floats, and writes those out.
    fn add_up<V>(kind: Kind, terms: &[u8], sums: &mut [i64], out: &mut [u8]) {
        #[inline(always)]
        fn run<T: Number, Sum: Number + From<T>>(
            terms: &[u8],
            sums: &mut [Sum],
            out: &mut [u8],
            round: impl Fn(Sum) -> T,
        ) {
            let (mut terms, mut out): (&[T], &mut [T]) = (cast_slice(terms), cast_slice_mut(out));
            if let [sum] = sums {
                // Only one addition in four waits for the sum so far.
                let (fours, outs);
                ((fours, terms), (outs, out)) = (terms.as_chunks::<4>(), out.as_chunks_mut::<4>());
                let mut total = *sum;
                for (&[a, b, c, d], out) in fours.iter().zip(outs) {
                    let (a, b, c, d): (Sum, Sum, Sum, Sum) = (a.into(), b.into(), c.into(), d.into());
                    let (two, before) = (a.plus(b), total);
                    total = before.plus(two.plus(c).plus(d));
                    *out = [
                        round(before.plus(a)),
                        round(before.plus(two)),
                        round(before.plus(two.plus(c))),
                        round(total),
                    ];
                }
                *sum = total;
            }
            for (row, out) in terms.chunks(sums.len()).zip(out.chunks_mut(sums.len())) {
                for ((sum, &term), out) in sums.iter_mut().zip(row).zip(out) {
                    *sum = sum.plus(term.into());
                    *out = round(*sum);
                }
            }
        }
        match kind {
            Kind::F32 => run::<f32, f64>(terms, cast_slice_mut(sums), out, |sum| sum as f32),
            Kind::F64 => run::<f64, f64>(terms, cast_slice_mut(sums), out, |sum| sum),
            _ => run::<i64, i64>(terms, sums, out, |sum| sum),
        }
    }
);

/// The running products of `factors`, which are `f32`, `f64` or `i64`. With `terms` of their size, each result is its
/// term plus its factor times the result before.
pub fn running_product(factors: Along, terms: Option<&[u8]>) -> Buffer {
    fn run<T: Number, Wide: Number + From<T>>(
        x: Along,
        terms: Option<&[u8]>,
        round: impl Fn(Wide) -> T + Sync,
    ) -> Buffer {
        let (factors, terms): (&[T], Option<&[T]>) = (cast_slice(x.bytes), terms.map(cast_slice));
        let (Along { size, inner, .. }, firsts) = (x, terms.unwrap_or(factors));
        let next = |before: Wide, at: usize| {
            let product = before.times(factors[at].into());
            terms.map_or(product, |terms| product.plus(terms[at].into()))
        };
        filled([x.outer(), size * inner], 4, &|first, out: &mut [T]| {
            let mut results: Vec<Wide> = Vec::new();
            for (slab, out) in (first..).zip(out.chunks_mut(size * inner)) {
                let start = slab * size * inner;
                out[..inner].copy_from_slice(&firsts[start..][..inner]);
                if inner == 1 {
                    let mut result = out[0].into();
                    for (at, out) in (start..).zip(out).skip(1) {
                        result = next(result, at);
                        *out = round(result);
                    }
                    continue;
                }
                results.clear();
                results.extend(out[..inner].iter().map(|&it| Wide::from(it)));
                for (row, out) in out.chunks_mut(inner).enumerate().skip(1) {
                    for ((at, result), out) in (start + row * inner..).zip(&mut results).zip(out) {
                        *result = next(*result, at);
                        *out = round(*result);
                    }
                }
            }
        })
    }
    assert!(terms.is_none_or(|it| it.len() == factors.bytes.len()), "each factor has a term");
    match factors.kind {
        Kind::F32 => run::<f32, f64>(factors, terms, |it| it as f32),
        Kind::F64 => run::<f64, f64>(factors, terms, |it| it),
        Kind::I64 => run::<i64, i64>(factors, terms, |it| it),
        _ => panic!("halves and bytes were widened"),
    }
}
