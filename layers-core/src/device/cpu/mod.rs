//! Runs operations on the kernels. Results have whichever strides suit the next one.
//!
//! A function that gives an `Option` is for tuned code, which is for `f32` that has elements. It gives `None` for
//! anything else, on a GPU too, and its caller goes on to a more general way.

mod attention;
mod cache;
mod conv;
mod elementwise;
mod format;
mod index;
mod layout;
mod linear;
mod loss;
mod norm;
mod pool;
mod prepared;
mod recurrent;
mod reduce;
mod resample;
mod rotary;

use std::sync::Once;

pub(crate) use attention::attention;
pub(super) use conv::{conv, conv_transpose, conv_weight};
pub(crate) use elementwise::{activate, run};
pub(super) use elementwise::{binary, blend_in_place, cast, choose, compare, map, unary};
pub(super) use format::{Dense, Format};
pub(super) use index::{gather, list_true, scatter, search_sorted, select, select_add};
pub(crate) use layers_kernels::arena::{Arena, Layout};
pub(crate) use layers_kernels::attention::REPLACES;
pub(crate) use layers_kernels::release_unused;
use layers_kernels::threads;
pub(crate) use layers_kernels::threads::run as in_parallel;
pub(crate) use layout::append;
pub(super) use layout::{cat, expand, permute, reshape, slice};
pub(super) use linear::{linear, matmul};
pub(crate) use loss::{cross_entropy, ctc, mse};
pub(crate) use norm::{batch_norm, channel_moments, group_norm, layer_norm, softmax};
pub(crate) use pool::{adaptive_pool, pool};
pub(crate) use prepared::Prepared;
pub(crate) use recurrent::recurrent;
pub(crate) use reduce::statistic;
pub(super) use reduce::{arg_extreme, arg_top_k, cumsum, fold, running_product};
pub(super) use resample::flip;
pub(crate) use resample::{interpolate, pad, pick, triangle};
pub(crate) use rotary::rotary;

use crate::error::{Result, ensure};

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
#[located]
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

/// Says once, at the first computation, that the build is needlessly slow.
pub(super) fn warn_if_unoptimised() {
    static SAID: Once = Once::new();
    if !layers_kernels::IS_OPTIMISED {
        SAID.call_once(|| {
            use std::io::Write;
            // There is nobody to tell if that fails.
            _ = writeln!(
                std::io::stderr(),
                "layers: the CPU kernels are not optimised, and are about 100 times slower. Use `--release`, or add \
                 to your workspace's Cargo.toml:\n\n[profile.dev.package.\"*\"]\nopt-level = 3\n"
            );
        });
    }
}
