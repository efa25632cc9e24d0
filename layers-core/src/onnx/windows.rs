//! Convolution and pooling.
//!
//! Runtimes and opsets disagree on two things under `ceil_mode`: whether a last window that starts in the
//! padding counts, and what an average divides by. Where either could matter, the input is padded here.

use std::slice::from_ref;

use super::builder::Builder;
use super::proto::Attribute;
use crate::device::{ConvOptions, PoolOptions, Pooling};
use crate::error::Result;
use crate::shape::{Dim, Shape};
use crate::tensor::Tensor;

impl Builder<'_> {
    pub(super) fn conv(&mut self, x: &[Tensor], options: &ConvOptions) -> Result<String> {
        self.apply("Conv", x, &[], conv_attributes(options, &x[1]))
    }

    pub(super) fn conv_transpose(
        &mut self,
        x: &[Tensor],
        options: &ConvOptions,
        output_padding: &[usize],
    ) -> Result<String> {
        let mut attributes = conv_attributes(options, &x[1]);
        attributes.push(Attribute::ints("output_padding", output_padding));
        self.apply("ConvTranspose", x, &[], attributes)
    }

    pub(super) fn max_pool(&mut self, x: &Tensor, options: PoolOptions, output: &Shape) -> Result<String> {
        let may_start_in_padding = |i: usize| options.padding[i] + options.stride[i] > extent(options, i);
        if options.ceil_mode && (0..2).any(may_start_in_padding) {
            return self.compose(|| {
                let padded = x.pad(padding_of_windows(x, options, output), f64::NEG_INFINITY)?;
                padded.pool(2, Pooling::Max, unpadded(options), None)
            });
        }
        let more = [
            Attribute::ints("dilations", &options.dilation),
            Attribute::flag("ceil_mode", options.ceil_mode),
        ];
        self.apply("MaxPool", from_ref(x), &[], pool_attributes(options, more))
    }

    pub(super) fn avg_pool(
        &mut self,
        x: &Tensor,
        options: PoolOptions,
        count_include_pad: bool,
        output: &Shape,
    ) -> Result<String> {
        if !options.ceil_mode {
            let attributes =
                pool_attributes(options, [Attribute::flag("count_include_pad", count_include_pad)]);
            return self.apply("AveragePool", from_ref(x), &[], attributes);
        }
        self.compose(|| {
            let average =
                |x: Tensor| x.pool(2, Pooling::Average { count_include_pad: true }, unpadded(options), None);
            let padding = padding_of_windows(x, options, output);
            // Ones where an element counts toward the divisor, which the overhang of the last window never does.
            let own = options.padding.map(|size| if count_include_pad { size } else { 0 });
            let counted =
                x.new_full([1.into(), 1.into(), x.dim(2)? + 2 * own[0], x.dim(3)? + 2 * own[1]], 1.0)?;
            let rest: Shape =
                padding.iter().zip([own[1], own[1], own[0], own[0]]).map(|(&all, own)| all - own).collect();
            average(x.pad(padding, 0.0)?)? / average(counted.pad(rest, 0.0)?)?
        })
    }
}

fn conv_attributes(options: &ConvOptions, weight: &Tensor) -> Vec<Attribute> {
    let (before, after): (Vec<_>, Vec<_>) = options.padding.iter().copied().unzip();
    let mut attributes = vec![
        Attribute::ints("strides", &options.stride),
        Attribute::ints("pads", &[before, after].concat()),
        Attribute::ints("dilations", &options.dilation),
        Attribute::int("group", options.groups),
    ];
    // Optional, but some runtimes need it.
    attributes.extend(weight.sizes().ok().map(|sizes| Attribute::ints("kernel_shape", &sizes[2..])));
    attributes
}

fn pool_attributes(options: PoolOptions, more: impl IntoIterator<Item = Attribute>) -> Vec<Attribute> {
    let PoolOptions { kernel, stride, padding, .. } = options;
    let common =
        [("kernel_shape", &kernel[..]), ("strides", &stride), ("pads", &[padding, padding].concat())]
            .map(|(name, values)| Attribute::ints(name, values));
    common.into_iter().chain(more).collect()
}

fn extent(options: PoolOptions, i: usize) -> usize {
    (options.kernel[i] - 1) * options.dilation[i] + 1
}

fn unpadded(options: PoolOptions) -> PoolOptions {
    PoolOptions { padding: [0; 2], ceil_mode: false, ..options }
}

/// What `pad` must add to `x`, or cut from it, so that the last of `output`'s windows ends at its edge.
fn padding_of_windows(x: &Tensor, options: PoolOptions, output: &Shape) -> Shape {
    let sides = |i: usize| -> [Dim; 2] {
        let covered = (output[2 + i] - 1) * options.stride[i] + extent(options, i);
        [options.padding[i].into(), covered - options.padding[i] - x.shape()[2 + i]]
    };
    sides(1).into_iter().chain(sides(0)).collect()
}
