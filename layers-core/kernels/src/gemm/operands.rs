//! The matrices of a product. Their constructors check the bounds that the inner loops rely on.

use std::marker::PhantomData;

use super::Panels;
use crate::axis::check_len;
use crate::{Axis, Finish, Floats};

/// A matrix whose element is at the sum of a row's offset and a column's.
#[derive(Clone, Copy)]
pub struct Matrix<'a> {
    pub(super) data: &'a [f32],
    pub(super) rows: Axis,
    pub(super) cols: Axis,
}

impl<'a> Matrix<'a> {
    pub fn new(data: &'a [f32], rows: Axis, cols: Axis) -> Self {
        assert!(fits(data.len(), rows, cols), "a matrix reaches outside its storage");
        Self { data, rows, cols }
    }

    #[cfg(test)]
    pub fn row_major(data: &'a [f32], rows: usize, cols: usize) -> Self {
        Self::new(data, Axis::new(rows, cols), Axis::new(cols, 1))
    }

    pub fn sizes(&self) -> [usize; 2] {
        [self.rows.len(), self.cols.len()]
    }

    pub fn transposed(self) -> Self {
        Self { rows: self.cols, cols: self.rows, ..self }
    }

    pub(super) fn offset(&self, row: usize, col: usize) -> usize {
        (self.rows.offset(row) + self.cols.offset(col)) as usize
    }
}

fn fits(len: usize, rows: Axis, cols: Axis) -> bool {
    let (down, across) = (rows.bounds(), cols.bounds());
    rows.len() == 0 || cols.len() == 0 || (down.0 + across.0 >= 0 && down.1 + across.1 < len as isize)
}

/// The right operand.
#[derive(Clone, Copy)]
pub enum Right<'a> {
    Plain(&'a Matrix<'a>),
    Packed(Panels<'a>),
    /// The transpose of row-major halves, whose rows have this length. They are widened a panel at a time.
    Halves(Floats<'a>, usize),
}

impl Right<'_> {
    pub(super) fn sizes(&self) -> [usize; 2] {
        match self {
            Self::Plain(matrix) => matrix.sizes(),
            Self::Packed(panels) => panels.sizes,
            Self::Halves(halves, depth) => [*depth, halves.rows(*depth)],
        }
    }
}

/// Where a product goes: rows of adjacent floats, which nothing else is using.
pub struct Output<'a> {
    pub(super) data: Shared<'a>,
    pub(super) rows: Axis,
    pub(super) cols: usize,
    pub(super) finish: Finish<'a>,
}

impl<'a> Output<'a> {
    pub fn new(data: &'a mut [f32], rows: Axis, cols: usize) -> Self {
        // SAFETY: the whole slice is borrowed exclusively, for this one output.
        unsafe { Shared::new(data).part(rows, cols) }
    }

    pub fn row_major(data: &'a mut [f32], rows: usize, cols: usize) -> Self {
        Self::new(data, Axis::new(rows, cols), cols)
    }

    /// A residual is as long as the slice that this is part of.
    pub fn finished(self, finish: Finish<'a>) -> Self {
        check_len("residual", finish.residual, self.data.len);
        Self { finish, ..self }
    }

    pub(crate) fn row(&mut self, row: usize) -> &mut [f32] {
        assert!(row < self.rows.len());
        // SAFETY: the row was checked to be in bounds when `self` was made, and `self` has sole use of it.
        unsafe { self.data.slice(self.rows.offset(row) as usize, self.cols) }
    }

    pub(crate) fn into_rows(self) -> impl Iterator<Item = &'a mut [f32]> {
        // SAFETY: `self` has sole use of its rows, which do not overlap, and hands out each one once.
        (0..self.rows.len())
            .map(move |row| unsafe { self.data.slice(self.rows.offset(row) as usize, self.cols) })
    }
}

/// A slice whose interleaved parts are written by different threads.
#[derive(Clone, Copy)]
pub(crate) struct Shared<'a> {
    pub(super) start: *mut f32,
    len: usize,
    borrow: PhantomData<&'a mut [f32]>,
}

// SAFETY: the floats are reached only through `part` and `slice`, whose callers keep threads apart.
unsafe impl Sync for Shared<'_> {}

impl<'a> Shared<'a> {
    pub(crate) fn new(data: &'a mut [f32]) -> Self {
        Self { start: data.as_mut_ptr(), len: data.len(), borrow: PhantomData }
    }

    /// # Safety
    /// No two parts that are in use at once may overlap.
    pub(crate) unsafe fn part(self, rows: Axis, cols: usize) -> Output<'a> {
        let sound = rows.len() == 0 || (fits(self.len, rows, Axis::new(cols, 1)) && rows.keeps_apart(cols));
        assert!(sound, "the rows of an output overlap or reach outside its storage");
        Output { data: self, rows, cols, finish: Finish::default() }
    }

    /// # Safety
    /// As for [`Self::part`].
    #[inline(always)]
    pub(crate) unsafe fn slice(self, start: usize, len: usize) -> &'a mut [f32] {
        assert!(start <= self.len && len <= self.len - start);
        // SAFETY: it is in bounds, and the caller promises that nothing else uses it.
        unsafe { std::slice::from_raw_parts_mut(self.start.add(start), len) }
    }
}
