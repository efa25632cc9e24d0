//! What several batches show of the plain numbers in a score: which are counts, which constants, and which in doubt.

use serde::{Deserialize, Serialize};

use super::{COUNT_OR_SUM, Tally};
use crate::error::{Result, ensure};
use crate::tensor::{Formula, Step, TermKind, follows_length, is_percent, may_hold_length};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Repeated {
    number: f64,
    is_inverted: bool,
    #[serde(default)]
    may_grow: bool,
    #[serde(default)]
    is_learnt: bool,
    /// Whether the closure read it out of every batch.
    #[serde(default)]
    is_read: bool,
    #[serde(default)]
    is_suspect: bool,
    /// Whether it is the size of some batch, as a `BATCH` constant is of all but the last.
    #[serde(default)]
    is_a_size: bool,
}

impl Repeated {
    /// For each of the `terms` of one batch's `formula`.
    pub(super) fn each(formula: &Formula, terms: &[f64]) -> Vec<Option<Self>> {
        let (_, addends) = formula.degree_and_addends();
        let is_size = |number: f64| match formula.counts {
            [0 | 1, _] => false,
            // Beside another divisor, a 2 is a half.
            [2, _] => number == 2.0 && terms.len() == 2,
            // The elements of so few samples equal too many constants by chance.
            [length @ 3..5, _] => length as f64 == number,
            counts => counts.iter().any(|&it| it as f64 == number),
        };
        let repeated = terms.iter().zip(&formula.terms).enumerate().map(|(term, (&number, it))| {
            Some(Self {
                number,
                is_inverted: it.is_inverted,
                may_grow: addends.contains(&term),
                is_learnt: it.is_learnt,
                is_read: it.is_read,
                is_suspect: it.is_suspect,
                is_a_size: it.is_packed_size || (!it.is_inverted && is_size(number)),
            })
        });
        repeated.collect()
    }

    pub(super) fn and(self, other: Self) -> Option<Self> {
        let both = |it: Self| Self {
            is_read: self.is_read && other.is_read,
            is_a_size: self.is_a_size || other.is_a_size,
            ..it
        };
        Some(both(self)).filter(|it| *it == both(other))
    }
}

/// Those of the `terms` of one batch's `formula` that scale a mean, and may be the batch's length.
pub(super) fn length_factors(formula: &Formula, terms: &[f64]) -> Vec<usize> {
    let places = formula.steps.iter().enumerate().filter(|(_, it)| matches!(it, Step::Term { .. }));
    let is_factor = |at: usize| {
        matches!(
            formula.steps[at..],
            [Step::Term { kind: TermKind::Number, .. }, Step::Mul | Step::Div | Step::Term { .. }, ..]
        )
    };
    let found = places.enumerate().filter_map(|(term, (at, _))| {
        // Weights of 1 and 2, and percentages, are too common to be doubted.
        let is_length = formula.counts.iter().any(|&it| it > 2 && it != 100 && terms[term] == it as f64);
        (formula.degree == 0.0 && is_length && formula.terms[term].is_suspect && is_factor(at))
            .then_some(term)
    });
    found.collect()
}

impl Tally {
    /// Prepares one score of all the batches of a dataset to be added up. Together they show what one batch cannot:
    /// whether a plain number is a constant or a count.
    pub(in crate::train) fn settle(batches: &mut [&mut Self]) -> Result<()> {
        let [first, _, ..] = &*batches else { return Ok(()) };
        ensure!(
            !batches.iter().any(|it| it.is_inexact),
            Value,
            "its value for all the data does not follow from those of the batches, since it is no formula of sums, \
             means and extremes over the samples, or one of hundreds; write it as one, without `item`, or score the data as one batch, or say \
             that it is a mean over `n` things with `Scores::new(loss).count(n)`, or that the loss is a sum with `.summed()`"
        );
        if !batches.iter().all(|it| it.has_steps_of(first)) {
            let like = batches.iter().find(|it| !it.is_empty()).unwrap_or(first);
            return batches.iter().try_for_each(|it| it.require_same_parts(like));
        }
        let have_one_length = batches.iter().all(|it| it.summed == first.summed);
        let mut kinds: Vec<_> = first.kinds().map(|(kind, _)| kind).collect();
        let plain =
            kinds.iter_mut().enumerate().filter(|(_, it)| matches!(it, TermKind::Count | TermKind::Number));
        for (term, kind) in plain {
            let number = first.terms[term];
            let follows_length = batches.iter().all(|it| it.is_in_proportion(first, term));
            let is_read = batches.iter().all(|it| it.was_read(term));
            *kind = match batches.iter().all(|it| it.terms[term] == number) {
                true if have_one_length || is_read => *kind,
                true if first.is(term, |it| it.is_a_size) => *kind,
                true => TermKind::Number,
                false if follows_length || is_read || *kind == TermKind::Count => TermKind::Count,
                false => return Ok(()),
            };
        }
        for batch in batches {
            batch.kinds_mut().zip(&kinds).for_each(|(own, kind)| *own = *kind);
        }
        Ok(())
    }

