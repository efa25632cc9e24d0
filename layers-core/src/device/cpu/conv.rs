//! Convolution, with channels-last results.

use std::sync::Arc;

use layers_kernels::Finish;
use layers_kernels::conv::Conv;

use super::{Dense, Format, cache};
use crate::device::Raw;
use crate::device::conv::{Geometry, area};

pub(in crate::device) fn conv(geometry: Geometry, x: &Raw, weight: &Raw, bias: Option<&Raw>) -> Option<Raw> {
    let (conv, filters, bias) = (tuned(geometry)?, Dense::of(weight)?, Dense::optional(bias)?);
    let filter = || conv.filter(&filters);
    let filter = cache::reused(weight.cache.as_deref(), (conv.method(), conv.groups), filter)
        .unwrap_or_else(|| Arc::new(filter()));
    Some(Format::channels_last(geometry.narrow).raw(conv.forward(
        &images(x)?,
        Some(&filters),
        &filter,
        bias.as_deref(),
        Finish::default(),
    )))
}

pub(in crate::device) fn conv_transpose(geometry: Geometry, narrow: &Raw, weight: &Raw) -> Option<Raw> {
    let wide = tuned(geometry)?.input_gradient(&images(narrow)?, &Dense::of(weight)?);
    Some(Format::channels_last(geometry.wide).raw(wide))
}

pub(in crate::device) fn conv_weight(geometry: Geometry, x: &Raw, narrow: &Raw) -> Option<Raw> {
    let weight = tuned(geometry)?.weight_gradient(&images(x)?, &images(narrow)?);
    Some(Format::row_major(geometry.weight).raw(weight))
}

pub(super) fn images(x: &Raw) -> Option<Dense> {
    Some(Format::channels_last(x.tunable()?.sizes()).arrange(x.clone()))
}

/// `None` if the kernels would do badly: they write the padding out, however much of it there is.
fn tuned(geometry @ Geometry { options, wide, narrow, .. }: Geometry) -> Option<Conv> {
    let padded = |pixels: usize, (size, (before, after)): (&usize, &(usize, usize))| {
        pixels.checked_mul(size.checked_add(*before)?.checked_add(*after)?)
    };
    let pixels = wide[2..].iter().zip(&options.padding).try_fold(1, padded)?;
    (pixels / 64 <= area(wide) + area(narrow)).then(|| kernel(geometry))
}

pub(super) fn kernel(Geometry { options, wide, weight, narrow }: Geometry) -> Conv {
    let ones = [1; 3];
    let mut conv = Conv {
        batch: wide[0],
        in_channels: wide[1],
        out_channels: narrow[1],
        groups: options.groups,
        input: ones,
        output: ones,
        kernel: ones,
        stride: ones,
        dilation: ones,
        padding: [0; 3],
    };
    for (axis, dim) in (3 - options.stride.len()..3).enumerate() {
        let (before, after) = options.padding[axis];
        let padded = wide[axis + 2] + before + after;
        [conv.input[dim], conv.kernel[dim], conv.output[dim]] = [wide, weight, narrow].map(|it| it[axis + 2]);
        (conv.stride[dim], conv.dilation[dim], conv.padding[dim]) =
            (options.stride[axis].min(padded), options.dilation[axis].min(padded), before);
    }
    conv
}
