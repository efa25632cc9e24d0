//! Padding layers. Their sizes are in PyTorch's order: left and right, then top and bottom, then front and back.

use super::PerAxis;
use crate::tensor::Fill;
use crate::{Cell, Forward, Result, Tensor};

macro_rules! pads {
    ($($one:ident $two:ident $three:ident $what:literal $fields:tt $fill:expr;)*) => {$(
        pads!(@layer $one 2 "`[left, right]`" "the last axis" $what $fields $fill);
        pads!(@layer $two 4 "`[left, right, top, bottom]`" "the last two axes" $what $fields $fill);
        pads!(@layer $three 6 "`[left, right, top, bottom, front, back]`" "the last three axes" $what $fields $fill);
    )*};
    (@layer $name:ident $sides:literal $order:literal $axes:literal $what:literal ($($value:ident)?) $fill:expr) => {
        #[doc = concat!("Pads ", $axes, " with ", $what, ".")]
        #[derive(Cell, Clone)]
        pub struct $name {
            padding: [usize; $sides],
            $($value: f64,)?
        }

        impl $name {
            #[doc = concat!("`padding` is one size for all sides, or ", $order, ".")]
            pub fn new(padding: impl PerAxis<$sides> $(, $value: f64)?) -> Self {
                Self { padding: padding.per_axis() $(, $value)? }
            }

            getters! {
                #[doc = concat!("The sizes, as ", $order, ".")]
                padding: [usize; $sides];
                $(
                    /// What fills the padding.
                    $value: f64;
                )?
            }
        }

        #[located]
        impl Forward for $name {
            /// # Shapes
            #[doc = concat!("The input's, with the padding added to ", $axes, ".")]
            fn forward(&self, x: &Tensor) -> Result<Tensor> {
                $(let $value = self.$value;)?
                x.padded(&self.padding.into(), $fill)
            }
        }

        signature! { [] $name, Self::new(padding: [usize; $sides] $(, $value: f64)?); }
    };
}

pads! {
    ZeroPad1d ZeroPad2d ZeroPad3d "zeros" () Fill::Constant(0.0);
    ConstantPad1d ConstantPad2d ConstantPad3d "`value`" (value) Fill::Constant(value);
    ReflectionPad1d ReflectionPad2d ReflectionPad3d "a mirror image that leaves out the edge" () Fill::Reflect;
    ReplicationPad1d ReplicationPad2d ReplicationPad3d "copies of the edge" () Fill::Replicate;
    CircularPad1d CircularPad2d CircularPad3d "what is at the other end" () Fill::Circular;
}
