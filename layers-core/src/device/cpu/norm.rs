//! Normalisation and softmax, of every kind of float.

use layers_kernels::channel_norm::{ChannelNorm, Images};
use layers_kernels::layer_norm::LayerNorm;
use layers_kernels::softmax::Softmax;

use super::format::rounded;
use super::{Dense, Format};
use crate::device::conv::area;
use crate::device::{Fused, Raw};

/// `x` as it lies, unless its planes are too small for a loop each.
fn images(x: &Raw, groups: Option<usize>) -> Option<(Dense, Format, Images)> {
    let (sizes, pixels) = (x.real()?.sizes(), area(x.sizes()));
    let is_channels_last = pixels < 16 || x.strides()[1] == 1;
    let format = if is_channels_last { Format::channels_last(sizes) } else { Format::row_major(sizes) };
    let images = Images { samples: sizes[0], channels: sizes[1], pixels, is_channels_last, groups };
    Some((format.arrange(x.clone()), format, images))
}

fn doubles(x: &Raw) -> Option<Vec<f64>> {
    Some(Dense::row_major(x.real()?.clone()).reals().to_doubles())
}

/// The mean and the biased variance of each channel, as `[2, channels]` in at least `f32`.
pub(crate) fn channel_moments(x: &Raw) -> Option<Raw> {
    let (input, _, images) = images(x, None)?;
    Some(rounded(&images.statistics(input.reals()).concat(), &[2, images.channels], x.dtype.for_sums()))
}

/// The mean and the variance get no gradient. With `of_batch` they are those of `x`, whose gradient allows for that.
pub(crate) fn batch_norm(
    [x, weight, bias, mean, variance]: [&Raw; 5],
    eps: f64,
    of_batch: bool,
) -> Option<Fused> {
    let (input, format, images) = images(x, None)?;
    let norm = ChannelNorm::new(images, [doubles(mean)?, doubles(variance)?], doubles(weight)?, eps);
    Some(normalised((input, format), norm, &doubles(bias)?, of_batch, [true; 2]))
}

/// Only those of the weight and the bias that are given get a gradient.
pub(crate) fn group_norm(
    x: &Raw,
    groups: usize,
    [weight, bias]: [Option<&Raw>; 2],
    eps: f64,
) -> Option<Fused> {
    let (input, format, images) = images(x, Some(groups))?;
    let or = |given: Option<&Raw>, value| given.map_or_else(|| Some(vec![value; images.channels]), doubles);
    let norm = ChannelNorm::new(images, images.statistics(input.reals()), or(weight, 1.0)?, eps);
    Some(normalised((input, format), norm, &or(bias, 0.0)?, true, [weight.is_some(), bias.is_some()]))
}

fn normalised(
    (x, format): (Dense, Format),
    norm: ChannelNorm,
    bias: &[f64],
    of_x: bool,
    has: [bool; 2],
) -> Fused {
    Fused::once(format.of(x.0.dtype, norm.forward(x.reals(), bias)), move |mut gradient| {
        let sums = norm.backward(x.reals(), of_x, gradient.reals_in(&format));
        with_affine(gradient, &sums, has)
    })
}

/// `sums` are the gradients of a weight and a bias, end to end, which are left out unless the norm `has` them.
fn with_affine(gradient: Raw, sums: &[f64], has: [bool; 2]) -> Vec<Option<Raw>> {
    let (dtype, width) = (gradient.dtype, sums.len() / 2);
    let affine =
        sums.chunks(width).zip(has).filter(|(_, has)| *has).map(|(sums, _)| rounded(sums, &[width], dtype));
    [gradient].into_iter().chain(affine).map(Some).collect()
}

/// Normalises the last axis. RMS norm is the same, but not `centred`.
pub(crate) fn layer_norm(
    x: &Raw,
    weight: &Raw,
    bias: Option<&Raw>,
    eps: f64,
    centred: bool,
) -> Option<Fused> {
    let format = Format::row_major(x.real()?.sizes());
    let (input, weight) = (format.arrange(x.clone()), Dense::row_major(weight.real()?.clone()));
    let bias = match bias {
        Some(bias) => Some(Dense::row_major(bias.real()?.clone())),
        None => None,
    };
    let y = LayerNorm { eps, centred, weight: weight.reals() }
        .forward(input.reals(), bias.as_ref().map(Dense::reals));
    let has = [true, bias.is_some()];
    Some(Fused::once(format.of(x.dtype, y), move |mut gradient| {
        let norm = LayerNorm { eps, centred, weight: weight.reals() };
        let sums = norm.backward(input.reals(), gradient.reals_in(&format));
        with_affine(gradient, &sums, has)
    }))
}

pub(crate) fn softmax(x: &Raw, axis: usize, log: bool) -> Option<Fused> {
    let (format, softmax) =
        (Format::with_innermost(x.real()?.sizes(), axis), Softmax { width: x.sizes[axis], log });
    let (input, is_half) = (format.arrange(x.clone()), x.dtype != x.dtype.for_sums());
    let y = format.of(x.dtype, softmax.forward(input.reals()));
    let kept = if is_half { input } else { Dense(y.clone()) };
    Some(Fused::once(y, move |mut gradient| {
        softmax.backward(kept.reals(), is_half, gradient.reals_in(&format));
        vec![Some(gradient)]
    }))
}
