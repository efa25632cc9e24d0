//! The value of a tally's formula, and its derivatives.

use super::{Tally, is_of_batch};
use crate::tensor::{GUARDED_COUNT, Step, TermKind};

impl Tally {
    /// Whether it only adds up and scales sums and means, so that batches may combine by their values alone.
    pub(super) fn is_linear(&self) -> bool {
        // For each operand, whether it grows with the batch, or `None` if it is no batch's.
        let mut stack = Vec::new();
        self.steps.iter().all(|step| {
            let mut pop = || stack.pop().flatten();
            let (result, is_linear) = match *step {
                Step::Term { kind, .. } => (
                    is_of_batch(kind).then_some(kind != TermKind::Averaged),
                    !matches!(kind, TermKind::Largest | TermKind::Smallest),
                ),
                _ if step.is_unary() => pop().map_or((None, true), |it| (Some(it), *step == Step::Neg)),
                _ => match (step, pop(), pop()) {
                    (Step::Div, Some(grows), Some(_)) => (Some(false), grows),
                    (Step::Mul | Step::Pow, Some(_), Some(_)) | (Step::Pow, None, Some(_)) => (None, false),
                    (_, second, first) => (first.max(second), true),
                },
            };
            stack.push(result);
            is_linear
        })
    }

    pub(super) fn slope(&self, term: usize) -> f64 {
        self.at(Some(term), 0.0).1
    }

    /// The value, and its derivative by a `term`, where 0 over 0 is `gap`.
    pub(super) fn at(&self, term: Option<usize>, gap: f64) -> (f64, f64) {
        const NONE: (f64, f64) = (f64::NAN, f64::NAN);
        let (mut stack, mut terms) = (Vec::new(), self.terms.iter().enumerate());
        for step in &self.steps {
            if let Step::Term { kind, .. } = step {
                let is_guarded = |value: f64| {
                    matches!(kind, TermKind::Count | TermKind::Number)
                        && (GUARDED_COUNT..GUARDED_COUNT.sqrt()).contains(&value)
                };
                let number = |value| if is_guarded(value) { 1.0 } else { value };
                stack.extend(
                    terms.next().map(|(index, &value)| (number(value), f64::from(Some(index) == term))),
                );
                continue;
            }
            let (y, dy) = if step.is_unary() { (0.0, 0.0) } else { stack.pop().unwrap_or(NONE) };
            let (x, dx) = stack.pop().unwrap_or(NONE);
            let (value, by_x, by_y) = match step {
                Step::Neg => (-x, -1.0, 0.0),
                Step::Abs => (x.abs(), x.signum(), 0.0),
                Step::Exp => (x.exp(), x.exp(), 0.0),
                Step::Log => (x.ln(), 1.0 / x, 0.0),
                Step::Sqrt => (x.sqrt(), 0.5 / x.sqrt(), 0.0),
                Step::Add => (x + y, 1.0, 1.0),
                Step::Sub => (x - y, 1.0, -1.0),
                Step::Mul => (x * y, y, x),
                Step::Div if x == 0.0 && y == 0.0 => (gap, 0.0, 0.0),
                Step::Div => (x / y, 1.0 / y, -x / y / y),
                Step::Pow => (x.powf(y), y * x.powf(y - 1.0), x.powf(y) * x.ln()),
                Step::Max | Step::Min if x.is_nan() || (x > y) == (*step == Step::Max) && !y.is_nan() => {
                    (x, 1.0, 0.0)
                }
                Step::Max | Step::Min | Step::Term { .. } => (y, 0.0, 1.0),
            };
            // A partial derivative that is not finite must not spoil a side that does not hold the term.
            let chained = |by: f64, slope: f64| if slope == 0.0 { 0.0 } else { by * slope };
            stack.push((value, chained(by_x, dx) + chained(by_y, dy)));
        }
        stack.pop().unwrap_or(NONE)
    }
}
