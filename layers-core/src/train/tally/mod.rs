//! One score over any number of batches, and how their gradients make up its own.

mod arithmetic;
mod plain;

use serde::{Deserialize, Serialize};

use self::plain::{Repeated, length_factors};
use crate::error::{Result, ensure};
use crate::tensor::{Formula, Step, TermKind};

const COUNT_OR_SUM: &str = "say that it is a mean over `n` things with `Scores::new(loss).count(n)`, or that the \
                            loss is a sum with `Scores::new(loss).summed()`";

/// The numbers of a [`Formula`]. The default has had no batch.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Tally {
    steps: Vec<Step>,
    terms: Vec<f64>,
    degree: f64,
    /// For each term, what it was in every batch, if that is one number.
    #[serde(default)]
    repeated: Vec<Option<Repeated>>,
    #[serde(default)]
    batches: usize,
    /// The terms that scale a mean, and equal the length of every batch, or the number of its elements.
    #[serde(default)]
    length_factors: Vec<usize>,
    /// How many counts of 0 the closure found in the first batch, where that may have decided the formula.
    #[serde(skip)]
    pub(super) empty_counts: Option<usize>,
    /// Whether its batches do not tell what one batch would give.
    #[serde(default)]
    is_inexact: bool,
    /// The number of samples in one batch's sums, or 0 if its batches differ in that. In a batch of graphs, that need not be its first tensor's length.
    #[serde(default)]
    summed: f64,
    /// The number of elements in the first batch's sums.
    #[serde(skip)]
    elements: f64,
    /// The number of samples.
    length: f64,
}

impl Tally {
    /// `numbers` gives those of the formula's tensors, in order.
    pub(super) fn of(formula: &Formula, length: f64, numbers: &mut impl Iterator<Item = f64>) -> Self {
        let mut number = |is_read: bool| is_read.then(|| numbers.next()).flatten().unwrap_or(1.0);
        let terms: Vec<_> =
            formula.terms.iter().map(|term| term.factor * number(term.tensor.is_some())).collect();
        let tally = Self {
            length_factors: length_factors(formula, &terms),
            steps: formula.steps.clone(),
            repeated: Repeated::each(formula, &terms),
            terms,
            degree: formula.degree,
            batches: 1,
            empty_counts: None,
            // The score of a single sample is its own, whatever it was computed from.
            is_inexact: formula.is_inexact && length > 1.0,
            summed: formula.counts[0] as f64,
            elements: formula.counts[1] as f64,
            length,
        };
        // Terms that depend on the batching do not add up. Only a mean's divisor still tells what the batch weighs.
        if tally.degree >= 0.0 && !(formula.is_inexact && (tally.degree > 0.0 || length == 1.0)) {
            return tally;
        }
        Self {
            is_inexact: length > 1.0,
            batches: 1,
            ..Self::whole(TermKind::Averaged, tally.value(), length)
        }
    }

    pub(super) fn batches(&self) -> usize {
        self.batches
    }

    /// A `value` that is one term.
    pub(super) fn whole(kind: TermKind, value: f64, length: f64) -> Self {
        let degree = if kind == TermKind::Total { 1.0 } else { 0.0 };
        Self {
            steps: vec![Step::Term { kind, has_gradient: true }],
            terms: vec![value],
            degree,
            length,
            ..Self::default()
        }
    }

    pub(super) fn length(&self) -> f64 {
        self.length
    }

    #[cfg(feature = "mpi")]
    pub(super) fn is_mean(&self) -> bool {
        self.degree == 0.0
    }

    /// The score. A part that had nothing to score, such as one task of several, counts as 0.
    pub(super) fn value(&self) -> f64 {
        if self.is_undefined() {
            return f64::NAN;
        }
        let mut settled = self.with_each_addend();
        for (term, number, _) in self.constants().filter(|(_, _, is_in_doubt)| !is_in_doubt) {
            settled.terms[term] = number;
        }
        settled.at(None, 0.0).0
    }

