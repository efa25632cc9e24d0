//! The counts of each label with each prediction, and the scores that follow from them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::metric::Kind;
use super::{Metric, labels};
use crate::device::DType;
use crate::error::{Result, ensure};
use crate::shape::Dim;
use crate::tensor::{Scale, Tensor, advice, one_of};

/// How often each class was taken for each other. The default has seen nothing.
///
/// ```
/// # use layers_core::prelude::*;
/// let (predicted, labels) = (Tensor::from_vec(vec![1_i64, 1, 0], [3])?, Tensor::from_vec(vec![1_i64, 0, 0], [3])?);
/// let mut matrix = ConfusionMatrix::default();
/// matrix.add(&ConfusionMatrix::new(&predicted, &labels)?);
/// assert_eq!(matrix.counts()?.to_vec::<i64>()?, [1, 1, 0, 1]);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[doc(alias = "confusion_matrix")]
pub struct ConfusionMatrix {
    classes: usize,
    /// By the label, and then the prediction.
    counts: BTreeMap<(usize, usize), u64>,
}

#[located]
impl ConfusionMatrix {
    /// That of one batch.
    ///
    /// # Shapes
    /// `labels` is `[batch, ..]`. `predictions` is logits of `[batch, classes, ..]`, or else each label's predicted class, as
    /// `i64` or `bool`.
    pub fn new(predictions: &Tensor, labels: &Tensor) -> Result<Self> {
        Self::of("confusion_matrix", predictions, labels)
    }

    /// Takes in the counts of another batch.
    pub fn add(&mut self, other: &Self) {
        self.classes = self.classes.max(other.classes);
        other.counts.iter().for_each(|(&pair, &count)| self.count(pair, count));
    }

    /// `[classes, classes]` of `i64`, with a row for each label and a column for each prediction.
    pub fn counts(&self) -> Result<Tensor> {
        let zeros = Tensor::filled([self.classes; 2].into(), 0.0, DType::I64)?.flatten(0, 1)?;
        let listed = |values: Vec<i64>| Tensor::from_vec(values, [self.counts.len()]);
        let (places, counts) = self
            .counts
            .iter()
            .map(|((row, column), &count)| ((row * self.classes + column) as i64, count as i64))
            .unzip();
        zeros.scatter(0, &listed(places)?, listed(counts))?.reshape([self.classes; 2])
    }

    fn count(&mut self, pair: (usize, usize), count: u64) {
        let total = self.counts.entry(pair).or_default();
        *total = total.saturating_add(count);
    }

    fn of(name: &'static str, predictions: &Tensor, labels: &Tensor) -> Result<Self> {
        let (shape, dtype) = (predictions.shape(), predictions.dtype());
        let (predicted, (labels, _), classes) = if dtype.is_float() {
            ensure!(!advice::is_but_for_ones(&shape, &labels.shape()), Shape, name =>
                "got one float for each label, which may be a logit or a probability; give the predicted class, as `logits.gt(0)?` or `probabilities.gt(0.5)?`");
            let labels = labels::for_logits(name, predictions, labels)?;
            let best = predictions.argmax(1)?;
            ensure!(!labels::unordered(predictions, &best, &labels.1)?.any(..)?.item()?, Value, name =>
                "got logits with NaN, which predict no class; the model's `find_nan` tells where that came from");
            (best, labels, shape[1].size()?)
        } else {
            predictions.expect_scale(name, "predictions", Scale::Classes)?;
            let predicted = predictions.to_dtype(DType::I64)?;
            let (least, most) = if dtype == DType::Bool { (2, 2) } else { (0, labels::MOST_CLASSES) };
            predicted.expect_range(name, "prediction", Dim::from(most))?;
            (predicted, labels::beside(name, &shape, labels, most.into())?, least)
        };
        let pairs =
            labels.to_vec::<i64>()?.into_iter().zip(predicted.to_vec::<i64>()?).filter(|pair| pair.0 >= 0);
        let pairs: Vec<_> = pairs.map(|(label, predicted)| (label as usize, predicted as usize)).collect();
        let mut matrix = Self {
            classes: pairs.iter().fold(classes, |most, it| most.max(it.0.max(it.1) + 1)),
            ..Self::default()
        };
        // An image's pixels come in long runs.
        pairs.chunk_by(|a, b| a == b).for_each(|run| matrix.count(run[0], run.len() as u64));
        Ok(matrix)
    }
}

