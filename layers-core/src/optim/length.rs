//! Schedules that are too short for their run. They count steps, where PyTorch's are mostly stepped once an epoch.

use super::schedule::Curve;
use super::stepper::Stepper;
use crate::error::{Result, bail, ensure};

/// A rate below this share of the optimizer's own trains nothing.
const NOTHING: f64 = 1e-4;

impl Stepper {
    /// Refuses a run that has `steps_left`, of `epochs` of `per_epoch` steps, before it takes one.
    pub(crate) fn require_fit(&self, epochs: u64, per_epoch: u64, steps_left: u64) -> Result<()> {
        let Some((option, span)) = self.span().filter(|_| steps_left > 0) else { return Ok(()) };
        let (steps, warm_up) = (self.progress.steps.saturating_add(steps_left), self.settings.warm_up);
        let may_be_epochs = span <= epochs && per_epoch > 1;
        let (is_too_short, wanted) = match self.settings.schedule {
            Curve::Step(_) => {
                (may_be_epochs && self.is_nothing_at(steps / 2), span.saturating_mul(per_epoch))
            }
            _ => (
                self.is_spent_at(steps - 1) || (may_be_epochs && self.is_long_over_at(steps - 1)),
                steps.saturating_sub(warm_up),
            ),
        };
        ensure!(
            !is_too_short,
            Value,
            "{option} is {span}, but it counts steps, not epochs, and this run has {steps} steps in epochs of \
             {per_epoch}, so the rate would fall far too early; make it {wanted}{}",
            if self.progress.steps > 0 { " in a new run, or go on at one rate with `set_lr`" } else { "" }
        );
        Ok(())
    }

    /// For a run whose length is not known ahead.
    pub(super) fn require_unspent(&self) -> Result<()> {
        let steps = self.progress.steps;
        if let Some((option, span)) = self.span().filter(|_| self.is_spent_at(steps)) {
            bail!(
                Value,
                "{option} is {span}, but it counts steps, not epochs, and after {steps} the rate is {:e}, which trains \
                 nothing; make it the number of steps in the whole run, or go on at one rate with `set_lr`",
                self.lr()
            );
        }
        Ok(())
    }

    fn span(&self) -> Option<(&'static str, u64)> {
        self.settings.schedule.span().filter(|_| !self.progress.is_unscheduled)
    }

    fn is_spent_at(&self, steps: u64) -> bool {
        self.is_long_over_at(steps) && self.is_nothing_at(steps)
    }

    /// A tenth is allowed for a length that was rounded down, or that left out the short batches.
    fn is_long_over_at(&self, steps: u64) -> bool {
        let is_over = |(_, span): (_, u64)| {
            steps.saturating_sub(self.settings.warm_up) > span.saturating_add(span / 10)
        };
        !matches!(self.settings.schedule, Curve::Step(_)) && self.span().is_some_and(is_over)
    }

    fn is_nothing_at(&self, steps: u64) -> bool {
        let rule = self.base_rule();
        self.scheduled(rule, steps.max(self.settings.warm_up)).lr < NOTHING * rule.lr
    }
}
