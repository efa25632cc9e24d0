//! What an operation is, and the list of them all.
//!
//! # Adding an operation
//!
//! One that is made of others is a method in `tensor/`, and nothing more. A new primitive is a method with its shape rule, and a value
//! beside it that defines it. This adds `cumsum`:
//!
//! ```text
//! #[located]
//! impl Tensor {
//!     pub fn cumsum(&self, axis: isize) -> Result<Self> {
//!         let axis = self.0.shape.axis("cumsum", axis)?;
//!         Self::run("cumsum", Cumsum { axis }, &[self], (self.shape(), self.dtype()))
//!     }
//! }
//!
//! #[derive(Clone)]
//! pub(crate) struct Cumsum {
//!     pub(crate) axis: usize,
//! }
//!
//! impl Definition for Cumsum {
//!     fn define(&self, call: &Call<'_>) -> Result<Tensor> {
//!         let axis = self.axis.cast_signed();
//!         call.primitive(&|x, _| Ok(x[0].cumsum(self.axis)), &|_, _| {
//!             vec![Rule::new([], move |g, []| g.flip(axis)?.cumsum(axis)?.flip(axis))]
//!         })
//!     }
//! }
//! ```
//!
//! 1. The first closure computes it, by a function in `device/primitives.rs` that `cpu/` and `gpu/` each have. The second gives a rule
//!    for each input, which lists the tensors that it keeps. The tape undoes any broadcasting.
//! 2. For a fused operation, `define` gives `call.composite` of a formula instead, and `kernel` names the tuned code: see `Softmax`.
//!    The formula then serves GPUs, `f64`, higher derivatives and ONNX.
//! 3. Use `require` for checks on sizes, so that one on unknown sizes becomes a condition. So does `==` on sizes: for a shortcut that is
//!    right either way, use `Dim::is`.
//! 4. List it below. The compiler then asks for its ONNX form. If it multiplies matrices, count it in `inspect/cost.rs`.
//! 5. Add PyTorch cases, as for a layer, and a line each in `tests/main/derivatives/` and `benches/operations/`.

use super::Tensor;
pub(crate) use super::activation::Curve;
pub(crate) use super::attention::Attention;
pub(crate) use super::conv::{Conv, ConvTranspose, ConvWeight};
pub(crate) use super::create::{Arange, Cast, Detach, Full, Size};
pub(crate) use super::ctc::Ctc;
pub(crate) use super::custom::Custom;
pub(crate) use super::elementary::Elementary;
pub(crate) use super::elementwise::Where;
pub(crate) use super::extend::Pad;
pub(crate) use super::index::{Gather, IndexSelect, SelectAdd};
pub(crate) use super::layer_norm::LayerNorm;
pub(crate) use super::layout::{Cat, Expand, Flip, Permute, Reshape, Slice};
pub(crate) use super::linear::{Linear, Matmul};
pub(crate) use super::loss::{CrossEntropy, Mse};
pub(crate) use super::norm::{BatchNorm, ChannelMoments, GroupNorm, Softmax};
pub(crate) use super::pointwise::Pointwise;
pub(crate) use super::pool::{AdaptivePool, Pool};
pub(crate) use super::product::Cumprod;
pub(crate) use super::random::Random;
pub(crate) use super::recurrent::Recurrent;
pub(crate) use super::reduce::{ArgExtreme, Cumsum, Reduction};
pub(crate) use super::resize::Resize;
pub(crate) use super::rotary::Rotary;
use super::run::Call;
pub(crate) use super::scatter::Scatter;
pub(crate) use super::search::{Counted, SearchSorted};
pub(crate) use super::sort::ArgTopK;
pub(crate) use super::statistics::Summary;
pub(crate) use super::triangle::Triangle;
pub(crate) use crate::device::{Binary, Comparison, Unary};
use crate::device::{Fused, Raw};
use crate::error::Result;

/// What an operation computes. The method beside each definition holds its shape rule.
pub(super) trait Definition {
    /// Its result, on any device and for any dtype. It is either a [`primitive`](Call::primitive), with a rule for
    /// each input's gradient, or a [`composite`](Call::composite) of other operations.
    fn define(&self, call: &Call<'_>) -> Result<Tensor>;

    /// Its result and its first gradient from one tuned kernel, where there is one for these inputs.
    fn kernel(&self, _inputs: &[&Raw], _call: &Call<'_>) -> Option<Fused> {
        None
    }

    /// Whether it can take a [`Compact`](crate::device::Compact) weight as it is. It then has no kernel.
    fn reads_compact(&self) -> bool {
        false
    }

    /// Whether that kernel's gradient is [`Linear`](crate::device::Backward::Linear), and so serves any order.
    fn is_piecewise_linear(&self) -> bool {
        false
    }
}

macro_rules! operations {
    ($($name:ident)*) => {
        /// What a node computes, beyond what the shape and dtype of its output tell. Axes are not negative.
        #[derive(Clone, Debug)]
        pub(crate) enum Op {
            $($name($name),)*
        }

        impl Op {
            pub(super) fn definition(&self) -> &dyn Definition {
                match self {
                    $(Self::$name(it) => it,)*
                }
            }
        }

        $(impl From<$name> for Op {
            fn from(it: $name) -> Self {
                Self::$name(it)
            }
        })*
    };
}

operations! {
    AdaptivePool Arange ArgExtreme ArgTopK Attention BatchNorm Binary Cast Cat ChannelMoments Comparison Conv
    ConvTranspose ConvWeight Counted CrossEntropy Ctc Cumprod Cumsum Curve Custom Detach Elementary Expand Flip Full
    Gather GroupNorm IndexSelect LayerNorm Linear Matmul Mse Pad Permute Pointwise Pool Random Recurrent Reduction
    Reshape Resize Rotary Scatter SearchSorted SelectAdd Size Slice Softmax Summary Triangle Unary Where
}
