//! The loss and metrics of a batch, and of a whole dataset.

use indexmap::IndexMap;

use super::means::Means;
use super::metrics::Metric;
use super::metrics::metric::{IntoMetric, Reading};
use super::tally::Tally;
use crate::data::{Dataset, Samples, require_fit_to_evaluate, require_meant_for, samples_of};
use crate::device::{DType, Device};
use crate::error::{Result, ensure};
use crate::module::walk::weights;
use crate::module::{Module, PREDICTING, Predicting, modes};
use crate::tensor::{self, Batching, Formula, Tensor, Tensors, TermKind};

pub(super) const LOSS: &str = "loss";
pub(super) const LR: &str = "lr";
/// What the names of validation scores begin with.
pub(super) const VALIDATION: &str = "val_";

/// The loss of one batch, with metrics to report beside it. Each is one number.
///
/// Those of several batches combine to what one batch of all their samples would give: a sum adds up, and a mean
/// keeps its divisor, be that samples, tokens or class weights. So does arithmetic on sums, means and extremes. A number
/// that was computed outside tensors is taken for a mean over the batch's length, which is that of its first tensor unless it is a list of samples. Any other score
/// cannot be evaluated, or as a loss accumulated, on several batches without [`count`](Self::count) or [`summed`](Self::summed).
///
/// A loss closure that has no metrics returns the loss alone.
///
/// # How batches combine
///
/// | a score that is | combines as |
/// |---|---|
/// | a mean: `cross_entropy`, `accuracy`, `mean(..)`, `(losses * mask)?.sum(..)? / mask.sum(..)?`, or one weighted by `mask / mask.mean(..)?` | the mean over all samples, tokens or class weights |
/// | a sum: `sum(..)`, the reduction `"sum"` | the sum |
/// | a maximum or a minimum | that of all samples |
/// | a sum times a constant | a sum |
/// | a sum divided by a count, such as `x.dim(0)?`, or times `100.0 / n` | a mean over so many |
/// | arithmetic, `sqrt`, `exp`, `log`, `clamp`, `relu`, `nan_to_num`, a `stack` or a slice of those and of a penalty on the weights, also for each of up to 64 classes or columns | the same formula of the whole |
/// | anything else that is divided by the batch's length, such as a loop's total, or a number from outside tensors | a mean, weighted by each batch's length |
/// | given `Scores::count(n)` | a mean over `n` things, whatever it is |
/// | a loss given `Scores::summed()` | a sum, whatever it is |
///
/// In a batch that is not collated, the samples are followed from where the closure assembles them: in a `stack` or `cat` of a part for each,
/// in a loop's total of their sums, in `collate_padded`, or in a `from_vec` with a row for each, unless that has floats and the samples have tensors.
///
/// A batch with nothing to score, such as one whose labels are all ignored, counts for nothing and takes no step. Nor does
/// one whose closure finds a count of 0, with `item` or by selecting, and then gives `sum * 0`, or a `sum / count.max(1)` of 0. A plain 0 is a score like any other, and so is such a metric in a batch of one. Where a closure gives its batches
/// other formulas, each weighs by its last divisor if that is a count, and else by its length.
///
/// A plain number does not show whether it is a count or a constant, so the batches of an epoch decide. One that changes
/// with the length is a count, be it a divisor, a factor or an addend, and one that stays while the length changes is a constant, but for a divisor such as `BATCH`, which is in doubt, also where the rows are more than the samples, as graphs' nodes are. If all batches have one length `n` and one
/// number:
///
/// | the number | is taken for |
/// |---|---|
/// | a sum's divisor that is a multiple of `n`, that the closure read with `item`, or that is the `Dim` of the number of samples | a count |
/// | a sum's factor of three or more digits that is a round number over `n`, such as `0.5 / 64`, or a metric's `100 / n` | one over a count |
/// | if the closure has read `n` from a tensor: a sum's factor that is a square over `n`, such as `16.0 / 32`, or is over 100, its divisor of `n / 2` or more, and a mean's factor or divisor that is `n` or its number of elements, but for 1, 2 and 100 | in doubt |
/// | if it has: what is added to a sum, if that is `n` or its number of elements and over 2, or a weight times a multiple of an `n` over 1 | a sum |
/// | a sum's whole factor or half, or any number of a sum that is then added to a sum or divided by a count | a constant |
/// | a sum's shorter factor that equals `1 / n`, `0.5 / n` or `100 / n`, such as `0.1` in batches of 10, the divisors `n - 1` and `n + 1`, and one that is the number of all samples | neither: it is in doubt |
/// | a sum's whole divisor that is `n / 2`, or more and of several digits, such as a number of pairs | in doubt |
/// | a sum's fractional divisor or factor that has many digits, or fewer without `n`, such as `n * ln 2` | in doubt |
/// | what is added to a sum, if it has three or more digits or fewer without `n`, or is a penalty times such a number, as in `sum + kl * n / N` | in doubt |
/// | a sum's other factors, divisors and addends, and a mean's factor | a constant |
///
/// Any other penalty on the weights counts with its mean over the batches, whatever its factor. So does a score whose tie to its batch
/// is hidden: by an extreme that was read with `item`, by arithmetic on what was so read, by a loss's `weight`, by `grad`, or by a width that equals `n`, and a sum of constants such as `ones_like`. So does a mean over pairs of samples, as a contrastive loss is; their sum adds up.
///
/// These cases are errors, which `count` or `summed` settles:
///
/// | where | what |
/// |---|---|
/// | validation or `evaluate` on several batches | A score with a number in doubt. Training reports its mean over the batches. |
/// | the same | A score that has no row in the first table, such as R², a deviation or a median over the batch, or the `log`, `exp` or `pow` of a sum. To get its value for all the data, make that one batch. Training, and batches of one sample, give its mean over the batches. |
/// | `accumulate` or several ranks | A loss that has no such row, such as a loop's total, a mean over rows from `index_select`, one of two that `where_cond` chooses, or one of samples that were normalised by their batch. Use a mask, and `clamp_min(1)` on its sum. Batches of one sample give its mean over them. |
/// | any of those | A score that leaves a part out where it finds a count of 0, or whose formulas differ and do more than add and scale sums and means. |
/// | the same | A loss whose parts weigh the batches differently, such as a mean over tokens plus one over samples. No sum of the batches' gradients is then that of one batch. |
/// | the same | A loss such as `sum / 10`, `sum * 0.1` or `mean * n`, whose step depends on what the number is. A count may repeat by chance, so the error comes after 32 batches, or at the end of a shorter epoch. |
#[derive(Clone, Debug)]
#[must_use]
pub struct Scores {
    pub(super) loss: Tensor,
    metrics: Vec<(String, Reading)>,
    count: Option<usize>,
    is_summed: bool,
    empty_counts: usize,
}

