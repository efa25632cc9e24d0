//! Normalisation and softmax.

use layers_kernels::batch_norm::{self, BatchNorm};
use layers_kernels::layer_norm::LayerNorm;
use layers_kernels::softmax;

use super::conv::images;
use super::format::vector;
use super::{Dense, Format};
use crate::device::{Fused, Raw};

/// The mean and the biased variance of each channel, as `[2, channels]`.
pub(crate) fn channel_moments(x: &Raw) -> Option<Raw> {
    let (mean, variance) = batch_norm::statistics(&images(x)?, x.sizes[1]);
    Some(Raw::from_vec([mean, variance].concat(), &[2, x.sizes[1]]))
}

/// The mean and the variance get no gradient. With `of_batch` they are those of `x`, whose gradient allows for that.
pub(crate) fn batch_norm(
    [x, weight, bias, mean, variance]: [&Raw; 5],
    eps: f64,
    of_batch: bool,
) -> Option<Fused> {
    let (input, format) = (images(x)?, Format::channels_last(x.sizes()));
    let norm =
        BatchNorm::new(&Dense::of(mean)?, &Dense::of(variance)?, Some(&Dense::of(weight)?), eps as f32);
    Some(Fused::once(format.raw(norm.forward(&input, Some(&Dense::of(bias)?))), move |mut gradient| {
        let sums = norm.backward(&input, of_batch, gradient.make_mut(&format));
        [gradient].into_iter().chain(sums.chunks(format.sizes[1]).map(vector)).map(Some).collect()
    }))
}

/// Normalises the last axis. RMS norm is the same, but not `centred`.
pub(crate) fn layer_norm(
    x: &Raw,
    weight: &Raw,
    bias: Option<&Raw>,
    eps: f64,
    centred: bool,
) -> Option<Fused> {
    let (input, scales, shifts) = (Dense::of(x)?, Dense::of(weight)?, Dense::optional(bias)?);
    let (format, width, eps) = (Format::row_major(x.sizes()), weight.numel(), eps as f32);
    let y = LayerNorm { width, eps, centred, weight: Some(&scales) }.forward(&input, shifts.as_deref());
    Some(Fused::once(format.raw(y), move |mut gradient| {
        let norm = LayerNorm { width, eps, centred, weight: Some(&scales) };
        let sums = norm.backward(&input, gradient.make_mut(&format));
        [gradient].into_iter().chain(sums.chunks(width).map(vector)).map(Some).collect()
    }))
}

pub(crate) fn softmax(x: &Raw, axis: usize, log: bool) -> Option<Fused> {
    let (format, width) = (Format::with_innermost(x.tunable()?.sizes(), axis), x.sizes[axis]);
    let y = format.dense(softmax::forward(&format.arrange(x.clone()), width, log));
    Some(Fused::once(y.0.clone(), move |mut gradient| {
        softmax::backward(&y, width, log, gradient.make_mut(&format));
        vec![Some(gradient)]
    }))
}
