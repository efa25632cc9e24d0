//! Reductions that are built from sums and extremes.

use super::axes::{Axes, resolve};
use super::rule::same_float;
use super::{Op, Tensor};
use crate::device::{DType, Reduce, Unary};
use crate::error::Result;
use crate::shape::Shape;

macro_rules! statistics {
    ($($(#[$doc:meta])* $name:ident $keeping:ident ($($option:ident: $type:ty),*) $compute:ident;)*) => {$(
        $(#[$doc])*
        #[located]
        pub fn $name(&self, axes: impl Axes $(, $option: $type)*) -> Result<Self> {
            let axes = resolve(stringify!($name), &axes, &self.0.shape)?;
            let kept = self.0.shape.iter().enumerate().filter(|(axis, _)| !axes.contains(axis));
            $compute(stringify!($name), self, &axes $(, $option)*)?.reshaped(stringify!($name), kept.map(|(_, size)| *size).collect())
        }

        #[doc = concat!("As [`", stringify!($name), "`](Self::", stringify!($name), "), keeping the axes with size 1.")]
        #[located]
        pub fn $keeping(&self, axes: impl Axes $(, $option: $type)*) -> Result<Self> {
            $compute(stringify!($name), self, &resolve(stringify!($name), &axes, &self.0.shape)? $(, $option)*)
        }
    )*};
}

#[located]
impl Tensor {
    statistics! {
        /// The variance over `axes`, dividing by their size less `correction`: 1 is PyTorch's default, and
        /// 0 its `unbiased=False`.
        var var_keepdim (correction: usize) variance;
        /// The square root of [`var`](Self::var).
        std std_keepdim (correction: usize) deviation;
        /// The Euclidean length over `axes`. Where it is 0, so is its gradient.
        norm norm_keepdim () length;
        /// `log(sum(exp(x)))` over `axes`, computed without overflow.
        logsumexp logsumexp_keepdim () log_sum_exp;
        /// Whether any element over `axes` is true, or not zero.
        any any_keepdim () any;
        /// Whether every element over `axes` is true, or not zero.
        all all_keepdim () all;
    }

    /// `x / max(norm(x), 1e-12)` along `axis`: PyTorch's `F.normalize`.
    pub fn normalize(&self, axis: isize) -> Result<Self> {
        let axis = self.0.shape.axis("normalize", axis)?;
        self.widened("normalize", |x| x / length("normalize", x, &[axis])?.clamp_min(1e-12)?)
    }

    /// Computes a formula of floats in at least 32 bits, so that its steps neither overflow nor round.
    pub(crate) fn widened(
        &self,
        name: &'static str,
        formula: impl FnOnce(&Self) -> Result<Self>,
    ) -> Result<Self> {
        match same_float(name, &[self])? {
            dtype @ (DType::F16 | DType::BF16) => formula(&self.to_dtype(DType::F32)?)?.to_dtype(dtype),
            _ => formula(self),
        }
    }
}

fn sum(name: &'static str, x: &Tensor, axes: &[usize]) -> Result<Tensor> {
    x.reduce(name, Reduce::Sum, axes.to_vec(), true)
}

/// A square root whose gradient at 0 is 0.
fn root(x: &Tensor) -> Result<Tensor> {
    let zero = x.eq(0)?;
    Ok(x.masked_fill(&zero, 1)?.sqrt()?.masked_fill(&zero, 0)?.originating_in(&Op::Unary(Unary::Sqrt), &[x]))
}

fn variance(name: &'static str, x: &Tensor, axes: &[usize], correction: usize) -> Result<Tensor> {
    let count = axes.iter().map(|&axis| x.0.shape[axis]).collect::<Shape>().numel();
    x.widened(name, |x| {
        let centred = (x - x.reduce(name, Reduce::Mean, axes.to_vec(), true)?)?;
        sum(name, &centred.square()?, axes)? / (count - correction).max(0)
    })
}

fn deviation(name: &'static str, x: &Tensor, axes: &[usize], correction: usize) -> Result<Tensor> {
    x.widened(name, |x| root(&variance(name, x, axes, correction)?))
}

fn length(name: &'static str, x: &Tensor, axes: &[usize]) -> Result<Tensor> {
    x.widened(name, |x| root(&sum(name, &x.square()?, axes)?))
}

fn log_sum_exp(name: &'static str, x: &Tensor, axes: &[usize]) -> Result<Tensor> {
    x.widened(name, |x| {
        let largest = x.detach().reduced(name, Reduce::Max, axes.to_vec(), true)?;
        let shift = largest.masked_fill(&largest.isinf()?, 0)?;
        sum(name, &(x - &shift)?.exp()?, axes)?.log()? + shift
    })
}

fn any(name: &'static str, x: &Tensor, axes: &[usize]) -> Result<Tensor> {
    sum(name, &x.to_dtype(DType::Bool)?, axes)?.gt(0)
}

fn all(name: &'static str, x: &Tensor, axes: &[usize]) -> Result<Tensor> {
    sum(name, &x.logical_not()?, axes)?.eq(0)
}
