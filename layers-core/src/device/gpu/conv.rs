//! Convolution. The gradient of a weight is not here: it is a sum over the whole batch, too long for one thread.

use std::array::from_fn;

use burn_backend::ops::{ConvOptions, ConvTransposeOptions};

use super::burn::*;
use crate::device::Raw;
use crate::device::conv::Geometry;

pub(in crate::device) fn conv(geometry: Geometry, x: &Raw, weight: &Raw, bias: Option<&Raw>) -> Option<Raw> {
    fn options<const N: usize>(Geometry { options, .. }: Geometry) -> ConvOptions<N> {
        let (stride, dilation) = (from_fn(|i| options.stride[i]), from_fn(|i| options.dilation[i]));
        ConvOptions::new_with_padding(stride, from_fn(|i| options.padding[i]), dilation, options.groups)
    }
    let bias = x.on_gpu().map(|_| bias.map(Raw::burn))?;
    Some(x.similar(match x.rank() {
        3 => B::conv1d(x.burn(), weight.burn(), bias, options(geometry)),
        4 => B::conv2d(x.burn(), weight.burn(), bias, options(geometry)),
        _ => B::conv3d(x.burn(), weight.burn(), bias, options(geometry)),
    }))
}

pub(in crate::device) fn conv_transpose(geometry: Geometry, x: &Raw, weight: &Raw) -> Option<Raw> {
    fn options<const N: usize>(geometry: Geometry) -> ConvTransposeOptions<N> {
        let Geometry { options, wide, narrow, .. } = geometry;
        let (stride, dilation) = (from_fn(|i| options.stride[i]), from_fn(|i| options.dilation[i]));
        let padding: [usize; N] = from_fn(|i| options.padding[i].0);
        let extra =
            |i: usize| wide[i + 2] + 2 * padding[i] - (narrow[i + 2] - 1) * stride[i] - span(geometry, i);
        ConvTransposeOptions::new(stride, padding, from_fn(extra), dilation, options.groups)
    }
    x.on_gpu()?;
    Some(x.similar(match x.rank() {
        3 => B::conv_transpose1d(x.burn(), weight.burn(), None, options(geometry)),
        4 => B::conv_transpose2d(x.burn(), weight.burn(), None, options(geometry)),
        // In three dimensions, Burn reads nothing along an axis where the weight spans less than the stride.
        _ if (0..3).any(|axis| span(geometry, axis) < geometry.options.stride[axis]) => return None,
        _ => B::conv_transpose3d(x.burn(), weight.burn(), None, options(geometry)),
    }))
}

fn span(Geometry { options, weight, .. }: Geometry, axis: usize) -> usize {
    (weight[axis + 2] - 1) * options.dilation[axis] + 1
}
