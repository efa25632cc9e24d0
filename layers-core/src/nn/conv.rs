//! Convolution layers.

use super::conv_operation::{GivenPadding, both_sides};
use super::options::{kept_or_new, tensor_of};
use super::{ConvOptions, ConvPadding, Padding, PerAxis};
use crate::device;
use crate::error::ensure;
use crate::module::Heritage;
use crate::{Cell, Forward, Init, LazySize, Param, Result, Shape, Tensor};

/// Convolution over `[batch, in, length]`.
pub type Conv1d = Conv<1>;
/// Convolution over `[batch, in, height, width]`.
pub type Conv2d = Conv<2>;
/// Convolution over `[batch, in, depth, height, width]`.
pub type Conv3d = Conv<3>;

/// Convolution over `N` axes, with `weight` `[out, in / groups, ..kernel_size]` and `bias` `[out]`, both uniform
/// within `±1 / sqrt(fan_in)`.
#[derive(Cell)]
#[cell(name = ["Conv1d", "Conv2d", "Conv3d"][N - 1])]
#[cell(attrs(in_channels, out_channels, kernel_size, stride, padding, dilation, groups, bias, padding_mode))]
pub struct Conv<const N: usize> {
    in_channels: LazySize,
    out_channels: usize,
    kernel_size: [usize; N],
    stride: [usize; N],
    #[cell(arg)]
    padding: Padding,
    dilation: [usize; N],
    groups: usize,
    padding_mode: String,
    weight: Param,
    bias: Option<Param>,
}

#[located]
impl<const N: usize> Forward for Conv<N> {
    /// # Shapes
    /// `[batch, in, ..]` to `[batch, out, ..]`, where each size `n` becomes
    /// `(n + 2 * padding - dilation * (kernel_size - 1) - 1) / stride + 1`. The batch axis is optional.
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        self.filters().check("conv", x)?;
        self.options().convolve(x, &self.weight.tensor()?, tensor_of(&self.bias)?.as_ref())
    }
}

impl<const N: usize> Conv<N> {
    /// A layer with stride 1, no padding and a bias.
    pub fn new(in_channels: usize, out_channels: usize, kernel_size: impl PerAxis<N>) -> Self {
        Self::sized(in_channels.into(), out_channels, kernel_size.per_axis())
    }

    /// As [`new`](Self::new), with the input's channels left to [`build`](Forward::build).
    #[doc(alias("LazyConv1d", "LazyConv2d", "LazyConv3d"))]
    pub fn lazy(out_channels: usize, kernel_size: impl PerAxis<N>) -> Self {
        Self::sized(LazySize::unknown(), out_channels, kernel_size.per_axis())
    }

    fn sized(in_channels: LazySize, out_channels: usize, kernel_size: [usize; N]) -> Self {
        let ConvOptions { stride, padding, dilation, groups, padding_mode } = ConvOptions::new();
        let filters =
            Filters { in_channels: &in_channels, out_channels, kernel_size, groups, is_transposed: false };
        let (weight, bias) = filters.first();
        Self {
            in_channels,
            out_channels,
            kernel_size,
            stride,
            padding,
            dilation,
            groups,
            padding_mode,
            weight,
            bias,
        }
    }

    options! {
        /// The step between windows.
        stride: impl PerAxis<N> => stride.per_axis();
        /// The room on each side, or `"same"` to keep the input's sizes, or `"valid"` for none.
        padding: impl ConvPadding<N> => padding.padding();
        /// What fills the padding: `"zeros"`, as by default, `"reflect"`, `"replicate"` or `"circular"`.
        padding_mode: &str => padding_mode.into();
        /// The step between a window's elements.
        dilation: impl PerAxis<N> => dilation.per_axis();
    }

    /// The number of groups that the channels are split into, each convolved apart.
    #[must_use]
    pub fn groups(self, groups: usize) -> Self {
        if groups == self.groups {
            return self;
        }
        let (heritage, has_bias) = (Heritage::of(&self), self.get_bias());
        let weight = Filters { groups, ..self.filters() }.weight();
        heritage.passed_to(Self { groups, weight, bias: None, ..self }).bias(has_bias)
    }

    /// Whether to add a bias.
    #[must_use]
    pub fn bias(mut self, bias: bool) -> Self {
        let (heritage, old) = (Heritage::of(&self), self.bias.take());
        heritage.passed_to(Self { bias: self.filters().bias(old, bias), ..self })
    }

