//! Pooling layers. Each takes `[batch, channels, ..]`, with or without the batch axis.

use super::PerAxis;
use crate::device::{PoolOptions, Pooling};
use crate::{Cell, Forward, Result, Tensor};

/// The options of a window over one or two axes, as those of one over two.
fn options<const N: usize>(
    [kernel, stride, padding, dilation]: [[usize; N]; 4],
    ceil_mode: bool,
) -> PoolOptions {
    let both = |sizes: [usize; N], height| [if N == 1 { height } else { sizes[0] }, sizes[N - 1]];
    PoolOptions {
        kernel: both(kernel, 1),
        stride: both(stride, 1),
        padding: both(padding, 0),
        dilation: both(dilation, 1),
        ceil_mode,
    }
}

/// A pooling layer with the options that all have, and others with their defaults.
macro_rules! pool {
    ($(#[$doc:meta])* $name:ident $n:literal { $($option:ident: $type:ty = $default:expr),* } |$layer:ident| $pooling:expr, $dilation:expr, $divisor:expr) => {
        $(#[$doc])*
        #[derive(Cell, Clone)]
        pub struct $name {
            kernel_size: [usize; $n],
            stride: [usize; $n],
            padding: [usize; $n],
            $($option: $type,)*
        }

        impl $name {
            /// Windows that do not overlap.
            pub fn new(kernel_size: impl PerAxis<$n>) -> Self {
                let kernel_size = kernel_size.per_axis();
                Self { kernel_size, stride: kernel_size, padding: [0; $n], $($option: $default),* }
            }

            options! {
                /// The step between windows.
                stride: impl PerAxis<$n> => stride.per_axis();
                /// The room on each side, at most half the kernel.
                padding: impl PerAxis<$n> => padding.per_axis();
                /// Whether to keep a last window that runs past the edge.
                ceil_mode: bool;
            }

            getters! {
                /// The size of the window.
                kernel_size: [usize; $n];
            }
        }

        impl Forward for $name {
            /// # Shapes
            /// `[batch, channels, ..]` to the same with the sizes of a convolution's output. The batch axis
            /// is optional.
            fn forward(&self, x: &Tensor) -> Result<Tensor> {
                let $layer = self;
                x.pool($n, $pooling, options([self.kernel_size, self.stride, self.padding, $dilation], self.ceil_mode), $divisor)
            }
        }

        debug_as_init_args!($name);
    };
}

macro_rules! max_pools {
    ($($name:ident $n:literal),*) => {$(
        pool! {
            /// The largest element of each window. The first of equal ones gets the gradient.
            $name $n { dilation: [usize; $n] = [1; $n], ceil_mode: bool = false } |layer| Pooling::Max, layer.dilation, None
        }

        impl $name {
            options! {
                /// The step between a window's elements.
                dilation: impl PerAxis<$n> => dilation.per_axis();
            }
        }
    )*};
}

max_pools!(MaxPool1d 1, MaxPool2d 2);

macro_rules! average_pools {
    ($($name:ident $n:literal),*) => {$(
        pool! {
            /// The mean of each window.
            $name $n { ceil_mode: bool = false, count_include_pad: bool = true, divisor_override: Option<usize> = None }
            |layer| Pooling::Average { count_include_pad: layer.count_include_pad }, [1; $n], layer.divisor_override
        }

        impl $name {
            options! {
                /// Whether padding counts as zeros in a mean, as by default.
                count_include_pad: bool;
                /// What to divide each window's sum by, in place of its size.
                divisor_override: usize => Some(divisor_override);
            }
        }
    )*};
}

average_pools!(AvgPool1d 1, AvgPool2d 2);

macro_rules! adaptive_pools {
    ($($name:ident $n:literal $largest:literal $what:literal;)*) => {$(
        #[doc = concat!("The ", $what, " of each window, with windows sized to give a fixed output.")]
        #[derive(Cell, Clone)]
        pub struct $name {
            output_size: [usize; $n],
        }

        impl $name {
            /// With a size of 1, this is global pooling.
            pub fn new(output_size: impl PerAxis<$n>) -> Self {
                Self { output_size: output_size.per_axis() }
            }

            getters! {
                /// The output's spatial sizes.
                output_size: [usize; $n];
            }
        }

        impl Forward for $name {
            /// # Shapes
            /// `[batch, channels, ..]` to `[batch, channels, ..output_size]`. The batch axis is optional.
            fn forward(&self, x: &Tensor) -> Result<Tensor> {
                x.adaptive_pool(&self.output_size, $largest)
            }
        }

        debug_as_init_args!($name);
    )*};
}

adaptive_pools! {
    AdaptiveAvgPool1d 1 false "mean";
    AdaptiveAvgPool2d 2 false "mean";
    AdaptiveMaxPool1d 1 true "largest element";
    AdaptiveMaxPool2d 2 true "largest element";
}
