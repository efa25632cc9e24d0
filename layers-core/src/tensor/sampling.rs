//! Random tensors, from the thread's stream or from a [`RandomStream`].

use super::random::Distribution;
use super::rule::{require, same_float};
use super::{RandomStream, Tensor};
use crate::device::{DType, Device};
use crate::error::{Result, ensure, err};
use crate::shape::{Condition, Dim, Shape};

#[located]
impl Tensor {
    /// `f32` values uniform in `[0, 1)`, from the thread's stream.
    pub fn rand(shape: impl Into<Shape>) -> Result<Self> {
        Source(None).draw(Distribution::UNIT, shape.into())
    }

    /// Standard normal `f32` values, from the thread's stream.
    pub fn randn(shape: impl Into<Shape>) -> Result<Self> {
        Source(None).draw(Distribution::STANDARD, shape.into())
    }

    /// `i64`s from `low` up to `high`, which is left out, all equally likely.
    pub fn randint(low: impl Into<Dim>, high: impl Into<Dim>, shape: impl Into<Shape>) -> Result<Self> {
        Source(None).integers(low.into(), high.into(), shape.into())
    }

    /// The `i64`s from 0 up to `count`, which is left out, in a random order.
    pub fn randperm(count: impl Into<Dim>) -> Result<Self> {
        Source(None).draw(Distribution::Permutation, [count.into()].into())
    }

    /// As [`rand`](Self::rand), with this tensor's shape, dtype and device.
    pub fn rand_like(&self) -> Result<Self> {
        Source(None).like("rand_like", Distribution::UNIT, self)
    }

    /// As [`randn`](Self::randn), with this tensor's shape, dtype and device.
    pub fn randn_like(&self) -> Result<Self> {
        Source(None).like("randn_like", Distribution::STANDARD, self)
    }

    /// As [`randint`](Self::randint), with this tensor's shape, dtype and device.
    pub fn randint_like(&self, low: impl Into<Dim>, high: impl Into<Dim>) -> Result<Self> {
        Source(None).integers_like(self, low.into(), high.into())
    }

    /// 1 with each of these probabilities and otherwise 0, in this tensor's dtype.
    pub fn bernoulli(&self) -> Result<Self> {
        Source(None).bernoulli(self)
    }

    /// `num_samples` positions along the last axis, each as likely as its weight there: `[.., num_samples]` of `i64`.
    /// The weights need not add up to 1. Without `replacement`, no position comes twice.
    pub fn multinomial(&self, num_samples: impl Into<Dim>, replacement: bool) -> Result<Self> {
        Source(None).multinomial(self, num_samples.into(), replacement)
    }
}

#[located]
impl RandomStream {
    /// As [`Tensor::rand`].
    pub fn rand(&self, shape: impl Into<Shape>) -> Result<Tensor> {
        Source(Some(self)).draw(Distribution::UNIT, shape.into())
    }

    /// As [`Tensor::randn`].
    pub fn randn(&self, shape: impl Into<Shape>) -> Result<Tensor> {
        Source(Some(self)).draw(Distribution::STANDARD, shape.into())
    }

    /// As [`Tensor::randint`].
    pub fn randint(
        &self,
        low: impl Into<Dim>,
        high: impl Into<Dim>,
        shape: impl Into<Shape>,
    ) -> Result<Tensor> {
        Source(Some(self)).integers(low.into(), high.into(), shape.into())
    }

    /// As [`Tensor::randperm`].
    pub fn randperm(&self, count: impl Into<Dim>) -> Result<Tensor> {
        Source(Some(self)).draw(Distribution::Permutation, [count.into()].into())
    }

    /// As [`Tensor::rand_like`].
    pub fn rand_like(&self, x: &Tensor) -> Result<Tensor> {
        Source(Some(self)).like("rand_like", Distribution::UNIT, x)
    }

    /// As [`Tensor::randn_like`].
    pub fn randn_like(&self, x: &Tensor) -> Result<Tensor> {
        Source(Some(self)).like("randn_like", Distribution::STANDARD, x)
    }

    /// As [`Tensor::randint_like`].
    pub fn randint_like(&self, x: &Tensor, low: impl Into<Dim>, high: impl Into<Dim>) -> Result<Tensor> {
        Source(Some(self)).integers_like(x, low.into(), high.into())
    }

    /// As [`Tensor::bernoulli`].
    pub fn bernoulli(&self, probabilities: &Tensor) -> Result<Tensor> {
        Source(Some(self)).bernoulli(probabilities)
    }

    /// As [`Tensor::multinomial`].
    pub fn multinomial(
        &self,
        weights: &Tensor,
        num_samples: impl Into<Dim>,
        replacement: bool,
    ) -> Result<Tensor> {
        Source(Some(self)).multinomial(weights, num_samples.into(), replacement)
    }
}

/// `None` for the thread's stream.
#[derive(Clone, Copy)]
struct Source<'a>(Option<&'a RandomStream>);

