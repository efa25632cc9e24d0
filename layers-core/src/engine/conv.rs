//! Convolution.

use std::array::from_fn;

use burn_backend::ops::ConvTransposeOptions;

use super::burn::*;
use super::{Raw, fast};

/// Each list has one entry for each spatial axis.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ConvOptions {
    pub(crate) stride: Vec<usize>,
    /// Zeros before and after.
    pub(crate) padding: Vec<(usize, usize)>,
    pub(crate) dilation: Vec<usize>,
    pub(crate) groups: usize,
}

impl ConvOptions {
    /// These options for one axis, with another before it along which nothing happens.
    fn for_rows(&self) -> Self {
        let (stride, dilation) = (vec![1, self.stride[0]], vec![1, self.dilation[0]]);
        Self { stride, padding: vec![(0, 0), self.padding[0]], dilation, groups: self.groups }
    }

    fn to_burn<const N: usize>(&self) -> burn_backend::ops::ConvOptions<N> {
        let (stride, padding, dilation) =
            (from_fn(|i| self.stride[i]), from_fn(|i| self.padding[i]), from_fn(|i| self.dilation[i]));
        burn_backend::ops::ConvOptions::new_with_padding(stride, padding, dilation, self.groups)
    }

    fn to_burn_transposed<const N: usize>(&self, extra: &[usize]) -> ConvTransposeOptions<N> {
        let (stride, dilation) = (from_fn(|i| self.stride[i]), from_fn(|i| self.dilation[i]));
        ConvTransposeOptions::new(
            stride,
            from_fn(|i| self.padding[i].0),
            from_fn(|i| extra[i]),
            dilation,
            self.groups,
        )
    }
}

impl Raw {
    /// `[batch, in, ..]` by `[out, in / groups, ..kernel]`, over one to three spatial axes.
    pub(crate) fn conv(&self, weight: &Self, bias: Option<&Self>, options: &ConvOptions) -> Self {
        if let Some(y) = fast::conv(self, weight, bias, options) {
            return y;
        }
        if let Some((x, weight, bias)) = self.widened_for_gpu(weight, bias) {
            return x.conv(&weight, bias.as_ref(), options).cast(self.dtype());
        }
        if self.sums_many_positions(weight, bias) {
            return self.conv(&weight.detach(), None, options).finish_long_conv(
                (self, weight, bias),
                options,
                false,
            );
        }
        if options.stride.len() == 1 {
            return self.with_row().conv(&weight.with_row(), bias, &options.for_rows()).without_row();
        }
        if let Some((axis, weight, growth)) = weight.lengthened(options) {
            let mut options = options.clone();
            options.padding[axis - 2].1 += growth;
            return self.conv(&weight, bias, &options);
        }
        let (x, weight, bias) = (self.burn(), weight.burn(), bias.map(Self::burn));
        match options.stride.len() {
            2 => B::conv2d(x, weight, bias, options.to_burn()),
            _ => B::conv3d(x, weight, bias, options.to_burn()),
        }
        .into()
    }

    /// On a GPU, Burn's convolutions sum half-precision floats in half precision.
    fn widened_for_gpu(&self, weight: &Self, bias: Option<&Self>) -> Option<(Self, Self, Option<Self>)> {
        let wide = Some(self.dtype().for_sums()).filter(|&wide| wide != self.dtype() && self.is_on_gpu())?;
        Some((self.cast(wide), weight.cast(wide), bias.map(|bias| bias.cast(wide))))
    }

    /// Whether the gradient of `weight` or `bias` would be too long a sum for a GPU's thread.
    fn sums_many_positions(&self, weight: &Self, bias: Option<&Self>) -> bool {
        (weight.is_tracked() || bias.is_some_and(Self::is_tracked))
            && self.is_long(self.numel() / self.sizes()[1])
    }

    /// `[a, b, length]` as `[a, b, 1, length]`. In one dimension, Burn gives a grouped weight a wrong gradient
    /// when the stride leaves some of the input over, so all such work is done in two.
    fn with_row(&self) -> Self {
        let sizes = self.sizes();
        self.reshape(&[sizes[0], sizes[1], 1, sizes[2]])
    }

    fn without_row(&self) -> Self {
        let sizes = self.sizes();
        self.reshape(&[sizes[0], sizes[1], sizes[3]])
    }

    /// On a GPU, Burn's transposed 3D kernel, which also gives a convolution's gradient, reads nothing along an
    /// axis where this weight spans less than the stride. Gives such an axis, the weight with enough zeros after
    /// it, and how much more it then spans.
    fn lengthened(&self, options: &ConvOptions) -> Option<(usize, Self, usize)> {
        if !self.is_on_gpu() || options.stride.len() < 3 {
            return None;
        }
        let (mut sizes, needed) =
            (self.sizes(), |axis: usize| options.stride[axis - 2].div_ceil(options.dilation[axis - 2]));
        let axis = (2..sizes.len()).find(|&axis| sizes[axis] < needed(axis))?;
        sizes[axis] = needed(axis) - sizes[axis];
        let zeros = Self::full(&sizes, 0.0, self.dtype(), self.device());
        Some((axis, Self::cat(&[self.clone(), zeros], axis), sizes[axis] * options.dilation[axis - 2]))
    }

    /// `[batch, in, ..]` by `[in, out / groups, ..kernel]`, with equal padding on both sides.
    pub(crate) fn conv_transpose(
        &self,
        weight: &Self,
        bias: Option<&Self>,
        options: &ConvOptions,
        extra: &[usize],
    ) -> Self {
        if let Some(y) = fast::conv_transpose(self, weight, bias, options, extra) {
            return y;
        }
        if let Some((x, weight, bias)) = self.widened_for_gpu(weight, bias) {
            return x.conv_transpose(&weight, bias.as_ref(), options, extra).cast(self.dtype());
        }
        if self.sums_many_positions(weight, bias) {
            let y = self.conv_transpose(&weight.detach(), None, options, extra);
            return y.finish_long_conv((self, weight, bias), options, true);
        }
        if let [extra] = *extra {
            let y =
                self.with_row().conv_transpose(&weight.with_row(), bias, &options.for_rows(), &[0, extra]);
            return y.without_row();
        }
        if let Some((axis, weight, growth)) = weight.lengthened(options) {
            let y = self.conv_transpose(&weight, bias, options, extra);
            return y.slice(axis, 0, y.sizes()[axis] - growth, 1);
        }
        let (x, weight, bias) = (self.burn(), weight.burn(), bias.map(Self::burn));
        match options.stride.len() {
            2 => B::conv_transpose2d(x, weight, bias, options.to_burn_transposed(extra)),
            _ => B::conv_transpose3d(x, weight, bias, options.to_burn_transposed(extra)),
        }
        .into()
    }
}
