//! Sums. Each is taken in blocks, so that rounding errors grow slowly with the length.

use super::simd::vectorized;
use super::{Buffer, threads};

/// The floats that are summed in single precision before the sum joins a larger one.
const BLOCK: usize = if cfg!(test) { 64 } else { 4096 };

vectorized!(
    /// Adds each row of `terms` to `sums`. The last row may be short.
    pub(super) fn accumulate<V>(sums: &mut [f32], terms: &[f32]) {
        for row in terms.chunks(sums.len()) {
            sums.iter_mut().zip(row).for_each(|(sum, term)| *sum += term);
        }
    }
);

/// A multiple of `width` long enough for a loop over it to vectorise well. Narrow rows are processed so
/// many at a time.
pub(super) fn widened(width: usize) -> usize {
    let whole_vectors = width << 4_u32.saturating_sub(width.trailing_zeros());
    if width >= 128 { width } else { whole_vectors * 128_usize.div_ceil(whole_vectors) }
}

/// Adds up the rows of a row-major matrix that is `width` wide.
pub fn column_sums(data: &[f32], width: usize) -> Buffer {
    let (rows, mut sums) = (data.len() / width, Buffer::new(width));
    if rows <= 64 {
        threads::for_rows(&mut sums, 16, rows, &|first, sums| {
            sums.fill(0.0);
            data.chunks(width).for_each(|row| accumulate(sums, &row[first * 16..][..sums.len()]));
        });
        return sums;
    }
    let wide = widened(width);
    let block = wide * (BLOCK / wide).max(32);
    let mut partial = Buffer::new(data.len().div_ceil(block) * width);
    threads::for_rows(&mut partial, width, block / width, &|first, partial| {
        let mut wide_sums = vec![0.0; wide];
        for (block, sums) in data.chunks(block).skip(first).zip(partial.chunks_mut(width)) {
            wide_sums.fill(0.0);
            accumulate(&mut wide_sums, block);
            sums.fill(0.0);
            accumulate(sums, &wide_sums);
        }
    });
    column_sums(&partial, width)
}

/// Sums the middle axis of `[outer, terms, inner]`.
pub fn middle_sums(data: &[f32], terms: usize, inner: usize) -> Buffer {
    if data.len() == terms * inner {
        return column_sums(data, inner);
    }
    let mut sums = Buffer::new(data.len() / terms);
    threads::for_rows(&mut sums, inner, terms, &|first, sums| {
        let data = &data[first * terms * inner..];
        if inner == 1 && terms <= BLOCK {
            return row_sums(data, terms, sums);
        }
        for (sums, data) in sums.chunks_mut(inner).zip(data.chunks(terms * inner)) {
            if terms <= 64 {
                sums.fill(0.0);
                accumulate(sums, data);
            } else {
                sums.copy_from_slice(&column_sums(data, inner));
            }
        }
    });
    sums
}

vectorized!(
    fn row_sums<V>(data: &[f32], width: usize, sums: &mut [f32]) {
        for (row, out) in data.chunks(width).zip(sums) {
            let mut sum = V::zero();
            for at in V::starts(width) {
                sum = sum + V::load(row, at);
            }
            *out = sum.sum();
        }
    }
);

/// The sum of the squares of `a - b`.
pub fn squared_distance(a: &[f32], b: &[f32]) -> f64 {
    let mut partial = Buffer::new(a.len().div_ceil(BLOCK));
    threads::for_rows(&mut partial, 1, BLOCK, &|first, partial| {
        for (sum, (a, b)) in partial.iter_mut().zip(a.chunks(BLOCK).zip(b.chunks(BLOCK)).skip(first)) {
            *sum = block_distance(a, b);
        }
    });
    partial.iter().copied().map(f64::from).sum()
}

vectorized!(
    fn block_distance<V>(a: &[f32], b: &[f32]) -> f32 {
        let mut sum = V::zero();
        for at in V::starts(a.len()) {
            let difference = V::load(a, at) - V::load(b, at);
            sum = difference.mul_add(difference, sum);
        }
        sum.sum()
    }
);