macro_rules! scores {
    ($($(#[$doc:meta])* $name:ident $score:ident;)*) => {$(
        $(#[$doc])*
        ///
        /// `average` is `"binary"` for class 1 of two, `"macro"` for the mean over the classes that occur, `"weighted"` for that
        /// mean by their numbers of labels, or `"micro"` for the score of their summed counts. 0 over 0 counts as 0. The
        /// tensors are those of [`ConfusionMatrix::new`].
        #[located]
        pub fn $name(predictions: &Tensor, labels: &Tensor, average: &str) -> Result<Metric> {
            ClassScore::of(stringify!($name), Score::$score, predictions, labels, average)
        }
    )*};
}

scores! {
    /// The share of a class's predictions that are right.
    #[doc(alias = "precision_score")]
    precision Precision;
    /// The share of a class's labels that are found.
    #[doc(alias = "recall_score")]
    recall Recall;
    /// The harmonic mean of [`precision`] and [`recall`], which is also the Dice coefficient.
    f1_score F1;
    /// Intersection over union: what is both predicted and labelled as a class, over what is either.
    #[doc(alias("jaccard_score", "mean_iou"))]
    iou Iou;
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Score {
    Precision,
    Recall,
    F1,
    Iou,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Average {
    Binary,
    Macro,
    Weighted,
    Micro,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct ClassScore {
    score: Score,
    average: Average,
    pub(super) matrix: ConfusionMatrix,
}

impl ClassScore {
    fn of(
        name: &'static str,
        score: Score,
        predictions: &Tensor,
        labels: &Tensor,
        average: &str,
    ) -> Result<Metric> {
        let averages = [
            ("binary", Average::Binary),
            ("macro", Average::Macro),
            ("weighted", Average::Weighted),
            ("micro", Average::Micro),
        ];
        let average = one_of(name, "average", average, &averages)?;
        let is_table =
            !predictions.dtype().is_float() && predictions.ndims() == 2 && predictions.dim(1)? != 1;
        let are_masks = predictions.dtype() == DType::Bool && labels::has_channels(predictions);
        ensure!(!(is_table || are_masks) || average == Average::Binary, Value, name =>
            "cannot tell whether each element of {} is a sample, or axis 1 has classes; `flatten` both tensors, or use \"binary\" on each column or channel", predictions.shape());
        let matrix = ConfusionMatrix::of(name, predictions, labels)?;
        ensure!(average != Average::Binary || matrix.classes <= 2, Value, name =>
            "is \"binary\" for the classes 0 and 1, but there are {}; use \"macro\"", matrix.classes);
        Ok(Metric(Kind::Classes(Self { score, average, matrix })))
    }

    pub(super) fn is_like(&self, other: &Self) -> bool {
        (self.score, self.average) == (other.score, other.average)
    }

    pub(super) fn value(&self) -> f64 {
        // For each class: how often it was found, labelled and predicted.
        let mut classes = BTreeMap::<usize, [f64; 3]>::new();
        for (&(label, predicted), &count) in &self.matrix.counts {
            let parts = [(label, f64::from(label == predicted)), (label, 1.0), (predicted, 1.0)];
            for (at, (class, share)) in parts.into_iter().enumerate() {
                classes.entry(class).or_default()[at] += share * count as f64;
            }
        }
        let score = |&[found, labelled, predicted]: &[f64; 3]| match self.score {
            _ if found == 0.0 => 0.0,
            Score::Precision => found / predicted,
            Score::Recall => found / labelled,
            Score::F1 => 2.0 * found / (labelled + predicted),
            Score::Iou => found / (labelled + predicted - found),
        };
        let total = [0, 1, 2].map(|at| classes.values().map(|it| it[at]).sum());
        match self.average {
            _ if classes.is_empty() => f64::NAN,
            Average::Binary => classes.get(&1).map_or(0.0, score),
            Average::Macro => classes.values().map(score).sum::<f64>() / classes.len() as f64,
            Average::Weighted => classes.values().map(|it| score(it) * it[1]).sum::<f64>() / total[1],
            Average::Micro => score(&total),
        }
    }
}
