//! Losses that want one score to beat another by a margin, and their smooth forms.

use super::classes::Classes;
use super::{Reduction, paired};
use crate::error::{ensure, err};
use crate::tensor::{pointwise, same_float, unify_all};
use crate::{Result, Shape, Tensor};

loss! {
    /// `1 - cos(a, b)` for a pair whose target is 1, and `max(cos(a, b) - margin, 0)` where it is -1.
    CosineEmbeddingLoss, cosine_embedding_loss(a, b, target),
    "`a` and `b` are `[batch, width]`, and `target` is `[batch]`. The batch axis is optional.",
    options {
        /// 0 by default.
        margin, get_margin: f64 = 0.0;
    }
    weights {}
}

impl CosineEmbeddingLoss {
    fn loss(&self, a: &Tensor, b: &Tensor, target: &Tensor) -> Result<Tensor> {
        const NAME: &str = "cosine_embedding_loss";
        ensure!(matches!(a.ndims(), 1 | 2), Shape, NAME => "expects [batch, width], but its input is {}", a.shape());
        paired(NAME, a, b, |a, b| {
            let squares = ((a.square()?.sum(-1)? + 1e-12)? * (b.square()?.sum(-1)? + 1e-12))?;
            let cosine = ((a * b)?.sum(-1)? / squares.sqrt())?;
            let losses = signs(NAME, target, &cosine)?
                .gt(0)?
                .where_cond(1.0 - &cosine, (&cosine - self.margin)?.relu())?;
            Reduction::named(NAME, &self.reduction)?.apply(losses)
        })
    }
}

loss! {
    /// `max(d(anchor, positive) - d(anchor, negative) + margin, 0)`, where `d` is the distance of order `p`.
    TripletMarginLoss, triplet_margin_loss(anchor, positive, negative), "All three are `[.., width]`.",
    options {
        /// 1 by default.
        margin, get_margin: f64 = 1.0;
        /// 2 by default.
        p, get_p: f64 = 2.0;
        /// What is added to each difference: `1e-6` by default.
        eps, get_eps: f64 = 1e-6;
        /// Whether the negative's distance is to the nearer of the anchor and the positive.
        swap, get_swap: bool = false;
    }
    weights {}
}

impl TripletMarginLoss {
    fn loss(&self, anchor: &Tensor, positive: &Tensor, negative: &Tensor) -> Result<Tensor> {
        const NAME: &str = "triplet_margin_loss";
        ensure!(self.margin > 0.0, Value, NAME => "needs a margin above 0, but got {}", self.margin);
        same_float(NAME, &[anchor, positive, negative])?;
        let distance = |a: &Tensor, b: &Tensor| {
            paired(NAME, a, &b.to_dtype(a.dtype())?, |a, b| {
                pointwise!(NAME, [a, b, self.eps] => |a, b, eps| (a - b)? + eps)?.vector_norm(self.p, -1)
            })
        };
        paired(NAME, anchor, positive, |anchor, positive| {
            let far = distance(anchor, negative)?;
            let far = if self.swap { far.minimum(distance(positive, negative))? } else { far };
            Reduction::named(NAME, &self.reduction)?
                .apply(((distance(anchor, positive)? - far)? + self.margin)?.relu()?)
        })
    }
}

loss! {
    /// `max(margin - target * (a - b), 0)`: a target of 1 wants `a` to be the higher, and -1 wants `b` to be.
    MarginRankingLoss, margin_ranking_loss(a, b, target), "All three have one shape.",
    options {
        /// 0 by default.
        margin, get_margin: f64 = 0.0;
    }
    weights {}
}

impl MarginRankingLoss {
    fn loss(&self, a: &Tensor, b: &Tensor, target: &Tensor) -> Result<Tensor> {
        const NAME: &str = "margin_ranking_loss";
        paired(NAME, a, b, |a, b| {
            let losses = pointwise!(NAME, [a, b, signs(NAME, target, a), self.margin] => |a, b, sign, margin| {
                (margin - (sign * (a - b))?)?.relu()
            })?;
            Reduction::named(NAME, &self.reduction)?.apply(losses)
        })
    }
}

loss! {
    /// The `distance` itself where the target is 1, and `max(margin - distance, 0)` where it is -1.
    HingeEmbeddingLoss, hinge_embedding_loss(distance, target), "Both have one shape.",
    options {
        /// 1 by default.
        margin, get_margin: f64 = 1.0;
    }
    weights {}
}

impl HingeEmbeddingLoss {
    fn loss(&self, distance: &Tensor, target: &Tensor) -> Result<Tensor> {
        const NAME: &str = "hinge_embedding_loss";
        distance.widened(NAME, |x| {
            let losses = pointwise!(NAME, [x, signs(NAME, target, x), self.margin] => |x, sign, margin| {
                sign.gt(0)?.where_cond(x, (margin - x)?.relu())
            })?;
            Reduction::named(NAME, &self.reduction)?.apply(losses)
        })
    }
}

loss! {
    /// `log(1 + exp(-target * input))`, for targets of 1 and -1.
    SoftMarginLoss, soft_margin_loss(input, target), "Both have one shape.",
    options {}
    weights {}
}

impl SoftMarginLoss {
    fn loss(&self, input: &Tensor, target: &Tensor) -> Result<Tensor> {
        const NAME: &str = "soft_margin_loss";
        input.widened(NAME, |x| {
            Reduction::named(NAME, &self.reduction)?.apply((-(x * signs(NAME, target, x))?.log_sigmoid()?)?)
        })
    }
}

