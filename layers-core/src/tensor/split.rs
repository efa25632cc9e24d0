//! Cutting a tensor along an axis.

use std::ops::{Bound, RangeBounds};

use super::rule::require;
use super::{Graph, Tensor, check_memory};
use crate::device::DType;
use crate::error::{Result, ensure, err};
use crate::shape::{Condition, Dim, Shape};

/// No axis is this long, and sums of such numbers cannot overflow.
const LIMIT: usize = usize::MAX >> 3;

#[located]
impl Tensor {
    /// Python's `x[start:end]` on `axis`: negative bounds count from the end, and bounds are clamped.
    /// For bounds that are [`Dim`]s, and for several axes, use [`index!`](crate::index!).
    pub fn slice(&self, axis: isize, range: impl RangeBounds<isize>) -> Result<Self> {
        self.slice_by(axis, range, 1)
    }

    /// Python's `x[start:end:step]` on `axis`. To reverse, use [`flip`](Self::flip).
    pub fn slice_by(&self, axis: isize, range: impl RangeBounds<isize>, step: usize) -> Result<Self> {
        ensure!(step > 0, Value, "slice" => "needs a step of at least 1");
        let axis = self.0.shape.axis("slice", axis)?;
        let bounds = |size: Dim| {
            let position = |index: isize, after: usize| {
                let distance = index.unsigned_abs().min(LIMIT);
                if index < 0 { (size - (distance - after)).max(0) } else { size.min(distance + after) }
            };
            let start = match range.start_bound() {
                Bound::Included(&index) => position(index, 0),
                Bound::Excluded(&index) => position(index, 1),
                Bound::Unbounded => 0.into(),
            };
            let end = match range.end_bound() {
                Bound::Included(&index) => position(index, 1),
                Bound::Excluded(&index) => position(index, 0),
                Bound::Unbounded => size,
            };
            Ok((start, end))
        };
        self.sliced_between(axis, &bounds, step)
    }

    /// `bounds` gives a start and an end inside an axis of any size. The step is at least 1.
    pub(crate) fn sliced_between(
        &self,
        axis: usize,
        bounds: &dyn Fn(Dim) -> Result<(Dim, Dim)>,
        step: usize,
    ) -> Result<Self> {
        let step = step.min(LIMIT);
        let part_of = |size| bounds(size).map(|(start, end)| (start, (end - start).max(0).div_ceil(step)));
        let (start, mut length) = part_of(self.0.shape[axis])?;
        // The first or the last position, as in `x[:, -1:]`, is there to be broadcast, which only a known size of 1 is.
        let is_one_of = |size: usize| part_of(size.into()).map(|it| it.1.is(1));
        let is_open = length.get_static().is_none() && !Graph::has_counted(self.0.shape[axis]);
        if is_open && is_one_of(1)? && is_one_of(LIMIT / 2)? {
            require(
                Condition::at_least(self.0.shape[axis], 1),
                || err!(Shape, "slice" => "finds its axis empty"),
            )?;
            length = 1.into();
        }
        self.sliced(axis, start, length, if length.is(1) { 1 } else { step })
    }

    /// Parts of `size` elements along `axis`, of which the last may be shorter.
    pub fn split(&self, size: usize, axis: isize) -> Result<Vec<Self>> {
        let length =
            self.0.shape[self.0.shape.axis("split", axis)?].size().map_err(|error| error.context("split"))?;
        ensure!(size > 0 || length == 0, Value, "split" => "needs a size of at least 1");
        self.parts(axis, size.min(length).into(), length.div_ceil(size.max(1)).max(1))
    }

    /// Parts of the given sizes, which must add up to that of `axis`.
    pub fn split_with_sizes(&self, sizes: impl Into<Shape>, axis: isize) -> Result<Vec<Self>> {
        let (shape, sizes) = (self.shape(), sizes.into());
        let axis = shape.axis("split", axis)?;
        let misfit = || err!(Shape, "split" => "cannot cut axis {axis} of {shape} into parts of {sizes}");
        sizes.iter().try_for_each(|&size| require(Condition::at_least(size, 0), misfit))?;
        require(
            Condition::equal(sizes.iter().fold(Dim::from(0), |sum, &size| sum + size), shape[axis]),
            misfit,
        )?;
        let mut end = Dim::from(0);
        let part = |&size: &Dim| {
            end = end + size;
            self.sliced(axis, end - size, size, 1)
        };
        sizes.iter().map(part).collect()
    }

    /// At most `chunks` parts along `axis`, all of one size but the last. An unknown size gives `chunks`, on
    /// the condition that none is empty.
    pub fn chunk(&self, chunks: usize, axis: isize) -> Result<Vec<Self>> {
        ensure!(chunks > 0, Value, "chunk" => "needs at least 1 chunk");
        let length = self.0.shape[self.0.shape.axis("chunk", axis)?];
        match length.get_static() {
            Some(length) if length > 0 => self.split(length.div_ceil(chunks), axis),
            Some(_) => self.parts(axis, 0.into(), chunks),
            None => {
                // With data, a last part that came out empty would be left out.
                let size = length.div_ceil(chunks);
                let misfit = || err!(Shape, "chunk" => "cannot cut axis {axis} of {} into {chunks} parts", self.0.shape);
                require(Condition::at_least(length - size * (chunks - 1), length.min(1)), misfit)?;
                self.parts(axis, size, chunks)
            }
        }
    }

    /// `N` equal parts along `axis`: `let [q, k, v] = x.chunk_array(-1)?;`
    pub fn chunk_array<const N: usize>(&self, axis: isize) -> Result<[Self; N]> {
        let length = self.0.shape[self.0.shape.axis("chunk_array", axis)?];
        let misfit = || err!(Shape, "chunk_array" => "cannot cut axis {axis} of {} into {N} equal parts", self.0.shape);
        require(Condition::equal(length / N * N, length), misfit)?;
        self.parts(axis, length / N, N)?.try_into().map_err(|_| misfit())
    }

    /// Each part along `axis`, without that axis.
    pub fn unbind(&self, axis: isize) -> Result<Vec<Self>> {
        let length = self.0.shape[self.0.shape.axis("unbind", axis)?]
            .size()
            .map_err(|error| error.context("unbind"))?;
        self.parts(axis, 1.into(), length)?.iter().map(|part| part.squeeze(axis)).collect()
    }

    /// `count` parts of `size`, the last of which takes what is left.
    fn parts(&self, axis: isize, size: Dim, count: usize) -> Result<Vec<Self>> {
        // An empty or symbolic tensor can have more parts than there is memory for their handles.
        check_memory(&[count, 512].into(), DType::U8)
            .map_err(|_| err!(Memory, "cannot cut a tensor into {count} parts"))?;
        let length = self.dim(axis)?;
        let part =
            |i: usize| self.narrow(axis, size * i, if i + 1 == count { length - size * i } else { size });
        (0..count).map(part).collect()
    }
}
