//! Writing or adding elements at a tensor of positions.

use super::op::Definition;
use super::operand::Value;
use super::rule::{one_of, unify_all};
use super::run::Call;
use super::tape::Rule;
use super::{Operand, Tensor, advice};
use crate::device::{DType, Fold};
use crate::error::{Result, ensure, err};
use crate::shape::Shape;

#[located]
impl Tensor {
    /// The inverse of [`gather`](Self::gather): on axis 1, `out[i][indices[i][j]] = source[i][j]`, and
    /// the rest is this tensor. `source` may be a number.
    pub fn scatter(&self, axis: isize, indices: &Self, source: impl Operand) -> Result<Self> {
        self.scattered("scatter", axis, indices, &source.value()?, None)
    }

    /// As [`scatter`](Self::scatter), but adds, so that repeated indices accumulate.
    pub fn scatter_add(&self, axis: isize, indices: &Self, source: impl Operand) -> Result<Self> {
        self.scattered("scatter_add", axis, indices, &source.value()?, Some(Fold::Sum))
    }

    /// As [`scatter`](Self::scatter), but combines all that goes to one place by `reduce`: `"sum"`, `"prod"`, `"mean"`,
    /// `"amax"` or `"amin"`. This tensor's element takes part if `include_self`, and stays where nothing goes.
    pub fn scatter_reduce(
        &self,
        axis: isize,
        indices: &Self,
        source: impl Operand,
        reduce: &str,
        include_self: bool,
    ) -> Result<Self> {
        const NAME: &str = "scatter_reduce";
        let choices = [
            ("sum", Fold::Sum),
            ("prod", Fold::Product),
            ("mean", Fold::Sum),
            ("amax", Fold::Max),
            ("amin", Fold::Min),
        ];
        let (fold, source) = (one_of(NAME, "reduce", reduce, &choices)?, source.value()?);
        // The sum may be past the range of a half, though the mean is not.
        if let Value::Tensor(source) = &source
            && reduce == "mean"
            && self.dtype() != self.dtype().for_sums()
            && source.dtype() == self.dtype()
        {
            return self.widened(NAME, |wide| {
                wide.scatter_reduce(axis, indices, source.to_dtype(wide.dtype())?, reduce, include_self)
            });
        }
        let put = |target: &Self, source: Value, fold| target.scattered(NAME, axis, indices, &source, fold);
        let target = if include_self { self.clone() } else { put(self, neutral(fold, self.dtype()), None)? };
        if let (Fold::Product, Value::Tensor(source)) = (fold, &source)
            && (target.has_gradient() || source.has_gradient())
        {
            return product_with_zeros([&target, source], &|[a, b], fold| {
                put(&a, Value::Tensor(b), Some(fold))
            });
        }
        let result = put(&target, source, Some(fold))?;
        if reduce != "mean" {
            return Ok(result);
        }
        let ones = self.to_dtype(DType::I64)?.ones_like()?;
        let own = if include_self { ones } else { put(&ones, Value::Int(0), None)? };
        let counts = put(&own, Value::Int(1), Some(Fold::Sum))?;
        if self.dtype().is_float() {
            result / counts
        } else {
            result.floor_divide(counts)?.to_dtype(self.dtype())
        }
    }

    /// This tensor, with each part of `source` along `axis` added to the part that `indices` names for it. They are
    /// `i64`s on one axis, and may repeat.
    pub fn index_add(&self, axis: isize, indices: &Self, source: &Self) -> Result<Self> {
        const NAME: &str = "index_add";
        let (shape, dtype) = (self.shape(), self.dtype());
        let at = shape.axis(NAME, axis)?;
        indices.expect_positions(NAME, shape[at])?;
        ensure!(indices.ndims() <= 1, Shape, NAME => "expects indices on one axis, but they are {}", indices.shape());
        let (indices, wanted) = (indices.flatten(0, -1)?, shape.with(at, indices.numel()));
        let misfit = || err!(Shape, NAME => "expects a source of {wanted} for {shape} and {} indices, but it is {}", wanted[at], source.shape());
        unify_all(&source.shape(), &wanted, misfit)?;
        if dtype.is_float() && source.dtype() == dtype {
            return self + source.summed_into(at, &indices, shape[at]);
        }
        let places =
            indices.reshape(Shape::from(vec![1; shape.ndims()]).with(at, wanted[at]))?.expand(&wanted)?;
        self.scattered(NAME, axis, &places, &Value::Tensor(source.clone()), Some(Fold::Sum))
    }

    /// This tensor, with the elements of `source`, in order, where the `bool` `mask`, broadcast to it, is true.
    pub fn masked_scatter(&self, mask: &Self, source: &Self) -> Result<Self> {
        const NAME: &str = "masked_scatter";
        let (mask, dtype) = (self.fitting_mask(NAME, mask)?, self.dtype());
        ensure!(source.dtype() == dtype, DType, NAME => "got {dtype} input with a {} source; {}", source.dtype(), advice::convert("that", dtype));
        let flat = mask.expand(self.shape())?.flatten(0, -1)?;
        if !flat.is_symbolic()
            && let Some(given) = source.numel().get_static()
        {
            let wanted = flat.sum(..)?.item::<i64>()?;
            ensure!(wanted as usize <= given, Value, NAME => "has {wanted} places to fill, but its source has {given} elements");
        }
        // A spare element at the front serves the places that stay.
        let values = source.flatten(0, -1)?.pad([1, 0], 0.0)?.index_select(0, &flat.cumsum(0)?)?;
        mask.where_cond(values.reshape(self.shape()), self)
    }

