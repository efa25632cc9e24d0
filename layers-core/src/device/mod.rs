//! Data on a device, and the primitive operations on it. `cpu/` hands slices to the kernels, and `gpu/` is the only
//! code that names Burn.
//!
//! Nothing here checks its arguments or knows of gradient recordings. The rules in `tensor/` run first.

mod compact;
mod conv;
pub(crate) mod cpu;
mod dtype;
mod fused;
#[cfg(gpu)]
pub(crate) mod gpu;
mod place;
mod primitives;
mod raw;
mod transfer;
mod update;

pub(crate) use compact::Compact;
pub use compact::Quantization;
pub(crate) use conv::ConvOptions;
pub use cpu::{num_threads, set_num_threads};
pub use dtype::{DType, Element};
pub(crate) use fused::{Backward, Fused, LinearMap, PoolOptions, Pooling};
pub(crate) use layers_kernels::elementwise::Activation;
pub(crate) use layers_kernels::recurrent::Cell;
pub(crate) use layers_kernels::typed::{Binary, Comparison, Fold, Program, Term, Unary};
pub(crate) use layers_kernels::typed::{Run, Tap, Taps};
pub use place::Device;
pub(crate) use primitives::{Reduce, Statistic};
pub(crate) use raw::{List, Raw, room_for};
pub use transfer::device_reads;
pub(crate) use update::AdamStep;
