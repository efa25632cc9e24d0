//! The loss and metrics of a batch, and of a whole dataset.

use indexmap::IndexMap;

use super::means::Means;
use super::tally::Tally;
use crate::data::{Dataset, Samples, samples_of};
use crate::device::{DType, Device};
use crate::error::{Result, ensure, err};
use crate::module::walk::weights;
use crate::module::{Module, modes};
use crate::tensor::advice;
use crate::tensor::{self, Formula, Tensor, Tensors, TermKind};

pub(super) const LOSS: &str = "loss";
pub(super) const LR: &str = "lr";
/// What the names of validation scores begin with.
pub(super) const VALIDATION: &str = "val_";

/// The loss of one batch, with metrics to report beside it. Each is one number.
///
/// Those of several batches combine to what one batch of all their samples would give: a sum adds up, and a mean
/// keeps its divisor, be that samples, tokens or class weights. So does arithmetic on sums, means and extremes. A number
/// that was computed outside tensors is taken for a mean over the length of the batch's first tensor. Any other score
/// cannot be evaluated, or as a loss accumulated, on several batches without [`count`](Self::count) or [`summed`](Self::summed).
///
/// A loss closure that has no metrics returns the loss alone.
#[derive(Clone, Debug)]
#[must_use]
pub struct Scores {
    pub(super) loss: Tensor,
    metrics: Vec<(String, Tensor)>,
    count: Option<usize>,
    is_summed: bool,
}

impl Scores {
    /// The number that training makes smaller.
    pub fn new(loss: Tensor) -> Self {
        Self { loss, metrics: Vec::new(), count: None, is_summed: false }
    }

    /// Adds a number that is reported and has no gradient.
    pub fn metric(mut self, name: impl Into<String>, value: Tensor) -> Self {
        self.metrics.push((name.into(), value.detach()));
        self
    }

    /// Takes the loss and every metric for a mean over so many things, however it was computed.
    pub fn count(self, count: usize) -> Self {
        Self { count: Some(count), ..self }
    }

    /// Takes the loss for a sum, which batches add up, however it was computed.
    pub fn summed(self) -> Self {
        Self { is_summed: true, ..self }
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&str, &Tensor)> {
        [(LOSS, &self.loss)].into_iter().chain(self.metrics.iter().map(|(name, it)| (name.as_str(), it)))
    }

    pub(super) fn check(&self) -> Result<()> {
        for (index, (name, _)) in self.metrics.iter().enumerate() {
            let is_taken = ["", LOSS, LR, "epoch", "step"].contains(&name.as_str())
                || name.starts_with(VALIDATION)
                || self.metrics[..index].iter().any(|(earlier, _)| earlier == name);
            ensure!(!is_taken, Value, "the name `{name}` is taken in the history; give the metric another");
        }
        for (name, value) in self.iter() {
            let shape = value.shape();
            ensure!(
                shape.numel().get_static().is_none_or(|numel| numel == 1),
                Shape,
                "`{name}` must be one number for a batch, but it is {shape}; reduce it with `mean(..)`"
            );
        }
        Ok(())
    }

    pub(super) fn read(&self, batch: &impl Tensors) -> Result<Means> {
        self.check()?;
        let length = || tensor::list(batch).iter().find_map(|it| it.shape().first()?.get_static());
        let formula = |(name, value): (_, &Tensor)| match (self.count, value.formula()) {
            _ if self.is_summed && name == LOSS => Formula::term(TermKind::Total, value),
            (Some(count), _) => Formula::mean(value, count),
            (None, Some(formula)) => formula.clone(),
            (None, None) => {
                // The backward pass is over, so the value no longer tells that it had a gradient.
                let formula = Formula::averaged(value);
                Formula { is_opaque: formula.is_inexact, ..formula }
            }
        };
        let formulas: Vec<_> = self.iter().map(formula).collect();
        let tallies = tallies(&formulas, self.count.or_else(length).unwrap_or(1).max(1))?;
        Ok(Means(self.iter().map(|(name, _)| name.to_owned()).zip(tallies).collect()))
    }
}

/// Reads `formulas` of a batch of `length` samples. The numbers on a GPU come in one transfer.
pub(super) fn tallies(formulas: &[Formula], length: usize) -> Result<Vec<Tally>> {
    let tensors = formulas.iter().flat_map(|it| &it.terms).filter_map(|term| term.element());
    let tensors = tensors.collect::<Result<Vec<_>>>()?;
    let gpu = tensors.iter().map(|it| it.device()).find(|&it| it != Device::Cpu);
    let is_joined = |it: &Tensor| Some(it.device()) == gpu && it.dtype() != DType::F64;
    let parts = tensors.iter().filter(|it| is_joined(it)).map(|it| it.to_dtype(DType::F32)?.reshape([1]));
    let parts = parts.collect::<Result<Vec<_>>>()?;
    let mut joined =
        if parts.is_empty() { Vec::new() } else { Tensor::cat(&parts, 0)?.to_vec::<f32>()? }.into_iter();
    let number = |it: &Tensor| match is_joined(it).then(|| joined.next()).flatten() {
        Some(number) => Ok(number.into()),
        None => it.item(),
    };
    let mut numbers = tensors.iter().map(number).collect::<Result<Vec<f64>>>()?.into_iter();
    Ok(formulas.iter().map(|formula| Tally::of(formula, length as f64, &mut numbers)).collect())
}

