//! The layer that brings each feature to a mean of 0 and a spread of 1.

use std::sync::Arc;

use super::overlap::{Rows, Seen};
use super::plan::{Fact, Plan};
use super::{Dataset, samples_of};
use crate::error::{ErrorKind, Result, bail, ensure, err};
use crate::module::Statistic;
use crate::shape::Condition;
use crate::tensor::{self, Graph, Polarity, Scope, require};
use crate::{Buffer, Cell, DType, Device, Forward, Init, Tensor, Tensors};

/// `(x - mean) / std` for each feature, with the statistics of the training data, as scikit-learn's `StandardScaler`.
///
/// ```
/// # use layers_core::prelude::*;
/// let rows = Tensor::from_vec(vec![1f32, 7.0, 3.0, 7.0], [2, 2])?;
/// let scale = Standardize::fit(&from_tensors(&rows, &Tensor::zeros([2])?)?)?;
/// assert_eq!(scale.call(&rows)?.to_vec::<f32>()?, [-1.0, 0.0, 1.0, 0.0]);
/// let model = sequential![scale, Linear::new(2, 1)];
/// # Ok::<(), Error>(())
/// ```
///
/// A trainer refuses one that was fitted on samples that it holds out of the same dataset. A file does not keep which those were.
///
/// After `set_dtype` to a half type, the statistics stay `f32` and only the result is rounded, so pass it the input unrounded.
///
/// Its keys are `mean`, `std`, `mean_rest` for what `f32` cannot hold of the mean, and `unit` for the dtype. To load the first
/// two from elsewhere, `ignore` the others.
#[derive(Cell)]
#[doc(alias = "StandardScaler")]
pub struct Standardize {
    num_features: usize,
    axis: isize,
    mean: Statistic,
    /// What `f32` cannot hold of the mean, which matters for the likes of timestamps.
    mean_rest: Statistic,
    std: Statistic,
    /// It has the layer's dtype, which the statistics do not follow below `f32`.
    unit: Buffer,
    #[cell(skip, default)]
    pub(super) fitted_on: Option<Arc<Seen>>,
}

const UNFITTED: &str = "a `Standardize` has no statistics, as its `std` is 0; make it with `Standardize::fit`, or load its weights";
const AS_COLUMN: &str = "give a single feature an axis of its own with `unsqueeze(-1)`";

#[located]
impl Standardize {
    /// A layer to load weights into. Until then, a call on data is an error.
    pub fn new(num_features: usize) -> Self {
        // No data gives a `std` of 0, so that tells such a layer in any copy or file.
        let [mean, mean_rest, std] = [(); 3].map(|()| Statistic(Buffer::new([num_features], Init::zeros())));
        Self {
            num_features,
            axis: -1,
            mean,
            mean_rest,
            std,
            unit: Buffer::new([1], Init::ones()),
            fitted_on: None,
        }
    }

    /// Reads `data` once. The features are along the last axis of each item's first tensor, be it a row, a window or a batch.
    ///
    /// NaNs and the padding of a [`Padded`](super::Padded) are passed over, and a constant feature gets a `std` of 1. For one
    /// tensor of `[rows, features]`, pass `&InMemory::new([x])`. Images need [`fit_along`](Self::fit_along).
    pub fn fit(data: &(impl Dataset<Item: Tensors> + ?Sized)) -> Result<Self> {
        Self::of_data(data, None)
    }

    /// As [`fit`](Self::fit), with the features along `axis`, which counts from the end: -3 for the channels of images.
    pub fn fit_along(data: &(impl Dataset<Item: Tensors> + ?Sized), axis: isize) -> Result<Self> {
        Self::of_data(data, Some(axis))
    }

    fn of_data(data: &(impl Dataset<Item: Tensors> + ?Sized), axis: Option<isize>) -> Result<Self> {
        let samples = samples_of(data, 0)?;
        samples.require_end("`Standardize::fit`")?;
        let (plan, size, rows) = (samples.plan.clone(), samples.size(), Rows::of(&samples));
        let scale =
            Self::of_items(&mut samples.into_iter().map(|item| Ok(tensor::list(&item?))), axis, &plan, size)?;
        Ok(Self { fitted_on: rows.map(|rows| rows.seen().kept(true)), ..scale })
    }

