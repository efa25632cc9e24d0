//! Whether a loss in a loop of the user's is a sum, where no batch was marked and nothing shows what a factor means.

use super::{Formula, Step, TermKind};
use crate::device::Binary;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Summing {
    /// Built-in sums with no factor, added up.
    Sums,
    /// Such a sum, added to something else.
    Mixed,
    Other,
}

impl Formula {
    pub(crate) fn summing(&self) -> Summing {
        // Beside a built-in mean, a sum is a penalty.
        if self.steps.windows(2).any(|it| matches!(it, [Step::Term { kind: TermKind::Total, .. }, Step::Div]))
        {
            return Summing::Other;
        }
        let (mut terms, mut stack) = (self.terms.iter(), Vec::new());
        for step in &self.steps {
            let result = if let Step::Term { kind, .. } = step {
                let is_sum = terms.next().is_some_and(|it| it.factor == 1.0) && *kind == TermKind::Total;
                if is_sum { Summing::Sums } else { Summing::Other }
            } else {
                let operands =
                    stack.split_off(stack.len().saturating_sub(if step.is_unary() { 1 } else { 2 }));
                match (step, &operands[..]) {
                    (Step::Neg, &[a]) => a,
                    (Step::Add | Step::Sub, &[a, b]) if a == b => a,
                    (Step::Add | Step::Sub, _) => Summing::Mixed,
                    _ => Summing::Other,
                }
            };
            stack.push(result);
        }
        stack.pop().unwrap_or(Summing::Other)
    }

    /// This before it was multiplied by `factor`, if that came last.
    pub(crate) fn unscaled(mut self, factor: Option<f64>) -> Self {
        let last = self.last_scaling().map(|(op, it)| if op == Binary::Div { it.recip() } else { it });
        if last.zip(factor).is_some_and(|(last, factor)| (last / factor - 1.0).abs() < 1e-6) {
            self.steps.truncate(self.steps.len() - 2);
            self.terms.pop();
            self.degree = self.degree_and_addends().0;
        }
        self
    }
}
