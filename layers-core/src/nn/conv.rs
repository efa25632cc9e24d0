//! Convolution layers.

use super::conv_operation::{Padding, both_sides};
use super::options::{kept_or_new, tensor_of};
use super::{ConvOptions, ConvPadding, PerAxis};
use crate::device;
use crate::error::ensure;
use crate::module::Heritage;
use crate::{Cell, Forward, Init, Param, Result, Shape, Tensor};

/// A weight `[first, second / groups, ..kernel]` and how it and its bias are filled.
fn filters([first, second]: [usize; 2], groups: usize, kernel: &[usize]) -> (Shape, Init) {
    let sizes = [&[first, second / groups.max(1)], kernel].concat();
    let fan_in = sizes[1..].iter().fold(1, |fan: usize, &size| fan.saturating_mul(size));
    (sizes.into(), Init::for_fan_in(fan_in))
}

fn check_groups(name: &'static str, groups: usize, inputs: usize, outputs: usize) -> Result<()> {
    ensure!(groups > 0 && inputs.is_multiple_of(groups) && outputs.is_multiple_of(groups), Value, name =>
        "needs groups to divide its {inputs} input and {outputs} output channels, but groups is {groups}");
    Ok(())
}

/// What plain and transposed layers share. `$first` and `$second` are the channels in the weight's order.
macro_rules! convolution {
    ($name:ident $n:literal [$first:ident, $second:ident] { $($option:ident: $default:expr),* }) => {
        impl $name {
            /// A layer with stride 1, no padding and a bias.
            pub fn new(in_channels: usize, out_channels: usize, kernel_size: impl PerAxis<$n>) -> Self {
                let layer = Self {
                    in_channels,
                    out_channels,
                    kernel_size: kernel_size.per_axis(),
                    stride: [1; $n],
                    dilation: [1; $n],
                    groups: 1,
                    weight: Param::new([0], Init::zeros()),
                    bias: None,
                    $($option: $default,)*
                };
                layer.with_new_weights().bias(true)
            }

            options! {
                /// The step between windows.
                stride: impl PerAxis<$n> => stride.per_axis();
                /// The step between a window's elements.
                dilation: impl PerAxis<$n> => dilation.per_axis();
            }

            /// The number of groups that the channels are split into, each convolved apart.
            #[must_use]
            pub fn groups(self, groups: usize) -> Self {
                if groups == self.groups { self } else { Self { groups, ..self }.with_new_weights() }
            }

            /// Whether to add a bias.
            #[must_use]
            pub fn bias(self, bias: bool) -> Self {
                let (_, init) = filters([self.$first, self.$second], self.groups, &self.kernel_size);
                Heritage::of(&self).passed_to(Self { bias: kept_or_new(self.bias, bias, [self.out_channels], init), ..self })
            }

            /// The number of the input's channels.
            pub fn in_channels(&self) -> usize {
                self.in_channels
            }

            /// The number of the output's channels.
            pub fn out_channels(&self) -> usize {
                self.out_channels
            }

            /// The size of the window.
            pub fn kernel_size(&self) -> [usize; $n] {
                self.kernel_size
            }

            weight_accessors!(weight, bias?);

            fn with_new_weights(self) -> Self {
                let (shape, init) = filters([self.$first, self.$second], self.groups, &self.kernel_size);
                let has_bias = self.bias.is_some();
                Heritage::of(&self).passed_to(Self { weight: Param::new(shape, init), bias: None, ..self }).bias(has_bias)
            }
        }

        debug_as_init_args!($name);
    };
}

