//! Activation functions that are built from others. At a kink, each has PyTorch's gradient.

use std::f64::consts::FRAC_2_PI;

use super::{Op, Tensor};
use crate::engine::Activation;
use crate::error::{Result, ensure};

impl Tensor {
    /// An activation in one pass if there is data and a kernel for it, and else as `composed` builds it.
    pub(super) fn fused(
        &self,
        activation: Activation,
        composed: impl FnOnce() -> Result<Self>,
    ) -> Result<Self> {
        let raw = self.raw("an activation").ok().and_then(|x| x.activate(activation));
        raw.map_or_else(composed, |raw| {
            Ok(Self::from_raw(raw, self.shape()).originating_in(&Op::Custom, &[self]))
        })
    }

    /// [`gelu`](Self::gelu) approximated with `tanh`, as GPT-2 has it.
    pub fn gelu_tanh(&self) -> Result<Self> {
        // `(1 + tanh(u)) / 2` is `sigmoid(2 * u)`.
        let scale = 2.0 * FRAC_2_PI.sqrt();
        self.fused(Activation::GeluTanh, || {
            self.widened("gelu", |x| x * (x * ((x.square()? * (0.044_715 * scale))? + scale)?)?.sigmoid()?)
        })
    }

    /// `x` where it is positive, and `negative_slope * x` elsewhere.
    pub fn leaky_relu(&self, negative_slope: f64) -> Result<Self> {
        self.fused(Activation::LeakyRelu(negative_slope as f32), || {
            self.widened("leaky_relu", |x| x.gt(0)?.where_cond(x, (x * negative_slope)?))
        })
    }

    /// `x` where it is positive, and `alpha * (exp(x) - 1)` elsewhere.
    pub fn elu(&self, alpha: f64) -> Result<Self> {
        self.widened("elu", |x| {
            let positive = x.gt(0)?;
            positive.where_cond(x, ((x.masked_fill(&positive, 0)?.exp()? - 1)? * alpha)?)
        })
    }

    /// `log(1 + exp(x))`, computed without overflow.
    pub fn softplus(&self) -> Result<Self> {
        self.softplus_with(1.0, 20.0)
    }

    /// `log(1 + exp(beta * x)) / beta`, and `x` where `beta * x` is over `threshold`.
    pub(crate) fn softplus_with(&self, beta: f64, threshold: f64) -> Result<Self> {
        self.widened("softplus", |x| {
            let scaled = (x * beta)?;
            let linear = scaled.gt(threshold)?;
            linear.where_cond(x, (scaled.masked_fill(&linear, 0)?.exp()?.log1p()? / beta)?)
        })
    }

    /// `log(sigmoid(x))`, computed without overflow.
    pub fn log_sigmoid(&self) -> Result<Self> {
        self.widened("log_sigmoid", |x| x.softplus_with(-1.0, 40.0))
    }

    /// As [`clamp`](Self::clamp), but the dtype is kept and the bounds must be in order.
    pub(crate) fn hardtanh(&self, min: f64, max: f64) -> Result<Self> {
        ensure!(min <= max, Value, "hardtanh" => "needs a min_val of at most its max_val, but got {min} and {max}");
        self.fused(Activation::Hardtanh(min as f32, max as f32), || {
            self.masked_fill(&self.le(min)?, min)?.masked_fill(&self.ge(max)?, max)
        })
    }
}
