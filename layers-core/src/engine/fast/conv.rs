//! Convolution, with channels-last results.

use std::sync::Arc;

use super::floats::{Dense, Floats, Format};
use super::{affordable, cache, present};
use crate::engine::{Binary, ConvOptions, Raw};
use layers_kernels::conv::Conv;
use layers_kernels::reduce;

pub(in crate::engine) fn conv(
    x: &Raw,
    weight: &Raw,
    bias: Option<&Raw>,
    options: &ConvOptions,
) -> Option<Raw> {
    let (input, filters, shifts) = (Floats::of(x)?, Dense::of(weight)?, Dense::optional(bias)?);
    let conv = geometry(input.sizes(), filters.floats().sizes(), options)?;
    let (from, to) = formats(&conv, options.stride.len());
    let input = input.arranged(&from);
    let filter = || conv.filter(&filters);
    let filter = cache::reused(weight.cache.as_deref(), (conv.method(), conv.groups), filter)
        .unwrap_or_else(|| Arc::new(filter()));
    let y = to.raw(conv.forward(&input, &filter, shifts.as_deref()));
    Some(Raw::with_backward(&present([Some(x), Some(weight), bias]), y, move |gradient, needs| {
        let gradient = to.gradient(gradient);
        let of_weight = needs[1].then(|| {
            Format::row_major(filters.floats().sizes()).raw(conv.weight_gradient(&input, &gradient))
        });
        drop(input);
        vec![
            needs[0].then(|| from.raw(conv.input_gradient(&gradient, &filters))),
            of_weight,
            bias_gradient(&gradient, needs),
        ]
    }))
}

/// A transposed convolution is the backward pass of a plain one, with the same weight and options.
pub(in crate::engine) fn conv_transpose(
    x: &Raw,
    weight: &Raw,
    bias: Option<&Raw>,
    options: &ConvOptions,
    extra: &[usize],
) -> Option<Raw> {
    let (input, filters) = (Floats::of(x)?, Dense::of(weight)?);
    let (small, kernel) = (input.sizes(), filters.floats().sizes());
    let mut sizes = vec![small[0], kernel[1] * options.groups];
    for (axis, &(before, after)) in options.padding.iter().enumerate() {
        let reach =
            (small[axis + 2] - 1) * options.stride[axis] + (kernel[axis + 2] - 1) * options.dilation[axis];
        sizes.push(reach + 1 + extra[axis] - before - after);
    }
    let conv = geometry(&sizes, kernel, options).filter(|conv| conv.output.ends_with(&small[2..]))?;
    let (to, from) = formats(&conv, extra.len());
    let input = input.arranged(&from);
    let y = Raw::with_backward(
        &[x, weight],
        to.raw(conv.input_gradient(&input, &filters)),
        move |gradient, needs| {
            let gradient = to.gradient(gradient);
            vec![
                needs[0].then(|| from.raw(conv.forward(&gradient, &conv.filter(&filters), None))),
                needs[1].then(|| {
                    Format::row_major(filters.floats().sizes()).raw(conv.weight_gradient(&gradient, &input))
                }),
            ]
        },
    );
    sizes[2..].fill(1);
    Some(bias.map(|bias| y.binary(Binary::Add, &bias.reshape(&sizes[1..]))).unwrap_or(y))
}

fn bias_gradient(gradient: &Dense, needs: &[bool]) -> Option<Raw> {
    let channels = gradient.floats().sizes()[1];
    (needs.get(2) == Some(&true))
        .then(|| Format::row_major(&[channels]).raw(reduce::column_sums(gradient, channels)))
}

/// The formats of the input and the output.
fn formats(conv: &Conv, dims: usize) -> (Format, Format) {
    let format = |channels, size: [usize; 3]| {
        Format::channels_last(&[&[conv.batch, channels], &size[3 - dims..]].concat())
    };
    (format(conv.in_channels, conv.input), format(conv.out_channels, conv.output))
}

/// `None` if the kernels would do badly: they write the padding out, however much of it there is.
fn geometry(input: &[usize], weight: &[usize], options: &ConvOptions) -> Option<Conv> {
    let (batch, in_channels, out_channels, groups, ones) =
        (input[0], input[1], weight[0], options.groups, [1; 3]);
    let mut conv = Conv {
        batch,
        in_channels,
        out_channels,
        groups,
        input: ones,
        output: ones,
        kernel: ones,
        stride: ones,
        dilation: ones,
        padding: [0; 3],
    };
    let mut padded_pixels = 1_usize;
    for (axis, dim) in (3 - options.stride.len()..3).enumerate() {
        let ((before, after), size) = (options.padding[axis], input[axis + 2]);
        let padded = size.checked_add(before)?.checked_add(after)?;
        (conv.input[dim], conv.kernel[dim], conv.padding[dim]) = (size, weight[axis + 2], before);
        (conv.stride[dim], conv.dilation[dim]) =
            (options.stride[axis].min(padded), options.dilation[axis].min(padded));
        conv.output[dim] =
            padded.checked_sub((conv.kernel[dim] - 1) * conv.dilation[dim] + 1)? / conv.stride[dim] + 1;
        padded_pixels = padded_pixels.checked_mul(padded)?;
    }
    let [inputs, outputs] = [conv.input, conv.output].map(|size| size.iter().product::<usize>());
    affordable((batch * outputs).saturating_mul(weight.iter().product()))?;
    (padded_pixels / 64 <= inputs + outputs).then_some(conv)
}
