//! One score over any number of batches, and how their gradients make up its own.

use serde::{Deserialize, Serialize};

use crate::error::{Result, ensure};
use crate::tensor::{Formula, Step, TermKind, is_multiple};

/// The numbers of a [`Formula`]. The default has had no batch.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Tally {
    steps: Vec<Step>,
    terms: Vec<f64>,
    degree: f64,
    is_doubtful: bool,
    /// Whether its batches do not tell what one batch would give.
    #[serde(default)]
    is_inexact: bool,
    /// The number of samples in one batch's sums. In a batch of graphs, that need not be its first tensor's length.
    #[serde(default)]
    summed: f64,
    /// The number of samples.
    length: f64,
}

impl Tally {
    /// `numbers` gives those of the formula's tensors, in order.
    pub(super) fn of(formula: &Formula, length: f64, numbers: &mut impl Iterator<Item = f64>) -> Self {
        let mut number = |is_read: bool| is_read.then(|| numbers.next()).flatten().unwrap_or(1.0);
        let terms = formula.terms.iter().map(|term| term.factor * number(term.tensor.is_some())).collect();
        let tally = Self {
            steps: formula.steps.clone(),
            terms,
            degree: formula.degree,
            is_doubtful: formula.is_doubtful && formula.degree == 1.0,
            is_inexact: formula.is_inexact,
            summed: formula.counts[0] as f64,
            length,
        };
        if tally.degree >= 0.0 {
            return tally;
        }
        Self { is_inexact: true, ..Self::whole(TermKind::Averaged, tally.value(), length) }
    }

    /// Prepares one score of all the batches of a dataset to be added up. Together they show what one batch cannot:
    /// whether a plain number is a constant or a count.
    pub(super) fn settle(batches: &mut [&mut Self]) -> Result<()> {
        let [first, _, ..] = &*batches else { return Ok(()) };
        ensure!(
            // The score of a single sample is its own, whatever it was computed from.
            !batches.iter().any(|it| it.is_inexact && it.length > 1.0),
            Value,
            "its value for all the data does not follow from those of the batches, since it is no formula of sums, \
             means and extremes over the samples; write it as one, or score the data as one batch, or say that it is \
             a mean over `n` things with `Scores::new(loss).count(n)`, or that the loss is a sum with `.summed()`"
        );
        if !batches.iter().all(|it| it.has_steps_of(first)) {
            return Ok(());
        }
        let have_one_length = batches.iter().all(|it| it.summed == first.summed);
        let mut kinds: Vec<_> = first.kinds().map(|(kind, _)| kind).collect();
        let plain =
            kinds.iter_mut().enumerate().filter(|(_, it)| matches!(it, TermKind::Count | TermKind::Number));
        for (term, kind) in plain {
            let (number, each) = (first.terms[term], |it: &Self| (it.terms[term] / it.summed).round());
            let follows_length =
                batches.iter().all(|it| is_multiple(it.terms[term], it.summed) && each(it) == each(first));
            *kind = match batches.iter().all(|it| it.terms[term] == number) {
                // It may be the length, or one over that, and nothing shows otherwise.
                true if have_one_length && (follows_length || is_multiple(number.recip(), first.summed)) => {
                    return Ok(());
                }
                true => TermKind::Number,
                false if follows_length || *kind == TermKind::Count => TermKind::Count,
                false => return Ok(()),
            };
        }
        for batch in batches {
            let terms = batch
                .steps
                .iter_mut()
                .filter_map(|it| if let Step::Term { kind, .. } = it { Some(kind) } else { None });
            terms.zip(&kinds).for_each(|(own, kind)| *own = *kind);
        }
        Ok(())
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
        if self.is_undefined() { f64::NAN } else { self.at(None, 0.0).0 }
    }

    /// Whether some part divided 0 by 0.
    pub(super) fn has_gap(&self) -> bool {
        self.at(None, f64::NAN).0.is_nan()
    }

