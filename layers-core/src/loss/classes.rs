//! Losses for choosing one of several classes.

use super::Reduction;
use crate::error::{ensure, err};
use crate::tensor::{Scale, advice, same_float, unify_all};
use crate::{Buffer, DType, Result, Tensor};

loss! {
    /// The cross-entropy, `-log_softmax(logits)[label]`. A label of -100 is left out.
    CrossEntropyLoss, cross_entropy(logits, labels),
    "`logits` is `[batch, classes, ..]`, and `labels` is `[batch, ..]` of `i64` in `0..classes`, or else \
     probabilities of the logits' shape. With no further axes, the batch axis is optional.",
    options {
        /// The label that is left out of the loss and its mean: -100 by default.
        ignore_index, get_ignore_index: i64 = -100;
        /// The share of each target that is spread over all classes, from 0, as by default, to 1.
        label_smoothing, get_label_smoothing: f64 = 0.0;
    }
    weights {
        /// A weight for each class. The mean then divides by the sum of the labels' weights.
        weight, get_weight;
    }
}

impl CrossEntropyLoss {
    fn loss(&self, logits: &Tensor, labels: &Tensor) -> Result<Tensor> {
        const NAME: &str = "cross_entropy";
        let (reduction, smoothing) = (Reduction::named(NAME, &self.reduction)?, self.label_smoothing);
        ensure!((0.0..=1.0).contains(&smoothing), Value, NAME => "needs a label_smoothing from 0 to 1, but got {smoothing}");
        let (dtype, classes) = (same_float(NAME, &[logits])?, Classes::of(NAME, logits, &self.weight)?);
        logits.expect_scale(NAME, "input", Scale::ClassLogits)?;
        // Where the loss has two terms, halves are widened first, so that their gradient is rounded once.
        let logits = &logits.to_dtype(if smoothing == 0.0 { dtype } else { dtype.for_sums() })?;
        let log_p = || logits.to_dtype(dtype.for_sums())?.log_softmax(classes.axis);
        let smoothed = |plain: Tensor, log_p: &dyn Fn() -> Result<Tensor>| {
            if smoothing == 0.0 {
                return Ok(plain);
            }
            let uniform = (classes.weighted_sum(log_p()?)? / logits.dim(classes.axis)?)?;
            (plain * (1.0 - smoothing))? - (uniform * smoothing)?
        };
        if labels.dtype().is_float() && labels.ndims() == logits.ndims() {
            let misfit = || {
                err!(Shape, NAME => "expects probabilities of its logits' shape {}, but got {}", logits.shape(), labels.shape())
                    .advising(advice::for_labels(&logits.shape(), labels))
            };
            unify_all(&logits.shape(), &labels.shape(), misfit)?;
            logits.expect_classes_second(NAME, labels)?;
            labels.expect_scale(NAME, "target", Scale::Probabilities)?;
            // A contrastive loss has as many classes as samples, and its last batch may have one.
            ensure!(!logits.dim(classes.axis)?.is(1) || logits.dim(0)?.is(1), Shape, NAME =>
                "has one class in {}, so it is always 0; for one logit a sample, use `binary_cross_entropy_with_logits`", logits.shape());
            let log_p = log_p()?;
            let plain = (-classes.weighted_sum((&log_p * labels.to_dtype(log_p.dtype())?)?)?)?;
            return reduction.apply(smoothed(plain, &|| Ok(log_p.clone()))?)?.to_dtype(dtype);
        }
        let labels = Labels::of(NAME, logits, labels, self.ignore_index, &classes)?;
        let plain = labels.weighted(logits.cross_entropy(&labels.kept)?)?;
        labels.reduce(smoothed(plain, &log_p)?, reduction)?.to_dtype(dtype)
    }
}

loss! {
    /// The negative log-likelihood, `-log_probabilities[label]`. A label of -100 is left out.
    #[doc(alias = "NLLLoss")]
    NllLoss, nll_loss(log_probabilities, labels),
    "`log_probabilities` is `[batch, classes, ..]`, and `labels` is `[batch, ..]` of `i64` in `0..classes`. \
     With no further axes, the batch axis is optional.",
    options {
        /// The label that is left out of the loss and its mean: -100 by default.
        ignore_index, get_ignore_index: i64 = -100;
    }
    weights {
        /// A weight for each class. The mean then divides by the sum of the labels' weights.
        weight, get_weight;
    }
}