impl Scores {
    /// The number that training makes smaller.
    pub fn new(loss: Tensor) -> Self {
        Self {
            loss,
            metrics: Vec::new(),
            count: None,
            is_summed: false,
            empty_counts: tensor::times_nothing_was_found(),
        }
    }

    /// Adds a number that is reported and has no gradient: a tensor, or a [`Metric`].
    pub fn metric(mut self, name: impl Into<String>, value: impl IntoMetric) -> Self {
        self.metrics.push((name.into(), value.reading()));
        self.empty_counts = self.empty_counts.max(tensor::times_nothing_was_found());
        self
    }

    /// Takes the loss for a mean over so many things, however it was computed. So it does each metric that is a tensor, unless
    /// that is a formula of means, as `accuracy` and `perplexity` are.
    ///
    /// `Scores::new(Tensor::scalar(0_f32)).count(0)` skips a batch, and the closure need not call the model for that.
    pub fn count(self, count: usize) -> Self {
        Self { count: Some(count), ..self }
    }

    /// Takes the loss for a sum, which batches add up, however it was computed.
    pub fn summed(self) -> Self {
        Self { is_summed: true, ..self }
    }

    /// Whether the loss needs no gradient.
    pub(super) fn is_skipped(&self) -> bool {
        self.count == Some(0)
    }

