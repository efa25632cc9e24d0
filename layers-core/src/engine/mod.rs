//! Storage, raw operations and automatic differentiation: the only code that names Burn.
//!
//! Nothing here checks its arguments, and Burn panics on bad ones. The rules in `tensor/` run first.

mod attention;
mod autodiff;
mod conv;
mod device;
mod dtype;
mod elementwise;
mod fast;
#[cfg(gpu)]
mod gpu;
#[cfg(feature = "cuda")]
mod gpu_exact;
mod gpu_loops;
mod gpu_math;
mod gpu_sums;
mod index;
mod layer_norm;
mod layout;
mod linear;
mod loss;
mod norm;
mod pool;
mod raw;
mod recurrent;
mod reduce;
mod sort;
mod transfer;
mod update;

pub(crate) use layers_kernels::elementwise::Activation;
pub(crate) use autodiff::gradients;
pub(crate) use conv::ConvOptions;
pub use device::Device;
pub use dtype::{DType, Element};
pub(crate) use elementwise::{Binary, Comparison, Unary};
pub use fast::{num_threads, set_num_threads};
pub(crate) use pool::PoolOptions;
pub(crate) use raw::Raw;
pub(crate) use recurrent::Recurrence;
pub(crate) use reduce::Reduce;
pub use transfer::device_reads;
pub(crate) use update::AdamStep;

/// Burn's traits, and the backend that implements them for every device.
mod burn {
    pub(super) use burn_backend::TensorMetadata;
    pub(super) use burn_backend::ops::{
        ActivationOps, BoolTensorOps, FloatTensorOps, IntTensorOps, ModuleOps,
    };
    pub(super) use burn_dispatch::Dispatch as B;
}

/// Calls the Burn function for the kind of element in `$dtype`.
macro_rules! by_kind {
    ($dtype:expr, $float:ident, $int:ident, $bool:ident, ($($argument:expr),*)) => {
        match $dtype {
            $crate::engine::DType::Bool => B::$bool($($argument),*),
            dtype => by_kind!(dtype, $float, $int, ($($argument),*)),
        }
    };
    ($dtype:expr, $float:ident, $int:ident, ($($argument:expr),*)) => {
        if $dtype.is_float() { B::$float($($argument),*) } else { B::$int($($argument),*) }
    };
}
use by_kind;
