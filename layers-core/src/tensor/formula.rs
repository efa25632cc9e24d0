//! A score as a formula of sums over its batch. With the sums of several batches, it gives their score as one.

use serde::{Deserialize, Serialize};

use super::origin::Origin;
use super::{Op, Tensor, op};
use crate::device::{Binary, Reduce, Unary};
use crate::error::Result;

/// A running total of losses would otherwise grow without end.
const MAX_STEPS: usize = 1024;
/// The most elements of a tensor that get a formula each.
pub(super) const MAX_STACKED: usize = 64;

#[derive(Clone, Debug)]
pub(crate) struct Formula {
    /// In postfix order.
    pub(crate) steps: Vec<Step>,
    /// One for each [`Step::Term`].
    pub(crate) terms: Vec<Term>,
    /// With `n` copies of each sample, the value is `n` to this power times as large: 1 for a sum, 0 for a mean.
    /// NaN if there is no such power.
    pub(crate) degree: f64,
    /// Whether a sum was multiplied by a number that may be a constant, or one over the size of the batch.
    pub(crate) is_doubtful: bool,
    /// Whether a term would have another value if the samples were batched otherwise, or may have.
    pub(crate) is_inexact: bool,
    /// The numbers of samples and of elements in a sum.
    pub(crate) counts: [usize; 2],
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
    /// A plain number that a sum is divided by. Batches add it up, unless they show it to be a constant.
    Count,
    Largest,
    Smallest,
    /// It depends on the batch in an unknown way, so it is taken for a mean over the samples.
    Averaged,
    /// It depends on the weights alone, as a penalty does.
    OfWeights,
    Number,
}

/// A number, times one that is still an element of a tensor, and perhaps on a GPU.
#[derive(Clone, Debug)]
pub(crate) struct Term {
    pub(crate) factor: f64,
    pub(crate) tensor: Option<Tensor>,
    index: usize,
}

impl Term {
    fn of(factor: f64, tensor: Option<&Tensor>) -> Self {
        Self { factor, tensor: tensor.map(Tensor::bare), index: 0 }
    }

    pub(crate) fn element(&self) -> Option<Result<Tensor>> {
        self.tensor.as_ref().map(|tensor| match tensor.element_count() {
            1 => Ok(tensor.clone()),
            count => tensor.reshape([count])?.select(0, self.index),
        })
    }
}

impl Formula {
    pub(crate) fn term(kind: TermKind, value: &Tensor) -> Self {
        Self::of_term(kind, Term::of(1.0, Some(value)), value.has_gradient())
    }

    fn of_term(kind: TermKind, term: Term, has_gradient: bool) -> Self {
        Self {
            steps: vec![Step::Term { kind, has_gradient }],
            terms: vec![term],
            degree: f64::from(matches!(kind, TermKind::Total | TermKind::Count)),
            is_doubtful: false,
            is_inexact: false,
            counts: [0; 2],
        }
    }

    pub(super) fn sum(value: &Tensor, has_gradient: bool, counts: [usize; 2]) -> Self {
        Self { counts, ..Self::of_term(TermKind::Total, Term::of(1.0, Some(value)), has_gradient) }
    }

    fn known(kind: TermKind, number: usize) -> Self {
        Self::of_term(kind, Term::of(number as f64, None), false)
    }

    /// For a `value` that is the mean of `count` things.
    pub(crate) fn mean(value: &Tensor, count: usize) -> Self {
        // The mean of nothing is NaN, but its sum is 0.
        let sum = Term::of(count as f64, (count > 0).then_some(value));
        Self::of_term(TermKind::Total, sum, value.has_gradient())
            .then(Step::Div, Some(Self::known(TermKind::Total, count)))
    }

    /// That of one element, where the first term was made from a tensor of several.
    pub(super) fn at(mut self, index: usize) -> Self {
        self.terms[0].index = index;
        self
    }

