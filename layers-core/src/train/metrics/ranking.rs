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
/// `[batch, classes, ..]`.
#[located]
#[doc(alias = "roc_auc_score")]
pub fn auroc(scores: &Tensor, labels: &Tensor) -> Result<Metric> {
    const NAME: &str = "auroc";
    let x = scores.detach().to_device(Device::Cpu)?.to_dtype(DType::F64)?;
    ensure!(!x.isnan()?.any(..)?.item::<bool>()?, Value, NAME => "got a score that is NaN");
    let (columns, (labels, _)) = if advice::is_but_for_ones(&x.shape(), &labels.shape()) {
        (x.reshape([1.into(), x.numel()])?, labels::beside(NAME, &x.shape(), labels, 2.into())?)
    } else {
        let labels = labels::for_logits(NAME, &x, labels)?;
        let are_shares = x.ge(0)?.all(1)?.logical_and(&(x.sum(1)? - 1)?.abs()?.lt(1e-2)?)?.all(..)?.item()?;
        let columns = if are_shares { x.log() } else { x.log_softmax(1) }?.transpose(0, 1)?.flatten(1, -1)?;
        (if columns.dim(0)? == 2 { columns.narrow(0, 1, 1)? } else { columns }, labels)
    };
    let (labels, is_binary) = (labels.to_vec::<i64>()?, columns.dim(0)? == 1);
    let class = |(class, column): (i64, Tensor)| {
        let counted = column.to_vec::<f64>()?.into_iter().zip(&labels).filter(|it| *it.1 >= 0);
        Ok(counted.map(|(score, &label)| (score, label == class)).collect())
    };
    let samples = (i64::from(is_binary)..).zip(columns.unbind(0)?).map(class).collect::<Result<_>>()?;
    Ok(Metric(Kind::Ranking(Ranking { samples })))
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Ranking {
    /// For each class, each sample's score and whether it is of that class.
    samples: Vec<Vec<(f64, bool)>>,
}

impl Ranking {
    pub(super) fn is_like(&self, other: &Self) -> bool {
        self.samples.len() == other.samples.len()
    }

    pub(super) fn add(&mut self, other: &Self) {
        self.samples.iter_mut().zip(&other.samples).for_each(|(own, more)| own.extend(more));
    }

    pub(super) fn area(&self) -> f64 {
        let of_class = |samples: &Vec<(f64, bool)>| {
            let (mut sorted, [mut wins, mut members, mut others]) = (samples.clone(), [0.0; 3]);
            sorted.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
            for tied in sorted.chunk_by(|a, b| a.0 == b.0) {
                let inside = tied.iter().filter(|it| it.1).count() as f64;
                let outside = tied.len() as f64 - inside;
                (wins, members, others) =
                    (wins + inside * (others + outside / 2.0), members + inside, others + outside);
            }
            wins / (members * others)
        };
        let areas: Vec<f64> = self.samples.iter().map(of_class).filter(|it| !it.is_nan()).collect();
        areas.iter().sum::<f64>() / areas.len() as f64
    }
}
