//! Masks, and operations that choose between elements.

use super::elementwise::{common_shape, float_for};
use super::operand::sealed::Sealed;
use super::operand::{Value, largest};
use super::rule::{broadcast, unify_all};
use super::{Op, Operand, Polarity, Tensor, pointwise};
use crate::device::{Binary, DType};
use crate::error::{Result, ensure, err};

#[located]
impl Tensor {
    /// This tensor with `value` where the `bool` `mask`, broadcast to it, is true.
    pub fn masked_fill(&self, mask: &Self, value: impl Operand) -> Result<Self> {
        const NAME: &str = "masked_fill";
        let mask = self.fitting_mask(NAME, mask)?;
        let value = value.value()?.stored_as(NAME, self.dtype())?;
        self.expect_to_cover(NAME, &value)?;
        mask.where_cond(value, self)
    }

    /// `mask`, if it is one that broadcasts to this tensor.
    pub(super) fn fitting_mask<'a>(&self, name: &'static str, mask: &'a Self) -> Result<&'a Self> {
        mask.expect_mask(name)?;
        self.expect_to_cover(name, mask).map(|()| mask)
    }

    pub(super) fn expect_mask(&self, name: &'static str) -> Result<()> {
        ensure!(self.dtype() == DType::Bool, DType, name => "expects a bool mask, but got {}; `mask.ne(0)?` is true where it is not 0", self.dtype());
        Ok(())
    }

    fn expect_to_cover(&self, name: &'static str, other: &Self) -> Result<()> {
        let (shape, other) = (&self.0.shape, &other.0.shape);
        let misfit = || err!(Shape, name => "cannot broadcast {other} to its input {shape}");
        unify_all(&broadcast(shape, other, misfit)?, shape, misfit).map(drop)
    }

    /// This tensor with `nan` in place of each NaN, and the ends of its type's range in place of infinities.
    pub fn nan_to_num(&self, nan: f64) -> Result<Self> {
        let Some(largest) = largest(self.dtype()) else { return Ok(self.clone()) };
        let finite = pointwise!("nan_to_num", [self, nan, largest] => |x, nan, largest| {
            x.isnan()?.where_cond(nan, x.gt(largest)?.where_cond(largest, x.lt(-largest)?.where_cond(-largest, x)))
        })?;
        // Zeros leave a batch's samples scaled as they were.
        let is_alike = nan == 0.0 && self.per_sample().is_some_and(|it| it.axis.is_some());
        Ok(if is_alike { finite.with_origin(self.0.origin.clone()) } else { finite })
    }

    /// The larger of each pair, broadcast. NaN wins, and equal ones share the gradient.
    pub fn maximum(&self, other: impl Operand) -> Result<Self> {
        self.extreme("maximum", &other.value()?, Binary::Max)
    }

    /// The smaller of each pair, broadcast. NaN wins, and equal ones share the gradient.
    pub fn minimum(&self, other: impl Operand) -> Result<Self> {
        self.extreme("minimum", &other.value()?, Binary::Min)
    }

    fn extreme(&self, name: &'static str, other: &Value, op: Binary) -> Result<Self> {
        let result = self.value()?.promote(other);
        let dtype = if result == DType::Bool { DType::U8 } else { result };
        let (a, b) = (self.to_dtype(dtype)?, other.stored_as(name, dtype)?);
        let shape = common_shape(name, &a.shape(), &b.shape())?;
        Self::run(name, op, &[&a, &b], (shape, dtype))?.to_dtype(result)
    }

    /// Each element, raised to `min` and then lowered to `max`. One that equals a number given as a bound
    /// gets no gradient, and one that equals a tensor's element shares it.
    #[doc(alias = "clip")]
    pub fn clamp(&self, min: impl Operand, max: impl Operand) -> Result<Self> {
        // `max` first, for the reason in `where_cond`.
        let (max, min) = (max.value()?, min.value()?);
        match (self.limit(&min)?, self.limit(&max)?) {
            (Some(min), Some(max)) => {
                pointwise!("clamp", [self, min, max] => |x, min, max| x.between(min, max))
            }
            _ => self.bounded(&min, Binary::Max)?.bounded(&max, Binary::Min),
        }
    }

