//! Pooling layers. Each takes `[batch, channels, ..]`, with or without the batch axis.

use super::PerAxis;
use crate::device::{PoolOptions, Pooling};
use crate::tensor::Sliding;
use crate::{Cell, Forward, Result, Tensor};

/// Pools the last `N` axes. With a `divisor`, an average is the window's sum over that.
fn pool(
    x: &Tensor,
    pooling: Pooling,
    window: [&[usize]; 4],
    ceil_mode: bool,
    divisor: Option<usize>,
) -> Result<Tensor> {
    let options = |both: &dyn Fn(&[usize], usize) -> [usize; 2]| {
        let [kernel, stride, padding, dilation] =
            [(0, 1), (1, 1), (2, 0), (3, 1)].map(|(at, none)| both(window[at], none));
        PoolOptions { kernel, stride, padding, dilation, ceil_mode }
    };
    match window[0].len() {
        1 => x.pool(1, pooling, options(&|sizes, none| [none, sizes[0]]), divisor),
        2 => x.pool(2, pooling, options(&|sizes, _| [sizes[0], sizes[1]]), divisor),
        _ => in_depth(
            x,
            &|planes| planes.pool(2, pooling, options(&|sizes, _| [sizes[1], sizes[2]]), divisor),
            &|rows| rows.pool(2, pooling, options(&|sizes, none| [sizes[0], none]), divisor.map(|_| 1)),
        ),
    }
}

type Step<'a> = &'a dyn Fn(&Tensor) -> Result<Tensor>;

/// Pools volumes in two steps over four axes: each plane, and then the depth as a height. In that order, the first of
/// equal elements stays the first.
fn in_depth(x: &Tensor, planes: Step<'_>, depth: Step<'_>) -> Result<Tensor> {
    x.batched(x.channel_axis("pool", 3)?, |x| {
        let [batch, channels, ..] = x.dims::<5>()?;
        let pooled = planes(&x.flatten(0, 1)?)?;
        let [_, count, height, width] = pooled.dims()?;
        depth(&pooled.reshape([batch, channels, count, height * width])?)?.unflatten(3, [height, width])
    })
}

/// [`MaxPool`] over `[batch, channels, length]`.
pub type MaxPool1d = MaxPool<1>;
/// [`MaxPool`] over `[batch, channels, height, width]`.
pub type MaxPool2d = MaxPool<2>;
/// [`MaxPool`] over `[batch, channels, depth, height, width]`.
pub type MaxPool3d = MaxPool<3>;

/// The largest element of each window over `N` axes. The first of equal ones gets the gradient.
#[derive(Cell, Clone)]
#[cell(name = ["MaxPool1d", "MaxPool2d", "MaxPool3d"][N - 1])]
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
        pool(
            x,
            Pooling::Max,
            [&self.kernel_size, &self.stride, &self.padding, &self.dilation],
            self.ceil_mode,
            None,
        )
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

    /// The output, and where in its channel each element came from, as a row-major `i64` position for
    /// [`MaxUnpool`](super::MaxUnpool).
    #[doc(alias = "return_indices")]
    #[located]
    pub fn with_indices(&self, x: &Tensor) -> Result<(Tensor, Tensor)> {
        let Self { kernel_size: kernel, stride, padding, dilation, ceil_mode } = self;
        Sliding { name: "max_pool", kernel, stride, padding, dilation, ceil_mode: *ceil_mode }.largest(x)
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
/// [`AvgPool`] over `[batch, channels, depth, height, width]`.
pub type AvgPool3d = AvgPool<3>;

/// The mean of each window over `N` axes.
#[derive(Cell, Clone)]
#[cell(name = ["AvgPool1d", "AvgPool2d", "AvgPool3d"][N - 1])]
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
        pool(
            x,
            pooling,
            [&self.kernel_size, &self.stride, &self.padding, &[1; N]],
            self.ceil_mode,
            self.divisor_override,
        )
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

declare!(MaxPool1d, MaxPool2d, MaxPool3d, AvgPool1d, AvgPool2d, AvgPool3d);

fn adaptive_pool(x: &Tensor, output: &[usize], largest: bool) -> Result<Tensor> {
    let [depth, height, width] = *output else { return x.adaptive_pool(output, largest) };
    in_depth(x, &|planes| planes.adaptive_pool(&[height, width], largest), &|rows| {
        rows.adaptive_pool(&[depth, height * width], largest)
    })
}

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
                adaptive_pool(x, &self.output_size, $largest)
            }
        }

        signature! { [] $name, Self::new(output_size: [usize; $n]); }
    )*};
}

adaptive_pools! {
    AdaptiveAvgPool1d 1 false "mean";
    AdaptiveAvgPool2d 2 false "mean";
    AdaptiveAvgPool3d 3 false "mean";
    AdaptiveMaxPool1d 1 true "largest element";
    AdaptiveMaxPool2d 2 true "largest element";
    AdaptiveMaxPool3d 3 true "largest element";
}
