//! Matrix products of `f64` and `i64`.

use bytemuck::{cast_slice, cast_slice_mut};

use super::along::{Scratch, for_strips, room, typed_mut};
use super::map::count;
use super::{Kind, Number, View};
use crate::simd::vectorized;
use crate::{Buffer, threads};

/// `[..batch, rows, depth]` times `[..batch, depth, cols]`, none of which is zero, as a row-major array.
pub fn product<'a>(
    batch: &[usize],
    [rows, depth, cols]: [usize; 3],
    left: View<'a>,
    right: View<'a>,
) -> Buffer {
    left.assert_holds(&[batch, &[rows, depth]].concat());
    right.assert_holds(&[batch, &[depth, cols]].concat());
    assert!(left.kind == right.kind && depth > 0, "both operands have elements, of one type");
    let kind = left.kind;
    assert!(matches!(kind, Kind::F64 | Kind::I64), "{kind:?} has no product here");
    let (matrices, cost) = (count(batch), depth.div_ceil(4));
    let len = count(&[matrices, rows, cols]);
    let mut result = room(kind, len);
    let out: &mut [u64] = typed_mut(&mut result, len);
    let operand = |view: View<'a>, mut index: usize, [row, col]: [usize; 2]| {
        let (outer, &strides) = view.strides.split_last_chunk().expect("its sizes were checked");
        let mut start = row * strides[0] + col * strides[1];
        for (size, stride) in batch.iter().zip(outer).rev() {
            (start, index) = (start + index % size * stride, index / size);
        }
        (&cast_slice::<_, u64>(view.bytes)[start..], strides)
    };
    // Each task packs all of one operand, so they are few, and that is the smaller one.
    if matrices == 1 && cols > rows {
        for_strips((kind, cast_slice_mut(out)), [rows, cols], cost, &|mut strip| {
            let (a, b) = (operand(left, 0, [0, 0]), operand(right, 0, [0, strip.lanes.start]));
            if strip.is_dense() {
                return multiply(kind, [rows, depth, cols], [a, b], cast_slice_mut(strip.rows(0, 0, rows)));
            }
            let (mut scratch, width) = (Scratch::default(), strip.lanes.len());
            let own = scratch.of(rows * width);
            multiply(kind, [rows, depth, width], [a, b], own);
            (0..)
                .zip(own.chunks(width))
                .for_each(|(at, row)| strip.rows(0, at, 1).copy_from_slice(cast_slice(row)));
        });
        return result;
    }
    let each = threads::share(matrices * rows, cols * cost).max((matrices * rows).div_ceil(threads::free()));
    threads::for_each(out.chunks_mut(each * cols).zip((0..).step_by(each)), |(mut rest, mut row)| {
        while !rest.is_empty() {
            let (count, out) = ((rows - row % rows).min(rest.len() / cols), std::mem::take(&mut rest));
            let operands = [operand(left, row / rows, [row % rows, 0]), operand(right, row / rows, [0, 0])];
            let own;
            (own, rest) = out.split_at_mut(count * cols);
            multiply(kind, [count, depth, cols], operands, own);
            row += count;
        }
    });
    result
}

/// Elements from the first on, with the strides of the rows and the columns.
type Matrix<'a, T = u64> = (&'a [T], [usize; 2]);

fn multiply(kind: Kind, sizes @ [rows, depth, cols]: [usize; 3], [a, b]: [Matrix; 2], out: &mut [u64]) {
    if cols == 1 && rows > 1 {
        let [a, b] = [a, b].map(|(data, [down, across])| (data, [across, down]));
        return multiply(kind, [1, depth, rows], [b, a], out);
    }
    // Packing does not pay for so few rows.
    if kind == Kind::I64 || rows <= 2 {
        return row_by_row(kind, sizes, [a, b], out);
    }
    let holds = |(data, [down, across]): Matrix, rows: usize, cols: usize| {
        (rows - 1) * down + (cols - 1) * across < data.len()
    };
    assert!(holds(a, rows, depth) && holds(b, depth, cols) && out.len() == rows * cols);
    let ([a_down, a_across], [b_down, b_across]) = (a.1.map(|it| it as isize), b.1.map(|it| it as isize));
    let (a, b, out, width) =
        (a.0.as_ptr().cast(), b.0.as_ptr().cast(), out.as_mut_ptr().cast(), cols as isize);
    // SAFETY: all three matrices lie within their slices, as asserted, and the output is borrowed exclusively.
    unsafe {
        matrixmultiply::dgemm(
            rows, depth, cols, 1.0, a, a_down, a_across, b, b_down, b_across, 0.0, out, width, 1,
        );
    }
}

vectorized!(
    fn row_by_row<V>(kind: Kind, sizes: [usize; 3], operands: [Matrix; 2], out: &mut [u64]) {
        #[inline(always)]
        fn run<T: Number>([_, depth, cols]: [usize; 3], [a, b]: [Matrix; 2], out: &mut [T]) {
            let (left, right, [down, across]): (&[T], &[T], _) = (cast_slice(a.0), cast_slice(b.0), b.1);
            let mut row = Vec::with_capacity(depth);
            for (index, out) in out.chunks_exact_mut(cols).enumerate() {
                row.clear();
                row.extend((0..depth).map(|k| left[index * a.1[0] + k * a.1[1]]));
                out.fill(T::zeroed());
                if across == 1 {
                    for (k, &factor) in row.iter().enumerate() {
                        for (sum, &term) in out.iter_mut().zip(&right[k * down..][..cols]) {
                            *sum = sum.plus(factor.times(term));
                        }
                    }
                    continue;
                }
                let (vectors, _) = row[..if down == 1 { depth } else { 0 }].as_chunks::<16>();
                for (col, out) in out.iter_mut().enumerate() {
                    let (column, mut sums) = (&right[col * across..], [T::zeroed(); 16]);
                    for (factors, terms) in vectors.iter().zip(column.as_chunks::<16>().0) {
                        for lane in 0..16 {
                            sums[lane] = sums[lane].plus(factors[lane].times(terms[lane]));
                        }
                    }
                    let rest = (16 * vectors.len()..depth).map(|k| row[k].times(column[k * down]));
                    *out = sums.into_iter().chain(rest).fold(T::zeroed(), T::plus);
                }
            }
        }
        match kind {
            Kind::F64 => run::<f64>(sizes, operands, cast_slice_mut(out)),
            _ => run::<i64>(sizes, operands, cast_slice_mut(out)),
        }
    }
);
