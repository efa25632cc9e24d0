//! The operations that every device has, and what they share whatever the device. Each result has elements.

use std::borrow::Borrow;

use layers_kernels::typed::Fold;

use super::{Binary, Comparison, DType, Device, List, Raw, Unary, cpu};
use crate::error::Result;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Reduce {
    Sum,
    Mean,
    Product,
    Max,
    Min,
}

/// A reduction of floats that is more than one fold.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Statistic {
    Length,
    /// With what is taken from the count.
    Variance(usize),
    Deviation(usize),
    LogSumExp,
}

/// Calls the function of this name for the device of its first argument.
macro_rules! on_device {
    ($function:ident($x:expr $(, $argument:expr)*)) => {
        match $x.device() {
            #[cfg(gpu)]
            Device::Wgpu(_) | Device::Cuda(_) => super::gpu::$function($x $(, $argument)*),
            _ => cpu::$function($x $(, $argument)*),
        }
    };
}

impl Raw {
    pub(crate) fn cast(&self, to: DType) -> Self {
        if self.dtype == to { self.clone() } else { on_device!(cast(self, to)) }
    }

    /// Half-precision floats as `f32`, in which they are summed.
    pub(super) fn wide(&self) -> Self {
        self.cast(self.dtype.for_sums())
    }

    /// The CPU widens halves as it reads them, and other devices get them wide.
    fn summable(&self) -> Self {
        if self.device() == Device::Cpu { self.clone() } else { self.wide() }
    }

    /// Takes floats, or for `Neg`, `Abs` and `Relu` integers too.
    pub(crate) fn unary(&self, op: Unary) -> Self {
        on_device!(unary(self, op))
    }

    /// Broadcasts two tensors of one numeric type. On a GPU, `Pow` takes floats and `Rem` integers.
    pub(crate) fn binary(&self, op: Binary, other: &Self) -> Self {
        on_device!(binary(self, op, other))
    }

    /// [`binary`](Self::binary) with `Rem`. Only the CPU's is exact for floats, whose quotient may round.
    pub(crate) fn remainder(&self, other: &Self) -> Result<Self> {
        let compute = |x: &[Self]| x[0].binary(Binary::Rem, &x[1]);
        match self.dtype.is_float() {
            true => Self::by_cpu(&[self, other], &compute),
            false => Ok(self.binary(Binary::Rem, other)),
        }
    }

    pub(crate) fn binary_scalar(&self, op: Binary, value: f64) -> Self {
        self.binary(op, &self.number(value))
    }

    /// Broadcasts two tensors of one numeric type.
    pub(crate) fn compare(&self, op: Comparison, other: &Self) -> Self {
        on_device!(compare(self, op, other))
    }

    /// `yes` where this mask is true and `no` elsewhere, all broadcast.
    pub(crate) fn choose(&self, yes: &Self, no: &Self) -> Self {
        on_device!(choose(self, yes, no))
    }

    pub(crate) fn reshape(&self, sizes: &[usize]) -> Self {
        if self.sizes() == sizes { self.clone() } else { on_device!(reshape(self, sizes)) }
    }

    pub(crate) fn expand(&self, sizes: &[usize]) -> Self {
        if self.sizes() == sizes { self.clone() } else { on_device!(expand(self, sizes)) }
    }

    pub(crate) fn permute(&self, axes: &[usize]) -> Self {
        if axes.is_sorted() { self.clone() } else { on_device!(permute(self, axes)) }
    }

    pub(crate) fn transpose(&self, a: usize, b: usize) -> Self {
        let mut axes: List = (0..self.rank()).collect();
        axes.swap(a, b);
        self.permute(&axes)
    }

    pub(crate) fn flip(&self, axes: &[usize]) -> Self {
        on_device!(flip(self, axes))
    }

    /// `length` elements along `axis`, `step` apart from `start`.
    pub(crate) fn slice(&self, axis: usize, start: usize, length: usize, step: usize) -> Self {
        on_device!(slice(self, axis, start, length, step))
    }

    pub(crate) fn cat(parts: &[impl Borrow<Self>], axis: usize) -> Self {
        match &parts.iter().map(Borrow::borrow).filter(|part| part.numel() > 0).collect::<Vec<_>>()[..] {
            [only] => (*only).clone(),
            parts => on_device!(cat(parts[0], &parts[1..], axis)),
        }
    }

    /// The parts at `positions`, which have one axis. Here and below, positions are `i64`s in range.
    pub(crate) fn select(&self, axis: usize, positions: &Self) -> Self {
        on_device!(select(self, axis, positions))
    }

    /// The transpose of [`select`](Self::select): sums these floats into an axis of `size`.
    pub(crate) fn select_add(&self, axis: usize, positions: &Self, size: usize) -> Self {
        if self.numel() == 0 {
            let mut sizes = self.sizes.clone();
            sizes[axis] = size;
            return Self::full(&sizes, 0.0, self.dtype, self.device());
        }
        on_device!(select_add(&self.summable(), axis, positions, size)).cast(self.dtype)
    }

    /// `positions` have this tensor's sizes on every other axis.
    pub(crate) fn gather(&self, axis: usize, positions: &Self) -> Self {
        on_device!(gather(self, axis, positions))
    }

