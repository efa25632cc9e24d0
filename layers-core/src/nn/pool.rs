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

/// [`MaxPool`] over `[batch, channels, length]`.
pub type MaxPool1d = MaxPool<1>;
/// [`MaxPool`] over `[batch, channels, height, width]`.
pub type MaxPool2d = MaxPool<2>;

/// The largest element of each window over `N` axes. The first of equal ones gets the gradient.
#[derive(Cell, Clone)]
#[cell(name = ["MaxPool1d", "MaxPool2d"][N - 1])]
pub struct MaxPool<const N: usize> {
    kernel_size: [usize; N],
    stride: [usize; N],
    padding: [usize; N],
    dilation: [usize; N],
    ceil_mode: bool,
}

#[located]
impl<const N: usize> Forward for MaxPool<N> {
    /// # Shapes
    /// `[batch, channels, ..]` to the same with the sizes of a convolution's output. The batch axis is optional.
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let window = [self.kernel_size, self.stride, self.padding, self.dilation];
        x.pool(N, Pooling::Max, options(window, self.ceil_mode), None)
    }
}

impl<const N: usize> MaxPool<N> {
    /// Windows that do not overlap.
    pub fn new(kernel_size: impl PerAxis<N>) -> Self {
        let kernel_size = kernel_size.per_axis();
        Self { kernel_size, stride: kernel_size, padding: [0; N], dilation: [1; N], ceil_mode: false }
    }

    options! {
        /// The step between windows.
        stride: impl PerAxis<N> => stride.per_axis();
        /// The room on each side, at most half the kernel.
        padding: impl PerAxis<N> => padding.per_axis();
        /// The step between a window's elements.
        dilation: impl PerAxis<N> => dilation.per_axis();
        /// Whether to keep a last window that runs past the edge.
        ceil_mode: bool;
    }

    getters! {
        /// The size of the window.
        kernel_size: [usize; N];
    }
}

signature! {
    [const N: usize] MaxPool<N>, Self::new(kernel_size: [usize; N]);
    stride, get_stride: [usize; N];
    padding, get_padding: [usize; N];
    dilation, get_dilation: [usize; N];
    ceil_mode, get_ceil_mode: bool;
}

/// [`AvgPool`] over `[batch, channels, length]`.
pub type AvgPool1d = AvgPool<1>;
/// [`AvgPool`] over `[batch, channels, height, width]`.
pub type AvgPool2d = AvgPool<2>;

/// The mean of each window over `N` axes.
#[derive(Cell, Clone)]
#[cell(name = ["AvgPool1d", "AvgPool2d"][N - 1])]
pub struct AvgPool<const N: usize> {
    kernel_size: [usize; N],
    stride: [usize; N],
    padding: [usize; N],
    ceil_mode: bool,
    count_include_pad: bool,
    divisor_override: Option<usize>,
}

#[located]
impl<const N: usize> Forward for AvgPool<N> {
    /// # Shapes
    /// `[batch, channels, ..]` to the same with the sizes of a convolution's output. The batch axis is optional.
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let pooling = Pooling::Average { count_include_pad: self.count_include_pad };
        let window = [self.kernel_size, self.stride, self.padding, [1; N]];
        x.pool(N, pooling, options(window, self.ceil_mode), self.divisor_override)
    }
}

impl<const N: usize> AvgPool<N> {
    /// Windows that do not overlap.
    pub fn new(kernel_size: impl PerAxis<N>) -> Self {
        let MaxPool { kernel_size, stride, padding, ceil_mode, .. } = MaxPool::new(kernel_size);
        Self { kernel_size, stride, padding, ceil_mode, count_include_pad: true, divisor_override: None }
    }

    options! {
        /// The step between windows.
        stride: impl PerAxis<N> => stride.per_axis();
        /// The room on each side, at most half the kernel.
        padding: impl PerAxis<N> => padding.per_axis();
        /// Whether to keep a last window that runs past the edge.
        ceil_mode: bool;
        /// Whether padding counts as zeros in a mean, as by default.
        count_include_pad: bool;
        /// What to divide each window's sum by, in place of its size.
        divisor_override: usize => Some(divisor_override);
    }

    getters! {
        /// The size of the window.
        kernel_size: [usize; N];
    }
}

signature! {
    [const N: usize] AvgPool<N>, Self::new(kernel_size: [usize; N]);
    stride, get_stride: [usize; N];
    padding, get_padding: [usize; N];
    ceil_mode, get_ceil_mode: bool;
    count_include_pad, get_count_include_pad: bool;
    divisor_override, get_divisor_override: Option<usize>, |it, given: Option<usize>| Self { divisor_override: given, ..it };
}

declare!(MaxPool1d, MaxPool2d, AvgPool1d, AvgPool2d);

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

        #[located]
        impl Forward for $name {
            /// # Shapes
            /// `[batch, channels, ..]` to `[batch, channels, ..output_size]`. The batch axis is optional.
            fn forward(&self, x: &Tensor) -> Result<Tensor> {
                x.adaptive_pool(&self.output_size, $largest)
            }
        }

        signature! { [] $name, Self::new(output_size: [usize; $n]); }
    )*};
}

adaptive_pools! {
    AdaptiveAvgPool1d 1 false "mean";
    AdaptiveAvgPool2d 2 false "mean";
    AdaptiveMaxPool1d 1 true "largest element";
    AdaptiveMaxPool2d 2 true "largest element";
}
