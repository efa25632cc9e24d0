//! Learning-rate schedules. They count the optimizer's steps.

use std::f64::consts::PI;

use serde::Serialize;

use super::plateau::Plateau;
use super::rule::Rule;
use super::{ReduceLrOnPlateau, below_one, not_negative, positive, require, setters};
use crate::error::Result;

pub(super) use sealed::Curve;

mod sealed {
    use super::*;

    #[derive(Clone, Copy, Debug, Serialize)]
    #[serde(rename_all = "snake_case")]
    pub enum Curve {
        Constant,
        Step(StepLr),
        Cosine(CosineAnnealingLr),
        OneCycle(OneCycleLr),
        Plateau(ReduceLrOnPlateau),
    }

    pub trait Sealed {
        fn curve(self) -> Curve;
    }
}

/// [`StepLr`], [`CosineAnnealingLr`], [`OneCycleLr`] or [`ReduceLrOnPlateau`], for an optimizer's `schedule`.
///
/// It is sealed. For any other curve, call [`set_lr`](super::Optimizer::set_lr) between steps.
#[doc(alias = "LRScheduler")]
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a schedule",
    label = "pass one such as `CosineAnnealingLr::new(steps)`",
    note = "for a curve of your own, call the optimizer's `set_lr` between steps"
)]
pub trait Schedule: sealed::Sealed {}

macro_rules! schedules {
    ($($type:ty => $variant:ident),*) => {$(
        impl Schedule for $type {}

        impl sealed::Sealed for $type {
            fn curve(self) -> Curve {
                Curve::$variant(self)
            }
        }
    )*};
}

schedules!(StepLr => Step, CosineAnnealingLr => Cosine, OneCycleLr => OneCycle, ReduceLrOnPlateau => Plateau);

/// Multiplies the learning rate by `gamma` after every `step_size` steps.
#[derive(Clone, Copy, Debug, Serialize)]
#[must_use]
#[doc(alias = "StepLR")]
pub struct StepLr {
    step_size: usize,
    gamma: f64,
}

impl StepLr {
    /// For a change every few epochs, multiply by the number of steps in one.
    pub fn new(step_size: usize) -> Self {
        Self { step_size, gamma: 0.1 }
    }

    setters! {
        /// The default is 0.1.
        gamma: f64,
    }
}

/// Lowers the learning rate along half a cosine, to `eta_min` after `t_max` steps. It then stays there,
/// but a run that goes on for long at a rate of nothing is an error.
#[derive(Clone, Copy, Debug, Serialize)]
#[must_use]
#[doc(alias = "CosineAnnealingLR")]
pub struct CosineAnnealingLr {
    t_max: usize,
    eta_min: f64,
}

impl CosineAnnealingLr {
    /// `t_max` is usually the number of steps in the whole run.
    pub fn new(t_max: usize) -> Self {
        Self { t_max, eta_min: 0.0 }
    }

    setters! {
        /// The default is 0.
        eta_min: f64,
    }
}

/// Raises the learning rate to the optimizer's own and lowers it again, along cosines, while the momentum
/// (Adam's first beta) does the opposite. After `total_steps` both stay where they ended, but a run that goes on
/// for long at a rate of nothing is an error.
#[derive(Clone, Copy, Debug, Serialize)]
#[must_use]
#[doc(alias = "OneCycleLR")]
pub struct OneCycleLr {
    total_steps: usize,
    pct_start: f64,
    div_factor: f64,
    final_div_factor: f64,
    cycle_momentum: bool,
    base_momentum: f64,
    max_momentum: f64,
}

impl OneCycleLr {
    /// The optimizer's learning rate is what PyTorch calls `max_lr`.
    pub fn new(total_steps: usize) -> Self {
        Self {
            total_steps,
            pct_start: 0.3,
            div_factor: 25.0,
            final_div_factor: 1e4,
            cycle_momentum: true,
            base_momentum: 0.85,
            max_momentum: 0.95,
        }
    }

