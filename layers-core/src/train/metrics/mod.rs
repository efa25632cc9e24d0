//! Scores of predictions, with scikit-learn's numbers.
//!
//! Each function scores one batch. Given to [`Scores::metric`](super::Scores::metric) or added to a [`Metric`], the batches
//! give the score of all their samples together, which for F1 or AUROC is not the mean of their own. As in `cross_entropy`,
//! the label -100 is left out.

mod confusion;
mod labels;
mod means;
pub(super) mod metric;
mod ranking;

pub use confusion::{ConfusionMatrix, f1_score, iou, precision, recall};
pub use means::{accuracy, perplexity, top_k_accuracy};
pub use metric::Metric;
pub use ranking::auroc;
