//! Learning-rate schedules. They count the optimizer's steps.

use std::any::Any;
use std::f64::consts::PI;
use std::fmt::Debug;
use std::sync::Arc;

use serde::{Serialize, Serializer};

use super::plateau::Plateau;
use super::rule::{Algorithm, Rule};
use super::{ReduceLrOnPlateau, below_one, not_negative, positive, require, setters};
use crate::error::Result;

/// A learning rate for each step, for an optimizer's `schedule`: [`StepLr`], [`CosineAnnealingLr`], [`OneCycleLr`],
/// [`ReduceLrOnPlateau`], or your own.
///
/// A rate under 1/10,000 of the highest so far trains nothing. Staying there for longer than the schedule trained is an error, and
/// so is a tenth as long past the end of a cosine or one cycle, which keep their last rate, unless that is an `eta_min` above 0. The `Trainer` asks for the rates of the
/// whole run, and finds that before the first step, unless an `on_step` may end the run. It also refuses a length that looks like a number of epochs, or like the
/// number of batches where a step takes several. The last it only prints if a `folder` or a lent optimizer lets the run go on later.
///
/// A run resumes only with a schedule whose `Debug` prints the same, so derive that.
///
/// ```
/// # use layers_core::prelude::*;
/// #[derive(Debug)]
/// struct Restarts(u64);
///
/// impl Schedule for Restarts {
///     fn lr(&self, base_lr: f64, step: u64) -> f64 {
///         CosineAnnealingLr::new(self.0 as usize).lr(base_lr, step % self.0)
///     }
/// }
/// assert_eq!(Sgd::new(0.1).schedule(Restarts(100)).lr(), 0.1);
/// ```
#[doc(alias("LRScheduler", "LambdaLR"))]
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a schedule",
    label = "pass one such as `CosineAnnealingLr::new(steps)`",
    note = "for a curve of your own, implement `Schedule` for a struct"
)]
pub trait Schedule: Debug + Send + Sync + 'static {
    /// The rate after `step` steps, not counting a warm-up, where the optimizer's or a group's own is `base_lr`.
    fn lr(&self, base_lr: f64, step: u64) -> f64;
}

/// A value of the user's, which a checkpoint knows by its `Debug`.
#[derive(Debug)]
pub(super) struct Described<T: ?Sized>(pub(super) Arc<T>);

impl<T: ?Sized> Clone for Described<T> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<T: Debug + ?Sized> Serialize for Described<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&crate::module::debug_text::stable(&self.0))
    }
}

/// A schedule, with what is known of the built-in ones: their options, their length, and their momentum.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Curve {
    Constant,
    Step(StepLr),
    Cosine(CosineAnnealingLr),
    OneCycle(OneCycleLr),
    Plateau(ReduceLrOnPlateau),
    Custom(Described<dyn Schedule>),
}

impl Curve {
    fn lr(&self, base_lr: f64, step: u64) -> f64 {
        let mut rule = Rule::new(Algorithm::Sgd, base_lr);
        self.apply(&mut rule, step, &Plateau::default());
        // Its rate follows the scores that only an optimizer is told.
        if matches!(self, Self::Plateau(_)) { f64::NAN } else { rule.lr }
    }
}

