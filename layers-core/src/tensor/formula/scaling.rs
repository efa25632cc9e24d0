//! What one batch shows of a plain number that scales a sum, or is added to one: a count, or a constant.

use super::counts::{has_found_nothing, is_packed_size, was_length_read, was_read};
use super::numbers::{follows_length, has_odd_coefficient, is_multiple, is_percent, may_be_over_length};
use super::{Formula, GUARDED_COUNT, Step, Term, TermKind, undivided};
use crate::device::Binary;
use crate::tensor::Tensor;
use crate::tensor::origin::Origin;

impl Term {
    /// For the term of an `operand` that scales a sum over `length` samples.
    fn scaling(self, operand: &Tensor, length: usize) -> Self {
        let is_learnt =
            matches!(operand.0.origin, Origin::Scaled(_)) && !has_odd_coefficient(operand, length as f64);
        let divisor = operand.plain_number().map(|it| if self.is_inverted { it.recip() } else { it });
        let may_count = |it: f64| !self.is_inverted && 2.0 * it >= length as f64 && was_length_read();
        let is_suspect = divisor.is_some_and(|it| may_count(it) || may_be_over_length(it.recip(), length));
        let is_packed_size = divisor.is_some_and(is_packed_size);
        Self { is_learnt, is_read: divisor.is_some_and(was_read), is_suspect, is_packed_size, ..self }
    }

    fn number(&self) -> Option<f64> {
        Some(self.tensor.as_ref().map_or(Some(1.0), Tensor::plain_number)? * self.factor)
    }

    /// Whether this plain divisor looks like the `length` of a batch.
    pub(super) fn follows(&self, length: usize) -> bool {
        self.number().is_some_and(|it| follows_length(it, self.is_inverted, length as f64))
    }
}

impl Formula {
    /// For the formula of an `operand` that is added to `other`, or from which that is subtracted if it `is_minuend`.
    pub(super) fn added(mut self, operand: &Tensor, other: &Self, is_minuend: bool) -> Self {
        if !operand.0.origin.is_apart() {
            return self;
        }
        let (length, number) = (other.counts[0] as f64, operand.coefficient().abs());
        let is_for_each = match operand.0.origin {
            // As in `n * log_sigma`.
            Origin::Scaled(_) => length > 1.0 && is_multiple(number, length),
            _ if operand.plain_number().is_none() => false,
            // As in `n - correct`.
            _ if is_minuend => is_multiple(number, length),
            _ => number > 2.0 && other.counts.iter().any(|&it| it as f64 == number),
        };
        let is_sum =
            || other.clone().with_constants(|it| !it.is_read && !it.follows(other.counts[0])).degree == 1.0;
        if is_for_each && was_length_read() && is_sum() {
            self.set_kinds(TermKind::Total, |_, _| true);
        } else {
            self.terms[0].may_grow = has_odd_coefficient(operand, length);
        }
        self
    }

    /// For a sum or a mean of things that were each divided by the score `divisor`.
    pub(in crate::tensor) fn normalised_by(mut self, divisor: &Tensor) -> Option<Self> {
        if let Some(sum) = &mut self.terms[0].tensor {
            *sum = undivided(sum, divisor).ok()?;
        }
        Some(self.over(divisor))
    }

    /// This over the one number `divisor`. Nothing shows where a plain number came from, and what a sum is divided
    /// by is mostly a count, of samples or of tokens. The usual exception is half a sum of squares.
    pub(in crate::tensor) fn over(mut self, divisor: &Tensor) -> Self {
        let may_be_length = self.counts[0] == 1 && was_length_read();
        if self.is_guarded_by(divisor, 1.0) && !may_be_length {
            if self.terms[0].is_zero() {
                return Self { may_have_sample: self.counts[0] == 1, ..self.emptied() };
            }
            // As in a detector, whose sum also covers the background.
            if !was_read(1.0) {
                let count = Term { is_read: true, ..Term::of(GUARDED_COUNT, None) };
                return self.then(Step::Div, Some(Self::of_term(TermKind::Count, count, false)));
            }
        }
        // A sum has one count, so a likelier one shows the earlier numbers to be constants.
        if let Some(number) = divisor.plain_number() {
            let counts @ [length, _] = self.counts;
            let was_mean = self.degree == 0.0;
            let is_length = is_multiple(number, length as f64);
            let is_size =
                |it: &Term| it.number().is_some_and(|it| counts.iter().any(|&size| size as f64 == it));
            self = self.with_constants(|it| match it.is_inverted {
                false if number == length as f64 => !is_size(it),
                _ if is_packed_size(number) && !it.is_read && !it.follows(length) => {
                    !it.is_packed_size || was_read(number)
                }
                is_inverted => (is_length || is_inverted) && !it.follows(length),
            });
            if was_mean && self.degree == 1.0 && number == length as f64 {
                self = self.with_constants(|_| true);
            }
        }
        let is_half = || {
            (self.counts[0] > 2 || !(self.counts.contains(&2) || was_length_read()))
                && divisor.plain_number() == Some(2.0)
                && !was_read(2.0)
                && !is_packed_size(2.0)
                && !may_be_over_length(0.5, self.counts[0])
        };
        let number = divisor.plain_number().unwrap_or(0.0);
        if let Some(power) = self.power_of_count(number) {
            // It may be a count as well.
            self.is_inexact |= self.is_count(number);
            return self.then(Step::Div, Some(power));
        }
        // A number like the length is a count under anything that grows with the batch, unless it may hold that twice.
        let holds = |size: usize| is_multiple(number, size as f64);
        let grows = self.degree == 1.0 || (self.degree > 0.0 && holds(self.counts[0]));
        let may_be_square =
            self.degree > 1.0 && holds(self.counts[0].saturating_pow(2)) && !self.is_count(number);
        if may_be_square {
            self.is_inexact = true;
        } else if grows && divisor.formula().is_none() && !divisor.has_gradient() && !is_half() {
            let kind = if divisor.0.origin.is_apart() { TermKind::Count } else { TermKind::Total };
            let term = Term::of(1.0, Some(divisor)).scaling(divisor, self.counts[0]);
            return self.then(Step::Div, Some(Self::of_term(kind, term, false)));
        }
        self.scaled_by(divisor).then(Step::Div, Self::of(divisor, 0))
    }

