//! An image's windows as columns, and back.

use super::PerAxis;
use crate::tensor::Sliding;
use crate::{Cell, Forward, Result, Tensor};

macro_rules! folds {
    ($($(#[$doc:meta])* $layer:ident $method:ident($($size:ident)?) $shapes:literal;)*) => {$(
        $(#[$doc])*
        #[derive(Cell, Clone)]
        pub struct $layer {
            $($size: [usize; 2],)?
            kernel_size: [usize; 2],
            dilation: [usize; 2],
            padding: [usize; 2],
            stride: [usize; 2],
        }

        impl $layer {
            /// A window at every place, with no padding.
            pub fn new($($size: impl PerAxis<2>,)? kernel_size: impl PerAxis<2>) -> Self {
                let kernel_size = kernel_size.per_axis();
                Self { $($size: $size.per_axis(),)? kernel_size, dilation: [1; 2], padding: [0; 2], stride: [1; 2] }
            }

            options! {
                /// The step between a window's elements.
                dilation: impl PerAxis<2> => dilation.per_axis();
                /// The zeros on each side of the image.
                padding: impl PerAxis<2> => padding.per_axis();
                /// The step between windows.
                stride: impl PerAxis<2> => stride.per_axis();
            }

            getters! {
                $(
                    /// The image's height and width.
                    $size: [usize; 2];
                )?
                /// The size of the window.
                kernel_size: [usize; 2];
            }
        }

        #[located]
        impl Forward for $layer {
            /// # Shapes
            #[doc = concat!($shapes, " The batch axis is optional.")]
            fn forward(&self, x: &Tensor) -> Result<Tensor> {
                let Self { kernel_size: kernel, dilation, padding, stride, .. } = self;
                Sliding { name: stringify!($method), kernel, stride, padding, dilation, ceil_mode: false }.$method(x $(, &self.$size)?)
            }
        }

        signature! {
            [] $layer, Self::new($($size: [usize; 2],)? kernel_size: [usize; 2]);
            dilation, get_dilation: [usize; 2];
            padding, get_padding: [usize; 2];
            stride, get_stride: [usize; 2];
        }
    )*};
}

folds! {
    /// Copies each window of an image into a column.
    #[doc(alias = "im2col")]
    Unfold unfold() "`[batch, channels, height, width]` to `[batch, channels * kernel height * kernel width, windows]`.";

    /// Adds each column to its window of an image: the transpose of [`Unfold`].
    #[doc(alias = "col2im")]
    Fold fold(output_size) "`[batch, channels * kernel height * kernel width, windows]` to `[batch, channels, ..output_size]`.";
}
