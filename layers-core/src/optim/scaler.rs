//! Loss scaling, which keeps small gradients from vanishing in `f16`.

use serde::{Deserialize, Serialize};

use crate::error::{Result, ensure};
use crate::module::Gradients;
use crate::tensor::Tensor;

/// After so many steps in a row that did not overflow, the scale doubles.
const GROWTH_INTERVAL: u64 = 2000;

/// Multiplies a loss for its backward pass under [`autocast`](crate::autocast) to `f16`. The factor starts at 65,536, halves
/// when a gradient overflows, and doubles after 2,000 steps in which none has. A `Trainer` has its own.
///
/// ```
/// # use layers_core::prelude::*;
/// # let (mut model, x) = (Linear::new(2, 1), Tensor::ones([4, 2])?);
/// let (mut optimizer, mut scaler) = (AdamW::new(1e-3), GradScaler::new());
/// let loss = |model: &Linear| autocast(DType::F16, || model.call(&x)?.square()?.mean(..));
/// let (_, mut grads) = model.value_and_grad(|model| scaler.scale(&loss(model)?))?;
/// if scaler.unscale(&mut grads)? {
///     optimizer.step(&mut model, &grads)?;
/// }
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GradScaler {
    scale: f64,
    good_steps: u64,
}

#[located]
impl GradScaler {
    /// A scaler with PyTorch's defaults.
    pub fn new() -> Self {
        Self { scale: 65536.0, good_steps: 0 }
    }

    /// The factor.
    pub fn get_scale(&self) -> f64 {
        self.scale
    }

    /// `loss` times the factor. Call it inside `value_and_grad`, whose gradients then take no clipping or step until
    /// [`unscale`](Self::unscale).
    pub fn scale(&self, loss: &Tensor) -> Result<Tensor> {
        Gradients::LOSS_SCALE.replace(Some(self.scale));
        self.multiplied(loss)
    }

    pub(crate) fn multiplied(&self, loss: &Tensor) -> Result<Tensor> {
        loss.to_dtype(loss.dtype().for_sums())? * self.scale
    }

    /// Divides the gradients by their factor, adjusts the next, and tells whether they are finite. If not, an optimizer
    /// takes no step with them.
    #[doc(alias("unscale_", "update"))]
    pub fn unscale(&mut self, gradients: &mut Gradients) -> Result<bool> {
        ensure!(
            gradients.loss_scale.is_some() || gradients.is_empty(),
            Gradient,
            "these gradients are not scaled; `scale` the loss inside `value_and_grad`, and `unscale` its gradients once"
        );
        self.divide(gradients)
    }

    /// [`unscale`](Self::unscale), also for a loss that was only [`multiplied`](Self::multiplied).
    pub(crate) fn divide(&mut self, gradients: &mut Gradients) -> Result<bool> {
        gradients.multiply(gradients.loss_scale.unwrap_or(self.scale).recip())?;
        gradients.loss_scale = None;
        let is_finite = gradients.norm()?.item::<f64>()?.is_finite();
        ensure!(
            is_finite || self.scale > 1e-4,
            Gradient,
            "the gradients are not finite in f16 however far the loss is scaled down; look for NaN or huge values, or use bf16"
        );
        gradients.has_overflowed = !is_finite;
        self.good_steps = if is_finite { self.good_steps.saturating_add(1) % GROWTH_INTERVAL } else { 0 };
        self.scale = match (is_finite, self.good_steps) {
            (false, _) => self.scale / 2.0,
            (true, 0) => (self.scale * 2.0).min(1e30),
            _ => self.scale,
        };
        Ok(is_finite)
    }
}

impl Default for GradScaler {
    fn default() -> Self {
        Self::new()
    }
}
