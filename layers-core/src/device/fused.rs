//! What a device gives back when it computes a whole composite operation at once.

use std::sync::Arc;

use super::Raw;

/// A result, with the means to find its inputs' gradients.
pub(crate) struct Fused {
    pub(crate) output: Raw,
    pub(crate) backward: Backward,
}

pub(crate) type LinearMap = Arc<dyn Fn(Raw) -> Raw + Send + Sync>;

/// Each takes over the output's gradient, so that it can be changed in place if nothing else has it.
pub(crate) enum Backward {
    /// Gives the gradient of each input, and has no derivative itself.
    Once(Box<dyn FnOnce(Raw) -> Vec<Option<Raw>> + Send>),
    /// Of an operation on one input that is linear between its kinks: the map to the input's gradient, and that
    /// map's transpose. Each is the other's derivative, so they serve any order.
    Linear([LinearMap; 2]),
}

impl Fused {
    pub(crate) fn once(output: Raw, backward: impl FnOnce(Raw) -> Vec<Option<Raw>> + Send + 'static) -> Self {
        Self { output, backward: Backward::Once(Box::new(backward)) }
    }

    pub(super) fn linear(
        output: Raw,
        backward: impl Fn(Raw) -> Raw + Send + Sync + 'static,
        transpose: impl Fn(Raw) -> Raw + Send + Sync + 'static,
    ) -> Self {
        Self { output, backward: Backward::Linear([Arc::new(backward), Arc::new(transpose)]) }
    }
}

/// The windows over the last two axes of `[batch, channels, height, width]`. An average has no dilation.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct PoolOptions {
    pub(crate) kernel: [usize; 2],
    pub(crate) stride: [usize; 2],
    pub(crate) padding: [usize; 2],
    pub(crate) dilation: [usize; 2],
    pub(crate) ceil_mode: bool,
}

/// How a window becomes one element.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Pooling {
    Max,
    Average { count_include_pad: bool },
}
