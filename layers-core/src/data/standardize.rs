//! The layer that brings each feature to a mean of 0 and a spread of 1.

use super::{Dataset, samples_of};
use crate::error::{Result, bail, ensure, err};
use crate::shape::Condition;
use crate::tensor::{self, require};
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
#[derive(Cell)]
#[doc(alias = "StandardScaler")]
pub struct Standardize {
    num_features: usize,
    axis: isize,
    mean: Buffer,
    std: Buffer,
}

#[located]
impl Standardize {
    /// A layer that changes nothing until its weights are loaded.
    pub fn new(num_features: usize) -> Self {
        let [mean, std] = [Init::zeros(), Init::ones()].map(|init| Buffer::new([num_features], init));
        Self { num_features, axis: -1, mean, std }
    }

    /// Reads `data` once. The features are along the last axis of each item's first tensor, be it a row, a window or a batch.
    ///
    /// NaNs are passed over, and a constant feature gets a `std` of 1. For one tensor, pass `&InMemory::new([x])`.
    pub fn fit(data: &(impl Dataset<Item: Tensors> + ?Sized)) -> Result<Self> {
        Self::fit_along(data, -1)
    }

    /// As [`fit`](Self::fit), with the features along `axis`, which counts from the end: -3 for the channels of images.
    pub fn fit_along(data: &(impl Dataset<Item: Tensors> + ?Sized), axis: isize) -> Result<Self> {
        let samples = samples_of(data, 0)?;
        samples.require_end("`Standardize::fit`")?;
        Self::of_items(&mut samples.into_iter().map(|item| Ok(tensor::list(&item?))), axis)
    }

    fn of_items(items: &mut dyn Iterator<Item = Result<Vec<Tensor>>>, axis: isize) -> Result<Self> {
        require_from_end(axis)?;
        let mut features = Vec::new();
        for item in items {
            let Some(x) = item?.into_iter().next() else {
                bail!(Data, "`Standardize::fit` expects items that hold a tensor; `map` them to one")
            };
            let count = x.dim(axis)?.size()?;
            if features.is_empty() {
                features = vec![Moments::default(); count];
            }
            ensure!(
                count == features.len(),
                Shape,
                "`Standardize::fit` expects {} features on axis {axis} of every item, but one is {}",
                features.len(),
                x.shape()
            );
            let values = x.to_device(Device::Cpu)?.to_dtype(DType::F64)?.transpose(axis, -1)?.to_vec()?;
            values
                .into_iter()
                .zip((0..count).cycle())
                .for_each(|(value, feature)| features[feature].add(value));
        }
        ensure!(!features.is_empty(), Data, "`Standardize::fit` got no data");
        let is_usable = |it: &Moments| it.count > 0.0 && (it.mean as f32).is_finite() && it.std().is_finite();
        if let Some(at) = features.iter().position(|it| !is_usable(it)) {
            bail!(
                Data,
                "`Standardize::fit` found an infinity, or only NaN, in feature {at}; mend or remove it"
            );
        }
        let buffer = |of: fn(&Moments) -> f32| {
            Buffer::from_tensor(&Tensor::from_vec(features.iter().map(of).collect(), [features.len()])?)
        };
        Ok(Self {
            num_features: features.len(),
            axis,
            mean: buffer(|it| it.mean as f32)?,
            std: buffer(Moments::std)?,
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
        &self.mean
    }

    /// What each feature is divided by.
    pub fn std(&self) -> &Buffer {
        &self.std
    }

    /// `x * std + mean`, which brings a prediction of standardised targets back to their units.
    #[doc(alias = "inverse_transform")]
    pub fn inverse(&self, x: &Tensor) -> Result<Tensor> {
        let [mean, std] = self.statistics_for(x)?;
        (x * std)? + mean
    }

    fn statistics_for(&self, x: &Tensor) -> Result<[Tensor; 2]> {
        let Self { num_features, axis, .. } = *self;
        require_from_end(axis)?;
        let misfit = || {
            err!(Shape, "it expects {num_features} features on axis {axis}, but its input is {}", x.shape())
        };
        require(Condition::equal(x.dim(axis)?, num_features), misfit)?;
        let shaped = |buffer: &Buffer| (axis..-1).try_fold(buffer.tensor()?, |it, _| it.unsqueeze(-1));
        Ok([shaped(&self.mean)?, shaped(&self.std)?])
    }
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
        let [mean, std] = self.statistics_for(x)?;
        ((x - mean)? / std)?.to_dtype(self.mean.dtype())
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
    fn std(&self) -> f32 {
        let std = (self.squares / self.count).sqrt() as f32;
        if std <= (self.mean as f32).abs() * f32::EPSILON / 2.0 { 1.0 } else { std }
    }
}
