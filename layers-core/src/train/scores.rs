//! The loss and metrics of a batch, and their means over many.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use crate::data::{Dataset, Samples};
use crate::engine::{DType, Device};
use crate::error::{Result, ensure};
use crate::module::Module;
use crate::module::field::ViewMut;
use crate::module::walk::{walk_mut, weights};
use crate::tensor::{self, Tensor, Tensors};

pub(super) const LOSS: &str = "loss";
pub(super) const LR: &str = "lr";
/// What the names of validation scores begin with.
pub(super) const VALIDATION: &str = "val_";

/// The loss of one batch, with metrics to report beside it. Each is one number, the mean over the batch.
///
/// A loss closure that has no metrics returns the loss alone.
#[derive(Clone, Debug)]
#[must_use]
pub struct Scores {
    pub(super) loss: Tensor,
    metrics: Vec<(String, Tensor)>,
    count: Option<usize>,
}

impl Scores {
    /// The number that training makes smaller.
    pub fn new(loss: Tensor) -> Self {
        Self { loss, metrics: Vec::new(), count: None }
    }

    /// Adds a number that is reported and has no gradient.
    pub fn metric(mut self, name: impl Into<String>, value: Tensor) -> Self {
        self.metrics.push((name.into(), value.detach()));
        self
    }

    /// How many things these are means over, such as tokens. It weighs the batch against others, and is
    /// otherwise the length of the batch's first tensor.
    pub fn count(self, count: usize) -> Self {
        Self { count: Some(count), ..self }
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&str, &Tensor)> {
        [(LOSS, &self.loss)].into_iter().chain(self.metrics.iter().map(|(name, it)| (name.as_str(), it)))
    }

    pub(super) fn check(&self) -> Result<()> {
        ensure!(
            self.count != Some(0),
            Value,
            "the scores' `count` is 0; filter out batches with nothing to score"
        );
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

    /// The numbers, as the mean of this one batch.
    pub(super) fn read(&self, batch: &impl Tensors) -> Result<Means> {
        self.check()?;
        let length = || tensor::list(batch).iter().find_map(|it| it.shape().first()?.get_static());
        let weight = self.count.or_else(length).unwrap_or(1).max(1) as f64;
        let sum = |((name, _), value): ((&str, _), f64)| (name.into(), (value * weight, weight));
        Ok(Means(self.iter().zip(self.numbers()?).map(sum).collect()))
    }

    /// The `f32` scores on the loss's GPU come in one transfer.
    fn numbers(&self) -> Result<Vec<f64>> {
        let device = self.loss.device();
        let is_joined =
            |it: &Tensor| device != Device::Cpu && (it.device(), it.dtype()) == (device, DType::F32);
        let parts = self.iter().filter(|(_, it)| is_joined(it)).map(|(_, it)| it.detach().reshape([1]));
        let parts = parts.collect::<Result<Vec<_>>>()?;
        let mut joined =
            if parts.is_empty() { Vec::new() } else { Tensor::cat(&parts, 0)?.to_vec::<f32>()? }.into_iter();
        let number = |(_, it): (_, &Tensor)| match is_joined(it).then(|| joined.next()).flatten() {
            Some(number) => Ok(number.into()),
            None => it.item(),
        };
        self.iter().map(number).collect()
    }
}

impl From<Tensor> for Scores {
    fn from(loss: Tensor) -> Self {
        Self::new(loss)
    }
}

/// The weighted sum and the weight of each score.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Means(IndexMap<String, (f64, f64)>);

impl Means {
    pub(super) fn add(&mut self, other: &Self) {
        for (name, (sum, weight)) in &other.0 {
            let total = self.0.entry(name.clone()).or_default();
            *total = (total.0 + sum, total.1 + weight);
        }
    }

    pub(super) fn weight(&self) -> f64 {
        self.0.get(LOSS).map_or(0.0, |(_, weight)| *weight)
    }

    /// The values, as the result of an evaluation.
    pub(super) fn evaluated(&self) -> Result<IndexMap<String, f64>> {
        ensure!(self.weight() > 0.0, Data, "there are no batches to evaluate on");
        Ok(self.values())
    }

    pub(super) fn values(&self) -> IndexMap<String, f64> {
        self.0.iter().map(|(name, (sum, weight))| (name.clone(), sum / weight)).collect()
    }
}

/// The share of samples whose largest logit is that of their label. As in `cross_entropy`, the label -100 is left out.
///
/// # Shapes
/// `logits` is `[batch, classes, ..]`, and `labels` is `[batch, ..]` of `i64`.
pub fn accuracy(logits: &Tensor, labels: &Tensor) -> Result<Tensor> {
    let predicted = logits.argmax(1)?;
    let (expected, given, dtype) = (predicted.shape(), labels.shape(), labels.dtype());
    ensure!(expected == given, Shape, "accuracy" =>
        "expects labels of {expected} for logits of {}, but they are {given}", logits.shape());
    ensure!(dtype == DType::I64, DType, "accuracy" => "expects i64 labels, but they are {dtype}");
    let count = |mask: Tensor| mask.to_dtype(DType::F32)?.sum(..);
    count(predicted.eq(labels)?)? / count(labels.ne(-100)?)?.clamp_min(1)?
}

/// The means of the loss and of each metric over the first epoch of `batches`, by name.
///
/// The model is in evaluation mode meanwhile. Neither it nor the dataset is changed.
pub fn evaluate<M: Module, B: Tensors + Send, S: Into<Scores>>(
    model: &mut M,
    batches: &(impl Dataset<Item = B> + ?Sized),
    loss: impl FnMut(&M, &B) -> Result<S>,
) -> Result<IndexMap<String, f64>> {
    score_all(model, batches.samples(0)?, loss)?.evaluated()
}

pub(super) fn score_all<M: Module, B: Tensors + Send, S: Into<Scores>>(
    model: &mut M,
    batches: Samples<B>,
    mut loss: impl FnMut(&M, &B) -> Result<S>,
) -> Result<Means> {
    in_eval_mode(model, |model| {
        let mut means = Means::default();
        for batch in batches {
            let batch = for_model(model, batch?)?;
            means.add(&loss(model, &batch)?.into().read(&batch)?);
        }
        Ok(means)
    })
}

/// `batch` on the device of the model's first weight.
pub(super) fn for_model<B: Tensors>(model: &impl Module, batch: B) -> Result<B> {
    let device = if cfg!(gpu) { weights(model).first().map(|it| it.slot.device()) } else { None };
    match device {
        Some(device) => batch.to_device(device),
        None => Ok(batch),
    }
}

/// Afterwards each part has the mode that it had, so one that was kept in evaluation mode stays there.
pub(super) fn in_eval_mode<M: Module, T>(model: &mut M, run: impl FnOnce(&M) -> T) -> T {
    fn each_mode(model: &mut dyn Module, mut visit: impl FnMut(&mut bool)) {
        walk_mut(model.as_field_mut(), &mut |_, field| {
            if let ViewMut::Training(training) = field.field_view_mut() {
                visit(training);
            }
        });
    }
    let mut modes = Vec::new();
    each_mode(model, |training| modes.push(std::mem::take(training)));
    let result = run(model);
    let mut modes = modes.into_iter();
    each_mode(model, |training| *training = modes.next().unwrap_or_default());
    result
}
