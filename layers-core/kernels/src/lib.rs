//! CPU kernels over plain slices: tuned ones for `f32`, and in [`typed`] simple ones for every type.
//!
//! Images are channels-last, so that a vector holds neighbouring channels of one pixel. Sizes that do not
//! fit the slices are a bug in the caller, and panic.

pub mod adam;
pub mod arena;
pub mod attention;
mod axis;
mod buffer;
pub mod channel_norm;
pub mod conv;
mod copy;
pub mod ctc;
pub mod elementwise;
mod finish;
mod floats;
pub mod gemm;
mod growing;
mod halves;
mod lanes;
pub mod layer_norm;
pub mod loss;
mod math;
pub mod pool;
pub mod quantized;
mod real;
pub mod recurrent;
pub mod reduce;
pub mod rotary;
mod simd;
pub mod softmax;
#[cfg(test)]
mod tests;
pub mod threads;
pub mod typed;

pub use axis::Axis;
pub use buffer::{Buffer, OutOfMemory, release_unused};
pub use finish::Finish;
pub use floats::{Floats, FloatsMut};
pub use growing::Prefix;

/// Whether the compiler optimised this crate. If not, it is about a hundred times slower.
pub const IS_OPTIMISED: bool = !cfg!(unoptimised);
