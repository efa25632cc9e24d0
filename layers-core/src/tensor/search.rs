//! Finding elements by their values. Where the data decides a size, a symbolic call gives a new unknown one.

use super::elementwise::common_shape;
use super::op::Definition;
use super::operand::sealed::Sealed;
use super::rule::unify_all;
use super::run::Call;
use super::{Graph, Operand, Tensor};
use crate::device::{DType, Raw};
use crate::error::{Result, ensure, err};
use crate::shape::Dim;

#[located]
impl Tensor {
    /// The position of each element that is not zero, in row-major order: `i64`s of `[count, axes]`.
    #[doc(alias = "argwhere")]
    pub fn nonzero(&self) -> Result<Self> {
        let mut rest =
            Counted::Trues.of("nonzero", &self.to_dtype(DType::Bool)?.flatten(0, -1)?)?.unsqueeze(1)?;
        let mut columns = Vec::new();
        for size in self.0.shape.iter().skip(1).rev().map(|size| size.max(1)) {
            let outer = rest.trunc_divide(size)?;
            columns.insert(0, (rest - (&outer * size)?)?);
            rest = outer;
        }
        columns.insert(0, rest.narrow(1, 0, self.ndims().min(1))?);
        Self::cat(&columns, 1)
    }

    /// The elements where the `bool` `mask` is true, on one axis, after both are broadcast. Python's `x[mask]` lines a mask of
    /// fewer axes up with the first ones instead, so a mask that fits those is an error.
    pub fn masked_select(&self, mask: &Self) -> Result<Self> {
        const NAME: &str = "masked_select";
        mask.expect_mask(NAME)?;
        let is_of_rows = (1..self.ndims()).contains(&mask.ndims())
            && mask.0.shape.iter().zip(self.0.shape.iter()).all(|(a, b)| a.is(*b))
            && !mask.numel().is(1);
        ensure!(!is_of_rows, Shape, NAME =>
            "lines its mask {} up with the last axes of {}, where Python's `x[mask]` takes the first; to pick rows, call \
             `x.flatten(0, {})?.index_select(0, &mask.flatten(0, -1)?.nonzero()?.squeeze(1)?)`; for the last axes, \
             `expand` the mask", mask.0.shape, self.0.shape, mask.ndims() - 1);
        let shape = common_shape(NAME, &self.0.shape, &mask.0.shape)?;
        let flat = |it: &Self| it.expand(&shape)?.flatten(0, -1);
        flat(self)?.picked(0, &Counted::Trues.of(NAME, &flat(mask)?)?)
    }

    /// The distinct elements in rising order, on one axis. No NaN equals another.
    pub fn unique(&self) -> Result<Self> {
        Ok(Runs::of(self)?.values)
    }

    /// [`unique`](Self::unique), and how often each occurs: PyTorch's `return_counts`.
    pub fn unique_with_counts(&self) -> Result<(Self, Self)> {
        let Runs { values, starts, .. } = Runs::of(self)?;
        let end = (starts.new_full([1], 0.0)? + self.numel())?;
        let ends = Self::cat(&[&starts, &end], 0)?.narrow(0, 1, starts.numel())?;
        Ok((values, (ends - starts)?))
    }

    /// [`unique`](Self::unique), and for each element its position there: PyTorch's `return_inverse`.
    pub fn unique_with_inverse(&self) -> Result<(Self, Self)> {
        let Runs { values, order, is_start, .. } = Runs::of(self)?;
        let inverse = Graph::surely_in_range(|| order.scatter(0, &order, is_start.cumsum(0)? - 1))?;
        Ok((values, inverse.reshaped("unique", self.shape())?))
    }