    /// Each element, raised to `min`.
    pub fn clamp_min(&self, min: impl Operand) -> Result<Self> {
        self.bounded(&min.value()?, Binary::Max)
    }

    /// Each element, lowered to `max`.
    pub fn clamp_max(&self, max: impl Operand) -> Result<Self> {
        self.bounded(&max.value()?, Binary::Min)
    }

    fn bounded(&self, bound: &Value, op: Binary) -> Result<Self> {
        match (self.limit(bound)?, op) {
            (None, _) => self.extreme("clamp", bound, op),
            (Some(min), Binary::Max) => {
                pointwise!("clamp", [self, min] => |x, min| x.limited(min, Binary::Max))
            }
            (Some(max), _) => pointwise!("clamp", [self, max] => |x, max| x.limited(max, Binary::Min)),
        }
    }

    /// A `bound` that is a number, if this holds floats.
    fn limit(&self, bound: &Value) -> Result<Option<Self>> {
        let is_limit = !matches!(bound, Value::Tensor(_)) && self.dtype().is_float();
        is_limit.then(|| bound.to_tensor(self.dtype())).transpose()
    }

    /// [`clamp`](Self::clamp), with tensors that stand for numbers.
    pub(crate) fn between(&self, min: &Self, max: &Self) -> Result<Self> {
        self.limited(min, Binary::Max)?.limited(max, Binary::Min)
    }

    fn limited(&self, limit: &Self, op: Binary) -> Result<Self> {
        let inside = if op == Binary::Max { self.gt(limit) } else { self.lt(limit) }?;
        let bounded = inside.where_cond(self, self.detach().extreme("clamp", &limit.value()?, op))?;
        Ok(bounded.originating_in(&Op::Binary(op), &[self, limit]))
    }

    /// The mask of zeros, or of a mask's false elements.
    pub fn logical_not(&self) -> Result<Self> {
        Ok(self.eq(0)?.with_polarity(self.polarity().map(Polarity::opposite)))
    }

    /// The mask of where neither is zero, broadcast.
    pub fn logical_and(&self, other: &Self) -> Result<Self> {
        let first = self.to_dtype(DType::Bool)?;
        let both = first.choose("logical_and", other.to_dtype(DType::Bool)?.value()?, (&first).value()?)?;
        Ok(both.with_polarity(Polarity::TrueAtData.if_of_any([self, other])))
    }

    /// The mask of where either is not zero, broadcast.
    pub fn logical_or(&self, other: &Self) -> Result<Self> {
        let first = self.to_dtype(DType::Bool)?;
        let either = first.choose("logical_or", (&first).value()?, other.to_dtype(DType::Bool)?.value()?)?;
        Ok(either.with_polarity(Polarity::TrueAtPadding.if_of_any([self, other])))
    }

    /// The mask of where just one is not zero, broadcast.
    pub fn logical_xor(&self, other: &Self) -> Result<Self> {
        self.to_dtype(DType::Bool)?.ne(other.to_dtype(DType::Bool)?)
    }

    /// The mask of NaNs.
    pub fn isnan(&self) -> Result<Self> {
        self.ne(self)
    }

    /// The mask of infinities.
    pub fn isinf(&self) -> Result<Self> {
        self.magnitude()?.eq(f64::INFINITY)
    }

    /// The mask of elements that are neither NaN nor infinite.
    pub fn isfinite(&self) -> Result<Self> {
        self.magnitude()?.lt(f64::INFINITY)
    }

    fn magnitude(&self) -> Result<Self> {
        self.to_dtype(float_for(self.dtype()))?.abs()
    }

    /// 1, -1 or 0, as each element is positive, negative or neither.
    pub fn sign(&self) -> Result<Self> {
        pointwise!("sign", [self] => |x| {
            // The first mask is all true, and keeps the result in the graph with a gradient of zero.
            let zeros = x.masked_fill(&Self::scalar(true), 0)?;
            let signs = zeros.masked_fill(&x.gt(0)?, 1)?;
            if matches!(x.dtype(), DType::U8 | DType::Bool) { Ok(signs) } else { signs.masked_fill(&x.lt(0)?, -1) }
        })
    }
}
