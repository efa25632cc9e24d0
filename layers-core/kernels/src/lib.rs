//! Tuned CPU kernels over plain slices of `f32`. They know nothing of tensors or the engine.
//!
//! Images are channels-last, so that a vector holds neighbouring channels of one pixel. Sizes that do not
//! fit the slices are a bug in the caller, and panic.

pub mod adam;
pub mod attention;
mod axis;
pub mod batch_norm;
mod buffer;
pub mod conv;
pub mod copy;
pub mod elementwise;
pub mod gemm;
pub mod layer_norm;
mod math;
pub mod pool;
pub mod reduce;
mod simd;
pub mod softmax;
#[cfg(test)]
mod tests;
pub mod threads;

pub use axis::Axis;
pub use buffer::Buffer;