impl NllLoss {
    fn loss(&self, log_probabilities: &Tensor, labels: &Tensor) -> Result<Tensor> {
        const NAME: &str = "nll_loss";
        let reduction = Reduction::named(NAME, &self.reduction)?;
        let (x, dtype) = (log_probabilities, same_float(NAME, &[log_probabilities])?);
        let classes = Classes::of(NAME, x, &self.weight)?;
        let labels = Labels::of(NAME, x, labels, self.ignore_index, &classes)?;
        // Without a reduction, it is a usual way to pick each label's element of anything.
        if reduction != Reduction::None {
            x.expect_scale(NAME, "input", Scale::LogProbabilitiesAlong(classes.axis.cast_unsigned()))?;
        }
        let picked = x.gather(classes.axis, &labels.kept.unsqueeze(classes.axis)?)?.squeeze(classes.axis)?;
        labels.reduce(labels.weighted((-picked.to_dtype(dtype.for_sums())?)?)?, reduction)?.to_dtype(dtype)
    }
}

/// Where an input's classes are, and their weights.
pub(super) struct Classes {
    axis: isize,
    pub(super) weight: Option<Tensor>,
}

impl Classes {
    pub(super) fn of(name: &'static str, x: &Tensor, weight: &Option<Buffer>) -> Result<Self> {
        ensure!(x.ndims() > 0, Shape, name => "expects [batch, classes, ..], but its input is []");
        let axis = isize::from(x.ndims() > 1);
        let Some(weight) = weight else { return Ok(Self { axis, weight: None }) };
        let count = x.dim(axis)?;
        let misfit = || err!(Shape, name => "expects a weight for each of {count} classes, but its weight is {}", weight.shape());
        unify_all(&weight.shape(), &[count], misfit)?;
        Ok(Self { axis, weight: Some(weight.tensor()?.to_dtype(x.dtype().for_sums())?) })
    }

    fn weighted_sum(&self, terms: Tensor) -> Result<Tensor> {
        match &self.weight {
            Some(weight) => (weight.per_channel(terms.ndims())? * terms)?.sum(self.axis),
            None => terms.sum(self.axis),
        }
    }
}

struct Labels {
    name: &'static str,
    given: Tensor,
    /// With class 0 in place of the ignored ones.
    kept: Tensor,
    /// `None` if it is known that no label is ignored.
    ignored: Option<Tensor>,
    /// The weight of each label's class.
    weight: Option<Tensor>,
}

impl Labels {
    fn of(
        name: &'static str,
        x: &Tensor,
        labels: &Tensor,
        ignore_index: i64,
        classes: &Classes,
    ) -> Result<Self> {
        let given = labels;
        let labels = &if labels.dtype() == DType::U8 { labels.to_dtype(DType::I64)? } else { labels.clone() };
        x.label_shape(name, labels)?;
        let labels = &if x.is_unassembled() { labels.clone() } else { labels.presumed_samples() };
        let may_ignore = labels.is_symbolic() || labels.to_vec::<i64>()?.contains(&ignore_index);
        if !labels.is_symbolic() {
            given.note_labels((may_ignore && ignore_index != -100).then_some(ignore_index));
        }
        let ignored = may_ignore.then(|| labels.eq(ignore_index)).transpose()?;
        let kept = ignored.as_ref().map_or_else(|| Ok(labels.clone()), |mask| labels.masked_fill(mask, 0))?;
        let advice = || {
            format!(
                "count the classes from 0, with an output for each; a label of {ignore_index} is left out"
            )
        };
        kept.expect_range(name, "label", x.dim(classes.axis)?).map_err(|error| error.advising(advice()))?;
        let weight = classes.weight.as_ref().map(|weight| weight.index_select(0, &kept)).transpose()?;
        Ok(Self { name, given: labels.clone(), kept, ignored, weight })
    }

    fn weighted(&self, losses: Tensor) -> Result<Tensor> {
        self.weight.iter().try_fold(losses, |losses, weight| losses * weight)
    }

    fn reduce(&self, losses: Tensor, reduction: Reduction) -> Result<Tensor> {
        let counted = |x: Tensor| self.ignored.iter().try_fold(x, |x, mask| x.masked_fill(mask, 0));
        let weights = || counted(self.weighted(losses.ones_like()?)?);
        if reduction != Reduction::None {
            self.given.expect_no_padding(self.name, weights)?;
        }
        if reduction != Reduction::Mean || (self.ignored.is_none() && self.weight.is_none()) {
            return reduction.apply(counted(losses)?);
        }
        let total = weights()?.sum(..)?;
        counted(losses)?.sum(..)? / total
    }
}
