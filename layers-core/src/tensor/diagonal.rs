//! The diagonals of matrices. 0 is the main one, 1 the next above it, and -1 the next below.

use super::Tensor;
use crate::error::{Result, ensure};
use crate::shape::Dim;

#[located]
impl Tensor {
    /// Of a vector, the square matrix that has it on the diagonal `offset`. Of a matrix, that diagonal.
    pub fn diag(&self, offset: isize) -> Result<Self> {
        ensure!(matches!(self.ndims(), 1 | 2), Shape, "diag" =>
            "expects a vector or a matrix, but its input is {}; for a batch, use `diag_embed` or `diagonal`", self.0.shape);
        if self.ndims() == 1 { self.diag_embed(offset) } else { self.diagonal(offset, 0, 1) }
    }

    /// Makes the last axis the diagonal `offset` of square matrices that are otherwise 0.
    pub fn diag_embed(&self, offset: isize) -> Result<Self> {
        let (last, extra) = (self.0.shape.axis("diag_embed", -1)?, Dim::from(offset.unsigned_abs()));
        let (size, none) = (self.0.shape[last], Dim::from(0));
        // In memory, each element is followed by `size` zeros.
        let spaced =
            self.unsqueeze(-1)?.pad([none, size], 0.0)?.flatten(-2, -1)?.narrow(-1, 0, size * size)?;
        let square = spaced.reshaped("diag_embed", self.0.shape.spliced(last..last, [size]))?;
        square.pad(if offset < 0 { [none, extra, extra, none] } else { [extra, none, none, extra] }, 0.0)
    }

    /// The diagonal `offset` of the matrices over two axes. It replaces them, as the last axis.
    pub fn diagonal(&self, offset: isize, row_axis: isize, column_axis: isize) -> Result<Self> {
        let pair = super::axes::resolve("diagonal", &[row_axis, column_axis], &self.0.shape)?;
        let (rows, columns) = (self.0.shape[pair[0]], self.0.shape[pair[1]]);
        let order = (0..self.ndims()).filter(|axis| !pair.contains(axis)).chain(pair.clone()).collect();
        let distance = offset.unsigned_abs().min(usize::MAX >> 3);
        let (row, column) =
            if offset < 0 { (rows.min(distance), 0.into()) } else { (0.into(), columns.min(distance)) };
        let steps = self.new_arange((rows - row).min(columns - column))?;
        let positions = ((steps * (columns + 1))? + (row * columns + column))?;
        self.permuted(order)?.flatten(-2, -1)?.picked(self.ndims() - 2, &positions)
    }
}
