//! Activation functions that are built from others. At a kink, each has PyTorch's gradient.

use std::f64::consts::FRAC_2_PI;

use super::op::Definition;
use super::rule::same_float;
use super::run::Call;
use super::{Tensor, pointwise};
use crate::device::{Activation, DType, Fused, Raw, Unary, cpu};
use crate::error::{Result, ensure};

#[located]
impl Tensor {
    /// `x * sigmoid(x)`.
    pub fn silu(&self) -> Result<Self> {
        self.to_dtype(super::elementwise::float_for(self.dtype()))?.curved("silu", Curve::Silu)
    }

    /// [`gelu`](Self::gelu) approximated with `tanh`, as GPT-2 has it.
    pub fn gelu_tanh(&self) -> Result<Self> {
        same_float("gelu", &[self])?;
        self.curved("gelu", Curve::GeluTanh)
    }

    /// `x` where it is positive, and `negative_slope * x` elsewhere.
    pub fn leaky_relu(&self, negative_slope: f64) -> Result<Self> {
        same_float("leaky_relu", &[self])?;
        self.curved("leaky_relu", Curve::LeakyRelu(negative_slope))
    }

    /// `x` where it is positive, and `alpha * (exp(x) - 1)` elsewhere.
    pub fn elu(&self, alpha: f64) -> Result<Self> {
        self.scaled_elu("elu", alpha, 1.0)
    }

    pub(crate) fn scaled_elu(&self, name: &'static str, alpha: f64, scale: f64) -> Result<Self> {
        same_float(name, &[self])?;
        pointwise!(name, [self, alpha, scale] => |x, alpha, scale| {
            let positive = x.gt(0)?;
            positive.where_cond(x, x.masked_fill(&positive, 0)?.unary("elu", Unary::Expm1)? * alpha)? * scale
        })
    }

    /// `log(1 + exp(x))`, computed without overflow.
    pub fn softplus(&self) -> Result<Self> {
        self.softplus_with(1.0, 20.0)
    }

    /// `log(1 + exp(beta * x)) / beta`, and `x` where `beta * x` is over `threshold`.
    pub(crate) fn softplus_with(&self, beta: f64, threshold: f64) -> Result<Self> {
        same_float("softplus", &[self])?;
        pointwise!("softplus", [self, beta, threshold] => |x, beta, threshold| {
            let scaled = (x * beta)?;
            let linear = scaled.gt(threshold)?;
            linear.where_cond(x, scaled.masked_fill(&linear, 0)?.exp()?.log1p()? / beta)
        })
    }

    /// `log(sigmoid(x))`, computed without overflow.
    pub fn log_sigmoid(&self) -> Result<Self> {
        same_float("log_sigmoid", &[self])?;
        // Past 20, the powers of `exp` in its higher derivatives would overflow `f32`.
        self.softplus_with(-1.0, if self.dtype() == DType::F64 { 40.0 } else { 20.0 })
    }

    /// As [`clamp`](Self::clamp), but the dtype is kept and the bounds must be in order.
    pub(crate) fn hardtanh(&self, min: f64, max: f64) -> Result<Self> {
        ensure!(min <= max, Value, "hardtanh" => "needs a min_val of at most its max_val, but got {min} and {max}");
        self.curved("hardtanh", Curve::Hardtanh(min, max))
    }

    fn curved(&self, name: &'static str, curve: Curve) -> Result<Self> {
        Self::run(name, curve, &[self], (self.shape(), self.dtype()))
    }
}

/// The activations that are made of other operations, but have a kernel.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Curve {
    Silu,
    GeluTanh,
    LeakyRelu(f64),
    Hardtanh(f64, f64),
}

impl Curve {
    pub(crate) fn activation(self) -> Activation {
        match self {
            Self::Silu => Activation::Silu,
            Self::GeluTanh => Activation::GeluTanh,
            Self::LeakyRelu(slope) => Activation::LeakyRelu(slope as f32),
            Self::Hardtanh(min, max) => Activation::Hardtanh(min as f32, max as f32),
        }
    }

    fn formula(self, name: &'static str, x: &Tensor) -> Result<Tensor> {
        match self {
            Self::Silu => pointwise!(name, [x] => |x| x * x.sigmoid()?),
            Self::GeluTanh => pointwise!(name, [x] => |x| {
                // `(1 + tanh(u)) / 2` is `sigmoid(2 * u)`.
                let scale = 2.0 * FRAC_2_PI.sqrt();
                x * (x * ((x.square()? * (0.044_715 * scale))? + scale)?)?.sigmoid()?
            }),
            Self::LeakyRelu(slope) => {
                pointwise!(name, [x, slope] => |x, slope| x.gt(0)?.where_cond(x, x * slope))
            }
            Self::Hardtanh(min, max) => pointwise!(name, [x, min, max] => |x, min, max| {
                x.masked_fill(&x.le(min)?, min)?.masked_fill(&x.ge(max)?, max)
            }),
        }
    }
}

impl Definition for Curve {
    fn define(&self, call: &Call<'_>) -> Result<Tensor> {
        self.formula(call.name, &call.inputs[0].unmarked())
    }

    fn kernel(&self, x: &[&Raw], _: &Call<'_>) -> Option<Fused> {
        cpu::activate(x[0], self.activation())
    }

    fn is_piecewise_linear(&self) -> bool {
        self.activation().is_piecewise_linear()
    }
}
