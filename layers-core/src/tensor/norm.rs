//! Normalisation and softmax.

use super::Tensor;
use super::advice;
use super::op::Definition;
use super::rule::{require, same_float, unify_all};
use super::run::Call;
use crate::device::{DType, Fused, Raw, cpu};
use crate::error::{Result, ensure, err};
use crate::shape::{Condition, Shape};

const BATCH_NORM: &str = "batch_norm";

#[located]
impl Tensor {
    /// `exp(x) / sum(exp(x))` along `axis`.
    pub fn softmax(&self, axis: isize) -> Result<Self> {
        self.normalized_exponential("softmax", axis, false)
    }

    /// The logarithm of [`softmax`](Self::softmax), computed without overflow.
    pub fn log_softmax(&self, axis: isize) -> Result<Self> {
        self.normalized_exponential("log_softmax", axis, true)
    }

    fn normalized_exponential(&self, name: &'static str, axis: isize, log: bool) -> Result<Self> {
        let (axis, dtype) = (self.0.shape.axis(name, axis)?, same_float(name, &[self])?);
        Self::run(name, Softmax { axis, log }, &[self], (self.shape(), dtype))
    }

    /// Normalises axis 1 by `[weight, bias, mean, variance]`.
    pub(crate) fn batch_norm(&self, operands: [&Self; 4], eps: f64) -> Result<Self> {
        let x = self.checked_for_batch_norm(&operands, eps)?;
        let inputs = [&[&x], &operands[..]].concat();
        Self::run(BATCH_NORM, BatchNorm { eps, of_batch: None }, &inputs, (x.shape(), x.dtype()))?
            .to_dtype(self.dtype())
    }

    /// Normalises axis 1 by the batch's own statistics. With data, also gives the mean and the unbiased
    /// variance.
    pub(crate) fn batch_norm_train(
        &self,
        weight: &Self,
        bias: &Self,
        eps: f64,
    ) -> Result<(Self, Option<[Self; 2]>)> {
        let (x, shape) = (self.checked_for_batch_norm(&[weight, bias], eps)?, self.shape());
        let count = shape.with(1, 1).numel();
        require(
            Condition::unequal(count, 1),
            || err!(Shape, BATCH_NORM => "needs more than one value for each channel to train, but its input is {shape}; use a larger batch, or call `eval` on a layer that tracks running statistics"),
        )?;
        let has_data = !x.is_symbolic() && !weight.is_symbolic() && !shape.numel().is(0);
        let moments = || {
            Self::run(
                BATCH_NORM,
                ChannelMoments,
                &[&x.bare()],
                ([2.into(), shape[1]].into(), x.dtype().for_sums()),
            )
        };
        let moments = has_data.then(moments).transpose()?;
        let op = BatchNorm { eps, of_batch: moments.clone() };
        let output = Self::run(BATCH_NORM, op, &[&x, weight, bias], (shape.clone(), x.dtype()))?;
        let unbiased = |moments: Self| -> Result<_> {
            let count = count.size()? as f64;
            Ok([moments.select(0, 0)?, (moments.select(0, 1)? * (count / (count - 1.0)))?])
        };
        Ok((output.to_dtype(self.dtype())?, moments.map(unbiased).transpose()?))
    }

    fn checked_for_batch_norm(&self, operands: &[&Self], eps: f64) -> Result<Self> {
        let shape = self.shape();
        ensure!(eps >= 0.0, Value, BATCH_NORM => "needs an eps of at least 0");
        for channels in operands.iter().map(|operand| operand.shape()) {
            unify_all(shape.get(1..2).unwrap_or_default(), &channels, || {
                err!(Shape, BATCH_NORM => "expects {} channels on axis 1, but its input is {shape}", channels.numel())
                        .advising((shape.ndims() > 1).then(|| advice::for_channels(&shape, 1, channels.numel())))
            })?;
        }
        let x = self.beside(operands[0])?;
        same_float(BATCH_NORM, &[&[&x], operands].concat())?;
        Ok(x)
    }

    /// This input of a norm, widened if it is in half precision and the norm's `weight` is `f32`.
    pub(super) fn beside(&self, weight: &Self) -> Result<Self> {
        self.to_dtype(if weight.dtype() == DType::F32 { self.dtype().for_sums() } else { self.dtype() })
    }

    /// Normalises each sample of `[batch, channels, ..]` in `groups`, which divides the channels.
    pub(crate) fn group_norm(
        &self,
        name: &'static str,
        groups: usize,
        [weight, bias]: [Option<&Self>; 2],
        eps: f64,
    ) -> Result<Self> {
        ensure!(eps >= 0.0, Value, name => "needs an eps of at least 0");
        let x = self.beside(weight.or(bias).unwrap_or(self))?;
        same_float(name, &[Some(&x), weight, bias].into_iter().flatten().collect::<Vec<_>>())?;
        let shape = self.shape();
        for channels in [weight, bias].into_iter().flatten().map(Self::shape) {
            unify_all(
                &shape[1..2],
                &channels,
                || err!(Shape, name => "has weights of {channels}, but its input is {shape}"),
            )?;
        }
        let op = GroupNorm { groups, eps, has_weight: weight.is_some() };
        let inputs: Vec<_> = [Some(&x), weight, bias].into_iter().flatten().collect();
        Self::run(name, op, &inputs, (shape, x.dtype()))?.to_dtype(self.dtype())
    }