    /// Whether some part divided 0 by 0.
    pub(super) fn has_gap(&self) -> bool {
        self.at(None, f64::NAN).0.is_nan()
    }

    /// Whether this is the mean of nothing.
    pub(super) fn is_undefined(&self) -> bool {
        self.is_empty() && self.has_gap()
    }

    /// Whether this is of a batch with `count(0)`, whose formula says nothing of the others'.
    pub(super) fn is_skipped(&self) -> bool {
        self.summed == 0.0 && self.is_empty()
    }

    /// Whether there was nothing to score, even if the user's formula guards against that.
    fn is_empty(&self) -> bool {
        let mut of_batch = self.kinds().zip(&self.terms).filter(|((kind, _), _)| is_of_batch(*kind));
        let is_sum = |kind| matches!(kind, TermKind::Total | TermKind::Count);
        self.degree == 0.0 && of_batch.all(|((kind, _), &term)| is_sum(kind) && term == 0.0)
    }

    /// The score of both's batches as one.
    pub(super) fn plus(&self, other: &Self) -> Self {
        if self.is_empty() || other.is_empty() {
            return if self.keeps_over(other) { self } else { other }.clone();
        }
        let [mut sum, other] = self.aligned(other);
        let share = other.length / (sum.length + other.length);
        for ((own, term), (kind, _)) in sum.terms.iter_mut().zip(&other.terms).zip(other.kinds()) {
            match kind {
                TermKind::Total | TermKind::Count => *own += term,
                TermKind::Largest | TermKind::Smallest if own.is_nan() || term.is_nan() => *own = f64::NAN,
                TermKind::Largest => *own = own.max(*term),
                TermKind::Smallest => *own = own.min(*term),
                TermKind::Averaged | TermKind::OfWeights => *own = *own * (1.0 - share) + term * share,
                TermKind::Number => {}
            }
        }
        let repeated =
            sum.repeated.iter().zip(&other.repeated).map(|(own, other)| own.as_ref()?.and((*other)?));
        Self {
            repeated: repeated.collect(),
            batches: sum.batches + other.batches,
            length_factors: sum
                .length_factors
                .iter()
                .copied()
                .filter(|it| other.length_factors.contains(it))
                .collect(),
            is_inexact: sum.is_inexact || other.is_inexact,
            summed: if sum.summed == other.summed { sum.summed } else { 0.0 },
            length: sum.length + other.length,
            ..sum
        }
    }

