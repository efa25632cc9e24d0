//! Normalisation and softmax.

use super::floats::{Dense, Floats, Format, vector};
use super::present;
use crate::engine::Raw;
use layers_kernels::batch_norm::{self, BatchNorm};
use layers_kernels::layer_norm::LayerNorm;
use layers_kernels::softmax;

pub(in crate::engine) fn batch_norm_train(x: &Raw, weight: &Raw, bias: &Raw, eps: f64) -> Option<[Raw; 3]> {
    let input = Floats::of(x)?;
    let format = Format::channels_last(input.sizes());
    let input = input.arranged(&format);
    let (mean, variance) = batch_norm::statistics(&input, format.sizes[1]);
    let y = normalise_channels([x, weight, bias], input, [&mean, &variance], eps, true)?;
    Some([y, vector(&mean), vector(&variance)])
}

pub(in crate::engine) fn batch_norm(inputs: [&Raw; 3], mean: &Raw, variance: &Raw, eps: f64) -> Option<Raw> {
    let input = Floats::of(inputs[0]).filter(|_| !mean.is_tracked() && !variance.is_tracked())?;
    let format = Format::channels_last(input.sizes());
    normalise_channels(
        inputs,
        input.arranged(&format),
        [&Dense::of(mean)?, &Dense::of(variance)?],
        eps,
        false,
    )
}

/// `inputs` are the tensor, the weight and the bias, and `x` is the first of them, channels-last.
fn normalise_channels(
    inputs: [&Raw; 3],
    x: Dense,
    statistics: [&[f32]; 2],
    eps: f64,
    from_batch: bool,
) -> Option<Raw> {
    let format = Format::channels_last(x.floats().sizes());
    let norm = BatchNorm::new(statistics[0], statistics[1], Some(&Dense::of(inputs[1])?), eps as f32);
    let y = format.raw(norm.forward(&x, Some(&Dense::of(inputs[2])?)));
    Some(Raw::with_backward(&inputs, y, move |gradient, _| {
        let mut gradient = format.gradient(gradient);
        let sums = norm.backward(&x, from_batch, gradient.make_mut());
        [gradient.raw()].into_iter().chain(sums.chunks(format.sizes[1]).map(vector)).map(Some).collect()
    }))
}

/// Normalises each run of `width` elements. RMS norm is the same, but not `centred`.
pub(in crate::engine) fn layer_norm(
    x: &Raw,
    width: usize,
    [weight, bias]: [Option<&Raw>; 2],
    eps: f64,
    centred: bool,
) -> Option<Raw> {
    let (input, scales, shifts) = (Dense::of(x)?, Dense::optional(weight)?, Dense::optional(bias)?);
    let (format, eps) = (Format::row_major(input.floats().sizes()), eps as f32);
    let y = LayerNorm { width, eps, centred, weight: scales.as_deref() }.forward(&input, shifts.as_deref());
    let given = [weight.is_some(), bias.is_some()];
    Some(Raw::with_backward(&present([Some(x), weight, bias]), format.raw(y), move |gradient, _| {
        let mut gradient = format.gradient(gradient);
        let sums = LayerNorm { width, eps, centred, weight: scales.as_deref() }
            .backward(&input, gradient.make_mut());
        let parameters =
            sums.chunks(width).zip(given).filter(|&(_, given)| given).map(|(sums, _)| vector(sums));
        [gradient.raw()].into_iter().chain(parameters).map(Some).collect()
    }))
}

pub(in crate::engine) fn softmax(x: &Raw, axis: usize, log: bool) -> Option<Raw> {
    let input = Floats::of(x)?;
    let (format, width) = (Format::with_innermost(input.sizes(), axis), input.sizes()[axis]);
    let y = format.dense(softmax::forward(&input.arranged(&format), width, log));
    Some(Raw::with_backward(&[x], y.raw(), move |gradient, _| {
        let mut gradient = format.gradient(gradient);
        softmax::backward(&y, width, log, gradient.make_mut());
        vec![Some(gradient.raw())]
    }))
}
