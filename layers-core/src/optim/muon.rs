//! The step of [`Muon`](super::Muon).

use super::{OptimizerStep, ParamStep, UpdateRule, below_one, not_negative, require};
use crate::error::Result;
use crate::tensor::{Tensor, one_of, pointwise};

/// Its `Debug` is in checkpoints, so its name and fields stay.
#[derive(Clone, Debug)]
pub(super) struct MuonRule {
    pub(super) momentum: f64,
    pub(super) nesterov: bool,
    pub(super) ns_coefficients: (f64, f64, f64),
    pub(super) ns_steps: usize,
    pub(super) eps: f64,
    pub(super) adjust_lr_fn: String,
}

impl Default for MuonRule {
    fn default() -> Self {
        let ns_coefficients = (3.4445, -4.775, 2.0315);
        Self {
            momentum: 0.95,
            nesterov: true,
            ns_coefficients,
            ns_steps: 5,
            eps: 1e-7,
            adjust_lr_fn: "original".into(),
        }
    }
}

impl UpdateRule for MuonRule {
    fn update(&self, step: &mut OptimizerStep<'_>) -> Result<()> {
        below_one("Muon", "momentum", self.momentum)?;
        not_negative("Muon", "eps", self.eps)?;
        require("Muon", "ns_steps", self.ns_steps as f64, self.ns_steps < 100, "below 100")?;
        type Factor = fn(f64, f64) -> f64;
        let factors: [(_, Factor); 3] = [
            ("original", |rows, columns| (rows / columns).max(1.0).sqrt()),
            ("match_rms_adamw", |rows, columns| 0.2 * rows.max(columns).sqrt()),
            ("spectral_unclamped", |rows, columns| (rows / columns).sqrt()),
        ];
        let factor = one_of("Muon", "adjust_lr_fn", &self.adjust_lr_fn, &factors)?;
        let scheduled = step.scheduled_momentum();
        let momentum = scheduled.unwrap_or(self.momentum);
        for p in step.params() {
            if p.weight().ndims() < 2 {
                adam(p, scheduled.unwrap_or(0.9))?;
                continue;
            }
            let mean = p.grad().lerp(&p.state("momentum_buffer")?, momentum)?;
            let matrix =
                if self.nesterov { p.grad().lerp(&mean, momentum)? } else { mean.clone() }.flatten(1, -1)?;
            let [rows, columns] = [matrix.dim(0)?.size()?, matrix.dim(1)?.size()?];
            // The shorter side has the smaller square.
            let direction =
                if rows > columns { self.orthogonal(&matrix.t()?)?.t()? } else { self.orthogonal(&matrix)? };
            let length = p.lr() * factor(rows as f64, columns as f64);
            p.set_weight(pointwise!("Muon", [p.weight(), direction.reshape(mean.shape()), length] => |w, d, length| w - d * length))?;
            p.set_state("momentum_buffer", mean)?;
        }
        Ok(())
    }
}

impl MuonRule {
    /// Drives the singular values toward 1, and keeps the singular vectors.
    fn orthogonal(&self, matrix: &Tensor) -> Result<Tensor> {
        let (a, b, c) = self.ns_coefficients;
        let blend = |x: &Tensor, of_x: f64, y: Result<Tensor>, of_y: f64| pointwise!("Muon", [x, of_x, y, of_y] => |x, of_x, y, of_y| (x * of_x)? + y * of_y);
        (0..self.ns_steps).try_fold((matrix / matrix.norm(..)?.clamp_min(self.eps))?, |x, _| {
            let square = x.matmul(&x.t()?)?;
            blend(&x, a, blend(&square, b, square.matmul(&square), c)?.matmul(&x), 1.0)
        })
    }
}

/// With Adam's default options, but for the first `beta`.
fn adam(p: &mut ParamStep, beta: f64) -> Result<()> {
    let (mean, square) = (
        p.grad().lerp(&p.state("exp_avg")?, beta)?,
        p.grad().square()?.lerp(&p.state("exp_avg_sq")?, 0.999)?,
    );
    let [of_mean, of_square] = [beta, 0.999].map(|beta| 1.0 - beta.powf(p.count() as f64));
    p.set_weight(p.weight() - (&mean * (p.lr() / of_mean))? / ((&square / of_square)?.sqrt()? + 1e-8))?;
    p.set_state("exp_avg", mean)?;
    p.set_state("exp_avg_sq", square)
}
