//! The primitives on a GPU, through Burn's back end for them all.
//!
//! Burn breaks its API with each minor release, and panics on bad arguments. Where its numbers differ from PyTorch's,
//! they are corrected here.
//!
//! In its kernels one thread walks a whole axis. That leaves most of a GPU idle, and Mesa's software renderer ends a
//! thread's loops after 65,535 turns without a word, which gives a wrong answer. So long axes are cut into [`pieces`].

mod conv;
mod devices;
mod elementwise;
#[cfg(feature = "cuda")]
mod exact;
mod functions;
mod index;
mod kernel;
mod layout;
mod linear;
mod memory;
mod pool;
mod reduce;

pub(super) use conv::{conv, conv_transpose};
pub(super) use devices::{holds, is_software, largest_buffer, open};
pub(super) use elementwise::{binary, cast, choose, compare, unary};
pub(super) use index::{gather, scatter, select, select_add};
pub(super) use layout::{cat, expand, flip, permute, reshape, slice};
pub(super) use linear::matmul;
pub(super) use memory::{Memory, compute_on, download, full, stored_as, upload};
pub(crate) use pool::pool;
pub(super) use reduce::{arg_extreme, cumsum, fold};

/// Burn's traits, and the back end that implements them.
mod burn {
    pub(super) use burn_backend::ops::{
        ActivationOps, BoolTensorOps, FloatTensorOps, IntTensorOps, ModuleOps,
    };
    pub(super) use burn_cubecl::CubeBackend as B;
}

/// Calls the Burn function for the kind of element in `$dtype`.
macro_rules! by_kind {
    ($dtype:expr, $float:ident, $int:ident, $bool:ident, ($($argument:expr),*)) => {
        match $dtype {
            $crate::device::DType::Bool => B::$bool($($argument),*),
            dtype => by_kind!(dtype, $float, $int, ($($argument),*)),
        }
    };
    ($dtype:expr, $float:ident, $int:ident, ($($argument:expr),*)) => {
        if $dtype.is_float() { B::$float($($argument),*) } else { B::$int($($argument),*) }
    };
}
use by_kind;

/// The longest axis that one thread is given. A kernel may turn several loops for each element.
const LONGEST: usize = 1 << 11;

/// The start and length of each short piece of an axis.
fn pieces(length: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..length).step_by(LONGEST).map(move |start| (start, LONGEST.min(length - start)))
}