    /// One value for each channel, shaped to broadcast along axis 1 of a tensor of `ndims` axes.
    pub(crate) fn per_channel(&self, ndims: usize) -> Result<Self> {
        self.reshaped("reshape", Shape::from(vec![1; ndims.max(2) - 1]).with(0, self.numel()))
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Softmax {
    pub(crate) axis: usize,
    pub(crate) log: bool,
}

impl Definition for Softmax {
    fn define(&self, call: &Call<'_>) -> Result<Tensor> {
        let axis = self.axis.cast_signed();
        call.composite(&|x| {
            let shifted = (&x[0] - x[0].detach().max_keepdim(axis)?)?;
            let powers = shifted.exp()?;
            let total = powers.sum_keepdim(axis)?;
            if self.log { shifted - total.log()? } else { powers / total }
        })
    }

    fn kernel(&self, x: &[&Raw], _: &Call<'_>) -> Option<Fused> {
        cpu::softmax(x[0], self.axis, self.log)
    }
}

/// The inputs are `x`, the weight, the bias, and unless the batch's own are used, the mean and the variance.
#[derive(Clone, Debug)]
pub(crate) struct BatchNorm {
    pub(crate) eps: f64,
    /// The [`ChannelMoments`] of `x`, which the layer needs too.
    of_batch: Option<Tensor>,
}

impl Definition for BatchNorm {
    fn define(&self, call: &Call<'_>) -> Result<Tensor> {
        call.composite(&|x| {
            let spread = |it: &Tensor| it.per_channel(x[0].ndims());
            let (centred, variance) = match x {
                [x, _, _, mean, variance] => ((x - spread(mean)?)?, spread(variance)?),
                _ => centre_channels(&x[0]).map(|[_, centred, variance]| (centred, variance))?,
            };
            (centred * (spread(&x[1])? / (variance + self.eps)?.sqrt()?)?)? + spread(&x[2])?
        })
    }

    fn kernel(&self, x: &[&Raw], call: &Call<'_>) -> Option<Fused> {
        let [mean, variance] = match x {
            _ if call.links.needs_gradient(3) || call.links.needs_gradient(4) => return None,
            &[_, _, _, mean, variance] => [mean.clone(), variance.clone()],
            _ => self
                .of_batch
                .as_ref()?
                .raw(BATCH_NORM)
                .map(|both| [0, 1].map(|row| both.slice(0, row, 1, 1)))
                .ok()?,
        };
        cpu::batch_norm([x[0], x[1], x[2], &mean, &variance], self.eps, x.len() == 3)
    }
}

/// The inputs are `x`, then perhaps a weight, then perhaps a bias.
#[derive(Clone, Debug)]
pub(crate) struct GroupNorm {
    groups: usize,
    eps: f64,
    has_weight: bool,
}

impl GroupNorm {
    fn affine<'a, T>(&self, inputs: &'a [T]) -> [Option<&'a T>; 2] {
        [inputs.get(1).filter(|_| self.has_weight), inputs.get(1 + usize::from(self.has_weight))]
    }
}

impl Definition for GroupNorm {
    fn define(&self, call: &Call<'_>) -> Result<Tensor> {
        let (name, shape) = (call.name, &call.shape);
        let length = shape[1] / self.groups * Shape::from(&shape[2..]).numel();
        call.composite(&|x| {
            let ([weight, bias], rows) =
                (self.affine(x), x[0].reshaped(name, [shape[0], self.groups.into(), length].into())?);
            let y = rows.layer_norm([length], None, None, self.eps)?.reshaped(name, shape.clone())?;
            let y = weight.iter().try_fold(y, |y, weight| y * weight.per_channel(shape.ndims())?)?;
            bias.iter().try_fold(y, |y, bias| y + bias.per_channel(shape.ndims())?)
        })
    }

    fn kernel(&self, x: &[&Raw], _: &Call<'_>) -> Option<Fused> {
        cpu::group_norm(x[0], self.groups, self.affine(x).map(Option::<&_>::copied), self.eps)
    }
}

/// The mean and the biased variance of each channel of a constant, as `[2, channels]` in at least `f32`.
#[derive(Clone, Debug)]
pub(crate) struct ChannelMoments;

impl Definition for ChannelMoments {
    fn define(&self, call: &Call<'_>) -> Result<Tensor> {
        call.composite(&|x| {
            let [mean, _, variance] = centre_channels(&x[0])?;
            Tensor::cat(&[mean, variance], 0)?.reshaped(BATCH_NORM, call.shape.clone())
        })
    }

    fn kernel(&self, x: &[&Raw], _: &Call<'_>) -> Option<Fused> {
        cpu::channel_moments(x[0]).map(|moments| Fused::once(moments, |_| Vec::new()))
    }
}

/// Each channel's mean, the differences from it, and its biased variance.
fn centre_channels(x: &Tensor) -> Result<[Tensor; 3]> {
    let others: Vec<isize> = (0..x.ndims().cast_signed()).filter(|&axis| axis != 1).collect();
    let mean = x.mean_keepdim(&others[..])?;
    let centred = (x - &mean)?;
    let variance = centred.square()?.mean_keepdim(others)?;
    Ok([mean, centred, variance])
}