    /// The scores that are still tensors.
    fn iter(&self) -> impl Iterator<Item = (&str, &Tensor)> {
        let metrics = self.metrics.iter().filter_map(|(name, it)| Some((name.as_str(), it.as_tensor()?)));
        [(LOSS, &self.loss)].into_iter().chain(metrics)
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

    pub(super) fn read(self, batch: &impl Tensors) -> Result<Means> {
        self.check()?;
        let length = || tensor::samples_in(batch);
        let formula = |(name, value): (_, &Tensor)| match (self.count, value.formula()) {
            _ if self.is_summed && name == LOSS && !self.is_skipped() => {
                Formula::term(TermKind::Total, value)
            }
            // A metric such as `correct / n` is often 0.
            (None, Some(formula)) if name != LOSS && formula.may_have_sample => {
                Formula::term(TermKind::Averaged, value)
            }
            (_, Some(formula)) if name != LOSS && formula.is_surely_a_mean() => formula.clone(),
            (Some(count), _) => Formula::mean(value, count),
            (None, Some(formula)) => formula.clone(),
            (None, None) => Formula::averaged(value),
        };
        let formulas: Vec<_> = self.iter().map(formula).collect();
        let mut tallies = tallies(&formulas, self.count.or_else(length).unwrap_or(1).max(1))?;
        for (tally, formula) in tallies.iter_mut().zip(&formulas) {
            // A number from outside tensors has no parts.
            tally.empty_counts = (!formula.has_averaged_term()).then_some(self.empty_counts);
        }
        let mut tallies = tallies.into_iter().map(Metric::from_tally);
        let readings = [(LOSS.to_owned(), Reading::Tensor(self.loss))].into_iter().chain(self.metrics);
        let read = |(name, reading)| match reading {
            Reading::Tensor(_) => (name, tallies.next().unwrap_or_default()),
            Reading::Metric(metric) => (name, metric),
        };
        Ok(Means(readings.map(read).collect()))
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

/// The loss and each metric over the first epoch of `batches`, by name, as [`Scores`] combine.
///
/// The model is in evaluation mode meanwhile. The dataset is not changed, nor is the model, unless its `forward` updates a buffer in that mode too. Any other model that `loss` calls needs
/// its own `eval()`.
///
/// Until they are changed or loaded, weights remember their `fit`. It is then an error to score a held-out part that they
/// have seen, or data with their classes or columns in other places. The training data, or all the data, may be scored.
#[located]
pub fn evaluate<M: Module, B: Tensors + Send, S: IntoScores>(
    model: &mut M,
    batches: &(impl Dataset<Item = B> + ?Sized),
    mut loss: impl FnMut(&M, &B) -> Result<S>,
) -> Result<IndexMap<String, f64>> {
    require_fit_to_evaluate(model, batches)?;
    let each =
        score_each(model, samples_of(batches, 0)?, &mut |model, batch| scored(loss(model, batch), batch))?;
    Means::of_dataset(each)?.required("the data to evaluate on")
}

pub(super) fn scored(scores: Result<impl IntoScores>, batch: &impl Tensors) -> Result<Means> {
    scores?.into_scores().read(batch)
}

pub(super) fn score_each<M: Module, B: Tensors + Send>(
    model: &M,
    batches: Samples<B>,
    score: &mut dyn FnMut(&M, &B) -> Result<Means>,
) -> Result<Vec<Means>> {
    batches.require_hidden_label()?;
    batches.require_end("the evaluation")?;
    require_meant_for(model, &batches)?;
    let mut batching = batches.batching();
    let mut score = |batch: B| {
        PREDICTING.during(Some(Predicting::Scores), || tensor::scoring(&batch, || score(model, &batch))).0
    };
    modes::in_evaluation(model, || {
        batches.into_iter().map(|batch| score(for_model(model, &mut batching, &batch?)?)).collect()
    })
}

/// `batch` on the device of the model's first weight, and marked as the samples that scores are over.
pub(super) fn for_model<B: Tensors>(model: &impl Module, batching: &mut Batching, batch: &B) -> Result<B> {
    let device = if cfg!(gpu) { weights(model).first().map(|it| it.slot.device()) } else { None };
    let batch = batching.mark(batch);
    match device {
        Some(device) => batch.to_device(device),
        None => Ok(batch),
    }
}
