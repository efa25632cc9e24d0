//! The lower and upper triangles of matrices.

use super::Tensor;
use super::op::Definition;
use super::run::Call;
use crate::device::{Fused, Raw, cpu};
use crate::error::{Result, ensure};
use crate::shape::Dim;

#[located]
impl Tensor {
    /// Zeroes what is above a diagonal of the last two axes. 0 is the main one, and 1 the next above it.
    pub fn tril(&self, diagonal: impl Into<Dim>) -> Result<Self> {
        self.triangle("tril", false, diagonal.into())
    }

    /// Zeroes what is below a diagonal of the last two axes. 0 is the main one, and 1 the next above it.
    pub fn triu(&self, diagonal: impl Into<Dim>) -> Result<Self> {
        self.triangle("triu", true, diagonal.into())
    }

    fn triangle(&self, name: &'static str, is_upper: bool, diagonal: Dim) -> Result<Self> {
        ensure!(self.ndims() >= 2, Shape, name => "expects at least 2 axes, but its input is {}", self.shape());
        match diagonal.constant() {
            Some(diagonal) => {
                Self::run(name, Triangle { is_upper, diagonal }, &[self], (self.shape(), self.dtype()))
            }
            None => masked(self, is_upper, diagonal),
        }
    }
}

fn masked(x: &Tensor, is_upper: bool, diagonal: Dim) -> Result<Tensor> {
    let diagonals = (x.new_arange(x.dim(-1)?)? - x.new_arange(x.dim(-2)?)?.unsqueeze(1)?)?;
    x.masked_fill(&if is_upper { diagonals.lt(diagonal) } else { diagonals.gt(diagonal) }?, 0)
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Triangle {
    is_upper: bool,
    diagonal: i64,
}

impl Definition for Triangle {
    fn define(&self, call: &Call<'_>) -> Result<Tensor> {
        masked(&call.inputs[0].unmarked(), self.is_upper, self.diagonal.into())
    }

    fn kernel(&self, x: &[&Raw], _: &Call<'_>) -> Option<Fused> {
        cpu::triangle(x[0], self.is_upper, self.diagonal)
    }

    fn is_piecewise_linear(&self) -> bool {
        true
    }
}
