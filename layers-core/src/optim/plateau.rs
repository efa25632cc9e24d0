//! The schedule that follows a score.

use serde::{Deserialize, Serialize};

use super::{below_one, not_negative, setters};
use crate::error::Result;

/// PyTorch's `eps`: a smaller reduction is skipped.
const SMALLEST_REDUCTION: f64 = 1e-8;

/// Lowers the learning rate when a score has stopped improving.
///
/// A `Trainer` gives it the monitored score after each epoch. In your own loop, call
/// [`report`](super::Optimizer::report).
///
/// Unlike PyTorch's, its `threshold` is a share of the best score's size, so it also holds for negative scores.
#[derive(Clone, Copy, Debug, Serialize)]
#[must_use]
#[doc(alias = "ReduceLROnPlateau")]
pub struct ReduceLrOnPlateau {
    pub(super) maximize: bool,
    factor: f64,
    patience: usize,
    threshold: f64,
    cooldown: usize,
    min_lr: f64,
}

impl ReduceLrOnPlateau {
    /// For a score that should fall, such as a loss.
    pub fn min() -> Self {
        Self { maximize: false, factor: 0.1, patience: 10, threshold: 1e-4, cooldown: 0, min_lr: 0.0 }
    }

    /// For a score that should rise, such as an accuracy.
    pub fn max() -> Self {
        Self { maximize: true, ..Self::min() }
    }

    setters! {
        /// What a reduction multiplies the rate by. The default is 0.1.
        factor: f64,
        /// How many scores in a row may fail to improve before the next such one reduces. The default is 10.
        patience: usize,
        /// The share of the best score by which a new one must beat it. The default is 1e-4.
        threshold: f64,
        /// How many scores after a reduction cannot count as failures. The default is 0.
        cooldown: usize,
        /// The rate below which it does not reduce. The default is 0.
        min_lr: f64,
    }

    pub(super) fn check(&self) -> Result<()> {
        below_one("ReduceLrOnPlateau", "factor", self.factor)?;
        below_one("ReduceLrOnPlateau", "threshold", self.threshold)?;
        not_negative("ReduceLrOnPlateau", "min_lr", self.min_lr)
    }
}

/// What the scores so far have led to.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Plateau {
    best: Option<f64>,
    failures: usize,
    cooldown: usize,
    reductions: u32,
}

impl Plateau {
    pub(super) fn report(&mut self, options: &ReduceLrOnPlateau, score: f64) {
        let gain = |best: f64| if options.maximize { score - best } else { best - score };
        if score.is_finite() && self.best.is_none_or(|best| gain(best) > options.threshold * best.abs()) {
            (self.best, self.failures) = (Some(score), 0);
        } else {
            self.failures = self.failures.saturating_add(1);
        }
        if self.cooldown > 0 {
            (self.cooldown, self.failures) = (self.cooldown - 1, 0);
        }
        if self.failures > options.patience {
            (self.cooldown, self.failures) = (options.cooldown, 0);
            self.reductions = self.reductions.saturating_add(1);
        }
    }

    pub(super) fn undo_reductions(&mut self) {
        self.reductions = 0;
    }

    pub(super) fn reduce(&self, options: &ReduceLrOnPlateau, mut lr: f64) -> f64 {
        for _ in 0..self.reductions {
            let lower = (lr * options.factor).max(options.min_lr);
            if lr - lower <= SMALLEST_REDUCTION {
                break;
            }
            lr = lower;
        }
        lr
    }
}