loss! {
    /// The sum over the wrong classes of `max(margin - scores[label] + scores[class], 0)^p`, over the number of classes.
    MultiMarginLoss, multi_margin_loss(scores, labels),
    "`scores` is `[batch, classes]`, and `labels` is `[batch]` of `i64`. The batch axis is optional.",
    options {
        /// 1, as by default, or 2.
        p, get_p: usize = 1;
        /// 1 by default.
        margin, get_margin: f64 = 1.0;
    }
    weights {
        /// A factor for the samples of each class.
        weight, get_weight;
    }
}

impl MultiMarginLoss {
    fn loss(&self, scores: &Tensor, labels: &Tensor) -> Result<Tensor> {
        const NAME: &str = "multi_margin_loss";
        ensure!(matches!(self.p, 1 | 2), Value, NAME => "needs a p of 1 or 2, but got {}", self.p);
        let classes = classes_of(NAME, scores)?;
        scores.label_shape(NAME, labels)?;
        labels.expect_range(NAME, "label", classes)?;
        scores.widened(NAME, |x| {
            let label = labels.unsqueeze(-1)?;
            let inputs = [x.gather(-1, &label)?, label.eq(x.new_arange(classes))?];
            let shortfalls = pointwise!(NAME, [x, &inputs[0], &inputs[1], self.margin] => |x, own, is_own, margin| {
                is_own.where_cond(0, ((margin - own)? + x)?.relu())
            })?;
            let losses = if self.p == 2 { shortfalls.square()? } else { shortfalls }.mean(-1)?;
            let weight = Classes::of(NAME, x, &self.weight)?.weight;
            let losses = weight.iter().try_fold(losses, |losses, weight| losses * weight.index_select(0, labels))?;
            Reduction::named(NAME, &self.reduction)?.apply(losses)
        })
    }
}

loss! {
    /// The sum over each right class and each wrong one of `max(1 - scores[right] + scores[wrong], 0)`, over the number of
    /// classes.
    MultiLabelMarginLoss, multilabel_margin_loss(scores, labels),
    "Both are `[batch, classes]`. Each row of `labels` lists its `i64` classes, and ends at its first -1. The batch axis is optional.",
    options {}
    weights {}
}

impl MultiLabelMarginLoss {
    fn loss(&self, scores: &Tensor, labels: &Tensor) -> Result<Tensor> {
        const NAME: &str = "multilabel_margin_loss";
        let classes = classes_of(NAME, scores)?;
        labels.expect_indices(NAME, "labels")?;
        expect_shape(NAME, labels, &scores.shape())?;
        let is_listed = labels.eq(-1)?.cumsum(-1)?.eq(0)?;
        let listed = is_listed.where_cond(labels, 0)?;
        listed.expect_range(NAME, "label", classes)?;
        let is_wrong =
            labels.zeros_like()?.scatter_add(-1, &listed, is_listed.to_dtype(labels.dtype()))?.eq(0)?;
        scores.widened(NAME, |x| {
            let inputs = [x.gather(-1, &listed)?.unsqueeze(-1)?, is_listed.unsqueeze(-1)?, is_wrong.unsqueeze(-2)?];
            let shortfalls = pointwise!(NAME, [x.unsqueeze(-2), &inputs[0], &inputs[1], &inputs[2]] => |x, own, is_listed, is_wrong| {
                is_listed.logical_and(is_wrong)?.where_cond(((1.0 - own)? + x)?.relu(), 0)
            })?;
            Reduction::named(NAME, &self.reduction)?.apply(shortfalls.sum(-2)?.mean(-1)?)
        })
    }
}

loss! {
    /// The mean over the classes of the binary cross-entropy of each logit.
    MultiLabelSoftMarginLoss, multilabel_soft_margin_loss(logits, targets),
    "Both are `[batch, classes]`, and the targets are from 0 to 1. The batch axis is optional.",
    options {}
    weights {
        /// A factor for each class.
        weight, get_weight;
    }
}

impl MultiLabelSoftMarginLoss {
    fn loss(&self, logits: &Tensor, targets: &Tensor) -> Result<Tensor> {
        const NAME: &str = "multilabel_soft_margin_loss";
        classes_of(NAME, logits)?;
        let targets =
            if targets.dtype().is_float() { targets.clone() } else { targets.to_dtype(logits.dtype())? };
        paired(NAME, logits, &targets, |x, y| {
            let losses = super::BceWithLogitsLoss::new().reduction("none").loss(x, y)?;
            let losses = Classes::of(NAME, x, &self.weight)?
                .weight
                .iter()
                .try_fold(losses, |losses, weight| losses * weight)?;
            y.expect_binary(NAME, &losses)?;
            Reduction::named(NAME, &self.reduction)?.apply(losses.mean(-1)?)
        })
    }
}

fn classes_of(name: &'static str, scores: &Tensor) -> Result<crate::Dim> {
    ensure!(matches!(scores.ndims(), 1 | 2), Shape, name => "expects [batch, classes], but its input is {}", scores.shape());
    scores.dim(-1)
}

fn expect_shape(name: &'static str, target: &Tensor, shape: &Shape) -> Result<()> {
    unify_all(
        &target.shape(),
        shape,
        || err!(Shape, name => "expects a target of {shape}, but got {}", target.shape()),
    )
    .map(drop)
}

/// `target` in the type of `like`, if it has that shape and holds only 1 and -1. A 0 would quietly teach nothing.
fn signs(name: &'static str, target: &Tensor, like: &Tensor) -> Result<Tensor> {
    expect_shape(name, target, &like.shape())?;
    let signs = target.to_dtype(like.dtype())?;
    let is_valid = signs.is_symbolic()
        || pointwise!(name, [signs.detach()] => |x| x.abs()? - 1)?.eq(0)?.all(..)?.item()?;
    ensure!(is_valid, Value, name => "expects targets of 1 and -1; `(labels * 2)? - 1` makes them of 1 and 0");
    Ok(signs)
}
