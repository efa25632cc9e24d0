//! Losses of the difference from a target.

use super::{Reduction, paired};
use crate::error::ensure;
use crate::tensor::pointwise;
use crate::{Result, Tensor};

loss! {
    /// The squared error, `(input - target)²`.
    #[doc(alias = "MSELoss")]
    MseLoss, mse_loss(input, target), "Both have one shape. Unlike in PyTorch they do not broadcast.",
    options {}
    weights {}
}

impl MseLoss {
    fn loss(&self, input: &Tensor, target: &Tensor) -> Result<Tensor> {
        const NAME: &str = "mse_loss";
        paired(NAME, input, target, |x, y| match Reduction::named(NAME, &self.reduction)? {
            Reduction::Mean => {
                y.expect_no_padding(NAME, || x.ne(y))?;
                x.mse(&y.presumed_samples_in_a_loop())
            }
            other => other.apply_to_elements(NAME, pointwise!(NAME, [x, y] => |x, y| (x - y)?.square())?, y),
        })
    }
}

loss! {
    /// The absolute error, `|input - target|`.
    L1Loss, l1_loss(input, target), "Both have one shape. Unlike in PyTorch they do not broadcast.",
    options {}
    weights {}
}

impl L1Loss {
    fn loss(&self, input: &Tensor, target: &Tensor) -> Result<Tensor> {
        const NAME: &str = "l1_loss";
        paired(NAME, input, target, |x, y| {
            Reduction::named(NAME, &self.reduction)?.apply_to_elements(NAME, distance(NAME, x, y)?, y)
        })
    }
}

loss! {
    /// `d² / 2` for a difference `d` within `delta`, and `delta * (|d| - delta / 2)` beyond it.
    HuberLoss, huber_loss(input, target), "Both have one shape. Unlike in PyTorch they do not broadcast.",
    options {
        /// Where the loss turns linear: 1 by default.
        delta, get_delta: f64 = 1.0;
    }
    weights {}
}

impl HuberLoss {
    fn loss(&self, input: &Tensor, target: &Tensor) -> Result<Tensor> {
        const NAME: &str = "huber_loss";
        ensure!(self.delta > 0.0, Value, NAME => "needs a delta above 0, but got {}", self.delta);
        paired(NAME, input, target, |x, y| {
            let losses = pointwise!(NAME, [x, y, self.delta] => |x, y, delta| huber(&(x - y)?, delta))?;
            Reduction::named(NAME, &self.reduction)?.apply_to_elements(NAME, losses, y)
        })
    }
}

loss! {
    /// `d² / (2 * beta)` for a difference `d` within `beta`, and `|d| - beta / 2` beyond it.
    SmoothL1Loss, smooth_l1_loss(input, target), "Both have one shape. Unlike in PyTorch they do not broadcast.",
    options {
        /// Where the loss turns linear: 1 by default.
        beta, get_beta: f64 = 1.0;
    }
    weights {}
}

impl SmoothL1Loss {
    fn loss(&self, input: &Tensor, target: &Tensor) -> Result<Tensor> {
        const NAME: &str = "smooth_l1_loss";
        ensure!(self.beta >= 0.0, Value, NAME => "needs a beta of at least 0, but got {}", self.beta);
        paired(NAME, input, target, |x, y| {
            let losses = match self.beta {
                0.0 => distance(NAME, x, y),
                beta => pointwise!(NAME, [x, y, beta] => |x, y, beta| huber(&(x - y)?, beta)? / beta),
            }?;
            Reduction::named(NAME, &self.reduction)?.apply_to_elements(NAME, losses, y)
        })
    }
}

fn distance(name: &'static str, x: &Tensor, y: &Tensor) -> Result<Tensor> {
    pointwise!(name, [x, y] => |x, y| (x - y)?.abs())
}

/// Without `abs`, whose slope of 0 at 0 would hide the curvature there.
fn huber(difference: &Tensor, delta: &Tensor) -> Result<Tensor> {
    let within = difference.between(&(-delta)?, delta)?;
    (difference - (&within * 0.5)?)? * within
}