    /// Whether this is the mean of nothing.
    pub(super) fn is_undefined(&self) -> bool {
        self.is_empty() && self.has_gap()
    }

    /// Whether there was nothing to score, even if the user's formula guards against that.
    fn is_empty(&self) -> bool {
        let mut of_batch = self.kinds().zip(&self.terms).filter(|((kind, _), _)| is_of_batch(*kind));
        let is_sum = |kind| matches!(kind, TermKind::Total | TermKind::Count);
        self.degree == 0.0 && of_batch.all(|((kind, _), &term)| is_sum(kind) && term == 0.0)
    }

    /// The score of both's batches as one.
    pub(super) fn plus(&self, other: &Self) -> Result<Self> {
        if self.is_empty() || other.is_empty() {
            return Ok(if self.keeps_over(other) { self } else { other }.clone());
        }
        let [mut sum, other] = self.aligned(other)?;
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
        Ok(Self { length: sum.length + other.length, is_doubtful: false, ..sum })
    }

    /// What to multiply the gradient of each by, so that they add up to the gradient of [`plus`](Self::plus).
    pub(super) fn shares(&self, other: &Self) -> Result<[f64; 2]> {
        if self.is_empty() || other.is_empty() {
            return Ok(if self.keeps_over(other) { [1.0, 0.0] } else { [0.0, 1.0] });
        }
        let (parts, whole) = (self.aligned(other)?, self.plus(other)?);
        let trained = || whole.kinds().enumerate().filter(|(_, (_, has_gradient))| *has_gradient);
        let is_near = |a: f64, b: f64| (a - b).abs() <= 1e-4 * a.abs().max(b.abs());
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

    /// Of two of which one is empty, whether this is the one that stands for both.
    fn keeps_over(&self, other: &Self) -> bool {
        !self.steps.is_empty() && other.is_empty()
    }

    /// Both with one formula. Where theirs differ, as with a factor that is drawn for each batch, that is the simplest.
    fn aligned(&self, other: &Self) -> Result<[Self; 2]> {
        let are_doubtful = self.is_doubtful && other.is_doubtful;
        ensure!(
            !(are_doubtful && self.length == other.length),
            Value,
            "it is a sum times one over the size of the batch, which may be meant as a mean or as a sum times a \
             constant; for a mean, divide by the size; for a loss that is a sum, give `Scores::new(loss).summed()`"
        );
        if let Some(like) = self.common_formula(other).filter(|_| !are_doubtful) {
            return Ok([self, other].map(|it| Self {
                terms: it.terms.clone(),
                length: it.length,
                ..like.clone()
            }));
        }
        let are_sums = self.degree == 1.0 && other.degree == 1.0 && !are_doubtful;
        let kind = if are_sums { TermKind::Total } else { TermKind::Averaged };
        Ok([self, other].map(|it| Self::whole(kind, it.value(), it.length)))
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

    fn slope(&self, term: usize) -> f64 {
        self.at(Some(term), 0.0).1
    }

    /// The value, and its derivative by a `term`, where 0 over 0 is `gap`.
    fn at(&self, term: Option<usize>, gap: f64) -> (f64, f64) {
        const NONE: (f64, f64) = (f64::NAN, f64::NAN);
        let (mut stack, mut terms) = (Vec::new(), self.terms.iter().enumerate());
        for step in &self.steps {
            if let Step::Term { .. } = step {
                stack.extend(terms.next().map(|(index, &value)| (value, f64::from(Some(index) == term))));
                continue;
            }
            let is_unary = matches!(step, Step::Neg | Step::Abs | Step::Exp | Step::Log | Step::Sqrt);
            let (y, dy) = if is_unary { (0.0, 0.0) } else { stack.pop().unwrap_or(NONE) };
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

fn is_of_batch(kind: TermKind) -> bool {
    !matches!(kind, TermKind::OfWeights | TermKind::Number)
}