    /// The plain number that all of this was divided or multiplied by last.
    pub(in crate::tensor) fn last_scaling(&self) -> Option<(Binary, f64)> {
        let [.., Step::Term { kind: TermKind::Count | TermKind::Number, .. }, step] = self.steps[..] else {
            return None;
        };
        let number = self.terms.last()?.number()?;
        match step {
            Step::Div => Some((Binary::Div, number)),
            Step::Mul if number == 1.0 => Some((Binary::Div, number)),
            Step::Mul => Some((Binary::Mul, number)),
            _ => None,
        }
    }

    /// Whether `number` is that of the samples or the elements in this sum, or one that the closure has read.
    fn is_count(&self, number: f64) -> bool {
        self.counts.iter().any(|&it| (number / it as f64 - 1.0).abs() < 1e-6) || was_read(number)
    }

    /// For the root or the square of a sum, the same of a count, if that is what `number` is.
    fn power_of_count(&self, number: f64) -> Option<Self> {
        let count = number.powf(self.degree.recip());
        let may_be_computed = self.degree == 2.0 || was_length_read() || number.fract() != 0.0;
        ([0.5, 2.0].contains(&self.degree) && may_be_computed && count > 1.0 && self.is_count(count)).then(
            || {
                let count = Self::known(TermKind::Total, count.round() as usize);
                if self.degree == 2.0 {
                    count.clone().then(Step::Mul, Some(count))
                } else {
                    count.then(Step::Sqrt, None)
                }
            },
        )
    }

    /// For a root or a power of a sum, a plain `operand` that may hold the length leaves open how the whole grows.
    pub(super) fn scaled_by(mut self, operand: &Tensor) -> Self {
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
            self.is_inexact = true;
        }
        self
    }

    /// Whether this is a sum and `operand` a plain `number`, in a closure that has found a count of 0. That is how
    /// `sum * 0` and `sum / count.max(1)` guard against an empty mask.
    pub(super) fn is_guarded_by(&self, operand: &Tensor, number: f64) -> bool {
        self.degree == 1.0 && has_found_nothing() && operand.plain_number() == Some(number)
    }

    /// The mean of nothing, in the place of this.
    pub(super) fn emptied(&self) -> Self {
        Self::of_term(TermKind::Total, Term::of(0.0, None), self.is_trained())
            .then(Step::Div, Some(Self::known(TermKind::Total, 0)))
    }

    /// One over `operand`, if that is a plain number and this a sum, which `sum * (100.0 / n)` makes a mean. A whole
    /// number or a half is taken for a constant, unless it gives a metric in percent.
    pub(super) fn divisor_for(&self, operand: &Tensor) -> Option<Self> {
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
    pub(in crate::tensor) fn including(mut self, factor: &Tensor) -> Self {
        if self.is_guarded_by(factor, 0.0) {
            return self.emptied();
        }
        let Some(divisor) = self.divisor_for(factor) else { return self };
        self.terms[0].factor *= divisor.terms[0].factor;
        self.then(Step::Div, Some(divisor))
    }

    /// This with the counts that `is_constant` picks as plain numbers.
    pub(super) fn with_constants(mut self, is_constant: impl Fn(&Term) -> bool) -> Self {
        self.set_kinds(TermKind::Number, |kind, term| kind == TermKind::Count && is_constant(term));
        self
    }

    fn set_kinds(&mut self, new: TermKind, is_chosen: impl Fn(TermKind, &Term) -> bool) {
        let mut terms = self.terms.iter();
        for step in &mut self.steps {
            if let Step::Term { kind, .. } = step
                && terms.next().is_some_and(|it| is_chosen(*kind, it))
            {
                *kind = new;
            }
        }
        self.degree = self.degree_and_addends().0;
    }

    /// A mean that was multiplied by a count is a sum again, if its `divisor` is a count too.
    pub(super) fn before_dividing_by(self, divisor: &Tensor) -> Self {
        let is_length = was_length_read() && divisor.plain_number() == Some(self.counts[0] as f64);
        let may_be_sum = self.steps.iter().any(|it| matches!(it, Step::Term { kind: TermKind::Count, .. }));
        if self.degree != 0.0
            || may_be_sum
            || !(is_length || divisor.formula().is_some_and(|it| it.degree == 1.0))
        {
            return self;
        }
        let mut sum = self.clone();
        sum.set_kinds(TermKind::Total, |kind, term| {
            kind == TermKind::Number && !term.is_inverted && term.number().is_some_and(|it| self.is_count(it))
        });
        if sum.degree == 1.0 && matches!(self.steps.last(), Some(Step::Mul)) { sum } else { self }
    }

    /// What is added to a sum, or divided by one, is a sum too, so its divisors were constants.
    pub(super) fn beside(self, other: &Self) -> Self {
        if other.degree == 1.0 && self.degree == 0.0 { self.with_constants(|_| true) } else { self }
    }
}