    fn scattered(
        &self,
        name: &'static str,
        axis: isize,
        indices: &Self,
        source: &Value,
        fold: Option<Fold>,
    ) -> Result<Self> {
        let (shape, wanted, dtype) = (self.shape(), indices.shape(), self.dtype());
        let axis = shape.axis(name, axis)?;
        indices.expect_positions(name, shape[axis])?;
        let source = match source {
            Value::Tensor(source) => source.clone(),
            number => number.stored_as(name, dtype)?.to_device(self.device())?.expand(&wanted)?,
        };
        ensure!(source.dtype() == dtype, DType, name => "got {dtype} input with a {} source; convert that with `to_dtype(DType::{dtype:?})`", source.dtype());
        let misfit = || err!(Shape, name => "expects indices no larger than the source {}, nor than {shape} off axis {axis}, but they are {wanted}", source.shape());
        if shape.ndims() != wanted.ndims() {
            return Err(misfit());
        }
        let numeric = if dtype == DType::Bool { DType::I64 } else { dtype };
        let values = source.cropped(&wanted, misfit)?.to_dtype(numeric)?;
        let target = self.cropped(&wanted.with(axis, shape[axis]), misfit)?.to_dtype(numeric)?;
        let mut output = Scatter { axis, fold }.of(name, &target, indices, &values)?.to_dtype(dtype)?;
        // What the indices do not reach is joined back on.
        for other in (0..shape.ndims()).filter(|&other| other != axis && !shape[other].is(wanted[other])) {
            let whole = output.shape().with(other, shape[other]);
            let rest = self.cropped(&whole, misfit)?.sliced(
                other,
                wanted[other],
                shape[other] - wanted[other],
                1,
            )?;
            output = Self::cat(&[output, rest], other.cast_signed())?;
        }
        Ok(output)
    }
}

/// The number that changes nothing when it is folded in.
fn neutral(fold: Fold, dtype: DType) -> Value {
    match (fold, dtype) {
        (Fold::Sum, _) | (Fold::Max, DType::U8 | DType::Bool) => Value::Int(0),
        (Fold::Product, _) | (Fold::Min, DType::Bool) => Value::Int(1),
        (Fold::Min, DType::U8) => Value::Int(255),
        (_, DType::I64) => Value::Int(if fold == Fold::Max { i64::MIN } else { i64::MAX }),
        _ => Value::Float(if fold == Fold::Max { f64::NEG_INFINITY } else { f64::INFINITY }),
    }
}

/// A product's gradient divides by its factors, so those that are 0 are multiplied in apart. Three or more of them have
/// no first or second derivative.
fn product_with_zeros(
    inputs: [&Tensor; 2],
    scatter: &dyn Fn([Tensor; 2], Fold) -> Result<Tensor>,
) -> Result<Tensor> {
    let of = |fold, part: fn(&Tensor) -> Result<Tensor>| scatter([part(inputs[0])?, part(inputs[1])?], fold);
    let count = of(Fold::Sum, |x| x.eq(0)?.to_dtype(DType::I64))?;
    let one = of(Fold::Sum, |x| x.eq(0)?.where_cond(x, 0))?;
    let two = ((one.square()? - of(Fold::Sum, |x| x.eq(0)?.where_cond(x, 0)?.square()))? * 0.5)?;
    let zeros = count.eq(0)?.where_cond(1, count.eq(1)?.where_cond(one, count.eq(2)?.where_cond(two, 0)))?;
    of(Fold::Product, |x| x.eq(0)?.where_cond(1, x))? * zeros
}

/// The inputs are the target, the indices and values of their shape, which is the target's off `axis`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Scatter {
    pub(crate) axis: usize,
    /// `None` to overwrite.
    pub(crate) fold: Option<Fold>,
}

impl Scatter {
    pub(super) fn of(
        self,
        name: &'static str,
        target: &Tensor,
        indices: &Tensor,
        values: &Tensor,
    ) -> Result<Tensor> {
        Tensor::run(name, self, &[target, indices, values], (target.shape(), target.dtype()))
    }

    /// The gradient of the target, or of the values, of a product or an extreme `y`.
    fn gradient(
        self,
        of_values: bool,
        g: &Tensor,
        [target, indices, values, y]: &[Tensor; 4],
    ) -> Result<Tensor> {
        let spread = |it: &Tensor| if of_values { it.gathered(self.axis, indices) } else { Ok(it.clone()) };
        if self.fold == Some(Fold::Product) {
            return spread(&(g * y)?)? / if of_values { values } else { target };
        }
        // Equal extremes share the gradient.
        let hits = |x: &Tensor, y: &Tensor| x.eq(y)?.to_dtype(g.dtype().for_sums());
        let hits = [hits(target, y)?, hits(values, &y.gathered(self.axis, indices)?)?];
        let counts = Self { fold: Some(Fold::Sum), ..self }.of("scatter_add", &hits[0], indices, &hits[1])?;
        spread(&(g / counts)?)? * &hits[usize::from(of_values)]
    }
}

impl Definition for Scatter {
    fn define(&self, call: &Call<'_>) -> Result<Tensor> {
        let op @ Self { axis, fold } = *self;
        call.primitive(&|x, _| x[0].scatter(axis, x[1], x[2], fold), &|x, y| {
            let unwritten = Rule::new([x[1]], move |g, [indices]| {
                op.of("scatter", g, indices, &g.new_full(indices.shape(), 0.0)?)
            });
            let written = Rule::new([x[1]], move |g, [indices]| g.gathered(axis, indices));
            let folded = |of_values| {
                Rule::new([x[0], x[1], x[2], y], move |g, saved| op.gradient(of_values, g, saved))
            };
            match fold {
                None => vec![unwritten, Rule::Zero, written],
                Some(Fold::Sum) => vec![Rule::Same, Rule::Zero, written],
                Some(_) => vec![folded(false), Rule::Zero, folded(true)],
            }
        })
    }
}