    /// Writes numbers at `positions`, or folds them in. Those have their sizes, and this tensor's on every other axis.
    pub(crate) fn scatter(
        &self,
        axis: usize,
        positions: &Self,
        values: &Self,
        fold: Option<Fold>,
    ) -> Result<Self> {
        if positions.numel() == 0 {
            return Ok(self.clone());
        }
        let [target, values] = [self, values].map(if fold.is_some() { Self::wide } else { Self::summable });
        let result = match fold {
            None | Some(Fold::Sum) => on_device!(scatter(&target, axis, positions, &values, fold)),
            _ => Self::by_cpu(&[&target, positions, &values], &|x| {
                cpu::scatter(&x[0], axis, &x[1], &x[2], fold)
            })?,
        };
        Ok(result.cast(self.dtype))
    }

    /// What only the CPU has code for, on the device of the first input.
    fn by_cpu(inputs: &[&Self], compute: &dyn Fn(&[Self]) -> Self) -> Result<Self> {
        let copies = inputs.iter().map(|it| it.to_device(Device::Cpu)).collect::<Result<Vec<_>>>()?;
        Ok(compute(&copies).upload(inputs[0].device()))
    }

    /// The positions of the `count` true elements of this mask, in row-major order.
    pub(crate) fn list_true(&self, count: usize) -> Result<Self> {
        Self::by_cpu(&[self], &|x| cpu::list_true(&x[0], count))
    }

    /// Where each of `values` belongs along the last axis of these floats or `i64`s. Their leading axes agree.
    pub(crate) fn search_sorted(&self, values: &Self, right: bool) -> Result<Self> {
        Self::by_cpu(&[self, values], &|x| cpu::search_sorted(&x[0].wide(), &x[1].wide(), right))
    }

    /// The running products of floats or `i64`s along `axis`. A second input has terms that are added on the way.
    pub(crate) fn running_product(inputs: &[&Self], axis: usize) -> Result<Self> {
        let compute =
            |x: &[Self]| cpu::running_product(&x[0].wide(), x.get(1).map(Self::wide), axis).cast(x[0].dtype);
        Self::by_cpu(inputs, &compute)
    }

    /// Keeps `axes` with size 1. Takes numbers, and for `Mean` floats. The extreme of nothing is 0.
    pub(crate) fn reduce(&self, op: Reduce, axes: &[usize]) -> Self {
        let mut sizes = self.sizes.clone();
        let axes: List = axes.iter().copied().filter(|&axis| sizes[axis] != 1).collect();
        let count: usize = axes.iter().map(|&axis| std::mem::replace(&mut sizes[axis], 1)).product();
        let kind = match op {
            _ if axes.is_empty() => return self.clone(),
            _ if count == 0 => {
                let value = if op == Reduce::Mean { f64::NAN } else { f64::from(op == Reduce::Product) };
                return self.number(value).expand(&sizes);
            }
            Reduce::Sum | Reduce::Mean => Fold::Sum,
            Reduce::Product => Fold::Product,
            Reduce::Max => Fold::Max,
            Reduce::Min => Fold::Min,
        };
        let folded = on_device!(fold(&self.summable(), kind, &axes));
        if op == Reduce::Mean { folded.binary_scalar(Binary::Div, count as f64) } else { folded }
            .cast(self.dtype)
    }

    /// The position of the first largest or smallest float or `i64` along `axis`, which is kept with size 1.
    pub(crate) fn arg_extreme(&self, axis: usize, largest: bool) -> Self {
        on_device!(arg_extreme(&self.summable(), axis, largest))
    }

    /// The positions of the `k` largest or smallest floats or `i64`s along `axis`, in a stable order, which the CPU
    /// finds for every device. `k` is at least 1.
    pub(crate) fn arg_top_k(&self, axis: usize, k: usize, largest: bool) -> Result<Self> {
        Self::by_cpu(&[self], &|x| cpu::arg_top_k(&x[0], axis, k, largest))
    }

    /// The running sum of numbers along `axis`.
    pub(crate) fn cumsum(&self, axis: usize) -> Self {
        on_device!(cumsum(&self.summable(), axis)).cast(self.dtype)
    }

    /// Both have at least two axes and some elements. Leading axes broadcast.
    pub(crate) fn matmul(&self, other: &Self) -> Self {
        on_device!(matmul(self, other))
    }

    /// `[.., in]` by `[out, in]` to `[rows, out]`, for operands that have elements.
    pub(crate) fn linear(&self, weight: &Self, bias: Option<&Self>) -> Self {
        let features = weight.sizes[1];
        let rows = self.reshape(&[self.numel() / features, features]);
        cpu::linear(&rows, weight, bias).unwrap_or_else(|| {
            let product = rows.matmul(&weight.transpose(0, 1));
            bias.map_or_else(|| product.clone(), |bias| product.binary(Binary::Add, bias))
        })
    }

    /// Adds `other`, which has these sizes and this type, in place where it can.
    pub(crate) fn plus(mut self, other: &Self) -> Self {
        if cpu::blend_in_place(&mut self, other, [1.0; 2]) { self } else { self.binary(Binary::Add, other) }
    }

    /// Becomes `keep * self + share * other`, in place where it can. `other` has these sizes and this type.
    pub(crate) fn blend(&mut self, keep: f64, other: &Self, share: f64) {
        if !cpu::blend_in_place(self, other, [keep, share]) {
            let kept = if keep == 1.0 { self.clone() } else { self.binary_scalar(Binary::Mul, keep) };
            *self = kept.binary(Binary::Add, &other.binary_scalar(Binary::Mul, share));
        }
    }
}