    /// How often each number from 0 up occurs in this vector of integers, or the sum of its `weights`. The result has at
    /// least `minlength` elements.
    pub fn bincount(&self, weights: Option<&Self>, minlength: usize) -> Result<Self> {
        const NAME: &str = "bincount";
        ensure!(matches!(self.dtype(), DType::I64 | DType::U8), DType, NAME => "expects integers, but its input is {}; convert them with `to_dtype(DType::I64)`", self.dtype());
        ensure!(self.ndims() == 1, Shape, NAME => "expects a vector, but its input is {}; `flatten(0, -1)` makes one", self.0.shape);
        let numbers = self.to_dtype(DType::I64)?;
        let weights = match weights {
            None => numbers.new_full([0; 0], 1.0)?.expand(self.shape())?,
            // As in PyTorch, only `f32` stays what it is, where the device has `f64`.
            Some(weights) => {
                let is_single =
                    weights.dtype() == DType::F32 || weights.device().require(DType::F64).is_err();
                weights.to_dtype(if is_single { DType::F32 } else { DType::F64 })?
            }
        };
        let misfit = || err!(Shape, NAME => "expects a weight for each of {}, but they are {}", self.0.shape, weights.0.shape);
        unify_all(&weights.0.shape, &self.0.shape, misfit)?;
        let largest = numbers.pad([1, 0], -1.0)?.max(0)?.clamp_max(i64::MAX - 1)?;
        let count = Counted::Range.of(NAME, &(largest + 1)?.clamp_min(minlength)?)?.numel();
        numbers.expect_range(NAME, "number", count)?;
        Graph::surely_in_range(|| weights.new_full([count], 0.0)?.scatter_add(0, &numbers, &weights))
    }

    /// For each of `values`, the first position along this tensor's last axis at which it would keep that in rising
    /// order, or with `right` the last. With more axes, `values` has the same leading ones.
    #[doc(alias = "bucketize")]
    pub fn searchsorted(&self, values: impl Operand, right: bool) -> Result<Self> {
        const NAME: &str = "searchsorted";
        let values = values.value()?;
        let dtype = Some(self.value()?.promote(&values)).filter(|it| it.is_float()).unwrap_or(DType::I64);
        let (sorted, values) = (self.to_dtype(dtype)?, values.to_tensor(dtype)?);
        let (shape, given, last) = (self.shape(), values.shape(), self.0.shape.axis(NAME, -1)?);
        let misfit = || err!(Shape, NAME => "expects values with all but the last size of {shape}, but they are {given}");
        if last > 0 {
            unify_all(&shape[..last], &given[..given.ndims().saturating_sub(1)], misfit)?;
        }
        Self::run(NAME, SearchSorted { right }, &[&sorted, &values], (given, DType::I64))
    }
}

/// The runs of equal elements, once all are sorted.
struct Runs {
    values: Tensor,
    starts: Tensor,
    order: Tensor,
    is_start: Tensor,
}

impl Runs {
    fn of(x: &Tensor) -> Result<Self> {
        let (sorted, order) = x.detach().flatten(0, -1)?.sort(0, false)?;
        let is_start =
            sorted.ne(sorted.shifted(0, 1, 0.0))?.logical_or(&sorted.new_arange(x.numel())?.eq(0)?)?;
        let starts = Counted::Trues.of("unique", &is_start)?;
        Ok(Self { values: sorted.picked(0, &starts)?, starts, order, is_start })
    }
}

/// A vector of `i64`s whose length depends on the data.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Counted {
    /// The positions at which a vector of `bool` is true.
    Trues,
    /// The numbers below one `i64`.
    Range,
}

impl Counted {
    pub(crate) fn of(self, name: &'static str, x: &Tensor) -> Result<Tensor> {
        let count: Dim =
            if x.is_symbolic() { Dim::unknown() } else { x.bare().sum(..)?.item::<i64>()?.into() };
        count.get_static().into_iter().for_each(|count| x.note_count(count as f64));
        Tensor::run(name, self, &[x], ([count].into(), DType::I64))
    }
}

impl Definition for Counted {
    fn define(&self, call: &Call<'_>) -> Result<Tensor> {
        call.inert(&|x, sizes| match self {
            Self::Trues => x[0].list_true(sizes[0]),
            Self::Range => Raw::collect(0..sizes[0] as i64, sizes).to_device(call.device),
        })
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct SearchSorted {
    right: bool,
}

impl SearchSorted {
    /// The same by comparing every pair.
    pub(crate) fn by_counting(self, sorted: &Tensor, values: &Tensor) -> Result<Tensor> {
        let (rows, values) =
            (if sorted.ndims() > 1 { sorted.unsqueeze(-2)? } else { sorted.clone() }, values.unsqueeze(-1)?);
        let is_less = |a: &Tensor, b: &Tensor| a.lt(b)?.logical_or(&b.isnan()?.logical_and(&a.eq(a)?)?);
        if self.right { is_less(&values, &rows)?.logical_not() } else { is_less(&rows, &values) }?.sum(-1)
    }
}

impl Definition for SearchSorted {
    fn define(&self, call: &Call<'_>) -> Result<Tensor> {
        match call.inputs[0].numel().is(0) {
            true => call.constant(0.0),
            false => call.inert(&|x, _| x[0].search_sorted(x[1], self.right)),
        }
    }
}