impl Source<'_> {
    fn draw(self, distribution: Distribution, shape: Shape) -> Result<Tensor> {
        distribution.tensor(shape, self.0)
    }

    fn like(self, name: &'static str, distribution: Distribution, x: &Tensor) -> Result<Tensor> {
        let dtype = same_float(name, &[x])?;
        x.alongside(|| {
            let values = self.draw(distribution, x.shape())?;
            // Rounding to fewer digits could give 1.
            let steps = match (distribution, dtype) {
                (Distribution::Uniform { .. }, DType::F16) => 1 << half::f16::MANTISSA_DIGITS,
                (Distribution::Uniform { .. }, DType::BF16) => 1 << half::bf16::MANTISSA_DIGITS,
                // A second draw fills the gaps between the steps of the first.
                (Distribution::Uniform { .. }, DType::F64) => {
                    let fine =
                        self.draw(distribution, x.shape())?.to_dtype(dtype)? / (1 << f32::MANTISSA_DIGITS);
                    return values.to_dtype(dtype)? + fine;
                }
                _ => return values.to_dtype(dtype),
            };
            super::pointwise!(name, [values, steps] => |x, steps| (x * steps)?.floor()? / steps)?
                .to_dtype(dtype)
        })
    }

    fn integers(self, low: Dim, high: Dim, shape: Shape) -> Result<Tensor> {
        let (low, high) = (low + 0, high + 0);
        let misfit = || err!(Value, "randint" => "needs a low below its high, by less than 2^63, but got {low} and {high}");
        if (high - low).validate().is_err() {
            return Err(misfit());
        }
        require(Condition::at_least(high - low, 1), misfit)?;
        let draw = || self.draw(Distribution::Bits, shape.clone());
        let mut bits = draw()?;
        // Bits past the last whole multiple of a very wide range would favour its start, so they are drawn again.
        let spare = (high - low).constant().map_or(0, |range| (1_u64 << 63) % range.cast_unsigned());
        let share = spare as f64 / (1_u64 << 63) as f64;
        for _ in (1..).take_while(|&draws| share.powi(draws) > 1e-6) {
            bits = bits.gt(i64::MAX - spare.cast_signed())?.where_cond(draw(), &bits)?;
        }
        bits.fmod(high - low)? + low
    }

    fn integers_like(self, x: &Tensor, low: Dim, high: Dim) -> Result<Tensor> {
        let (dtype, bounds) = (x.dtype(), [low + 0, high - 1].map(Dim::constant));
        let held = match dtype {
            DType::Bool => 0..=1,
            DType::U8 => 0..=255,
            DType::BF16 => -(1 << 8)..=1 << 8,
            DType::F16 => -(1 << 11)..=1 << 11,
            DType::F32 => -(1 << 24)..=1 << 24,
            DType::F64 => -(1 << 53)..=1 << 53,
            DType::I64 => i64::MIN..=i64::MAX,
        };
        ensure!(bounds.iter().flatten().all(|it| held.contains(it)), Value, "randint_like" =>
            "cannot store every integer from {low} to {high} as {dtype}; `Tensor::randint` gives i64");
        x.alongside(|| self.integers(low, high, x.shape())?.to_dtype(dtype))
    }

    fn bernoulli(self, probabilities: &Tensor) -> Result<Tensor> {
        let (dtype, p) = (same_float("bernoulli", &[probabilities])?, probabilities.detach());
        ensure!(holds(&p.ge(0)?.logical_and(&p.le(1)?)?)?, Value, "bernoulli" =>
            "needs probabilities from 0 to 1; `sigmoid` makes them of logits");
        let p = p.to_dtype(dtype.for_sums())?;
        self.like("bernoulli", Distribution::UNIT, &p)?.lt(&p)?.to_dtype(dtype)
    }

    fn multinomial(self, weights: &Tensor, count: Dim, replacement: bool) -> Result<Tensor> {
        const NAME: &str = "multinomial";
        same_float(NAME, &[weights])?;
        let (last, shape) = (weights.0.shape.axis(NAME, -1)?, weights.shape());
        count.validate().map_err(|error| error.context(NAME))?;
        // An `f32` would never reach a small weight that comes after many large ones.
        let p = weights.detach().to_device(Device::Cpu)?.to_dtype(DType::F64)?;
        ensure!(holds(&p.ge(0)?.logical_and(&p.isfinite()?)?)?, Value, NAME =>
            "needs weights that are finite and not negative; `softmax(-1)` makes them of logits");
        let least = if replacement { 1.into() } else { count.max(1) };
        let too_few = || err!(Value, NAME => "needs at least {least} weights above 0 in each row of {shape}");
        require(Condition::at_least(shape[last], least), too_few)?;
        if !holds(&p.gt(0)?.sum(-1)?.ge(least)?)? {
            return Err(too_few());
        }
        // So that neither their sum overflows, nor a product with it underflows.
        let p = (&p / p.max_keepdim(-1))?;
        // Between 0 and 1, and never either.
        let uniform = |shape| {
            let bits = p.alongside(|| self.draw(Distribution::Bits, shape))?;
            (bits.to_dtype(DType::F64)? + 1)? * ((1.0 - f64::EPSILON) / i64::MAX as f64)
        };
        let positions = if replacement {
            let sums = p.cumsum(-1)?;
            sums.searchsorted(uniform(shape.with(last, count))? * sums.narrow(-1, -1, 1), false)?
        } else {
            // Each position arrives after an exponential wait whose rate is its weight.
            (&p / (-uniform(shape.clone())?.log()?))?.topk(count, -1)?.1
        };
        positions.to_device(weights.device())
    }
}

/// Whether all of `mask` is true, as far as can be told.
fn holds(mask: &Tensor) -> Result<bool> {
    Ok(mask.is_symbolic() || mask.all(..)?.item()?)
}
