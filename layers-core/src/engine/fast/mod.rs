//! Runs operations on the tuned kernels, forward and backward.
//!
//! Each function gives `None` where the kernels do not apply, as for anything but `f32` on the CPU, and its
//! caller goes on to the engine's own operation. Results have whichever strides suit the next kernel.

mod attention;
mod cache;
mod conv;
mod elementwise;
mod floats;
mod layout;
mod linear;
mod loss;
mod norm;
mod pool;
mod storage;
mod update;

pub(super) use attention::attention;
pub(super) use conv::{conv, conv_transpose};
pub(super) use elementwise::{activate, binary, binary_scalar, generate, unary};
pub(super) use layout::{cat, reduce, reshape, slice};
pub(super) use linear::{linear, matmul};
pub(super) use loss::{cross_entropy, mse};
pub(super) use norm::{batch_norm, batch_norm_train, layer_norm, softmax};
pub(super) use pool::{avg_pool, max_pool};
pub(super) use update::adam_update;

use super::Raw;
use crate::error::{Result, ensure};
use layers_kernels::threads;

/// Sets how many threads one operation on the CPU may use, the calling thread included.
///
/// The default is the environment variable `RAYON_NUM_THREADS`, or else the number of cores. Results repeat
/// bit for bit on the same number of threads.
///
/// # Errors
///
/// If `count` is not between 1 and 1024.
///
/// ```
/// layers_core::set_num_threads(1)?;
/// assert_eq!(layers_core::num_threads(), 1);
/// # Ok::<(), layers_core::Error>(())
/// ```
pub fn set_num_threads(count: usize) -> Result<()> {
    ensure!((1..=threads::MOST).contains(&count), Value, "set_num_threads" =>
        "expects 1 to {} threads, but got {count}", threads::MOST);
    threads::set_count(count);
    Ok(())
}

/// How many threads one operation on the CPU may use. See [`set_num_threads`].
pub fn num_threads() -> usize {
    threads::count()
}

/// Whether the kernels should take on an operation of about this many multiply-adds.
///
/// Without optimisation they are a hundred times slower, while the engine may well be optimised, as a
/// dependency of this workspace is. Small operations still go to the kernels, so that tests reach them.
fn affordable(work: usize) -> Option<()> {
    (!cfg!(unoptimized) || work <= 1 << 16).then_some(())
}

/// The inputs of an operation, of which the last ones may be absent.
fn present<const N: usize>(inputs: [Option<&Raw>; N]) -> Vec<&Raw> {
    inputs.into_iter().flatten().collect()
}
