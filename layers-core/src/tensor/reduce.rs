//! Sums, means and extremes.

use super::Tensor;
use super::axes::{Axes, resolve};
use super::op::Definition;
use super::rule::{require, same_float};
use super::run::Call;
use super::tape::Rule;
use crate::device::{DType, Reduce};
use crate::error::{Result, err};
use crate::shape::{Condition, Dim, Shape};

macro_rules! reductions {
    ($($(#[$doc:meta])* $name:ident $keeping:ident $op:ident;)*) => {$(
        $(#[$doc])*
        #[located]
        pub fn $name(&self, axes: impl Axes) -> Result<Self> {
            self.reduce(stringify!($name), Reduce::$op, resolve(stringify!($name), &axes, &self.0.shape)?, false)
        }

        #[doc = concat!("As [`", stringify!($name), "`](Self::", stringify!($name), "), keeping the axes with size 1.")]
        #[located]
        pub fn $keeping(&self, axes: impl Axes) -> Result<Self> {
            self.reduce(stringify!($name), Reduce::$op, resolve(stringify!($name), &axes, &self.0.shape)?, true)
        }
    )*};
}

#[located]
impl Tensor {
    reductions! {
        /// The sum over `axes`: `sum(-1)`, `sum([2, 3])`, or `sum(..)` for all. Bytes and masks sum to `i64`.
        sum sum_keepdim Sum; // It takes `..` for all axes, `-1` or `[2, 3]`.
        /// The mean over `axes`.
        mean mean_keepdim Mean; // It takes `..` for all axes, `-1` or `[2, 3]`.
        /// The product over `axes`. That of bytes or masks is an `i64`.
        prod prod_keepdim Product; // It takes `..` for all axes, `-1` or `[2, 3]`.
        /// The largest element over `axes`. Equal ones share the gradient, as in PyTorch's `amax`.
        #[doc(alias = "amax")]
        max max_keepdim Max; // It takes `..` for all axes, `-1` or `[2, 3]`.
        /// The smallest element over `axes`. Equal ones share the gradient, as in PyTorch's `amin`.
        #[doc(alias = "amin")]
        min min_keepdim Min; // It takes `..` for all axes, `-1` or `[2, 3]`.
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
            (Reduce::Sum | Reduce::Product, DType::Bool | DType::U8) => self.to_dtype(DType::I64)?,
            (_, DType::Bool) => {
                return self.to_dtype(DType::U8)?.reduced(name, op, axes, keepdim)?.to_dtype(DType::Bool);
            }
            _ => self.clone(),
        };
        let size = |(axis, &dim): (usize, &Dim)| {
            if axes.contains(&axis) { keepdim.then_some(1.into()) } else { Some(dim) }
        };
        let result = (self.0.shape.iter().enumerate().filter_map(size).collect(), x.dtype());
        Self::run(name, Reduction { op, axes, keepdim }, &[&x], result)
    }

    /// The running sum along `axis`. Bytes and masks sum to `i64`.
    pub fn cumsum(&self, axis: isize) -> Result<Self> {
        let x = if self.dtype().is_float() { self.clone() } else { self.to_dtype(DType::I64)? };
        let axis = self.0.shape.axis("cumsum", axis)?;
        // A graph says in which type the sums are kept.
        let wide = if x.is_symbolic() { x.to_dtype(x.dtype().for_sums())? } else { x.clone() };
        Self::run("cumsum", Cumsum { axis }, &[&wide], (wide.shape(), wide.dtype()))?.to_dtype(x.dtype())
    }

    fn arg_extreme(&self, name: &'static str, axis: isize, largest: bool) -> Result<Self> {
        let axis = self.0.shape.axis(name, axis)?;
        self.expect_elements(name, axis)?;
        let x = if self.dtype().is_float() { self.clone() } else { self.to_dtype(DType::I64)? };
        let result = (self.0.shape.spliced(axis..axis + 1, []), DType::I64);
        Self::run(name, ArgExtreme { axis, largest }, &[&x], result)
    }

    fn expect_elements(&self, name: &'static str, axis: usize) -> Result<()> {
        let shape = &self.0.shape;
        require(
            Condition::at_least(shape[axis], 1),
            || err!(Shape, name => "has nothing to choose from on axis {axis} of {shape}"),
        )
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Reduction {
    pub(crate) op: Reduce,
    pub(crate) axes: Vec<usize>,
    pub(crate) keepdim: bool,
}

impl Definition for Reduction {
    fn define(&self, call: &Call<'_>) -> Result<Tensor> {
        call.primitive(&|x, _| Ok(x[0].reduce(self.op, &self.axes)), &|x, y| {
            let (whole, axes) = (x[0].shape(), self.axes.clone());
            let kept = axes.iter().fold(whole.clone(), |shape, &axis| shape.with(axis, 1));
            let count = axes.iter().map(|&axis| whole[axis]).collect::<Shape>().numel();
            let kept = move |it: &Tensor| it.reshaped("reshape", kept.clone());
            vec![match self.op {
                Reduce::Sum => Rule::new([], move |g, []| kept(g)?.expand(&whole)),
                Reduce::Mean => Rule::new([], move |g, []| kept(&(g / count)?)?.expand(&whole)),
                Reduce::Product => Rule::new([x[0]], move |g, [x]| kept(g)? * x.products_of_others(&axes)?),
                // Equal extremes share the gradient.
                Reduce::Max | Reduce::Min => Rule::new([x[0], y], move |g, [x, y]| {
                    let hits = x.eq(kept(y)?)?.to_dtype(x.dtype().for_sums())?;
                    (kept(g)? / hits.reduced("sum", Reduce::Sum, axes.clone(), true)?)? * hits
                }),
            }]
        })
    }
}

#[derive(Clone, Debug)]
pub(crate) struct ArgExtreme {
    pub(crate) axis: usize,
    pub(crate) largest: bool,
}

impl Definition for ArgExtreme {
    fn define(&self, call: &Call<'_>) -> Result<Tensor> {
        call.inert(&|x, _| Ok(x[0].arg_extreme(self.axis, self.largest)))
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Cumsum {
    pub(crate) axis: usize,
}

impl Definition for Cumsum {
    fn define(&self, call: &Call<'_>) -> Result<Tensor> {
        let axis = self.axis.cast_signed();
        call.primitive(&|x, _| Ok(x[0].cumsum(self.axis)), &|_, _| {
            vec![Rule::new([], move |g, []| g.flip(axis)?.cumsum(axis)?.flip(axis))]
        })
    }
}