    pub(super) fn was_read(&self, term: usize) -> bool {
        self.is(term, |it| it.is_read)
    }

    fn is(&self, term: usize, test: fn(Repeated) -> bool) -> bool {
        self.repeated.get(term).copied().flatten().is_some_and(test)
    }

    /// Whether a `term` is the same for each sample in both, each of which is of batches of one length.
    fn is_in_proportion(&self, other: &Self, term: usize) -> bool {
        let [own, other] = [self, other].map(|it| it.terms[term] / it.summed);
        own.is_finite() && (own - other).abs() < 1e-5 * own.abs()
    }

    /// This, if each batch brought its own share of the numbers that are added to sums and may grow with the
    /// length, where batches of one length leave that open.
    pub(super) fn with_each_addend(&self) -> Self {
        let mut each = self.clone();
        for ((term, (kind, _)), repeated) in each.terms.iter_mut().zip(self.kinds()).zip(&self.repeated) {
            if kind == TermKind::Number && self.summed > 0.0 && repeated.is_some_and(|it| it.may_grow) {
                *term *= self.batches as f64;
            }
        }
        each
    }

    fn may_grow(&self) -> bool {
        let [once, each] = [self, &self.with_each_addend()].map(|it| it.at(None, 0.0).0);
        (once - each).abs() > 1e-5 * once.abs()
    }

    /// The divisors of sums that all batches share, and that do not look like their length, each with whether it is
    /// in doubt. Batches of several lengths prove a constant, unless it is the size of one.
    pub(super) fn constants(&self) -> impl Iterator<Item = (usize, f64, bool)> {
        let is_trained = self.kinds().any(|(_, has_gradient)| has_gradient);
        self.kinds().zip(&self.repeated).enumerate().filter_map(move |(term, ((kind, _), repeated))| {
            let Repeated { number, is_inverted, is_learnt, is_suspect, is_a_size, .. } =
                repeated.filter(|it| kind == TermKind::Count && self.batches > 1 && !it.is_read)?;
            if self.summed == 0.0 {
                return Some((term, number, is_a_size));
            }
            let is_count = follows_length(number, is_inverted, self.summed)
                || (is_inverted && !is_trained && is_percent(number.recip(), self.summed));
            let is_near_length = if is_inverted {
                [1.0, 0.5, 100.0].iter().any(|it| (self.summed / number / it - 1.0).abs() < 1e-6)
            } else {
                (number - self.summed).abs() <= 1.0
            };
            let is_in_doubt = is_near_length
                || is_a_size
                || (!is_learnt && (is_suspect || may_hold_length(number, is_inverted, self.summed)));
            (!is_count).then_some((term, number, is_in_doubt))
        })
    }

    /// For the score of a whole dataset.
    pub(in crate::train) fn require_one_reading(&self) -> Result<()> {
        // The size of the dataset is a multiple of a batch's length, as a count of its elements is.
        let is_size = |((kind, _), it): ((TermKind, bool), &Option<Repeated>)| {
            kind == TermKind::Count
                && it.is_some_and(|it| it.number == self.length && it.number > 2.0 * self.elements)
        };
        let may_be_size = self.summed > 0.0 && self.kinds().zip(&self.repeated).any(is_size);
        let is_rescaled = self.batches > 1 && self.summed > 0.0 && !self.length_factors.is_empty();
        ensure!(
            !may_be_size
                && !self.may_grow()
                && !is_rescaled
                && self.constants().all(|(_, _, is_in_doubt)| !is_in_doubt),
            Value,
            "a plain number scales a sum or a mean in it, or is added to a sum, and the batches do not show whether that is a \
             constant or comes from their length; for a mean, divide by the size itself, in a step of its own, or {COUNT_OR_SUM}"
        );
        Ok(())
    }

    /// For the loss of many steps that each combined batches. They took each sum's divisor for a count and each
    /// mean's factor for a constant, which these batches must bear out.
    pub(in crate::train) fn require_known_scale(&self) -> Result<()> {
        ensure!(
            self.length_factors.is_empty() && !self.may_grow() && self.constants().next().is_none(),
            Gradient,
            "the loss scales a sum or a mean by a plain number that may be a constant or a count, and a step on several \
             batches differs with that; {COUNT_OR_SUM}"
        );
        Ok(())
    }

    /// For its steps alone: this, in which each plain number that `other` shows to grow with the length, or to be read out of each batch,
    /// is a count.
    pub(super) fn with_counts_shown_by(&self, other: &Self) -> Self {
        let mut shown = self.clone();
        if self.has_steps_of(other) {
            for (term, kind) in shown.kinds_mut().enumerate().filter(|(_, kind)| **kind == TermKind::Number) {
                let is_read = [self, other].iter().all(|it| it.was_read(term));
                if (self.summed != other.summed && self.is_in_proportion(other, term))
                    || (is_read && self.terms[term] != other.terms[term])
                {
                    *kind = TermKind::Count;
                }
            }
        }
        shown
    }
}