macro_rules! convolutions {
    ($($name:ident $transposed:ident $n:literal $axes:literal;)*) => {$(
        #[doc = concat!("Convolution over `", $axes, "`, with `weight` `[out, in / groups, ", $axes, "]` and")]
        /// `bias` `[out]`, both uniform within `±1 / sqrt(fan_in)`.
        #[derive(Cell)]
        #[cell(attrs(in_channels, out_channels, kernel_size, stride, padding, dilation, groups, bias, padding_mode))]
        pub struct $name {
            in_channels: usize,
            out_channels: usize,
            kernel_size: [usize; $n],
            stride: [usize; $n],
            #[cell(arg)]
            padding: Padding,
            dilation: [usize; $n],
            groups: usize,
            padding_mode: String,
            weight: Param,
            bias: Option<Param>,
        }

        convolution!($name $n [out_channels, in_channels] { padding: Padding::Sizes(vec![0; $n]), padding_mode: "zeros".into() });

        impl $name {
            options! {
                /// The room on each side, or `"same"` to keep the input's sizes, or `"valid"` for none.
                padding: impl ConvPadding<$n> => padding.padding();
                /// What fills the padding: `"zeros"`, as by default, `"reflect"`, `"replicate"` or `"circular"`.
                padding_mode: &str => padding_mode.into();
            }

            #[doc = concat!("This layer's options, to convolve with another weight: see [`Tensor::conv", $n, "d`].")]
            pub fn options(&self) -> ConvOptions<$n> {
                let Self { stride, dilation, groups, .. } = *self;
                ConvOptions { stride, padding: self.padding.clone(), dilation, groups, padding_mode: self.padding_mode.clone() }
            }
        }

        impl Forward for $name {
            /// # Shapes
            #[doc = concat!("`[batch, in, ", $axes, "]` to `[batch, out, ..]`, where each size `n` becomes")]
            /// `(n + 2 * padding - dilation * (kernel_size - 1) - 1) / stride + 1`. The batch axis is optional.
            fn forward(&self, x: &Tensor) -> Result<Tensor> {
                check_groups("conv", self.groups, self.in_channels, self.out_channels)?;
                self.options().convolve(x, &self.weight.tensor()?, tensor_of(&self.bias)?.as_ref())
            }
        }

        #[doc = concat!("Transposed convolution over `", $axes, "`, with `weight` `[in, out / groups, ", $axes, "]` and")]
        /// `bias` `[out]`, both uniform within `±1 / sqrt(fan_in)`.
        #[derive(Cell)]
        #[cell(attrs(in_channels, out_channels, kernel_size, stride, padding, output_padding, dilation, groups, bias))]
        pub struct $transposed {
            in_channels: usize,
            out_channels: usize,
            kernel_size: [usize; $n],
            stride: [usize; $n],
            padding: [usize; $n],
            output_padding: [usize; $n],
            dilation: [usize; $n],
            groups: usize,
            weight: Param,
            bias: Option<Param>,
        }

        convolution!($transposed $n [in_channels, out_channels] { padding: [0; $n], output_padding: [0; $n] });

        impl $transposed {
            options! {
                /// What is cut from each side of the output.
                padding: impl PerAxis<$n> => padding.per_axis();
                /// What is added to the end of the output, less than the stride or the dilation.
                output_padding: impl PerAxis<$n> => output_padding.per_axis();
            }
        }

        impl Forward for $transposed {
            /// # Shapes
            #[doc = concat!("`[batch, in, ", $axes, "]` to `[batch, out, ..]`, where each size `n` becomes")]
            /// `(n - 1) * stride - 2 * padding + dilation * (kernel_size - 1) + output_padding + 1`. The batch
            /// axis is optional.
            fn forward(&self, x: &Tensor) -> Result<Tensor> {
                check_groups("conv_transpose", self.groups, self.in_channels, self.out_channels)?;
                let (stride, dilation) = (self.stride.into(), self.dilation.into());
                let options = device::ConvOptions { stride, padding: both_sides(&self.padding), dilation, groups: self.groups };
                x.conv_transpose(&self.weight.tensor()?, tensor_of(&self.bias)?.as_ref(), &options, &self.output_padding)
            }
        }
    )*};
}

convolutions! {
    Conv1d ConvTranspose1d 1 "length";
    Conv2d ConvTranspose2d 2 "height, width";
    Conv3d ConvTranspose3d 3 "depth, height, width";
}