    fn of_items(
        items: &mut dyn Iterator<Item = Result<Vec<Tensor>>>,
        given_axis: Option<isize>,
        plan: &Plan,
        size: Option<usize>,
    ) -> Result<Self> {
        let axis = given_axis.unwrap_or(-1);
        require_from_end(axis)?;
        if let Some(cause) = plan.cause(Fact::Listed) {
            bail!(Data, "`Standardize::fit` got lists of samples from `{cause}`; add `collate()` after that");
        }
        let (mut features, mut rows, mut precision) = (Vec::new(), 0, f32::EPSILON.powi(2));
        for item in items {
            let item = item?;
            let Some(x) = item.first() else {
                bail!(Data, "`Standardize::fit` expects items that hold a tensor; `map` them to one")
            };
            let (sizes, mask) = (x.sizes()?, mask_of(x, item.get(1))?);
            let least =
                mask.map_or(usize::from(plan.is(Fact::Batched) && given_axis.is_none()), Tensor::ndims);
            ensure!(
                sizes.len() > least,
                Shape,
                "`Standardize::fit` found no axis of features in an item of {}; {AS_COLUMN}",
                x.shape()
            );
            let count = x.dim(axis)?.size()?;
            if features.is_empty() {
                // A lone item holds all the samples.
                let stacked = usize::from(plan.is(Fact::Batched) || size == Some(1))
                    + usize::from(plan.is(Fact::Overlapping));
                ensure!(
                    given_axis.is_some()
                        || !matches!(sizes.get(stacked..), Some([.., 1 | 3, 4..=usize::MAX, 4..=usize::MAX])),
                    Shape,
                    "`Standardize::fit` would take each column of pixels of {} for a feature; use `fit_along(&data, -3)` \
                     for the channels of images, or `fit_along(&data, -1)` if the features are last",
                    x.shape()
                );
                features = vec![Moments::default(); count];
            }
            ensure!(
                count == features.len(),
                Shape,
                "`Standardize::fit` expects {} features on axis {axis} of every item, but one is {}",
                features.len(),
                x.shape()
            );
            if x.dtype().is_float() && x.dtype() != DType::F64 {
                precision = f32::EPSILON / 2.0;
            }
            let mut values = x.to_device(Device::Cpu)?.to_dtype(DType::F64)?.to_vec::<f64>()?;
            if let Some(mask) = mask.filter(|_| !values.is_empty()) {
                let mask = mask.to_device(Device::Cpu)?.to_vec::<bool>()?;
                let step = values.len() / mask.len();
                let padding = values.chunks_mut(step).zip(mask).filter(|(_, is_data)| !is_data);
                padding.for_each(|(step, _)| step.fill(f64::NAN));
            }
            rows += values.len() / count.max(1);
            let run: usize = sizes[sizes.len() + 1 - axis.unsigned_abs()..].iter().product();
            for (values, feature) in values.chunks(run.max(1)).zip((0..count).cycle()) {
                values.iter().for_each(|value| features[feature].add(*value));
            }
        }
        ensure!(rows > 0, Data, "`Standardize::fit` got no data");
        ensure!(
            rows > 1,
            Data,
            "`Standardize::fit` got one row of {} features, which has no spread and would become all 0; if those are \
             samples, {AS_COLUMN}",
            features.len()
        );
        let is_usable =
            |it: &Moments| it.count > 0.0 && (it.mean as f32).is_finite() && it.std(precision).is_finite();
        if let Some(at) = features.iter().position(|it| !is_usable(it)) {
            bail!(
                Data,
                "`Standardize::fit` found an infinity, or only NaN, in feature {at}; mend or remove it"
            );
        }
        let buffer = |of: &dyn Fn(&Moments) -> f32| {
            Buffer::from_tensor(&Tensor::from_vec(features.iter().map(of).collect(), [features.len()])?)
                .map(Statistic)
        };
        Ok(Self {
            num_features: features.len(),
            axis,
            mean: buffer(&|it| it.mean as f32)?,
            mean_rest: buffer(&|it| (it.mean - f64::from(it.mean as f32)) as f32)?,
            std: buffer(&|it| it.std(precision))?,
            unit: Buffer::from_tensor(&Tensor::ones([1])?)?,
            fitted_on: None,
        })
    }

