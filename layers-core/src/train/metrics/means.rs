//! The metrics that are a formula of sums over the samples, and so plain tensors.

use super::labels;
use crate::device::DType;
use crate::error::{Result, ensure};
use crate::loss::cross_entropy;
use crate::tensor::{Scale, Tensor, advice};

/// The share of samples whose largest logit is that of their label. It is NaN if one of their logits is.
///
/// # Shapes
/// `logits` is `[batch, classes, ..]` with at least two classes, and `labels` is `[batch, ..]` of `i64`. In place of
/// logits it also takes each label's predicted class, as `i64` or `bool`. Each label counts by itself, also where a
/// sample has several.
#[located]
pub fn accuracy(logits: &Tensor, labels: &Tensor) -> Result<Tensor> {
    if !logits.dtype().is_float() && advice::is_but_for_ones(&logits.shape(), &labels.shape()) {
        let classes = if logits.dtype() == DType::Bool { 2 } else { labels::MOST_CLASSES };
        logits.expect_scale("accuracy", "predictions", Scale::Classes)?;
        let (labels, counted) = labels::beside("accuracy", &logits.shape(), labels, classes.into())?;
        return share(&logits.reshape(labels.shape())?.eq(labels)?, &counted);
    }
    let (labels, counted) = labels::for_logits("accuracy", logits, labels)?;
    let best = logits.argmax(1)?;
    share(&unless_nan(&best.eq(labels)?, logits, &best, &counted)?, &counted)
}

/// The share of samples whose label is among their `k` largest logits. Of equal ones, the last class is ahead, as in
/// scikit-learn, so that constant scores do not find a positive in column 0. It has the shapes of [`accuracy`].
#[located]
pub fn top_k_accuracy(logits: &Tensor, labels: &Tensor, k: usize) -> Result<Tensor> {
    const NAME: &str = "top_k_accuracy";
    let (labels, counted) = labels::for_logits(NAME, logits, labels)?;
    ensure!(k > 0, Value, NAME => "needs a k of at least 1");
    let (_, from_the_end) = logits.detach().flip(1)?.topk(logits.dim(1)?.min(k), 1)?;
    let best = ((-from_the_end)? + (logits.dim(1)? - 1))?;
    let hits = best.eq(labels.unsqueeze(1))?.any(1)?;
    share(&unless_nan(&hits, logits, &best.select(1, 0)?, &counted)?, &counted)
}

/// `exp` of the mean [`cross_entropy`] over all tokens, which has the same shapes.
#[located]
pub fn perplexity(logits: &Tensor, labels: &Tensor) -> Result<Tensor> {
    labels::require_counted("perplexity", labels)?;
    cross_entropy(&logits.detach().to_dtype(logits.dtype().for_sums())?, labels)?.exp()
}

/// `hits` as floats, with NaN for a sample whose logits have no order.
fn unless_nan(hits: &Tensor, logits: &Tensor, best: &Tensor, counted: &Tensor) -> Result<Tensor> {
    hits.to_dtype(DType::F32)?.masked_fill(&labels::unordered(logits, best, counted)?, f64::NAN)
}

fn share(hits: &Tensor, counted: &Tensor) -> Result<Tensor> {
    let count = |mask: &Tensor| mask.to_dtype(DType::F32)?.sum(..);
    count(hits)? / count(counted)?.clamp_min(1)?
}