    /// What to multiply the gradient of each by, so that they add up to the gradient of [`plus`](Self::plus).
    pub(super) fn shares(&self, other: &Self) -> Result<[f64; 2]> {
        if self.is_empty() || other.is_empty() {
            return Ok(if self.keeps_over(other) { [1.0, 0.0] } else { [0.0, 1.0] });
        }
        ensure!(
            !self.is_inexact && !other.is_inexact,
            Gradient,
            "the loss is no formula of sums and means over the samples, so nothing shows how the gradients of several \
             batches make up that of one; write it as one, with a mask for the samples that count, or {COUNT_OR_SUM}"
        );
        self.require_same_parts(other)?;
        let whole = self.plus(other);
        ensure!(
            !whole.value().is_finite() || [self, other].iter().all(|it| it.value().is_finite()),
            Value,
            "the loss of a batch is not finite, so its gradient cannot be added to the others'; if it divides by a count, give that `clamp_min(1)`"
        );
        // Each gradient is of its own part's numbers, whatever the whole has shown those to be.
        let has_one_formula = whole.has_steps_of(self) && whole.has_steps_of(other);
        let parts = if has_one_formula { [self.clone(), other.clone()] } else { self.aligned(other) };
        let trained = || whole.kinds().enumerate().filter(|(_, (_, has_gradient))| *has_gradient);
        let is_near = |a: f64, b: f64| (a - b).abs() <= 1e-4 * a.abs().min(b.abs());
        let mut is_exact = true;
        let shares = parts.each_ref().map(|part| {
            let by_length = part.length / whole.length;
            // A part's gradient holds that of each term times the part's slope, where the whole's slope is wanted.
            let mut ratios =
                trained().filter(|(_, (kind, _))| is_of_batch(*kind)).filter_map(|(term, (kind, _))| {
                    let (wanted, had) = (whole.slope(term), part.slope(term));
                    let weight = match kind {
                        TermKind::Total => 1.0,
                        TermKind::Largest | TermKind::Smallest => f64::NAN,
                        _ => by_length,
                    };
                    (wanted != 0.0 || had != 0.0).then_some(weight * wanted / had)
                });
            let share = ratios.next().unwrap_or(if whole.degree == 1.0 { 1.0 } else { by_length });
            is_exact &= share.is_finite() && ratios.all(|ratio| is_near(ratio, share));
            share
        });
        is_exact &= trained().filter(|(_, (kind, _))| *kind == TermKind::OfWeights).all(|(term, _)| {
            is_near(shares[0] * parts[0].slope(term) + shares[1] * parts[1].slope(term), whole.slope(term))
        });
        ensure!(
            // A loss that is not finite has a message of its own.
            is_exact || !whole.value().is_finite(),
            Gradient,
            "the parts of the loss weigh these batches differently, as a mean over tokens, one over samples, a root, \
             a maximum and a sum do, so no sum of their gradients is that of one batch; make the parts alike, or say that each \
             batch's loss is a mean over `n` things with `Scores::new(loss).count(n)`, or a sum with `.summed()`"
        );
        Ok(shares.map(|share| if share.is_finite() { share } else { 0.0 }))
    }

    /// Refuses two formulas whose values do not combine as [`aligned`](Self::aligned) would have them.
    fn require_same_parts(&self, other: &Self) -> Result<()> {
        if self.is_empty() || other.is_empty() || self.has_steps_of(other) {
            return Ok(());
        }
        let both = |test: fn(&Self) -> bool| test(self) && test(other);
        // A part that only some batches have is a mean over its own things, but nothing shows which part that is.
        let has_all_parts = self.empty_counts.zip(other.empty_counts).is_none_or(|(own, other)| own == other)
            || both(Self::divides_by_samples)
            || both(|it| it.as_one_mean().is_some());
        ensure!(
            has_all_parts && both(|it| it.length == 1.0 || it.is_linear()),
            Value,
            "the score's formula differs between the batches, as when a part is left out for a count of 0, so its value for \
             all of them does not follow; give each the same one, with a mask and `clamp_min(1)` on its sum, or {COUNT_OR_SUM}"
        );
        Ok(())
    }

    /// Whether each of its divisors, if it has any, counts as much for every sample. A part that it lacks is then 0.
    fn divides_by_samples(&self) -> bool {
        let is_term = |step: &&Step| matches!(step, Step::Term { .. });
        self.degree == 1.0
            || self.steps.iter().enumerate().filter(|(_, it)| **it == Step::Div).all(|(at, _)| {
                let term = self.steps[..at].iter().filter(is_term).count() - 1;
                let is_constant = matches!(self.steps[at - 1], Step::Term { kind: TermKind::Number, .. });
                is_constant
                    || (is_term(&&self.steps[at - 1])
                        && !self.was_read(term)
                        && self.summed > 2.0
                        && self.terms[term] % self.summed == 0.0)
            })
    }

    /// Of two of which one is empty, whether this is the one that stands for both.
    fn keeps_over(&self, other: &Self) -> bool {
        !self.steps.is_empty() && other.is_empty()
    }

