//! A score as a formula of sums over its batch. With the sums of several batches, it gives their score as one.

mod after;
mod counts;
mod numbers;
mod scaling;
#[cfg(feature = "mpi")]
mod summing;

pub(crate) use counts::{in_cell, scoring, times_nothing_was_found};
pub(super) use counts::{is_in_cell, is_length_unread, listing, note_size_operand};
pub(super) use numbers::may_be_typed;
pub(crate) use numbers::{follows_length, is_multiple, is_percent, may_hold_length};
use serde::{Deserialize, Serialize};
#[cfg(feature = "mpi")]
pub(crate) use summing::Summing;

use self::counts::{was_length_read, was_read};
use super::Tensor;
use super::origin::Origin;
use crate::device::DType;
use crate::error::Result;

/// The most elements of a tensor that get a formula each.
pub(super) const MAX_STACKED: usize = 64;
/// A count of 0 that `max(1)` has raised. It adds nothing to other counts, and among its like it stands for 1.
pub(crate) const GUARDED_COUNT: f64 = 1e-100;

#[derive(Clone, Debug)]
pub(crate) struct Formula {
    /// In postfix order.
    pub(crate) steps: Vec<Step>,
    /// One for each [`Step::Term`].
    pub(crate) terms: Vec<Term>,
    /// With `n` copies of each sample, the value is `n` to this power times as large: 1 for a sum, 0 for a mean.
    /// NaN if there is no such power.
    pub(crate) degree: f64,
    /// Whether a term would have another value if the samples were batched otherwise, or may have.
    pub(crate) is_inexact: bool,
    /// Whether a `sum / 1` of 0 was taken for a mean of nothing, though 1 is also the batch's length.
    pub(crate) may_have_sample: bool,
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

impl Step {
    pub(crate) fn is_unary(self) -> bool {
        matches!(self, Self::Neg | Self::Abs | Self::Exp | Self::Log | Self::Sqrt)
    }

    /// The [`Formula::degree`] of the result, from those of the operands.
    fn degree(self, own: f64, other: f64) -> f64 {
        match self {
            _ if own.is_nan() || other.is_nan() => f64::NAN,
            Self::Neg | Self::Abs => own,
            Self::Sqrt => own / 2.0,
            Self::Mul => own + other,
            Self::Div => own - other,
            Self::Exp | Self::Log | Self::Pow if own != 0.0 || other != 0.0 => f64::NAN,
            _ => own.max(other),
        }
    }
}

impl TermKind {
    fn degree(self) -> f64 {
        f64::from(matches!(self, Self::Total | Self::Count))
    }
}

/// What `sum` would be if its parts had not been divided by `divisor`.
pub(super) fn undivided(sum: &Tensor, divisor: &Tensor) -> Result<Tensor> {
    let dtype = if sum.dtype() == DType::F64 { DType::F64 } else { DType::F32 };
    sum.bare().to_dtype(dtype)? * divisor.bare().to_dtype(dtype)?
}

/// A number, times one that is still an element of a tensor, and perhaps on a GPU.
#[derive(Clone, Debug)]
pub(crate) struct Term {
    pub(crate) factor: f64,
    pub(crate) tensor: Option<Tensor>,
    index: usize,
    /// Whether this divisor was written as a factor, which is one over it.
    pub(crate) is_inverted: bool,
    /// Whether this is added to something, and has a coefficient that may have been computed from the batch's length.
    may_grow: bool,
    /// Whether this divisor has its digits from the weights, as a learnt variance does, and not from a plain number.
    pub(crate) is_learnt: bool,
    /// Whether the closure has read this number out of its batch, or selected so many.
    pub(crate) is_read: bool,
    /// Whether the closure had read the batch's length, from which it may have computed this.
    pub(crate) is_suspect: bool,
    /// Whether it divides by the size of a batch that has more rows than samples.
    pub(crate) is_packed_size: bool,
}

impl Term {
    fn of(factor: f64, tensor: Option<&Tensor>) -> Self {
        Self {
            factor,
            tensor: tensor.map(Tensor::bare),
            index: 0,
            is_inverted: false,
            may_grow: false,
            is_learnt: false,
            is_read: false,
            is_suspect: false,
            is_packed_size: false,
        }
    }

