//! Clipping, accumulating and editing gradients.

use super::positive;
use crate::error::{Error, Result, did_you_mean, ensure, err};
use crate::module::{Gradient, Gradients};
#[cfg(feature = "mpi")]
use crate::tensor::Summing;
use crate::tensor::Tensor;

#[located]
impl Gradients {
    /// The Euclidean norm of all gradients together, as one number.
    #[doc(alias = "get_total_norm")]
    pub fn norm(&self) -> Result<Tensor> {
        let mut total: Option<Tensor> = None;
        for gradient in self.by_path.values() {
            let wide = gradient.widened()?;
            let square = (&wide * &wide)?.sum(..)?;
            total = Some(match total {
                Some(total) => (&total + square.like(&total)?)?,
                None => square,
            });
        }
        total.map_or_else(|| Ok(Tensor::scalar(0_f32)), |total| total.sqrt())
    }

    /// Scales all gradients alike so that their [`norm`](Self::norm) is at most `max_norm`, and gives the
    /// norm that they had.
    #[doc(alias = "clip_grad_norm_")]
    pub fn clip_norm(&mut self, max_norm: f64) -> Result<Tensor> {
        positive("clip_norm", "max_norm", max_norm.clamp(f64::MIN, f64::MAX))?;
        self.require_unscaled("clipping")?;
        let norm = self.norm()?;
        if max_norm == f64::INFINITY {
            return Ok(norm);
        }
        let factor = ((&norm + 1e-6)?.pow(-1)? * max_norm)?;
        let factor = factor.gt(1)?.where_cond(1, &factor)?;
        self.change(|gradient| gradient * factor.like(gradient)?)?;
        Ok(norm)
    }

    /// Limits each element to the range from `-limit` to `limit`.
    #[doc(alias = "clip_grad_value_")]
    pub fn clip_value(&mut self, limit: f64) -> Result<()> {
        positive("clip_value", "limit", limit.clamp(f64::MIN, f64::MAX))?;
        self.require_unscaled("clipping")?;
        self.change(|x| x.gt(limit)?.where_cond(limit, x.lt(-limit)?.where_cond(-limit, x)?))
    }

    /// Multiplies every gradient by `factor`.
    pub fn scale(&mut self, factor: f64) -> Result<()> {
        ensure!(factor.is_finite(), Value, "gradients cannot be scaled by {factor}");
        self.stepped.take();
        #[cfg(feature = "mpi")]
        if self.summing() != Summing::Other {
            self.formula = None;
        }
        self.multiply(factor)
    }

    pub(super) fn multiply(&mut self, factor: f64) -> Result<()> {
        if factor == 1.0 { Ok(()) } else { self.change(|gradient| gradient * factor) }
    }

    #[cfg(feature = "mpi")]
    pub(crate) fn summing(&self) -> Summing {
        self.formula.as_ref().map_or(Summing::Other, |it| it.summing())
    }

    /// `what` depends on their true size.
    pub(super) fn require_unscaled(&self, what: &str) -> Result<()> {
        ensure!(
            self.loss_scale.is_none(),
            Gradient,
            "the gradients are of a loss that a `GradScaler` has scaled; call its `unscale` on them before {what}"
        );
        Ok(())
    }

    /// Adds the gradients of another batch of the same model. Start from `Gradients::default()`, and again after each step. Those in half
    /// precision add up in `f32`.
    pub fn accumulate(&mut self, other: &Self) -> Result<()> {
        ensure!(
            self.is_empty() || other.is_empty() || self.loss_scale == other.loss_scale,
            Gradient,
            "a `GradScaler` has scaled these gradients by different factors; scale each loss, and `unscale` their sum once"
        );
        let mut sums = self.by_path.clone();
        for (path, gradient) in &other.by_path {
            let mut sum = gradient.clone();
            if let Some(earlier) = sums.get(path) {
                ensure!(
                    earlier.weight == gradient.weight,
                    Gradient,
                    "the gradients at `{path}` are of two different parameters; accumulate those of one model"
                );
                sum.set_exact((earlier.widened()? + gradient.widened()?)?)?;
            }
            sums.insert(path.clone(), sum);
        }
        #[cfg(feature = "mpi")]
        {
            let are_sums = self.summing() == other.summing() && self.summing() != Summing::Other;
            self.formula = other.formula.clone().filter(|_| self.is_empty() || are_sums);
        }
        if !other.is_empty() {
            self.loss_scale = other.loss_scale;
        }
        self.has_overflowed |= other.has_overflowed;
        let is_carried = self.stepped.take().is_some();
        self.carries = if self.is_empty() { 0 } else { self.carries + u64::from(is_carried) };
        self.by_path = sums;
        Ok(())
    }

    /// Replaces the gradient at `path`. The shape must match, and the dtype and device are converted.
    pub fn set(&mut self, path: &str, gradient: &Tensor) -> Result<()> {
        let Some(Gradient { tensor: old, exact, .. }) = self.by_path.get_mut(path) else {
            return Err(self.absent(path));
        };
        let (shape, given) = (old.shape(), gradient.shape());
        ensure!(shape == given, Shape, "the gradient at `{path}` is {shape}, but the new one is {given}");
        gradient.raw("setting a gradient")?;
        (*old, *exact) = (gradient.detach().like(old)?, None);
        self.stepped.take();
        Ok(())
    }

    /// Takes out the gradient at `path`, so that a step leaves that parameter as it is.
    pub fn remove(&mut self, path: &str) -> Result<Tensor> {
        self.by_path.shift_remove(path).map(|gradient| gradient.tensor).ok_or_else(|| self.absent(path))
    }

    fn absent(&self, path: &str) -> Error {
        err!(Value, "there is no gradient at `{path}`{}", did_you_mean(path, self.iter().map(|it| it.0)))
    }

    fn change(&mut self, change: impl Fn(&Tensor) -> Result<Tensor>) -> Result<()> {
        for gradient in self.by_path.values_mut() {
            gradient.set_exact(change(&gradient.widened()?)?)?;
        }
        Ok(())
    }
}

impl Gradient {
    pub(crate) fn widened(&self) -> Result<Tensor> {
        self.exact.as_ref().unwrap_or(&self.tensor).to_dtype(self.tensor.dtype().for_sums())
    }

    pub(crate) fn set_exact(&mut self, exact: Tensor) -> Result<()> {
        self.tensor = exact.to_dtype(self.tensor.dtype())?;
        self.exact = Some(exact).filter(|exact| exact.dtype() != self.tensor.dtype());
        Ok(())
    }
}