/// `Into<Scores>`, with a message for what is not.
#[diagnostic::on_unimplemented(
    message = "a loss closure cannot give `{Self}`",
    label = "this must give `Ok` of the loss as a `Tensor`, or of `Scores`",
    note = "return the tensor itself, without `item()`; add a metric with `Scores::new(loss).metric(\"accuracy\", value)`"
)]
pub trait IntoScores {
    fn into_scores(self) -> Scores;
}

#[diagnostic::do_not_recommend]
impl<S: Into<Scores>> IntoScores for S {
    fn into_scores(self) -> Scores {
        self.into()
    }
}

impl From<Tensor> for Scores {
    fn from(loss: Tensor) -> Self {
        Self::new(loss)
    }
}

/// The share of samples whose largest logit is that of their label. As in `cross_entropy`, the label -100 is left out.
///
/// # Shapes
/// `logits` is `[batch, classes, ..]` with at least two classes, and `labels` is `[batch, ..]` of `i64`.
#[located]
pub fn accuracy(logits: &Tensor, labels: &Tensor) -> Result<Tensor> {
    const NAME: &str = "accuracy";
    let classes = if logits.ndims() > 1 { logits.dim(1)? } else { 1.into() };
    ensure!(classes.get_static() != Some(1), Shape, NAME =>
        "expects a logit for each of two or more classes, but its logits are {}; for one logit a sample, use \
         `logits.gt(0)?.eq(labels.reshape(logits.shape())?.gt(0)?)?.to_dtype(DType::F32)?.mean(..)`", logits.shape());
    let predicted = logits.argmax(1)?;
    let (expected, given, dtype) = (predicted.shape(), labels.shape(), labels.dtype());
    if expected != given {
        let misfit = err!(Shape, NAME => "expects labels of {expected} for logits of {}, but they are {given}", logits.shape());
        return Err(misfit.advising(advice::for_labels(&logits.shape(), labels)));
    }
    ensure!(dtype == DType::I64, DType, NAME => "expects i64 labels, but they are {dtype}; {}", advice::convert("them", DType::I64));
    let labels = labels.presumed_samples();
    let ignored = labels.eq(-100)?;
    labels.masked_fill(&ignored, 0)?.expect_range(NAME, "label", classes).map_err(|error| {
        error.advising("give a label that is to be left out the value -100, as with `masked_fill`".to_owned())
    })?;
    labels.expect_no_padding(NAME, || ignored.logical_not())?;
    let count = |mask: Tensor| mask.to_dtype(DType::F32)?.sum(..);
    count(predicted.eq(&labels)?)? / count(ignored.logical_not()?)?.clamp_min(1)?
}

/// The loss and each metric over the first epoch of `batches`, by name, as [`Scores`] combine.
///
/// The model is in evaluation mode meanwhile. Neither it nor the dataset is changed.
#[located]
pub fn evaluate<M: Module, B: Tensors + Send, S: IntoScores>(
    model: &mut M,
    batches: &(impl Dataset<Item = B> + ?Sized),
    loss: impl FnMut(&M, &B) -> Result<S>,
) -> Result<IndexMap<String, f64>> {
    Means::of_dataset(score_each(model, samples_of(batches, 0)?, loss)?)?.required("the data to evaluate on")
}

pub(super) fn score_each<M: Module, B: Tensors + Send, S: IntoScores>(
    model: &mut M,
    batches: Samples<B>,
    mut loss: impl FnMut(&M, &B) -> Result<S>,
) -> Result<Vec<Means>> {
    batches.require_end("the evaluation")?;
    let model = &*model;
    modes::in_evaluation(model, || {
        let score = |batch: Result<B>| {
            let batch = for_model(model, batch?)?;
            loss(model, &batch)?.into_scores().read(&batch)
        };
        batches.into_iter().map(score).collect()
    })
}

/// `batch` on the device of the model's first weight, and marked as the samples that scores are over.
pub(super) fn for_model<B: Tensors>(model: &impl Module, batch: B) -> Result<B> {
    let device = if cfg!(gpu) { weights(model).first().map(|it| it.slot.device()) } else { None };
    let batch = batch.map_tensors(&mut Tensor::as_samples);
    match device {
        Some(device) => batch.to_device(device),
        None => Ok(batch),
    }
}