macro_rules! schedules {
    ($($type:ty => $variant:ident),*) => {
        impl Curve {
            pub(super) fn of(schedule: impl Schedule) -> Self {
                $(if let Some(&known) = (&schedule as &dyn Any).downcast_ref() {
                    return Self::$variant(known);
                })*
                Self::Custom(Described(Arc::new(schedule)))
            }
        }

        $(impl Schedule for $type {
            fn lr(&self, base_lr: f64, step: u64) -> f64 {
                Curve::$variant(*self).lr(base_lr, step)
            }
        })*
    };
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

    /// Whether it lowers the rate by whole percents in the middle of epochs, or after several such that half the run `idles`.
    /// A `gamma` for single steps has more digits.
    pub(super) fn is_meant_for_epochs(&self, per_epoch: u64, idles: bool) -> bool {
        let size = self.step_size as u64;
        (!size.is_multiple_of(per_epoch) || (idles && size > per_epoch))
            && (self.gamma * 100.0).round() / 100.0 == self.gamma
    }

    /// Whether it lowers the rate several times in an epoch, and so many `steps` leave less than a hundredth of it.
    pub(super) fn is_faint_after(&self, steps: u64, per_epoch: u64) -> bool {
        self.step_size as u64 <= per_epoch / 2 && self.share_after(steps) < 0.01
    }

    fn share_after(&self, steps: u64) -> f64 {
        self.gamma.powf((steps / self.step_size.max(1) as u64) as f64)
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
        let (end_lr, distance) = if step <= peak && peak > 0.0 {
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
            Self::Constant | Self::Custom(_) => Ok(()),
            Self::Step(StepLr { step_size, gamma }) => {
                positive("StepLr", "step_size", step_size as f64)?;
                not_negative("StepLr", "gamma", gamma)
            }
            Self::Cosine(CosineAnnealingLr { t_max, eta_min }) => {
                positive("CosineAnnealingLr", "t_max", t_max as f64)?;
                not_negative("CosineAnnealingLr", "eta_min", eta_min)
            }
            Self::OneCycle(cycle) => {
                positive("OneCycleLr", "total_steps", cycle.total_steps as f64)?;
                require(
                    "OneCycleLr",
                    "pct_start",
                    cycle.pct_start,
                    (0.0..=1.0).contains(&cycle.pct_start),
                    "from 0 to 1",
                )?;
                positive("OneCycleLr", "div_factor", cycle.div_factor)?;
                positive("OneCycleLr", "final_div_factor", cycle.final_div_factor)?;
                below_one("OneCycleLr", "base_momentum", cycle.base_momentum)?;
                below_one("OneCycleLr", "max_momentum", cycle.max_momentum)
            }
            Self::Plateau(options) => options.check(),
        }
    }

    pub(super) fn cycles_momentum(&self) -> bool {
        matches!(self, Self::OneCycle(cycle) if cycle.cycle_momentum)
    }

    /// The option that is a number of steps, and its value.
    pub(super) fn span(&self) -> Option<(&'static str, u64)> {
        match *self {
            Self::Step(it) => Some(("StepLr's `step_size`", it.step_size as u64)),
            Self::Cosine(it) => Some(("CosineAnnealingLr's `t_max`", it.t_max as u64)),
            Self::OneCycle(it) => Some(("OneCycleLr's `total_steps`", it.total_steps as u64)),
            Self::Constant | Self::Plateau(_) | Self::Custom(_) => None,
        }
    }

    /// The step from which it stays as it is.
    pub(super) fn end(&self) -> Option<u64> {
        self.span().filter(|_| !matches!(self, Self::Step(_))).map(|(_, span)| span)
    }

    pub(super) fn ends_at_nothing(&self) -> bool {
        self.end().is_some() && self.floor() <= 0.0
    }

    /// The rate that every group is brought to.
    pub(super) fn floor(&self) -> f64 {
        if let Self::Cosine(it) = self { it.eta_min } else { 0.0 }
    }

    /// Changes `rule` to what it is after `steps` steps.
    pub(super) fn apply(&self, rule: &mut Rule, steps: u64, plateau: &Plateau) {
        match *self {
            Self::Constant => {}
            Self::Custom(ref schedule) => rule.lr = schedule.0.lr(rule.lr, steps),
            Self::Step(it) => rule.lr *= it.share_after(steps),
            Self::Cosine(CosineAnnealingLr { t_max, eta_min }) => {
                rule.lr = anneal(rule.lr, eta_min, steps as f64 / t_max as f64);
            }
            Self::OneCycle(cycle) => cycle.apply(rule, steps as f64),
            Self::Plateau(options) => rule.lr = plateau.reduce(&options, rule.lr),
        }
    }
}