    options! {
        /// The axis of the features, from the end: -1 by default.
        axis: isize;
    }

    getters! {
        /// The number of features.
        num_features: usize;
    }

    /// Each feature's mean.
    pub fn mean(&self) -> &Buffer {
        &self.mean.0
    }

    /// What each feature is divided by.
    pub fn std(&self) -> &Buffer {
        &self.std.0
    }

    /// `x * std + mean`, which brings a prediction of standardised targets back to their units.
    #[doc(alias = "inverse_transform")]
    pub fn inverse(&self, x: &Tensor) -> Result<Tensor> {
        let [mean, rest, std] = self.statistics_for(x)?;
        ((x * std)? + rest)? + mean
    }

    fn statistics_for(&self, x: &Tensor) -> Result<[Tensor; 3]> {
        let Self { num_features, axis, .. } = *self;
        require_from_end(axis)?;
        let misfit = || {
            err!(Shape, "it expects {num_features} features on axis {axis}, but its input is {}", x.shape())
        };
        require(Condition::equal(x.dim(axis)?, num_features), misfit)?;
        // Reading would wait for a GPU, where the division by 0 shows.
        let is_fitted = || self.std().slot().values()?.all(..)?.item::<bool>();
        if self.std().slot().device() == Device::Cpu && !Scope::real(is_fitted)? {
            ensure!(x.is_symbolic(), Value, "{UNFITTED}");
            Graph::note_hidden_step(ErrorKind::Value, UNFITTED);
        }
        let shaped = |buffer: &Buffer| (axis..-1).try_fold(buffer.tensor()?, |it, _| it.unsqueeze(-1));
        // A user who sets the mean leaves the rest of the old one behind.
        let mean = shaped(self.mean())?;
        let rounding = (mean.abs()? * (f32::EPSILON / 2.0))?;
        Ok([mean, shaped(&self.mean_rest.0)?.clamp(-&rounding, &rounding)?, shaped(self.std())?])
    }
}

/// The tensor after `x`, if it is the mask of its padding.
fn mask_of<'a>(x: &Tensor, next: Option<&'a Tensor>) -> Result<Option<&'a Tensor>> {
    let Some(mask) = next.filter(|it| it.polarity() == Some(Polarity::TrueAtData)) else { return Ok(None) };
    Ok(x.sizes()?.starts_with(&mask.sizes()?).then_some(mask))
}

fn require_from_end(axis: isize) -> Result<()> {
    ensure!(
        axis < 0,
        Value,
        "`Standardize` counts its axis from the end, to suit both samples and batches, but got {axis}; give -1 for the last"
    );
    Ok(())
}

#[located]
impl Forward for Standardize {
    /// # Shapes
    /// `[.., features]`, unchanged. The result has the layer's dtype.
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let [mean, rest, std] = self.statistics_for(x)?;
        let centred = if x.dtype() == DType::I64 {
            // As floats, large integers would lose the digits in which they differ.
            let whole = mean.to_dtype(DType::I64)?;
            (x - &whole)? - (mean - whole)?
        } else {
            x - mean
        };
        ((centred? - rest)? / std)?.to_dtype(self.unit.dtype())
    }
}

signature! {
    [] Standardize, Self::new(num_features: usize);
    axis, get_axis: isize;
}

/// Welford's sums, which lose nothing to a large mean.
#[derive(Clone, Default)]
struct Moments {
    count: f64,
    mean: f64,
    squares: f64,
}

impl Moments {
    fn add(&mut self, value: f64) {
        if !value.is_nan() {
            let distance = value - self.mean;
            self.count += 1.0;
            self.mean += distance / self.count;
            self.squares += distance * (value - self.mean);
        }
    }

    /// A spread that is only the rounding of a constant would blow up any other value.
    fn std(&self, precision: f32) -> f32 {
        let std = (self.squares / self.count).sqrt() as f32;
        if std <= (self.mean as f32).abs() * precision { 1.0 } else { std }
    }
}
