//! Notices a column that `f32` cannot hold.

use super::number::LEAST_INEXACT;
use crate::error::{Error, err};

/// Rounding may take this much of the distance from a column's least value to its greatest.
const SHARE_OF_RANGE: f64 = 1e-3;
/// Of the step from one row to the next, it may take this much.
const SHARE_OF_STEP: f64 = 0.1;
/// A column that varies by less than this share of its values is a constant, computed in `f64`.
const NOISE: f64 = 1e-13;

#[derive(Default)]
pub(super) struct Rounding {
    range: Option<[f64; 2]>,
    /// The largest error, with its line and value.
    worst: (f64, usize, f64),
    previous: Option<f64>,
    /// How often the value changes from one row to the next, and how often rounding blurs that.
    steps: usize,
    blurred_steps: usize,
}

impl Rounding {
    pub(super) fn add(&mut self, value: f64, line: usize) {
        self.range = Some(self.range.map_or([value; 2], |[least, most]| [least.min(value), most.max(value)]));
        let lost = |value: f64| value - f64::from(value as f32);
        if let Some(previous) = self.previous.replace(value).filter(|it| *it != value) {
            self.steps += 1;
            self.blurred_steps +=
                usize::from((lost(value) - lost(previous)).abs() > SHARE_OF_STEP * (value - previous).abs());
        }
        let error = lost(value).abs();
        // From here on, reading it as `f64` may have rounded it already.
        let error = if value.abs() < LEAST_INEXACT { error } else { error.max(1.0) };
        // A round number such as 1e30 has no digit to lose.
        if error > self.worst.0 && (error < 0.5 || format!("{:.6e}", value as f32).parse() != Ok(value)) {
            self.worst = (error, line, value);
        }
    }

    /// The line and the error, if rounding blurs the differences between the rows.
    pub(super) fn loss(&self) -> Option<(usize, Error)> {
        let ([least, most], (error, line, value)) = (self.range?, self.worst);
        let blurs = match most - least > NOISE * value.abs() {
            true => {
                error > SHARE_OF_RANGE * (most - least)
                    || (error >= 0.5 && 2 * self.blurred_steps > self.steps)
            }
            // Long ids may only seem to be a constant.
            false => value.abs() >= LEAST_INEXACT,
        };
        let why = || {
            err!(
                Data,
                "f32 would round {value} to {}; name an id in `id` and a time in `time`, subtract a start from the column, \
                 or list it in `allow_rounding` if 7 digits are enough",
                f64::from(value as f32)
            )
        };
        blurs.then(|| (line, why()))
    }
}