    fn is_zero(&self) -> bool {
        self.element()
            .map_or(self.factor == 0.0, |it| it.and_then(|it| it.item::<f64>()).is_ok_and(|it| it == 0.0))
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
            degree: kind.degree(),
            is_inexact: false,
            may_have_sample: false,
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

    /// The degree, and the terms that are added to a sum and may have grown with the length as that has.
    pub(crate) fn degree_and_addends(&self) -> (f64, Vec<usize>) {
        const NONE: (f64, Option<usize>) = (0.0, None);
        let (mut terms, mut stack, mut addends) = (self.terms.iter().enumerate(), Vec::new(), Vec::new());
        for step in &self.steps {
            if let Step::Term { kind, .. } = step {
                stack.push((kind.degree(), terms.next().filter(|(_, it)| it.may_grow).map(|(at, _)| at)));
                continue;
            }
            let other = if step.is_unary() { NONE } else { stack.pop().unwrap_or(NONE) };
            let own = stack.pop().unwrap_or(NONE);
            let degree = step.degree(own.0, other.0);
            addends.extend(own.1.or(other.1).filter(|_| degree == 1.0));
            stack.push((degree, None));
        }
        (stack.pop().unwrap_or(NONE).0, addends)
    }

    fn is_trained(&self) -> bool {
        self.steps.iter().any(|it| matches!(it, Step::Term { has_gradient: true, .. }))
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
            origin if !origin.is_apart() => Self::averaged(operand),
            _ if operand.has_gradient() => Self::term(TermKind::OfWeights, operand),
            _ => {
                let is_read = operand.plain_number().is_some_and(was_read);
                let term = Term { is_suspect: was_length_read(), is_read, ..Term::of(1.0, Some(operand)) };
                Self::of_term(TermKind::Number, term, false)
            }
        };
        Some(formula.at(index))
    }

    /// For a `value` that has no formula.
    pub(crate) fn averaged(value: &Tensor) -> Self {
        let (is_inexact, counts) = (value.0.origin.is_mixture(), [value.0.origin.length(), 0]);
        Self { is_inexact, counts, ..Self::term(TermKind::Averaged, value) }
    }

    /// Whether this gives the value for all the data with no guess at a term, and does not grow with it.
    pub(crate) fn is_surely_a_mean(&self) -> bool {
        let kinds = self
            .steps
            .iter()
            .filter_map(|it| if let Step::Term { kind, .. } = it { Some(*kind) } else { None });
        let is_guess = |(kind, term): (TermKind, &Term)| {
            kind == TermKind::Averaged || (kind == TermKind::Count && !term.follows(self.counts[0]))
        };
        self.degree == 0.0 && !self.is_inexact && !kinds.zip(&self.terms).any(is_guess)
    }

    /// Whether this is one mean, as a built-in loss or metric gives it. Where nothing has marked the batch, any other part
    /// of a formula may depend on it unseen.
    pub(crate) fn is_one_mean(&self) -> bool {
        let is_known = |at: usize| match self.steps[at..] {
            [Step::Term { kind: TermKind::Number, .. }, Step::Max, ..] => true,
            [Step::Term { kind: TermKind::Count, .. }, Step::Div] => {
                at == 1 && self.terms[1].follows(self.counts[0])
            }
            [Step::Term { kind, .. }, ..] => kind == TermKind::Total,
            _ => !matches!(self.steps[at], Step::Add | Step::Sub | Step::Mul),
        };
        self.degree == 0.0 && !self.is_inexact && (0..self.steps.len()).all(is_known)
    }

    /// That of the term that is all of this.
    pub(super) fn only_kind(&self) -> Option<TermKind> {
        if let [Step::Term { kind, .. }] = self.steps[..] { Some(kind) } else { None }
    }

    fn is_extreme(&self) -> bool {
        matches!(self.only_kind(), Some(TermKind::Largest | TermKind::Smallest))
    }

    pub(crate) fn has_averaged_term(&self) -> bool {
        self.steps.iter().any(|step| matches!(step, Step::Term { kind: TermKind::Averaged, .. }))
    }

    fn then(mut self, step: Step, mut second: Option<Self>) -> Self {
        if let (Step::Add | Step::Sub | Step::Div, Some(other)) = (step, &second) {
            self = self.beside(other);
            second = second.map(|it| match step {
                Step::Div if self.degree == 1.0 && it.degree == 0.0 => it.with_constants(|it| it.is_inverted),
                Step::Div => it,
                _ => it.beside(&self),
            });
        }
        self.degree = step.degree(self.degree, second.as_ref().map_or(0.0, |it| it.degree));
        if let Some(second) = second {
            self.counts = self.counts.max(second.counts);
            self.is_inexact |= second.is_inexact;
            self.may_have_sample |= second.may_have_sample;
            self.steps.extend(second.steps);
            self.terms.extend(second.terms);
        }
        self.steps.push(step);
        self
    }
}