    getters! {
        /// The number of the input's channels.
        in_channels: usize => or_zero;
        /// The number of the output's channels.
        out_channels: usize;
        /// The size of the window.
        kernel_size: [usize; N];
    }

    weight_accessors!(weight, bias?);

    /// This layer's options, to convolve with another weight: see [`Tensor::conv2d`].
    pub fn options(&self) -> ConvOptions<N> {
        let Self { stride, dilation, groups, .. } = *self;
        ConvOptions {
            stride,
            padding: self.padding.clone(),
            dilation,
            groups,
            padding_mode: self.padding_mode.clone(),
        }
    }

    fn filters(&self) -> Filters<'_, N> {
        let Self { ref in_channels, out_channels, kernel_size, groups, .. } = *self;
        Filters { in_channels, out_channels, kernel_size, groups, is_transposed: false }
    }
}

signature! {
    [const N: usize] Conv<N>, Self::sized(in_channels: LazySize, out_channels: usize, kernel_size: [usize; N]);
    stride, get_stride: [usize; N];
    padding, get_padding: Padding = |it| it.padding.clone(), |it, given: GivenPadding| it.padding(given.for_axes(N));
    dilation, get_dilation: [usize; N];
    groups, get_groups: usize;
    bias, get_bias: bool = |it| it.bias.is_some();
    padding_mode, get_padding_mode: &str = |it| &it.padding_mode, |it, mode: String| it.padding_mode(&mode);
}

/// Transposed convolution over `[batch, in, length]`.
pub type ConvTranspose1d = ConvTranspose<1>;
/// Transposed convolution over `[batch, in, height, width]`.
pub type ConvTranspose2d = ConvTranspose<2>;
/// Transposed convolution over `[batch, in, depth, height, width]`.
pub type ConvTranspose3d = ConvTranspose<3>;

/// Transposed convolution over `N` axes, with `weight` `[in, out / groups, ..kernel_size]` and `bias` `[out]`, both
/// uniform within `±1 / sqrt(fan_in)`.
#[derive(Cell)]
#[cell(name = ["ConvTranspose1d", "ConvTranspose2d", "ConvTranspose3d"][N - 1])]
#[cell(attrs(
    in_channels,
    out_channels,
    kernel_size,
    stride,
    padding,
    output_padding,
    dilation,
    groups,
    bias
))]
pub struct ConvTranspose<const N: usize> {
    in_channels: LazySize,
    out_channels: usize,
    kernel_size: [usize; N],
    stride: [usize; N],
    padding: [usize; N],
    output_padding: [usize; N],
    dilation: [usize; N],
    groups: usize,
    weight: Param,
    bias: Option<Param>,
}

#[located]
impl<const N: usize> Forward for ConvTranspose<N> {
    /// # Shapes
    /// `[batch, in, ..]` to `[batch, out, ..]`, where each size `n` becomes
    /// `(n - 1) * stride - 2 * padding + dilation * (kernel_size - 1) + output_padding + 1`. The batch axis is optional.
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        self.filters().check("conv_transpose", x)?;
        let (stride, dilation) = (self.stride.into(), self.dilation.into());
        let options =
            device::ConvOptions { stride, padding: both_sides(&self.padding), dilation, groups: self.groups };
        x.conv_transpose(
            &self.weight.tensor()?,
            tensor_of(&self.bias)?.as_ref(),
            &options,
            &self.output_padding,
        )
    }
}

impl<const N: usize> ConvTranspose<N> {
    /// A layer with stride 1, no padding and a bias.
    pub fn new(in_channels: usize, out_channels: usize, kernel_size: impl PerAxis<N>) -> Self {
        Self::sized(in_channels.into(), out_channels, kernel_size.per_axis())
    }

    /// As [`new`](Self::new), with the input's channels left to [`build`](Forward::build).
    #[doc(alias("LazyConvTranspose1d", "LazyConvTranspose2d", "LazyConvTranspose3d"))]
    pub fn lazy(out_channels: usize, kernel_size: impl PerAxis<N>) -> Self {
        Self::sized(LazySize::unknown(), out_channels, kernel_size.per_axis())
    }

    fn sized(in_channels: LazySize, out_channels: usize, kernel_size: [usize; N]) -> Self {
        let ([stride, dilation], [padding, output_padding], groups) = ([[1; N]; 2], [[0; N]; 2], 1);
        let filters =
            Filters { in_channels: &in_channels, out_channels, kernel_size, groups, is_transposed: true };
        let (weight, bias) = filters.first();
        Self {
            in_channels,
            out_channels,
            kernel_size,
            stride,
            padding,
            output_padding,
            dilation,
            groups,
            weight,
            bias,
        }
    }

