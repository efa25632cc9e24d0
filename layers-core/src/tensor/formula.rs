//! A score as a formula of sums over its batch. With the sums of several batches, it gives their score as one.

use serde::{Deserialize, Serialize};

use super::counts::{was_length_read, was_read};
use super::numbers::{follows_length, has_odd_coefficient, is_multiple, is_percent, may_be_over_length};
use super::origin::Origin;
use super::{Op, Tensor, op};
use crate::device::{Binary, DType, Reduce, Unary};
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
    /// Whether a part with a gradient is not known to be a sum, or a mean over anything.
    pub(crate) is_opaque: bool,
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
    /// Whether the closure has read this divisor out of its batch.
    pub(crate) is_read: bool,
    /// Whether the closure had read the batch's length, from which it may have computed this.
    pub(crate) is_suspect: bool,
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
        }
    }

    /// For the term of an `operand` that scales a sum over `length` samples.
    fn scaling(self, operand: &Tensor, length: usize) -> Self {
        let is_learnt =
            matches!(operand.0.origin, Origin::Scaled(_)) && !has_odd_coefficient(operand, length as f64);
        let divisor = operand.plain_number().map(|it| if self.is_inverted { it.recip() } else { it });
        let may_count = |it: f64| !self.is_inverted && 2.0 * it >= length as f64 && was_length_read();
        let is_suspect = divisor.is_some_and(|it| may_count(it) || may_be_over_length(it.recip(), length));
        Self { is_learnt, is_read: divisor.is_some_and(was_read), is_suspect, ..self }
    }

    /// Whether this plain divisor looks like the `length` of a batch.
    fn follows(&self, length: usize) -> bool {
        let number = self.tensor.as_ref().map_or(Some(1.0), Tensor::plain_number);
        number.is_some_and(|it| follows_length(it * self.factor, self.is_inverted, length as f64))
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
            is_opaque: false,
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
                    Reduce::Product => Step::Mul,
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
                // In a batch of one, this ends a loop over the samples.
                (Step::Div, _)
                    if first.degree == 0.0 && first.counts[0] == 1 && right.plain_number() == Some(1.0) =>
                {
                    Self { counts: [1, 0], ..Self::term(TermKind::Averaged, output).at(index) }
                }
                (Step::Div, _) if right.element_count() == 1 => first.over(right),
                // These two powers of a sum have a degree.
                (Step::Pow, _) if right.plain_number() == Some(2.0) => {
                    first.clone().then(Step::Mul, Some(first))
                }
                (Step::Pow, _) if right.plain_number() == Some(0.5) => first.then(Step::Sqrt, None),
                (Step::Mul, _) if first.is_guarded_by(right, 0.0) => first.emptied(),
                (Step::Mul, second) if second.is_guarded_by(left, 0.0) => second.emptied(),
                (Step::Mul, second) => match (first.divisor_for(right), second.divisor_for(left)) {
                    (Some(divisor), _) => first.then(Step::Div, Some(divisor)),
                    (_, Some(divisor)) => second.then(Step::Div, Some(divisor)),
                    _ => first.scaled_by(right).then(step, Some(second.scaled_by(left))),
                },
                // A total that starts at 0.
                (Step::Add, second) if left.plain_number() == Some(0.0) => second,
                (Step::Add | Step::Sub, second) => {
                    let length = first.counts[0].max(second.counts[0]);
                    let is_rest = step == Step::Sub && second.degree == 1.0 && was_length_read();
                    let first =
                        match left.plain_number().filter(|&it| is_rest && is_multiple(it, length as f64)) {
                            // As in `n - correct`.
                            Some(all) => Self::known(TermKind::Total, all.round() as usize),
                            None => first.added(left, length as f64),
                        };
                    first.then(step, Some(second.added(right, length as f64)))
                }
                (_, second) => first.then(step, Some(second)),
            };
            Some(formula).filter(|formula| formula.steps.len() <= MAX_STEPS)
        };
        let is_elementwise = inputs.iter().all(|input| [1, count].contains(&input.element_count()));
        is_elementwise.then(|| (0..count).map(element).collect())?
    }

    /// For the formula of an `operand` that is added to another, in a batch of `length` samples.
    fn added(mut self, operand: &Tensor, length: f64) -> Self {
        if operand.0.origin.is_apart() {
            self.terms[0].may_grow = has_odd_coefficient(operand, length);
        }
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

    /// For a sum or a mean of things that were each divided by the score `divisor`.
    pub(super) fn normalised_by(mut self, divisor: &Tensor) -> Option<Self> {
        if let Some(sum) = &mut self.terms[0].tensor {
            *sum = undivided(sum, divisor).ok()?;
        }
        Some(self.over(divisor))
    }

    /// This over the one number `divisor`. Nothing shows where a plain number came from, and what a sum is divided
    /// by is mostly a count, of samples or of tokens. The usual exception is half a sum of squares.
    pub(super) fn over(mut self, divisor: &Tensor) -> Self {
        let is_zero = |it: &Term| {
            it.element().is_some_and(|it| it.and_then(|it| it.item::<f64>()).is_ok_and(|it| it == 0.0))
        };
        let may_be_length = self.counts[0] == 1 && was_length_read();
        if !may_be_length && self.is_guarded_by(divisor, 1.0) && is_zero(&self.terms[0]) {
            return Self { may_have_sample: self.counts[0] == 1, ..self.emptied() };
        }
        // A sum has one count, so a likelier one shows the earlier numbers to be constants.
        if let Some(number) = divisor.plain_number() {
            let length = self.counts[0];
            let is_length = is_multiple(number, length as f64);
            self = self.with_constants(|it| (is_length || it.is_inverted) && !it.follows(length));
        }
        let is_half = || {
            self.counts[0] > 2
                && divisor.plain_number() == Some(2.0)
                && !was_read(2.0)
                && !may_be_over_length(0.5, self.counts[0])
        };
        // So is a number like the length, under anything else that grows with the batch.
        let is_length = || divisor.plain_number().is_some_and(|it| is_multiple(it, self.counts[0] as f64));
        let grows = self.degree == 1.0 || (self.degree > 0.0 && is_length());
        let is_square = self.degree > 1.0 && divisor.plain_number() == Some((self.counts[0] as f64).powi(2));
        if grows && !is_square && divisor.formula().is_none() && !divisor.has_gradient() && !is_half() {
            let kind = if divisor.0.origin.is_apart() { TermKind::Count } else { TermKind::Total };
            let term = Term::of(1.0, Some(divisor)).scaling(divisor, self.counts[0]);
            return self.then(Step::Div, Some(Self::of_term(kind, term, false)));
        }
        let number = divisor.plain_number().unwrap_or(0.0);
        let is_root = self.degree == 0.5
            && self.counts.iter().any(|&it| it > 1 && (number * number / it as f64 - 1.0).abs() < 1e-6);
        if is_root && (was_length_read() || number.fract() != 0.0) {
            let count = Self::known(TermKind::Total, (number * number).round() as usize);
            return self.then(Step::Div, Some(count.then(Step::Sqrt, None)));
        }
        self.scaled_by(divisor).then(Step::Div, Self::of(divisor, 0))
    }

    /// For a root or a power of a sum, a plain `operand` that may hold the length leaves open how the whole grows.
    fn scaled_by(mut self, operand: &Tensor) -> Self {
        let length = self.counts[0] as f64;
        let may_hold_length = |it: f64| {
            (was_length_read() && it * it == length)
                || has_odd_coefficient(operand, length)
                || is_multiple(it, length * length)
        };
        if ![0.0, 1.0].contains(&self.degree)
            && length > 1.0
            && operand.plain_number().is_some_and(may_hold_length)
        {
            (self.is_inexact, self.is_opaque) = (true, self.is_trained());
        }
        self
    }

    /// Whether this is a sum and `operand` a plain `number`, in a closure that has found a count of 0. That is how
    /// `sum * 0` and `sum / count.max(1)` guard against an empty mask.
    fn is_guarded_by(&self, operand: &Tensor, number: f64) -> bool {
        self.degree == 1.0 && was_read(0.0) && operand.plain_number() == Some(number)
    }

    /// The mean of nothing, in the place of this.
    fn emptied(&self) -> Self {
        Self::of_term(TermKind::Total, Term::of(0.0, None), self.is_trained())
            .then(Step::Div, Some(Self::known(TermKind::Total, 0)))
    }

    fn is_trained(&self) -> bool {
        self.steps.iter().any(|it| matches!(it, Step::Term { has_gradient: true, .. }))
    }

    /// One over `operand`, if that is a plain number and this a sum, which `sum * (100.0 / n)` makes a mean. A whole
    /// number or a half is taken for a constant, unless it gives a metric in percent.
    fn divisor_for(&self, operand: &Tensor) -> Option<Self> {
        let factor = (self.degree == 1.0).then(|| operand.plain_number())?.filter(|it| it.is_normal())?;
        let is_round = factor.fract() == 0.0 || (factor.abs() == 0.5 && self.counts[0] != 2);
        let is_constant = is_round
            && !may_be_over_length(factor, self.counts[0])
            && !was_read(factor.recip())
            && (self.is_trained() || !is_percent(factor, self.counts[0] as f64));
        let kind = if is_constant { TermKind::Number } else { TermKind::Count };
        let term = Term { is_inverted: true, ..Term::of(factor.recip(), None) };
        Some(Self::of_term(kind, term.scaling(operand, self.counts[0]), false))
    }

    /// For a sum of things that were each multiplied by `factor`.
    pub(super) fn including(mut self, factor: &Tensor) -> Self {
        if self.is_guarded_by(factor, 0.0) {
            return self.emptied();
        }
        let Some(divisor) = self.divisor_for(factor) else { return self };
        self.terms[0].factor *= divisor.terms[0].factor;
        self.then(Step::Div, Some(divisor))
    }

    /// This with the counts that `is_constant` picks as plain numbers.
    fn with_constants(mut self, is_constant: impl Fn(&Term) -> bool) -> Self {
        let mut terms = self.terms.iter();
        for step in &mut self.steps {
            if let Step::Term { kind, .. } = step
                && terms.next().is_some_and(|it| *kind == TermKind::Count && is_constant(it))
            {
                *kind = TermKind::Number;
            }
        }
        Self { degree: self.degree_and_addends().0, ..self }
    }

    pub(super) fn detached(&self) -> Self {
        let mut formula = Self { is_opaque: false, ..self.clone() };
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
            Origin::Samples(_) | Origin::Mixed(_) => Self::averaged(operand),
            _ if operand.has_gradient() => Self::term(TermKind::OfWeights, operand),
            _ => {
                let term = Term { is_suspect: was_length_read(), ..Term::of(1.0, Some(operand)) };
                Self::of_term(TermKind::Number, term, false)
            }
        };
        Some(formula.at(index))
    }

    /// For a `value` that has no formula.
    pub(crate) fn averaged(value: &Tensor) -> Self {
        let (is_inexact, counts) = (matches!(value.0.origin, Origin::Mixed(_)), [value.0.origin.length(), 0]);
        let is_opaque = is_inexact && value.has_gradient();
        Self { is_inexact, is_opaque, counts, ..Self::term(TermKind::Averaged, value) }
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

    pub(super) fn has_averaged_term(&self) -> bool {
        self.steps.iter().any(|step| matches!(step, Step::Term { kind: TermKind::Averaged, .. }))
    }

    /// What is added to a sum, or divided by one, is a sum too, so its divisors were constants.
    fn beside(self, other: &Self) -> Self {
        if other.degree == 1.0 && self.degree == 0.0 { self.with_constants(|_| true) } else { self }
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
            // A divisor such as the batch's variance would be another in one large batch.
            self.is_opaque |=
                second.is_opaque || (step == Step::Div && second.is_inexact && self.is_trained());
            self.is_inexact |= second.is_inexact;
            self.may_have_sample |= second.may_have_sample;
            self.steps.extend(second.steps);
            self.terms.extend(second.terms);
        }
        self.steps.push(step);
        self
    }
}
