//! Ordering elements along an axis. Equal ones keep their order, and NaN is the largest.

use super::Tensor;
use super::op::Definition;
use super::rule::require;
use super::run::Call;
use crate::device::DType;
use crate::error::{Result, err};
use crate::shape::{Condition, Dim};

#[located]
impl Tensor {
    /// The `k` largest elements along `axis`, largest first, and their positions.
    pub fn topk(&self, k: impl Into<Dim>, axis: isize) -> Result<(Self, Self)> {
        let positions = self.first_positions("topk", axis, Some(k.into()), true)?;
        Ok((self.gathered(self.0.shape.axis("topk", axis)?, &positions)?, positions))
    }

    /// The elements in order along `axis`, and their positions. Equal ones keep their order.
    pub fn sort(&self, axis: isize, descending: bool) -> Result<(Self, Self)> {
        let positions = self.first_positions("sort", axis, None, descending)?;
        Ok((self.gathered(self.0.shape.axis("sort", axis)?, &positions)?, positions))
    }

    /// The positions that [`sort`](Self::sort) gives.
    pub fn argsort(&self, axis: isize, descending: bool) -> Result<Self> {
        self.first_positions("argsort", axis, None, descending)
    }

    fn first_positions(
        &self,
        name: &'static str,
        axis: isize,
        k: Option<Dim>,
        largest: bool,
    ) -> Result<Self> {
        let shape = self.shape();
        let axis = shape.axis(name, axis)?;
        let k = k.unwrap_or(shape[axis]);
        require(
            Condition::at_least(shape[axis], k),
            || err!(Shape, name => "cannot take {k} elements from axis {axis} of {shape}"),
        )?;
        let x = if self.dtype().is_float() { self.clone() } else { self.to_dtype(DType::I64)? };
        Self::run(name, ArgTopK { axis, largest }, &[&x], (shape.with(axis, k), DType::I64))
    }
}

/// The positions of as many extremes as the output holds, in order, with the first of equal ones first.
#[derive(Clone, Debug)]
pub(crate) struct ArgTopK {
    pub(crate) axis: usize,
    pub(crate) largest: bool,
}

impl Definition for ArgTopK {
    fn define(&self, call: &Call<'_>) -> Result<Tensor> {
        call.inert(&|x, sizes| x[0].arg_top_k(self.axis, sizes[self.axis], self.largest))
    }
}
