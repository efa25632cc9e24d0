//! The area under the ROC curve, which takes every sample's score.

use serde::{Deserialize, Serialize};

use super::metric::Kind;
use super::{Metric, labels};
use crate::device::{DType, Device};
use crate::error::{Result, ensure};
use crate::tensor::{Tensor, advice};

/// The chance that a sample of a class has a higher score for it than one of another class, where a tie counts half. With
/// more than two classes, it is the mean over those that occur, each against the rest. It is NaN for labels of one class.
///
/// Every score is kept, so the memory grows with the data.
///
/// # Shapes
/// `labels` is `[batch, ..]`. `scores` is one number for each label of 0 or 1, or else logits or probabilities of
/// `[batch, classes, ..]`. Where both are `[batch, classes]`, each column is scored by itself. With four
/// axes or more, that is ambiguous and refused.
#[located]
#[doc(alias = "roc_auc_score")]
pub fn auroc(scores: &Tensor, labels: &Tensor) -> Result<Metric> {
    const NAME: &str = "auroc";
    let x = scores.detach().to_device(Device::Cpu)?.to_dtype(DType::F64)?;
    ensure!(!x.isnan()?.any(..)?.item::<bool>()?, Value, NAME => "got a score that is NaN");
    let are_rivals = !advice::is_but_for_ones(&x.shape(), &labels.shape());
    ensure!(are_rivals || !labels::has_channels(&x), Value, NAME =>
        "cannot tell whether axis 1 of {} has classes; make both tensors [rows, classes], or `flatten` them", x.shape());
    let (labels, _) = match are_rivals {
        true => labels::for_logits(NAME, &x, labels)?,
        false => labels::beside(NAME, &x.shape(), labels, 2.into())?,
    };
    let by_class = |it: &Tensor| match are_rivals || x.ndims() == 2 {
        true => it.transpose(0, 1)?.flatten(1, -1)?.unbind(0),
        false => Ok(vec![it.flatten(0, -1)?]),
    };
    let own_labels = if are_rivals { Vec::new() } else { by_class(&labels.reshape(x.shape())?)? };
    let class = |(class, column): (usize, Tensor)| {
        let (labels, wanted) = own_labels.get(class).map_or((&labels, class as i64), |own| (own, 1));
        let counted = column.to_vec::<f64>()?.into_iter().zip(labels.to_vec::<i64>()?).filter(|it| it.1 >= 0);
        Ok(counted.map(|(score, label)| (score, label == wanted)).collect())
    };
    let samples = by_class(&x)?.into_iter().enumerate().map(class).collect::<Result<_>>()?;
    Ok(Metric(Kind::Ranking(Ranking { samples, are_rivals })))
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Ranking {
    /// For each class, each sample's score and whether it is of that class.
    samples: Vec<Vec<(f64, bool)>>,
    /// Whether a sample is of just one class, so that its scores are logits or probabilities.
    are_rivals: bool,
}

impl Ranking {
    pub(super) fn is_like(&self, other: &Self) -> bool {
        (self.samples.len(), self.are_rivals) == (other.samples.len(), other.are_rivals)
    }

    pub(super) fn add(&mut self, other: &Self) {
        self.samples.iter_mut().zip(&other.samples).for_each(|(own, more)| own.extend(more));
    }

    /// The samples, with logits made comparable. Only all rows together tell those from probabilities.
    fn normalised(&self) -> Vec<Vec<(f64, bool)>> {
        let mut samples = self.samples.clone();
        let rows = 0..samples.first().map_or(0, Vec::len);
        let row = |at: usize| self.samples.iter().filter_map(move |class| Some(class.get(at)?.0));
        let is_shares = |at| row(at).all(|it| it >= 0.0) && (row(at).sum::<f64>() - 1.0).abs() < 1e-2;
        if !self.are_rivals || rows.clone().all(is_shares) {
            return samples;
        }
        for at in rows {
            let (best, top) = row(at).enumerate().max_by(|a, b| a.1.total_cmp(&b.1)).unwrap_or_default();
            // Without the largest term, so that confident samples do not round to a tie.
            let rest: f64 = row(at).enumerate().filter(|it| it.0 != best).map(|it| (it.1 - top).exp()).sum();
            for (score, _) in samples.iter_mut().filter_map(|class| class.get_mut(at)) {
                *score = (*score - top) - rest.ln_1p();
            }
        }
        samples
    }

    pub(super) fn area(&self) -> f64 {
        let of_class = |mut sorted: Vec<(f64, bool)>| {
            let [mut wins, mut members, mut others] = [0.0; 3];
            sorted.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
            for tied in sorted.chunk_by(|a, b| a.0 == b.0) {
                let inside = tied.iter().filter(|it| it.1).count() as f64;
                let outside = tied.len() as f64 - inside;
                (wins, members, others) =
                    (wins + inside * (others + outside / 2.0), members + inside, others + outside);
            }
            wins / (members * others)
        };
        // Of two rivals, the second is the one that is looked for.
        let classes =
            self.normalised().into_iter().skip(usize::from(self.are_rivals && self.samples.len() == 2));
        let areas: Vec<f64> = classes.map(of_class).filter(|it| !it.is_nan()).collect();
        areas.iter().sum::<f64>() / areas.len() as f64
    }
}