    /// That of each element of the `output` of `op`, none of whose `inputs` holds single samples.
    pub(super) fn after(op: &Op, inputs: &[&Tensor], output: &Tensor) -> Option<Vec<Self>> {
        let count = output.element_count();
        if count > MAX_STACKED || !inputs.iter().any(|input| matches!(input.0.origin, Origin::Pooled(_))) {
            return None;
        }
        let elements = |input: &Tensor| {
            (0..input.element_count()).map(|index| Self::of(input, index)).collect::<Option<Vec<_>>>()
        };
        let step = match op {
            Op::Cast(_) if output.dtype().is_float() => return elements(inputs[0]),
            Op::Reshape(_) => return elements(inputs[0]),
            Op::Cat(op::Cat { axis: 0 }) => {
                return Some(inputs.iter().map(|it| elements(it)).collect::<Option<Vec<_>>>()?.concat());
            }
            Op::Slice(op::Slice { start, step, .. }) if inputs[0].ndims() == 1 => {
                return (0..count).map(|at| Self::of(inputs[0], start.get_static()? + at * step)).collect();
            }
            Op::Reduction(op::Reduction { op, .. }) if count == 1 => {
                let step = match op {
                    Reduce::Sum | Reduce::Mean => Step::Add,
                    Reduce::Max => Step::Max,
                    Reduce::Min => Step::Min,
                };
                let (parts, count) = (elements(inputs[0])?, inputs[0].element_count());
                let sum = parts.into_iter().reduce(|sum, part| sum.then(step, Some(part)))?;
                let divisor =
                    (*op == Reduce::Mean && count > 1).then(|| Self::known(TermKind::Number, count));
                return Some(vec![if divisor.is_some() { sum.then(Step::Div, divisor) } else { sum }]);
            }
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
            Op::Binary(Binary::Max) => Step::Max,
            Op::Binary(Binary::Min) => Step::Min,
            _ => return None,
        };
        let element = |index| {
            let of = |input: &Tensor| Self::of(input, if input.element_count() == count { index } else { 0 });
            let first = of(inputs[0])?;
            let &[left, right] = inputs else { return Some(first.then(step, None)) };
            let formula = match (step, of(right)?) {
                (Step::Div, second)
                    if second.degree == 1.0 && count == 1 && matches!(left.0.origin, Origin::Mixed(_)) =>
                {
                    Self::term(TermKind::Total, left).then(step, Some(second))
                }
                (Step::Div, _) if right.element_count() == 1 => first.over(right),
                (Step::Mul, second) => first.doubting(right).then(step, Some(second.doubting(left))),
                (_, second) => first.then(step, Some(second)),
            };
            Some(formula).filter(|formula| formula.steps.len() <= MAX_STEPS)
        };
        let is_elementwise = inputs.iter().all(|input| [1, count].contains(&input.element_count()));
        is_elementwise.then(|| (0..count).map(element).collect())?
    }

    /// This over the one number `divisor`. Nothing shows where a plain number came from, and what a sum is divided
    /// by is mostly a count, of samples or of tokens. The usual exception is half a sum of squares.
    pub(super) fn over(self, divisor: &Tensor) -> Self {
        let is_half = || self.counts[0] > 2 && divisor.plain_number() == Some(2.0);
        if self.degree == 1.0 && divisor.formula().is_none() && !divisor.has_gradient() && !is_half() {
            let kind =
                if matches!(divisor.0.origin, Origin::Other) { TermKind::Count } else { TermKind::Total };
            return self.then(Step::Div, Some(Self::term(kind, divisor)));
        }
        self.then(Step::Div, Self::of(divisor, 0))
    }

    /// Notes whether `factor` would make this sum a mean, as in `sum * (1.0 / n)`.
    pub(super) fn doubting(self, factor: &Tensor) -> Self {
        let is_inverse = |it: f64| self.counts.iter().any(|&count| (it * count as f64 - 1.0).abs() < 1e-6);
        let is_doubtful =
            self.is_doubtful || (self.degree == 1.0 && factor.plain_number().is_some_and(is_inverse));
        Self { is_doubtful, ..self }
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

    /// That of one element of `operand`.
    fn of(operand: &Tensor, index: usize) -> Option<Self> {
        let formula = match &operand.0.origin {
            Origin::Pooled(formulas) => return formulas.get(index).cloned(),
            Origin::Other if operand.has_gradient() => Self::term(TermKind::OfWeights, operand),
            Origin::Other => Self::term(TermKind::Number, operand),
            Origin::Samples(_) | Origin::Mixed(_) => Self::averaged(operand),
        };
        Some(formula.at(index))
    }

    /// For a `value` that has no formula.
    pub(crate) fn averaged(value: &Tensor) -> Self {
        let (is_inexact, counts) = (matches!(value.0.origin, Origin::Mixed(_)), [value.0.origin.length(), 0]);
        Self { is_inexact, counts, ..Self::term(TermKind::Averaged, value) }
    }

    pub(super) fn has_averaged_term(&self) -> bool {
        self.steps.iter().any(|step| matches!(step, Step::Term { kind: TermKind::Averaged, .. }))
    }

    /// What is added to a sum, or divided by one, is a sum too, so its divisor was a constant.
    fn beside(mut self, other: &Self) -> Self {
        if other.degree == 1.0
            && let [.., Step::Term { kind: kind @ TermKind::Count, .. }, Step::Div] = &mut self.steps[..]
        {
            (*kind, self.degree) = (TermKind::Number, 1.0);
        }
        self
    }

    fn then(mut self, step: Step, mut second: Option<Self>) -> Self {
        if let (Step::Add | Step::Sub | Step::Div, Some(other)) = (step, &second) {
            self = self.beside(other);
            second = second.map(|it| if step == Step::Div { it } else { it.beside(&self) });
        }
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
            self.is_doubtful |= second.is_doubtful;
            self.is_inexact |= second.is_inexact;
            self.steps.extend(second.steps);
            self.terms.extend(second.terms);
        }
        self.steps.push(step);
        self
    }
}
