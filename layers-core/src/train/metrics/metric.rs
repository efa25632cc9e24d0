//! A score that is still open to further batches.

use serde::{Deserialize, Serialize};

use super::confusion::ClassScore;
use super::ranking::Ranking;
use crate::error::{Result, bail, ensure};
use crate::tensor::{Formula, Tensor};
use crate::train::Scores;
use crate::train::tally::Tally;

/// A score over any number of batches. The default has had none.
///
/// ```
/// # use layers_core::prelude::*;
/// let mut f1 = Metric::default();
/// for (predicted, labels) in [([1_i64, 1], [1_i64, 1]), ([1, 0], [0, 0])] {
///     f1.add(f1_score(&Tensor::from_vec(predicted.into(), [2])?, &Tensor::from_vec(labels.into(), [2])?, "binary")?)?;
/// }
/// assert_eq!(f1.value(), 0.8);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug, Serialize, Deserialize)]
#[must_use]
pub struct Metric(pub(super) Kind);

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(untagged)]
pub(super) enum Kind {
    Formula(Tally),
    Classes(ClassScore),
    Ranking(Ranking),
}

#[located]
impl Metric {
    /// One batch's `value`, which is a mean over `count` things, such as a loss of your own over its samples.
    #[doc(alias("AverageMeter", "MeanMetric"))]
    pub fn mean(value: &Tensor, count: usize) -> Result<Self> {
        let mut scores = Scores::new(value.detach()).count(count).read(&())?;
        Ok(scores.0.pop().map(|it| it.1).unwrap_or_default())
    }

    /// Takes in a batch's score: another `Metric`, or the tensor that a built-in metric or mean loss gives.
    #[doc(alias = "update")]
    pub fn add(&mut self, score: impl IntoMetric) -> Result<()> {
        match score.reading() {
            Reading::Metric(other) => self.merge(&other),
            Reading::Tensor(score) => {
                ensure!(
                    score.formula().is_some_and(Formula::is_one_mean),
                    Value,
                    "this number does not tell how many samples it is the mean of; add `Metric::mean(&it, count)?`, or use \
                     `evaluate`, which follows that for any formula of a batch"
                );
                Scores::new(score).read(&())?.0.values().try_for_each(|other| self.merge(other))
            }
        }
    }

    /// The score of all its batches together, which is NaN if they do not define one.
    #[doc(alias = "compute")]
    pub fn value(&self) -> f64 {
        match &self.0 {
            Kind::Formula(tally) => tally.value(),
            Kind::Classes(score) => score.value(),
            Kind::Ranking(ranking) => ranking.area(),
        }
    }

    /// Whether it is known to be better the larger it is, as a score of classes and an area under a curve are.
    pub(in crate::train) fn is_gain(&self) -> bool {
        !matches!(self.0, Kind::Formula(_))
    }

    pub(in crate::train) fn from_tally(tally: Tally) -> Self {
        Self(Kind::Formula(tally))
    }

    pub(in crate::train) fn tally(&self) -> Option<&Tally> {
        if let Kind::Formula(tally) = &self.0 { Some(tally) } else { None }
    }

    pub(in crate::train) fn tally_mut(&mut self) -> Option<&mut Tally> {
        if let Kind::Formula(tally) = &mut self.0 { Some(tally) } else { None }
    }

    pub(in crate::train) fn merge(&mut self, other: &Self) -> Result<()> {
        match (&mut self.0, &other.0) {
            (Kind::Formula(own), Kind::Formula(other)) => *own = own.plus(other),
            (Kind::Formula(own), _) if own.length() == 0.0 => self.clone_from(other),
            (_, Kind::Formula(other)) if other.length() == 0.0 => {}
            (Kind::Classes(own), Kind::Classes(other)) if own.is_like(other) => own.matrix.add(&other.matrix),
            (Kind::Ranking(own), Kind::Ranking(other)) if own.is_like(other) => own.add(other),
            _ => bail!(
                Value,
                "the batches give different kinds of metric, which cannot be added up; keep one for each"
            ),
        }
        Ok(())
    }
}

impl Default for Metric {
    fn default() -> Self {
        Self::from_tally(Tally::default())
    }
}

/// A tensor is read later, with all the others of its batch.
#[derive(Clone, Debug)]
pub enum Reading {
    Tensor(Tensor),
    Metric(Metric),
}

impl Reading {
    pub(in crate::train) fn as_tensor(&self) -> Option<&Tensor> {
        if let Self::Tensor(tensor) = self { Some(tensor) } else { None }
    }
}

#[diagnostic::on_unimplemented(
    message = "a metric cannot be `{Self}`",
    label = "give a `Tensor` of one number, or a `Metric`",
    note = "put `?` after a call that can fail; leave out `item()`, or make a tensor of a number with `Tensor::scalar`"
)]
pub trait IntoMetric {
    fn reading(self) -> Reading;
}

impl IntoMetric for Tensor {
    fn reading(self) -> Reading {
        Reading::Tensor(self.detach())
    }
}

impl IntoMetric for Metric {
    fn reading(self) -> Reading {
        Reading::Metric(self)
    }
}