    /// Both with one formula. Where theirs differ, as with a factor that is drawn for each batch, that is the simplest.
    fn aligned(&self, other: &Self) -> [Self; 2] {
        if let Some(like) = self.with_counts_shown_by(other).common_formula(other) {
            return [self, other].map(|it| {
                let terms =
                    it.terms.iter().zip(it.kinds().zip(like.kinds())).map(|(term, kinds)| match kinds {
                        ((TermKind::Number, _), (TermKind::Count, _)) => term * it.batches.max(1) as f64,
                        _ => *term,
                    });
                Self { steps: like.steps.clone(), degree: like.degree, terms: terms.collect(), ..it.clone() }
            });
        }
        if let [Some(own), Some(other)] = [self, other].map(Self::as_one_mean) {
            return [own, other];
        }
        let kind =
            if self.degree == 1.0 && other.degree == 1.0 { TermKind::Total } else { TermKind::Averaged };
        [self, other].map(|it| Self {
            batches: it.batches,
            length_factors: it.length_factors.clone(),
            is_inexact: it.is_inexact,
            ..Self::whole(kind, it.value(), it.length)
        })
    }

    /// This as one sum over its divisor, if its last step divides by a count. A loop over time has a term for each step before that.
    fn as_one_mean(&self) -> Option<Self> {
        let [before @ .., Step::Div] = &self.steps[..] else { return None };
        let mut missing = 1;
        let start = before.iter().rposition(|step| {
            missing += if let Step::Term { .. } = step { -1 } else { i32::from(!step.is_unary()) };
            missing == 0
        })?;
        let divisor = Self { steps: before[start..].to_vec(), ..Self::default() };
        let terms = self.terms[self.terms.len() - divisor.kinds().count()..].to_vec();
        let counts = || divisor.kinds().filter(|(kind, _)| matches!(kind, TermKind::Total | TermKind::Count));
        let is_count = counts().any(|(_, has_gradient)| !has_gradient)
            && (counts().count() == 1
                || divisor
                    .steps
                    .iter()
                    .all(|it| matches!(it, Step::Add | Step::Term { has_gradient: false, .. })))
            && !divisor.steps.iter().any(|it| it.is_unary() || *it == Step::Div);
        let count = Self { terms, ..divisor }.at(None, 0.0).0;
        let total = |has_gradient| Step::Term { kind: TermKind::Total, has_gradient };
        (is_count && self.degree == 0.0).then(|| Self {
            steps: vec![total(true), total(false), Step::Div],
            terms: vec![self.value() * count, count],
            repeated: Vec::new(),
            ..self.clone()
        })
    }

    /// The one whose steps serve both. A divisor that one batch took for a constant and the other for a count is
    /// the first if both have the same.
    fn common_formula<'a>(&'a self, other: &'a Self) -> Option<&'a Self> {
        let fits = |like: &&Self| {
            let mut terms = like.kinds().zip(self.terms.iter().zip(&other.terms));
            terms.all(|((kind, _), (a, b))| kind != TermKind::Number || a == b)
        };
        let by_degree = if self.degree >= other.degree { [self, other] } else { [other, self] };
        by_degree.into_iter().find(fits).filter(|_| self.has_steps_of(other))
    }

    /// Whether both have one formula, whatever each took its plain numbers for.
    fn has_steps_of(&self, other: &Self) -> bool {
        let blurred = |step: &Step| match *step {
            Step::Term { kind: TermKind::Number | TermKind::Count, has_gradient } => {
                Step::Term { kind: TermKind::Total, has_gradient }
            }
            step => step,
        };
        self.steps.iter().map(blurred).eq(other.steps.iter().map(blurred))
    }

    fn kinds(&self) -> impl Iterator<Item = (TermKind, bool)> {
        self.steps.iter().filter_map(|step| match *step {
            Step::Term { kind, has_gradient } => Some((kind, has_gradient)),
            _ => None,
        })
    }

    fn kinds_mut(&mut self) -> impl Iterator<Item = &mut TermKind> {
        self.steps
            .iter_mut()
            .filter_map(|it| if let Step::Term { kind, .. } = it { Some(kind) } else { None })
    }
}

fn is_of_batch(kind: TermKind) -> bool {
    !matches!(kind, TermKind::OfWeights | TermKind::Number)
}
