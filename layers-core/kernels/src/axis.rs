//! Where the rows or columns of a matrix lie in memory, and checks of sizes.

use std::ops::Range;

/// The most floats that a slice can hold. A sum of four such sizes cannot overflow.
const MOST: usize = isize::MAX as usize / size_of::<f32>();

/// A sequence of offsets, made by up to four nested loops.
///
/// One loop is an ordinary stride. With more, the pixels of a batch of images can be the rows of a matrix
/// and the taps of a filter its columns, which makes a convolution a matrix product without copying.
#[derive(Clone, Copy, Debug)]
pub struct Axis {
    start: isize,
    /// The count and the stride of each loop, the innermost first. Unused loops count to one.
    loops: [(usize, isize); 4],
}

/// Offsets that follow one another by [`Axis::step`].
#[derive(Clone, Copy)]
pub(super) struct Run {
    pub(super) offset: isize,
    pub(super) len: usize,
}

impl Axis {
    pub fn new(len: usize, stride: usize) -> Self {
        Self::nested([(len, stride.try_into().unwrap_or(isize::MAX))])
    }

    /// From counts and strides, the outermost first.
    pub(super) fn nested<const N: usize>(given: [(usize, isize); N]) -> Self {
        const { assert!(N <= 4) };
        product(given.map(|(count, _)| count));
        reach(given.map(|(count, stride)| (count, stride.unsigned_abs())));
        let (mut loops, mut used) = ([(1, 1); 4], 0);
        for (count, stride) in given.into_iter().rev().filter(|&(count, _)| count != 1) {
            if used > 0 && loops[used - 1].0 as isize * loops[used - 1].1 == stride {
                loops[used - 1].0 *= count;
            } else {
                loops[used] = (count, stride);
                used += 1;
            }
        }
        Self { start: 0, loops }
    }

    pub fn shifted(self, by: usize) -> Self {
        Self { start: bounded(by.saturating_add(self.start as usize)) as isize, ..self }
    }

    pub(super) fn len(&self) -> usize {
        self.loops[0].0 * self.loops[1].0 * self.loops[2].0 * self.loops[3].0
    }

    /// The stride of the innermost loop.
    pub(super) fn step(&self) -> isize {
        self.loops[0].1
    }

    /// The stride, if there is one loop and it goes forward.
    pub(super) fn stride(&self) -> Option<usize> {
        usize::try_from(self.step()).ok().filter(|_| self.loops[1].0 == 1)
    }

    pub(super) fn offset(&self, mut index: usize) -> isize {
        let mut offset = self.start;
        for &(count, stride) in &self.loops {
            if index < count {
                return offset + index as isize * stride;
            }
            offset += (index % count) as isize * stride;
            index /= count;
        }
        offset
    }

    /// The least and the greatest offset of an axis that is not empty.
    pub(super) fn bounds(&self) -> (isize, isize) {
        self.loops.iter().fold((self.start, self.start), |(low, high), &(count, stride)| {
            let reach = (count as isize - 1) * stride;
            (low + reach.min(0), high + reach.max(0))
        })
    }

    /// Whether `width` floats at each offset never overlap.
    pub(super) fn keeps_apart(&self, width: usize) -> bool {
        let mut loops = self.loops;
        loops.sort_unstable_by_key(|&(_, stride)| stride);
        let mut extent = width as isize;
        loops.iter().filter(|&&(count, _)| count > 1).all(|&(count, stride)| {
            let clear = stride >= extent;
            extent += (count as isize - 1) * stride;
            clear
        })
    }

    pub(super) fn runs(&self, mut range: Range<usize>) -> impl Iterator<Item = Run> {
        let count = self.loops[0].0;
        std::iter::from_fn(move || {
            (range.start < range.end).then(|| {
                let run = Run {
                    offset: self.offset(range.start),
                    len: range.len().min(count - range.start % count),
                };
                range.start += run.len;
                run
            })
        })
    }

    /// Replaces the contents of `table` with the offsets in `range`.
    pub(super) fn tabulate(&self, range: Range<usize>, table: &mut Vec<isize>) {
        table.clear();
        let step = self.step();
        for run in self.runs(range) {
            table.extend((0..run.len as isize).map(|index| run.offset + index * step));
        }
    }

    pub(super) fn table(&self, range: Range<usize>) -> Vec<isize> {
        let mut table = Vec::with_capacity(range.len());
        self.tabulate(range, &mut table);
        table
    }
}

#[track_caller]
fn bounded(size: usize) -> usize {
    assert!(size <= MOST, "a size or an offset is too large for memory");
    size
}

/// The floats in an array of these sizes. Panics if no slice could hold them.
#[track_caller]
pub(super) fn product<const N: usize>(sizes: [usize; N]) -> usize {
    bounded(sizes.into_iter().fold(1, usize::saturating_mul))
}

/// The last offset of nested loops, given their counts and strides. Panics if no slice could reach it.
#[track_caller]
pub(super) fn reach<const N: usize>(loops: [(usize, usize); N]) -> usize {
    let each = loops.map(|(count, stride)| count.saturating_sub(1).saturating_mul(stride));
    bounded(each.into_iter().fold(0, usize::saturating_add))
}

/// Panics if `floats` are given and are not `len` long.
#[track_caller]
pub(super) fn check_len<'a>(name: &str, floats: impl Into<Option<&'a [f32]>>, len: usize) {
    let found = floats.into().map_or(len, <[f32]>::len);
    assert!(found == len, "expected {len} floats for the {name}, but got {found}");
}

/// How many rows `floats` make. Panics unless they are all whole.
#[track_caller]
pub(super) fn whole_rows(floats: &[f32], width: usize) -> usize {
    let len = floats.len();
    assert!(bounded(width) > 0 && len.is_multiple_of(width), "{len} floats do not make rows of {width}");
    len / width
}

/// Divides `range` into consecutive pieces of `size`, the last of which may be shorter.
pub(super) fn pieces(range: Range<usize>, size: usize) -> impl Iterator<Item = Range<usize>> + Clone {
    let end = range.end;
    range.step_by(size).map(move |start| start..end.min(start + size))
}

/// The size, a multiple of `unit`, that cuts `len` into the fewest and most even pieces of about `most`.
pub(super) fn even_size(len: usize, most: usize, unit: usize) -> usize {
    len.div_ceil(len.div_ceil(most).max(1)).max(1).next_multiple_of(unit)
}
