//! Normalisation over the last axes.

use super::Tensor;
use super::op::Definition;
use super::rule::{same_float, unify_all};
use super::run::Call;
use crate::device::{Fused, Raw, cpu};
use crate::error::{Result, ensure, err};
use crate::shape::Shape;

#[located]
impl Tensor {
    /// `(x - mean) / sqrt(var + eps) * weight + bias` over the last axes. Those, `weight` and `bias` all have
    /// `normalized_shape`.
    pub fn layer_norm(
        &self,
        normalized_shape: impl Into<Shape>,
        weight: Option<&Self>,
        bias: Option<&Self>,
        eps: f64,
    ) -> Result<Self> {
        self.normalize_last(&normalized_shape.into(), weight, bias, eps, true)
    }

    /// `x / sqrt(mean(x²) + eps) * weight` over the last axes. Those and `weight` have `normalized_shape`.
    pub fn rms_norm(
        &self,
        normalized_shape: impl Into<Shape>,
        weight: Option<&Self>,
        eps: f64,
    ) -> Result<Self> {
        self.normalize_last(&normalized_shape.into(), weight, None, eps, false)
    }

    /// RMS norm is not `centred`.
    fn normalize_last(
        &self,
        normalized: &Shape,
        weight: Option<&Self>,
        bias: Option<&Self>,
        eps: f64,
        centred: bool,
    ) -> Result<Self> {
        let name = if centred { "layer_norm" } else { "rms_norm" };
        let shape = self.shape();
        ensure!(eps >= 0.0, Value, name => "needs an eps of at least 0");
        ensure!(normalized.ndims() > 0, Value, name => "needs a normalized_shape of at least one axis");
        let first = shape.ndims().saturating_sub(normalized.ndims());
        let misfit =
            || err!(Shape, name => "expects a shape that ends in {normalized}, but its input is {shape}");
        unify_all(&shape[first..], normalized, misfit)?;
        for (role, given) in [("weight", weight), ("bias", bias)] {
            let Some(given) = given.map(Self::shape) else { continue };
            unify_all(
                &given,
                normalized,
                || err!(Shape, name => "expects a {role} of {normalized}, but it is {given}"),
            )?;
        }
        same_float(name, &[self])?;
        let weight = &weight.map_or_else(|| self.new_full(normalized, 1.0), |weight| Ok(weight.clone()))?;
        if normalized.ndims() > 1 {
            let (weight, bias) = (weight.flatten(0, -1)?, bias.map(|bias| bias.flatten(0, -1)).transpose()?);
            let rows = self.flatten(first.cast_signed(), -1)?;
            return rows
                .normalize_last(&weight.shape(), Some(&weight), bias.as_ref(), eps, centred)?
                .reshaped(name, shape);
        }
        let x = self.beside(weight)?;
        let inputs = x.with_weight_and_bias(name, weight, bias, normalized[0])?;
        Self::run(name, LayerNorm { eps, centred }, &inputs, (shape, x.dtype()))?.to_dtype(self.dtype())
    }
}

/// Over the last axis. The inputs are `x`, the weight and perhaps a bias. RMS norm is not `centred`.
#[derive(Clone, Debug)]
pub(crate) struct LayerNorm {
    pub(crate) eps: f64,
    pub(crate) centred: bool,
}

impl Definition for LayerNorm {
    fn define(&self, call: &Call<'_>) -> Result<Tensor> {
        call.composite(&|x| {
            let centred = if self.centred { (&x[0] - x[0].mean_keepdim(-1)?)? } else { x[0].clone() };
            let deviation = (centred.square()?.mean_keepdim(-1)? + self.eps)?.sqrt()?;
            x[2..].iter().try_fold(((centred / deviation)? * &x[1])?, |y, bias| y + bias)
        })
    }

    fn kernel(&self, x: &[&Raw], _: &Call<'_>) -> Option<Fused> {
        cpu::layer_norm(x[0], x[1], x.get(2).copied(), self.eps, self.centred)
    }
}
