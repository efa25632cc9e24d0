//! Normalisation and softmax.

use super::rule::{require, same_float, unify_all};
use super::{Op, Tensor};
use crate::error::{Result, ensure, err};
use crate::shape::{Condition, Shape};

const BATCH_NORM: &str = "batch_norm";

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
        Self::run(name, Op::Softmax { axis, log }, &[self], (self.shape(), dtype), |x, _| {
            Ok(if log { x[0].log_softmax(axis) } else { x[0].softmax(axis) })
        })
    }

    /// Normalises axis 1 by `[weight, bias, mean, variance]`.
    pub(crate) fn batch_norm(&self, operands: [&Self; 4], eps: f64) -> Result<Self> {
        let inputs = self.batch_norm_inputs(&operands, eps)?;
        Self::run(BATCH_NORM, Op::BatchNorm { eps }, &inputs, (self.shape(), self.dtype()), |x, _| {
            Ok(x[0].batch_norm(&x[1], &x[2], &x[3], &x[4], eps))
        })
    }

    /// Normalises axis 1 by the batch's own statistics. With data, also gives the mean and the unbiased
    /// variance.
    pub(crate) fn batch_norm_train(
        &self,
        weight: &Self,
        bias: &Self,
        eps: f64,
    ) -> Result<(Self, Option<[Self; 2]>)> {
        let (inputs, shape) = (self.batch_norm_inputs(&[weight, bias], eps)?, self.shape());
        let count = shape.with(1, 1).numel();
        require(
            Condition::unequal(count, 1),
            || err!(Shape, BATCH_NORM => "needs more than one value for each channel to train, but its input is {shape}; use a larger batch, or call `eval` on a layer that tracks running statistics"),
        )?;
        let mut statistics = None;
        let output =
            Self::run(BATCH_NORM, Op::BatchNorm { eps }, &inputs, (shape.clone(), self.dtype()), |x, _| {
                let [output, mean, variance] = x[0].batch_norm_train(&x[1], &x[2], eps);
                let [mean, variance] =
                    [mean, variance].map(|raw| Self::from_raw(raw, Shape::from([shape[1]])));
                let count = count.size()? as f64;
                statistics = Some([mean, (variance * (count / (count - 1.0)))?]);
                Ok(output)
            })?;
        Ok((output, statistics))
    }

    fn batch_norm_inputs<'a>(&'a self, operands: &[&'a Self], eps: f64) -> Result<Vec<&'a Self>> {
        let shape = self.shape();
        ensure!(eps >= 0.0, Value, BATCH_NORM => "needs an eps of at least 0");
        for channels in operands.iter().map(|operand| operand.shape()) {
            unify_all(
                shape.get(1..2).unwrap_or_default(),
                &channels,
                || err!(Shape, BATCH_NORM => "expects {} channels on axis 1, but its input is {shape}", channels.numel()),
            )?;
        }
        let inputs = [&[self], operands].concat();
        same_float(BATCH_NORM, &inputs)?;
        Ok(inputs)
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
        same_float(name, &[Some(self), weight, bias].into_iter().flatten().collect::<Vec<_>>())?;
        let shape = self.shape();
        for channels in [weight, bias].into_iter().flatten().map(Self::shape) {
            unify_all(
                &shape[1..2],
                &channels,
                || err!(Shape, name => "has weights of {channels}, but its input is {shape}"),
            )?;
        }
        let length = shape[1] / groups * Shape::from(&shape[2..]).numel();
        self.widened(name, |x| {
            let rows = x.reshaped(name, [shape[0], groups.into(), length].into())?;
            let y = rows.layer_norm([length], None, None, eps)?.reshaped(name, shape.clone())?;
            let y = weight.iter().try_fold(y, |y, weight| y * weight.per_channel(shape.ndims())?)?;
            bias.iter().try_fold(y, |y, bias| y + bias.per_channel(shape.ndims())?)
        })
    }

    /// One value for each channel, shaped to broadcast along axis 1 of a tensor of `ndims` axes.
    pub(crate) fn per_channel(&self, ndims: usize) -> Result<Self> {
        self.reshaped("reshape", Shape::from(vec![1; ndims.max(2) - 1]).with(0, self.numel()))
    }
}
