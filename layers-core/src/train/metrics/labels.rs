//! Checking the labels that a metric is given.

use crate::device::DType;
use crate::error::{Result, bail, ensure, err};
use crate::shape::{Dim, Shape};
use crate::tensor::{Tensor, advice};

/// Classes that are given as numbers are below this.
pub(super) const MOST_CLASSES: usize = 1 << 31;

/// `labels` as `i64`, if they suit `logits` of `[batch, classes, ..]`, and the mask of those that count.
pub(super) fn for_logits(name: &'static str, logits: &Tensor, labels: &Tensor) -> Result<(Tensor, Tensor)> {
    let classes = if logits.ndims() > 1 { logits.dim(1)? } else { 1.into() };
    ensure!(classes.get_static() != Some(1), Shape, name =>
        "expects a logit for each of two or more classes, but its logits are {}; for one logit a sample, give \
         `accuracy` the predicted classes, `logits.gt(0)?`", logits.shape());
    let (expected, given, dtype) = (logits.shape().spliced(1..2, []), labels.shape(), labels.dtype());
    if expected != given {
        let misfit = err!(Shape, name => "expects labels of {expected} for logits of {}, but they are {given}", logits.shape());
        return Err(misfit.advising(advice::for_labels(&logits.shape(), labels)));
    }
    logits.expect_classes_second(name, labels)?;
    ensure!(matches!(dtype, DType::I64 | DType::U8), DType, name => "expects i64 labels, but they are {dtype}; {}", advice::convert("them", DType::I64));
    require_counted(name, labels)?;
    within(name, &labels.to_dtype(DType::I64)?, classes)
}

/// The same for labels that have one prediction each, of `shape`. Any dtype will do that holds whole numbers.
pub(super) fn beside(
    name: &'static str,
    shape: &Shape,
    labels: &Tensor,
    classes: Dim,
) -> Result<(Tensor, Tensor)> {
    ensure!(advice::is_but_for_ones(shape, &labels.shape()), Shape, name =>
        "expects a label for each prediction of {shape}, but they are {}", labels.shape());
    let whole = labels.to_dtype(DType::I64)?;
    ensure!(!labels.dtype().is_float() || labels.eq(&whole)?.all(..)?.item()?, Value, name =>
        "expects labels that are whole numbers; `labels.gt(0.5)?` makes them of soft ones");
    require_counted(name, labels)?;
    within(name, &whole, classes)
}

/// Whether `x` may be images with a mask for each of several classes.
pub(super) fn has_channels(x: &Tensor) -> bool {
    x.ndims() >= 4 && [1, x.ndims() - 1].iter().all(|&axis| !x.shape()[axis].is(1))
}

fn within(name: &'static str, labels: &Tensor, classes: Dim) -> Result<(Tensor, Tensor)> {
    let labels = labels.presumed_samples();
    let counted = labels.ne(-100)?;
    counted.where_cond(&labels, 0)?.expect_range(name, "label", classes).map_err(|error| {
        error.advising("give a label that is to be left out the value -100, as with `masked_fill`".to_owned())
    })?;
    labels.expect_no_padding(name, || Ok(counted.clone()))?;
    Ok((labels, counted))
}

/// Refuses `labels` with a class that the loss leaves out.
pub(super) fn require_counted(name: &'static str, labels: &Tensor) -> Result<()> {
    if let Some(class) = labels.ignored_class() {
        bail!(Value, name =>
            "would count the label {class}, which the loss ignores; give it `labels.masked_fill(&labels.eq({class})?, -100)?`, \
             or to count that too `(labels + 0)?`");
    }
    Ok(())
}

/// The mask of the `counted` samples with a NaN among their `logits`, which makes that the `best`.
pub(super) fn unordered(logits: &Tensor, best: &Tensor, counted: &Tensor) -> Result<Tensor> {
    logits.detach().gathered(1, &best.unsqueeze(1)?)?.squeeze(1)?.isnan()?.logical_and(counted)
}
