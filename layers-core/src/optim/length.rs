//! Schedules that do not suit the length of their run. They count steps, where PyTorch's are mostly stepped once an epoch.

use serde::{Deserialize, Serialize};

use super::schedule::Curve;
use super::stepper::Stepper;
use crate::error::{Result, ensure};

/// A rate below this share of the highest so far trains nothing.
const NOTHING: f64 = 1e-4;
/// A long run's rates are looked at about so often while its steps double.
const SAMPLES: u64 = 1024;

/// How long a schedule's rates have trained.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(super) struct Life {
    /// The highest rate since the start, or since `set_lr`.
    pub(super) peak: f64,
    /// The steps up to the last that trained.
    steps: u64,
}

impl Stepper {
    /// Refuses a run of `epochs` of `per_epoch` steps before it takes one. It has `steps_left`, unless it ends once it has
    /// made no progress for `patience` steps.
    pub(crate) fn require_fit(
        &self,
        epochs: u64,
        per_epoch: u64,
        steps_left: u64,
        patience: u64,
    ) -> Result<()> {
        let Some(life) = self.life().filter(|_| steps_left > 0) else { return Ok(()) };
        let (steps, warm_up) = (self.progress.steps.saturating_add(steps_left), self.settings.warm_up);
        let (life, schedule) = (self.lived(life, steps), &self.settings.schedule);
        let may_be_epochs = per_epoch > 1 && schedule.span().is_some_and(|(_, span)| span <= epochs);
        let is_in_epochs = may_be_epochs
            && match schedule {
                Curve::Step(it) => {
                    it.is_meant_for_epochs(per_epoch, life.steps <= steps / 2)
                        && (life.steps < steps
                            || (self.progress.steps == 0
                                && it.is_faint_after(steps.saturating_sub(warm_up), per_epoch)))
                        && patience >= steps
                }
                _ => self.overruns(steps),
            };
        ensure!(
            !is_in_epochs && !self.is_spent(life, (steps - 1).min(life.steps.saturating_add(patience))),
            Value,
            "{} counts steps, not epochs, and this run has {steps} steps in epochs of {per_epoch}, so the rate would \
             fall far too early; {}{}",
            self.subject(),
            match schedule.span() {
                Some(_) if schedule.end().is_some() => format!("make it {}", steps.saturating_sub(warm_up)),
                Some((_, span)) if span <= epochs.max(per_epoch) && per_epoch > 1 => {
                    format!("make it {}", span.saturating_mul(per_epoch))
                }
                _ => format!(
                    "it trains nothing after step {}, so stretch it, or end the run there",
                    life.steps
                ),
            },
            if self.progress.steps > 0 {
                " in a new run, or go on from another rate with `set_lr`"
            } else {
                ""
            }
        );
        Ok(())
    }

    /// Whether a run of `steps` goes well past the schedule's end.
    fn overruns(&self, steps: u64) -> bool {
        let last = steps.saturating_sub(1).saturating_sub(self.settings.warm_up);
        self.settings.schedule.end().is_some_and(|end| last > end.saturating_add(end / 10))
    }

    /// Whether the steps so far do, or have come to a rate that trains nothing.
    pub(crate) fn is_overrun(&self) -> bool {
        let steps = self.progress.steps;
        let has_faded = matches!(self.settings.schedule, Curve::Step(_))
            && self.life().is_some_and(|it| it.steps < steps);
        self.overruns(steps) || has_faded
    }

    /// Whether the schedule was given this `length`.
    pub(crate) fn spans(&self, length: u64) -> bool {
        self.settings.schedule.span().is_some_and(|(_, span)| span == length)
    }

    /// What is amiss, if the schedule's end is counted in the batches of `epochs` of `batches` each, where a step takes several
    /// of those, so that an epoch has `per_epoch` steps.
    pub(crate) fn sized_in_batches(&self, epochs: u64, per_epoch: u64, batches: u64) -> Option<String> {
        let (end, warm_up) = (self.life().and(self.settings.schedule.end())?, self.settings.warm_up);
        // The count may leave out each epoch's short batch.
        let [steps, least, most] =
            [per_epoch, batches.saturating_sub(1), batches].map(|it| it.saturating_mul(epochs));
        let is_counted = |it: u64| it > steps.saturating_add(steps / 4) && (least..=most).contains(&it);
        (is_counted(end) || is_counted(end.saturating_add(warm_up))).then(|| {
            format!(
                "{} counts steps, not batches, and with `accumulate` or several ranks this run has {steps}, so it \
                 would not reach its end; make it {}",
                self.subject(),
                steps.saturating_sub(warm_up)
            )
        })
    }

    /// The life with the next step, in a run whose length is not known ahead.
    pub(super) fn require_unspent(&self) -> Result<Option<Life>> {
        let (Some(life), steps) = (self.life(), self.progress.steps) else { return Ok(self.progress.life) };
        let mut life = self.lived(life, steps.saturating_add(1));
        if self.is_spent(life, steps) {
            // A schedule of the user's may only be resting.
            life.steps = self.lived(life, steps.saturating_mul(SAMPLES)).steps;
        }
        ensure!(
            !self.is_spent(life, steps),
            Value,
            "{} counts steps, not epochs, and after {steps} the rate is {:e}, which trains nothing; stretch it over \
             the steps of the whole run, or go on from another rate with `set_lr`",
            self.subject(),
            self.lr()
        );
        Ok(Some(life))
    }

    /// `None` unless the rates follow from the steps alone.
    fn life(&self) -> Option<Life> {
        let has_curve = !matches!(self.settings.schedule, Curve::Constant | Curve::Plateau(_));
        self.progress.life.filter(|_| has_curve && !self.progress.is_unscheduled)
    }

    /// What `life` will be once the optimizer has taken `steps`.
    fn lived(&self, mut life: Life, steps: u64) -> Life {
        let mut step = self.progress.steps;
        // The user's schedule may well count in an `i32`.
        while step < steps.min(i32::MAX as u64) {
            let lr = self.scheduled(self.base_rule(), step).lr;
            life.peak = life.peak.max(lr);
            step += 1 + (step - self.progress.steps) / SAMPLES;
            if lr.is_nan() || lr >= NOTHING * life.peak {
                life.steps = life.steps.max(step);
            }
        }
        life
    }

    /// Whether the rate has been nothing for too long at `step`. A schedule with an end is allowed a tenth more, for a length that
    /// was rounded down. One that fades, or rests at a rate that the user chose, is allowed as long as it trained.
    fn is_spent(&self, life: Life, step: u64) -> bool {
        let grace = if self.settings.schedule.ends_at_nothing() { life.steps / 10 } else { life.steps };
        life.steps < i32::MAX as u64 && step > life.steps + grace
    }

    fn subject(&self) -> String {
        match self.settings.schedule.span() {
            Some((option, span)) => format!("{option} is {span}, but it"),
            None => "the schedule".into(),
        }
    }
}