    setters! {
        /// The share of the steps in which the rate rises. The default is 0.3.
        pct_start: f64,
        /// The highest rate over the first. The default is 25.
        div_factor: f64,
        /// The first rate over the last. The default is 10,000.
        final_div_factor: f64,
        /// Whether the schedule replaces the optimizer's momentum, as it does by default.
        cycle_momentum: bool,
        /// The momentum at the highest rate. The default is 0.85.
        base_momentum: f64,
        /// The momentum at both ends. The default is 0.95.
        max_momentum: f64,
    }

    fn apply(&self, rule: &mut Rule, step: f64) {
        let (peak, last) = (self.pct_start * self.total_steps as f64 - 1.0, self.total_steps as f64 - 1.0);
        let first_lr = rule.lr / self.div_factor;
        let (end_lr, distance) = if step < peak {
            (first_lr, (peak - step) / peak)
        } else {
            (first_lr / self.final_div_factor, (step - peak) / (last - peak))
        };
        rule.lr = anneal(rule.lr, end_lr, distance);
        if self.cycle_momentum {
            rule.momentum = anneal(self.base_momentum, self.max_momentum, distance);
            rule.betas.0 = rule.momentum;
        }
    }
}

/// Goes from `start` to `end` along half a cosine as `progress` goes from 0 to 1.
fn anneal(start: f64, end: f64, progress: f64) -> f64 {
    end + (start - end) * (1.0 + (PI * progress.min(1.0)).cos()) / 2.0
}

impl Curve {
    pub(super) fn check(&self) -> Result<()> {
        match *self {
            Self::Constant => Ok(()),
            Self::Step(StepLr { step_size, gamma }) => {
                positive("StepLr", "step_size", step_size as f64)?;
                require("StepLr", "gamma", gamma, (0.0..=1.0).contains(&gamma), "from 0 to 1")
            }
            Self::Cosine(CosineAnnealingLr { t_max, eta_min }) => {
                positive("CosineAnnealingLr", "t_max", t_max as f64)?;
                not_negative("CosineAnnealingLr", "eta_min", eta_min)
            }
            Self::OneCycle(cycle) => {
                positive("OneCycleLr", "total_steps", cycle.total_steps as f64)?;
                below_one("OneCycleLr", "pct_start", cycle.pct_start)?;
                positive("OneCycleLr", "div_factor", cycle.div_factor)?;
                positive("OneCycleLr", "final_div_factor", cycle.final_div_factor)?;
                below_one("OneCycleLr", "base_momentum", cycle.base_momentum)?;
                below_one("OneCycleLr", "max_momentum", cycle.max_momentum)
            }
            Self::Plateau(options) => options.check(),
        }
    }

    /// The option that is a number of steps, and its value.
    pub(super) fn span(&self) -> Option<(&'static str, u64)> {
        match *self {
            Self::Step(it) => Some(("StepLr's `step_size`", it.step_size as u64)),
            Self::Cosine(it) => Some(("CosineAnnealingLr's `t_max`", it.t_max as u64)),
            Self::OneCycle(it) => Some(("OneCycleLr's `total_steps`", it.total_steps as u64)),
            Self::Constant | Self::Plateau(_) => None,
        }
    }

    /// Changes `rule` to what it is after `steps` steps.
    pub(super) fn apply(&self, rule: &mut Rule, steps: u64, plateau: &Plateau) {
        match *self {
            Self::Constant => {}
            Self::Step(StepLr { step_size, gamma }) => {
                rule.lr *= gamma.powf((steps / step_size.max(1) as u64) as f64);
            }
            Self::Cosine(CosineAnnealingLr { t_max, eta_min }) => {
                rule.lr = anneal(rule.lr, eta_min, steps as f64 / t_max as f64);
            }
            Self::OneCycle(cycle) => cycle.apply(rule, steps as f64),
            Self::Plateau(options) => rule.lr = plateau.reduce(&options, rule.lr),
        }
    }
}