    options! {
        /// The step between windows.
        stride: impl PerAxis<N> => stride.per_axis();
        /// What is cut from each side of the output.
        padding: impl PerAxis<N> => padding.per_axis();
        /// What is added to the end of the output, less than the stride or the dilation.
        output_padding: impl PerAxis<N> => output_padding.per_axis();
        /// The step between a window's elements.
        dilation: impl PerAxis<N> => dilation.per_axis();
    }

    /// The number of groups that the channels are split into, each convolved apart.
    #[must_use]
    pub fn groups(self, groups: usize) -> Self {
        if groups == self.groups {
            return self;
        }
        let (heritage, has_bias) = (Heritage::of(&self), self.get_bias());
        let weight = Filters { groups, ..self.filters() }.weight();
        heritage.passed_to(Self { groups, weight, bias: None, ..self }).bias(has_bias)
    }

    /// Whether to add a bias.
    #[must_use]
    pub fn bias(mut self, bias: bool) -> Self {
        let (heritage, old) = (Heritage::of(&self), self.bias.take());
        heritage.passed_to(Self { bias: self.filters().bias(old, bias), ..self })
    }

    getters! {
        /// The number of the input's channels.
        in_channels: usize => or_zero;
        /// The number of the output's channels.
        out_channels: usize;
        /// The size of the window.
        kernel_size: [usize; N];
    }

    weight_accessors!(weight, bias?);

    fn filters(&self) -> Filters<'_, N> {
        let Self { ref in_channels, out_channels, kernel_size, groups, .. } = *self;
        Filters { in_channels, out_channels, kernel_size, groups, is_transposed: true }
    }
}

signature! {
    [const N: usize] ConvTranspose<N>, Self::sized(in_channels: LazySize, out_channels: usize, kernel_size: [usize; N]);
    stride, get_stride: [usize; N];
    padding, get_padding: [usize; N];
    output_padding, get_output_padding: [usize; N];
    dilation, get_dilation: [usize; N];
    groups, get_groups: usize;
    bias, get_bias: bool = |it| it.bias.is_some();
}

declare!(Conv1d, Conv2d, Conv3d, ConvTranspose1d, ConvTranspose2d, ConvTranspose3d);

/// What decides the weights of a plain or a transposed layer.
struct Filters<'a, const N: usize> {
    in_channels: &'a LazySize,
    out_channels: usize,
    kernel_size: [usize; N],
    groups: usize,
    is_transposed: bool,
}

impl<const N: usize> Filters<'_, N> {
    /// From the input's channels, the weight's shape and how it and the bias are filled.
    fn plan(&self) -> impl Fn([usize; 1]) -> (Shape, Init) + use<N> {
        let Self { out_channels, kernel_size, groups, is_transposed, .. } = *self;
        move |[in_channels]| {
            let [first, second] =
                if is_transposed { [in_channels, out_channels] } else { [out_channels, in_channels] };
            let sizes = [&[first, second / groups.max(1)], &kernel_size[..]].concat();
            let fan_in = sizes[1..].iter().fold(1, |fan: usize, &size| fan.saturating_mul(size));
            (sizes.into(), Init::for_fan_in(fan_in))
        }
    }

    /// A new layer's weight and bias.
    fn first(&self) -> (Param, Option<Param>) {
        // The weight takes the second draw. With the first, each seed would give other models than users have seen.
        crate::tensor::draw_seed();
        (self.weight(), self.bias(None, true))
    }

    fn weight(&self) -> Param {
        Param::lazy([self.in_channels], self.plan())
    }

    fn bias(&self, old: Option<Param>, wanted: bool) -> Option<Param> {
        let (out_channels, plan) = (self.out_channels, self.plan());
        kept_or_new(old, wanted, [self.in_channels], move |sizes| ([out_channels], plan(sizes).1))
    }

    fn check(&self, name: &'static str, x: &Tensor) -> Result<()> {
        let (inputs, outputs, groups) =
            (self.in_channels.found_in(x, -1 - N.cast_signed())?, self.out_channels, self.groups);
        ensure!(groups > 0 && inputs.is_multiple_of(groups) && outputs.is_multiple_of(groups), Value, name =>
            "needs groups to divide its {inputs} input and {outputs} output channels, but groups is {groups}");
        Ok(())
    }
}
