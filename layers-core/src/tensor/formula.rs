//! A score as a formula of sums over its batch. With the sums of several batches, it gives their score as one.

use serde::{Deserialize, Serialize};

use super::origin::Origin;
use super::{Op, Tensor};
use crate::engine::{Binary, Unary};

/// A running total of losses would otherwise grow without end.
const MAX_STEPS: usize = 256;

#[derive(Clone, Debug)]
pub(crate) struct Formula {
    /// In postfix order.
    pub(crate) steps: Vec<Step>,
    /// One for each [`Step::Term`].
    pub(crate) terms: Vec<Term>,
    /// With `n` copies of each sample, the value is `n` to this power times as large: 1 for a sum, 0 for a mean.
    /// NaN if there is no such power.
    pub(crate) degree: f64,
    /// The numbers of samples and of elements in a sum, by which the user may yet divide it.
    counts: [usize; 2],
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Step {
    Term { kind: TermKind, has_gradient: bool },
    Neg,
    Abs,
    Exp,
    Log,
    Sqrt,
    Add,
    Sub,
    Mul,
    Div,
    Pow,
    Max,
    Min,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum TermKind {
    /// Batches add it up.
    Total,
    /// It depends on the batch in an unknown way, so it is taken for a mean over the samples.
    Averaged,
    /// It depends on the weights alone, as a penalty does.
    OfWeights,
    Number,
}

/// A number, times one that is still in a tensor, and perhaps on a GPU.
#[derive(Clone, Debug)]
pub(crate) struct Term {
    pub(crate) factor: f64,
    pub(crate) tensor: Option<Tensor>,
}

impl Formula {
    pub(crate) fn term(kind: TermKind, value: &Tensor) -> Self {
        Self {
            steps: vec![Step::Term { kind, has_gradient: value.has_gradient() }],
            terms: vec![Term { factor: 1.0, tensor: Some(value.detach().with_origin(Origin::Other)) }],
            degree: if kind == TermKind::Total { 1.0 } else { 0.0 },
            counts: [0; 2],
        }
    }

    pub(super) fn sum(value: &Tensor, counts: [usize; 2]) -> Self {
        Self { counts, ..Self::term(TermKind::Total, value) }
    }

    /// For a `value` that is the mean of `count` things.
    pub(crate) fn mean(value: &Tensor, count: usize) -> Self {
        let (mut mean, factor) = (Self::term(TermKind::Total, value), count as f64);
        // The mean of nothing is NaN, but its sum is 0.
        mean.terms[0] = Term { factor, tensor: mean.terms[0].tensor.take().filter(|_| count > 0) };
        mean.terms.push(Term { factor, tensor: None });
        mean.steps.extend([Step::Term { kind: TermKind::Total, has_gradient: false }, Step::Div]);
        Self { degree: 0.0, ..mean }
    }

    /// That of the `output` of `op`, none of whose `inputs` holds single samples.
    pub(super) fn after(op: &Op, inputs: &[&Tensor], output: &Tensor) -> Option<Self> {
        if output.element_count() != 1 || inputs.iter().all(|input| input.formula().is_none()) {
            return None;
        }
        let first = Self::of(inputs[0]);
        let step = match op {
            Op::Cast if output.dtype().is_float() => return Some(first),
            Op::Reshape | Op::Expand | Op::Reduce { .. } => return Some(first),
            Op::Unary(Unary::Neg) => Step::Neg,
            Op::Unary(Unary::Abs) => Step::Abs,
            Op::Unary(Unary::Exp) => Step::Exp,
            Op::Unary(Unary::Log) => Step::Log,
            Op::Unary(Unary::Sqrt) => Step::Sqrt,
            Op::Binary(Binary::Add) => Step::Add,
            Op::Binary(Binary::Sub) => Step::Sub,
            Op::Binary(Binary::Mul) => Step::Mul,
            Op::Binary(Binary::Div) => Step::Div,
            Op::Binary(Binary::Pow) => Step::Pow,
            Op::Extreme { largest: true } => Step::Max,
            Op::Extreme { largest: false } => Step::Min,
            _ => return None,
        };
        let &[left, right] = inputs else { return Some(first.then(step, None)) };
        let second = Self::of(right);
        let is_plain_count = || {
            // Half a sum of squares is still a sum.
            let is_halving = right.plain_number() == Some(2.0) && !first.counts.contains(&2);
            right.formula().is_none() && !right.has_gradient() && !is_halving
        };
        let (first, second) = match step {
            Step::Div if first.degree == 1.0 && is_plain_count() => {
                (first, Self::term(TermKind::Total, right))
            }
            Step::Div if second.degree == 1.0 && matches!(left.0.origin, Origin::Mixed) => {
                (Self::term(TermKind::Total, left), second)
            }
            Step::Mul if first.is_divided_by(right) || second.is_divided_by(left) => return None,
            _ => (first, second),
        };
        Some(first.then(step, Some(second))).filter(|formula| formula.steps.len() <= MAX_STEPS)
    }

    pub(super) fn detached(&self) -> Self {
        let mut formula = self.clone();
        for step in &mut formula.steps {
            if let Step::Term { has_gradient, .. } = step {
                *has_gradient = false;
            }
        }
        formula
    }

    fn of(operand: &Tensor) -> Self {
        match &operand.0.origin {
            Origin::Pooled(formula) => Self::clone(formula),
            Origin::Other if operand.has_gradient() => Self::term(TermKind::OfWeights, operand),
            Origin::Other => Self::term(TermKind::Number, operand),
            Origin::Samples(_) | Origin::Mixed => Self::term(TermKind::Averaged, operand),
        }
    }

    /// Whether this is a sum that `factor` makes a mean, as in `sum * (1.0 / n)`.
    fn is_divided_by(&self, factor: &Tensor) -> bool {
        let is_inverse = |it: f64| self.counts.iter().any(|&n| n > 2 && (it * n as f64 - 1.0).abs() < 1e-3);
        self.degree == 1.0 && factor.plain_number().is_some_and(is_inverse)
    }

    fn then(mut self, step: Step, second: Option<Self>) -> Self {
        let (own, other) = (self.degree, second.as_ref().map_or(0.0, |it| it.degree));
        self.degree = match step {
            _ if own.is_nan() || other.is_nan() => f64::NAN,
            Step::Neg | Step::Abs => own,
            Step::Sqrt => own / 2.0,
            Step::Mul => own + other,
            Step::Div => own - other,
            Step::Exp | Step::Log | Step::Pow if own != 0.0 || other != 0.0 => f64::NAN,
            _ => own.max(other),
        };
        if let Some(second) = second {
            self.counts = self.counts.max(second.counts);
            self.steps.extend(second.steps);
            self.terms.extend(second.terms);
        }
        self.steps.push(step);
        self
    }
}
