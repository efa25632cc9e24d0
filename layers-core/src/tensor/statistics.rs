//! Reductions that are built from sums and extremes.

use super::axes::{Axes, resolve, resolve_no_order};
use super::op::Definition;
use super::origin::Origin;
use super::pointwise::pointwise;
use super::rule::same_float;
use super::run::Call;
use super::tape::Rule;
use super::{Op, Tensor};
use crate::device::{DType, Device, Reduce, Statistic, Unary, cpu};
use crate::error::Result;
use crate::shape::{Dim, Shape};

macro_rules! statistics {
    ($($(#[$doc:meta])* $name:ident $keeping:ident ($($option:ident: $type:ty),*) $resolve:ident $compute:ident;)*) => {$(
        $(#[$doc])*
        #[located]
        pub fn $name(&self, axes: impl Axes $(, $option: $type)*) -> Result<Self> {
            let axes = $resolve(stringify!($name), &axes, &self.0.shape)?;
            let kept = self.0.shape.iter().enumerate().filter(|(axis, _)| !axes.contains(axis));
            $compute(stringify!($name), self, &axes $(, $option)*)?.reshaped(stringify!($name), kept.map(|(_, size)| *size).collect())
        }

        #[doc = concat!("As [`", stringify!($name), "`](Self::", stringify!($name), "), keeping the axes with size 1.")]
        #[located]
        pub fn $keeping(&self, axes: impl Axes $(, $option: $type)*) -> Result<Self> {
            $compute(stringify!($name), self, &$resolve(stringify!($keeping), &axes, &self.0.shape)? $(, $option)*)
        }
    )*};
}

#[located]
impl Tensor {
    statistics! {
        /// The variance over `axes`, dividing by their size less `correction`: 1 is PyTorch's default, and
        /// 0 its `unbiased=False`.
        var var_keepdim (correction: usize) resolve variance;
        /// The square root of [`var`](Self::var).
        std std_keepdim (correction: usize) resolve deviation;
        /// The Euclidean length over `axes`. Where it is 0, so is its gradient. PyTorch reads `norm(1)` and `norm(2)` as
        /// orders, so write those axes as `[1]` and `[2]`. For an order there is [`vector_norm`](Self::vector_norm).
        norm norm_keepdim () resolve_no_order length;
        /// `log(sum(exp(x)))` over `axes`, computed without overflow.
        logsumexp logsumexp_keepdim () resolve log_sum_exp;
        /// Whether any element over `axes` is true, or not zero.
        any any_keepdim () resolve any;
        /// Whether every element over `axes` is true, or not zero.
        all all_keepdim () resolve all;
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
pub(super) fn root(x: &Tensor) -> Result<Tensor> {
    let zero = x.eq(0)?;
    Ok(x.masked_fill(&zero, 1)?.sqrt()?.masked_fill(&zero, 0)?.originating_in(&Op::Unary(Unary::Sqrt), &[x]))
}

fn variance(name: &'static str, x: &Tensor, axes: &[usize], correction: usize) -> Result<Tensor> {
    summarise(name, x, Statistic::Variance(correction), axes)
}

fn deviation(name: &'static str, x: &Tensor, axes: &[usize], correction: usize) -> Result<Tensor> {
    summarise(name, x, Statistic::Deviation(correction), axes)
}

fn length(name: &'static str, x: &Tensor, axes: &[usize]) -> Result<Tensor> {
    summarise(name, x, Statistic::Length, axes)
}

fn log_sum_exp(name: &'static str, x: &Tensor, axes: &[usize]) -> Result<Tensor> {
    summarise(name, x, Statistic::LogSumExp, axes)
}

fn any(name: &'static str, x: &Tensor, axes: &[usize]) -> Result<Tensor> {
    let mask = x.to_dtype(DType::Bool)?;
    if is_plain(x, axes) {
        mask.reduced(name, Reduce::Max, axes.to_vec(), true)
    } else {
        sum(name, &mask, axes)?.gt(0)
    }
}

fn all(name: &'static str, x: &Tensor, axes: &[usize]) -> Result<Tensor> {
    match is_plain(x, axes) {
        true => x.to_dtype(DType::Bool)?.reduced(name, Reduce::Min, axes.to_vec(), true),
        false => sum(name, &x.logical_not()?, axes)?.eq(0),
    }
}

/// Whether a reduction over `axes` leaves a batch's samples apart. If not, the formula of a score must show its sums.
fn keeps_samples(x: &Tensor, axes: &[usize]) -> bool {
    match &x.0.origin {
        Origin::Samples(samples) => samples.axis.is_some_and(|axis| !axes.contains(&axis)),
        origin => origin.is_apart(),
    }
}

/// Whether it also has elements, and those are on the CPU.
fn is_plain(x: &Tensor, axes: &[usize]) -> bool {
    keeps_samples(x, axes) && !x.is_symbolic() && x.device() == Device::Cpu && x.element_count() > 0
}

fn summarise(name: &'static str, x: &Tensor, statistic: Statistic, axes: &[usize]) -> Result<Tensor> {
    let (dtype, op) = (same_float(name, &[x])?, Summary { statistic, axes: axes.to_vec() });
    if !keeps_samples(x, axes) {
        return x.widened(name, |x| op.formula(name, x));
    }
    let shape = axes.iter().fold(x.shape(), |shape, &axis| shape.with(axis, 1));
    Tensor::run(name, op, &[x], (shape, dtype.for_sums()))?.to_dtype(dtype)
}

/// It keeps `axes` with size 1, and halves give `f32`.
#[derive(Clone, Debug)]
pub(crate) struct Summary {
    statistic: Statistic,
    axes: Vec<usize>,
}

impl Summary {
    /// The number of terms, less a `correction`.
    fn freedom(&self, x: &Tensor, correction: usize) -> Dim {
        (self.axes.iter().map(|&axis| x.0.shape[axis]).collect::<Shape>().numel()
            - correction.min(usize::MAX >> 2))
        .max(0)
    }

    fn formula(&self, name: &'static str, x: &Tensor) -> Result<Tensor> {
        let axes = &self.axes[..];
        let variance = |correction| {
            let centred = (x - x.reduce(name, Reduce::Mean, axes.to_vec(), true)?)?;
            sum(name, &centred.square()?, axes)? / self.freedom(x, correction)
        };
        match self.statistic {
            Statistic::Length => root(&sum(name, &x.square()?, axes)?),
            Statistic::Variance(correction) => variance(correction),
            Statistic::Deviation(correction) => root(&variance(correction)?),
            Statistic::LogSumExp => {
                let largest = x.detach().reduced(name, Reduce::Max, axes.to_vec(), true)?;
                let shift = largest.masked_fill(&largest.isinf()?, 0)?;
                sum(name, &(x - &shift)?.exp()?, axes)?.log()? + shift
            }
        }
    }

    /// The gradient of `x`, from that of the result `y`.
    fn gradient(&self, g: &Tensor, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        const NAME: &str = "a gradient";
        let through_root = || {
            pointwise!(NAME, [g, y] => |g, y| {
                let zero = y.eq(0)?;
                (g / y.masked_fill(&zero, 1)?)?.masked_fill(&zero, 0)
            })
        };
        let (factor, correction) = match self.statistic {
            Statistic::Length => return pointwise!(NAME, [x, &through_root()?] => |x, factor| x * factor),
            Statistic::LogSumExp => return pointwise!(NAME, [x, y, g] => |x, y, g| (x - y)?.exp()? * g),
            Statistic::Variance(correction) => ((g * 2)?, correction),
            Statistic::Deviation(correction) => (through_root()?, correction),
        };
        let mean = x.to_dtype(y.dtype())?.reduced("mean", Reduce::Mean, self.axes.clone(), true)?;
        let factor = (factor / self.freedom(x, correction))?;
        pointwise!(NAME, [x, &mean, &factor] => |x, mean, factor| (x - mean)? * factor)
    }
}

impl Definition for Summary {
    fn define(&self, call: &Call<'_>) -> Result<Tensor> {
        if call.is_symbolic() || !is_plain(call.inputs[0], &self.axes) {
            return call.composite(&|x| self.formula(call.name, &x[0]));
        }
        call.primitive(&|x, _| Ok(cpu::statistic(x[0], self.statistic, &self.axes)), &|x, y| {
            let op = self.clone();
            vec![Rule::new([x[0], y], move |g, [x, y]| op.gradient(g, x, y))]
        })
    }
}
