//! Sums. Each is taken in blocks, so that rounding errors grow slowly with the length.

use super::axis::whole_rows;
use super::simd::vectorized;
use super::{Buffer, threads};

/// The floats that are summed in single precision before the sum joins a larger one.
const BLOCK: usize = if cfg!(test) { 64 } else { 4096 };

/// Keeps running sums accurate however many blocks are added to them, by now and then moving what they have
/// gathered aside. Sums of few blocks are never touched.
pub(super) struct Carry {
    len: usize,
    blocks: usize,
    totals: Option<Buffer>,
}

impl Carry {
    const PERIOD: usize = if cfg!(test) { 2 } else { 32 };

    /// For `len` sums in all. They may lie in several slices, which must be the same in every call.
    pub(super) fn new(len: usize) -> Self {
        Self { len, blocks: 0, totals: None }
    }

    /// Whether the sums of so many blocks are not whole until [`Self::finish`].
    pub(super) fn moves_aside(blocks: usize) -> bool {
        blocks > Self::PERIOD
    }

    pub(super) fn before_block<'a>(&mut self, sums: impl IntoIterator<Item = &'a mut [f32]>) {
        if self.blocks > 0 && self.blocks.is_multiple_of(Self::PERIOD) {
            let (totals, mut at) = (self.totals.get_or_insert_with(|| Buffer::zeros(self.len)), 0);
            for sums in sums {
                move_aside(sums, &mut totals[at..]);
                at += sums.len();
            }
        }
        self.blocks += 1;
    }

    pub(super) fn finish<'a>(self, sums: impl IntoIterator<Item = &'a mut [f32]>) {
        let (Some(totals), mut at) = (self.totals, 0) else { return };
        for sums in sums {
            accumulate(sums, &totals[at..][..sums.len()]);
            at += sums.len();
        }
    }
}

vectorized!(
    /// Adds `sums` to `totals`, and leaves in them what was lost to rounding.
    fn move_aside<V>(sums: &mut [f32], totals: &mut [f32]) {
        for (sum, total) in sums.iter_mut().zip(totals) {
            let next = *total + *sum;
            (*sum, *total) = (if next.is_finite() { *sum - (next - *total) } else { 0.0 }, next);
        }
    }
);

vectorized!(
    pub(super) fn all_finite<V>(floats: &[f32]) -> bool {
        // Stopping early would keep the loop from being vectorised.
        floats.iter().fold(true, |all, float| all & float.is_finite())
    }
);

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
    let (rows, mut sums) = (whole_rows(data, width), Buffer::new(width));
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
