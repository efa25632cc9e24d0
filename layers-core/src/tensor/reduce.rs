//! Sums, means and extremes.

use super::axes::{Axes, resolve};
use super::rule::{require, same_float};
use super::{Op, Tensor};
use crate::engine::{DType, Reduce};
use crate::error::{Result, err};
use crate::shape::{Condition, Dim};

macro_rules! reductions {
    ($($(#[$doc:meta])* $name:ident $keeping:ident $op:ident;)*) => {$(
        $(#[$doc])*
        pub fn $name(&self, axes: impl Axes) -> Result<Self> {
            self.reduce(stringify!($name), Reduce::$op, resolve(stringify!($name), &axes, &self.0.shape)?, false)
        }

        #[doc = concat!("As [`", stringify!($name), "`](Self::", stringify!($name), "), keeping the axes with size 1.")]
        pub fn $keeping(&self, axes: impl Axes) -> Result<Self> {
            self.reduce(stringify!($name), Reduce::$op, resolve(stringify!($name), &axes, &self.0.shape)?, true)
        }
    )*};
}

impl Tensor {
    reductions! {
        /// The sum over `axes`: `sum(-1)`, `sum([2, 3])`, or `sum(..)` for all. Bytes and masks sum to `i64`.
        sum sum_keepdim Sum;
        /// The mean over `axes`.
        mean mean_keepdim Mean;
        /// The largest element over `axes`. Equal ones share the gradient, as in PyTorch's `amax`.
        max max_keepdim Max;
        /// The smallest element over `axes`. Equal ones share the gradient, as in PyTorch's `amin`.
        min min_keepdim Min;
    }

    /// The position of the first largest element along `axis`.
    pub fn argmax(&self, axis: isize) -> Result<Self> {
        self.arg_extreme("argmax", axis, true)
    }

    /// The position of the first smallest element along `axis`.
    pub fn argmin(&self, axis: isize) -> Result<Self> {
        self.arg_extreme("argmin", axis, false)
    }

    pub(super) fn reduce(
        &self,
        name: &'static str,
        op: Reduce,
        axes: Vec<usize>,
        keepdim: bool,
    ) -> Result<Self> {
        if matches!(op, Reduce::Max | Reduce::Min) {
            axes.iter().try_for_each(|&axis| self.expect_elements(name, axis))?;
        }
        self.reduced(name, op, axes, keepdim)
    }

    /// The extreme of nothing is some number here, for a caller that does not mind which.
    pub(super) fn reduced(
        &self,
        name: &'static str,
        op: Reduce,
        axes: Vec<usize>,
        keepdim: bool,
    ) -> Result<Self> {
        let x = match (op, self.dtype()) {
            (Reduce::Mean, _) => same_float(name, &[self]).map(|_| self.clone())?,
            (Reduce::Sum, DType::Bool | DType::U8) => self.to_dtype(DType::I64)?,
            (_, DType::Bool) => {
                return self.to_dtype(DType::U8)?.reduced(name, op, axes, keepdim)?.to_dtype(DType::Bool);
            }
            _ => self.clone(),
        };
        let size = |(axis, &dim): (usize, &Dim)| {
            if axes.contains(&axis) { keepdim.then_some(1.into()) } else { Some(dim) }
        };
        let result = (self.0.shape.iter().enumerate().filter_map(size).collect(), x.dtype());
        Self::run(name, Op::Reduce { op, axes: axes.clone(), keepdim }, &[&x], result, |raws, sizes| {
            Ok(match raws[0].numel() {
                0 => Self::constant(raws, sizes, if op == Reduce::Mean { f64::NAN } else { 0.0 }, x.dtype()),
                _ => raws[0].reduce(op, &axes),
            })
        })
    }

    fn arg_extreme(&self, name: &'static str, axis: isize, largest: bool) -> Result<Self> {
        let axis = self.0.shape.axis(name, axis)?;
        self.expect_elements(name, axis)?;
        let x = if self.dtype().is_float() { self.clone() } else { self.to_dtype(DType::I64)? };
        let result = (self.0.shape.spliced(axis..axis + 1, []), DType::I64);
        Self::run(name, Op::ArgExtreme { axis, largest }, &[&x], result, |x, _| {
            Ok(x[0].arg_extreme(axis, largest))
        })
    }

    fn expect_elements(&self, name: &'static str, axis: usize) -> Result<()> {
        let shape = &self.0.shape;
        require(
            Condition::at_least(shape[axis], 1),
            || err!(Shape, name => "has nothing to choose from on axis {axis} of {shape}"),
        )
    }
}
