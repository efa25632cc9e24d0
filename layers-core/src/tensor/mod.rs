//! [`Tensor`], real or symbolic, and its operations.
//!
//! An operation is a method that applies its shape rule and then calls `Tensor::run`, which either computes or
//! records. The rule thus validates real calls and answers symbolic ones. Beside the method is the operation's
//! `Definition`: its gradient or its decomposition, and its kernel.

mod activation;
pub(crate) mod advice;
mod attention;
mod autocast;
mod axes;
mod batching;
pub mod contract;
mod conv;
mod create;
mod ctc;
mod custom;
mod derivatives;
mod device;
mod diagonal;
mod display;
mod distance;
mod division;
mod draw;
mod elementary;
mod elementwise;
mod extend;
mod formula;
pub mod formula_macro;
mod graph;
mod grid;
mod hints;
mod index;
mod layer_norm;
mod layout;
mod lazy;
mod linear;
mod loss;
mod mask;
mod norm;
mod of_one;
pub(crate) mod op;
pub(crate) mod operand;
pub(crate) mod operators;
mod origin;
mod per_sample;
mod pointwise;
mod pool;
mod product;
mod random;
mod read;
mod recompute;
mod recurrent;
mod reduce;
mod resize;
mod rotary;
mod rule;
mod run;
mod sampling;
mod scatter;
mod scope;
mod search;
pub(crate) mod shaped;
mod sort;
mod split;
mod statistics;
mod tape;
mod tensors;
mod triangle;
mod unary;
mod windows;

use std::sync::Arc;

pub(crate) use attention::Scoring;
pub use autocast::autocast;
pub use axes::Axes;
pub(crate) use batching::{Batching, samples_in};
pub use custom::Operation;
pub use derivatives::{grad, hessian, jacobian, jvp, vjp};
pub(crate) use elementwise::float_for;
pub(crate) use extend::Fill;
#[cfg(feature = "mpi")]
pub(crate) use formula::Summing;
pub(crate) use formula::{
    Formula, GUARDED_COUNT, Step, TermKind, follows_length, in_cell, is_percent, may_hold_length, scoring,
    times_nothing_was_found,
};
pub(crate) use graph::{Graph, IndexRange, Node, record};
pub(crate) use hints::{Miscount, Polarity, Scale};
pub(crate) use lazy::LowRank;
pub(crate) use op::Op;
pub use operand::Operand;
use origin::Origin;
pub(crate) use pointwise::pointwise;
pub(crate) use random::{DatasetSeed, is_stream_temporary, with_temporary_stream};
pub(crate) use random::{Distribution, ThreadPosition, draw_seed};
pub use random::{RandomStream, seed};
pub(crate) use recompute::{is_repeating, recomputed, replayed};
pub(crate) use rule::{check_memory, one_of, require, same_float, unify_all};
pub(crate) use scope::{Scope, fresh_id};
use smallvec::SmallVec;
pub(crate) use tape::{Observer, Record, Recording};
pub use tensors::{Outline, Tensors};
pub(crate) use tensors::{describe, field_names, list, refill};
pub(crate) use windows::Sliding;

use crate::device::{DType, Device, Raw};
use crate::error::{ErrorKind, Result, err};
use crate::line::Line;
use crate::shape::Shape;

/// An array of numbers, or a *symbolic* stand-in that has a shape and a dtype but no data.
///
/// Every operation works on both, so calling a model on a symbolic tensor gives its output's shape
/// without computing or allocating. Tensors never change, and cloning one is cheap. Axes may be
/// negative, counting from the last.
///
/// ```
/// # use layers_core::prelude::*;
/// let double_and_flatten = |x: &Tensor| (x * 2)?.flatten(1, -1);
/// assert_eq!(double_and_flatten(&Tensor::ones([1, 2, 1])?)?.to_vec::<f32>()?, [2.0, 2.0]);
/// assert_eq!(double_and_flatten(&Tensor::symbolic(shape!["n", 2, "w"]))?.shape().to_string(), "[n, 2 * w]");
/// # Ok::<(), Error>(())
/// ```
///
/// # Differences from PyTorch
///
/// - `squeeze` of an axis whose size is not 1 is an error, and so is naming an axis of a tensor that has none.
/// - `pow` of integers to a negative Rust number gives floats; to a tensor of integers it gives integers. A float that
///   becomes a `u8` stops at 0 and 255.
/// - `sort` and `topk` keep equal elements in order.
/// - A negative index in an index tensor is out of range.
/// - An empty list of axes reduces nothing.
/// - An unknown size is never taken to be 1 when broadcasting. `split` and `unbind` need their axis's size.
///
/// Inside a symbolic call, weights and tensors made from a shape alone are symbolic too, so do not keep one in a cache.
#[derive(Clone)]
pub struct Tensor(Arc<Inner>);

#[derive(Clone)]
struct Inner {
    shape: Shape,
    dtype: DType,
    device: Device,
    data: Data,
    /// Its place in each gradient recording that it is part of.
    tracks: SmallVec<[tape::Track; 1]>,
    hints: hints::Hints,
    origin: Origin,
}

#[allow(clippy::large_enum_variant, reason = "nearly every tensor is real, and it is in an `Arc` already")]
#[derive(Clone)]
enum Data {
    Real(Raw),
    Lazy(Arc<lazy::Lazy>),
    /// `id` is that of the weight which this stands for, or else new.
    Symbolic {
        id: u64,
    },
}

#[located]
impl Tensor {
    /// The sizes of the axes.
    #[doc(alias = "size")]
    #[track_caller]
    pub fn shape(&self) -> Shape {
        self.note_sizes(|_| true);
        self.0.shape.clone()
    }

    /// The number of axes.
    #[doc(alias("ndim", "dim"))]
    pub fn ndims(&self) -> usize {
        self.0.shape.ndims()
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.0.dtype
    }

    /// Where the data lives.
    pub fn device(&self) -> Device {
        self.0.device
    }

    /// Whether this has no data. A `forward` that asks can be summarised, but neither compiled nor exported, since a real
    /// call may compute something else. For checks and logging there is [`if_real`](Self::if_real).
    #[track_caller]
    #[inline]
    pub fn is_symbolic(&self) -> bool {
        let is_symbolic = self.symbol().is_some();
        if is_symbolic && Line::is_called_directly() {
            Graph::note_hidden_step(
                ErrorKind::Symbolic,
                "`forward` asks `is_symbolic()`, so the graph would lack whatever only a real call does; put checks and \
                 logging in `x.if_real(|x| ..)?`, and write an `if` on values as `where_cond`",
            );
        }
        is_symbolic
    }

    /// Lets `look` check or log this tensor if it has data. A plan or an exported graph does without.
    ///
    /// ```
    /// # use layers_core::prelude::*;
    /// for x in [Tensor::ones([2])?, Tensor::symbolic(shape!["n"])] {
    ///     x.if_real(|x| Ok(println!("at most {}", x.max(..)?.item::<f32>()?)))?;
    /// }
    /// # Ok::<(), Error>(())
    /// ```
    pub fn if_real(&self, look: impl Fn(&Self) -> Result<()>) -> Result<()> {
        if self.is_symbolic() { Ok(()) } else { look(self) }
    }

    /// What identifies a symbolic tensor in a [`Graph`].
    pub(crate) fn symbol(&self) -> Option<u64> {
        match self.0.data {
            Data::Symbolic { id } => Some(id),
            Data::Real(_) | Data::Lazy(_) => None,
        }
    }

    pub(crate) fn from_raw(raw: Raw) -> Self {
        Self::new(raw.sizes().into(), raw.dtype(), raw.device(), Data::Real(raw))
    }

    pub(crate) fn from_symbol(id: u64, shape: Shape, dtype: DType, device: Device) -> Self {
        Self::new(shape, dtype, device, Data::Symbolic { id })
    }

    fn new(shape: Shape, dtype: DType, device: Device, data: Data) -> Self {
        Self(Arc::new(Inner {
            shape,
            dtype,
            device,
            data,
            tracks: SmallVec::new(),
            hints: hints::Hints::default(),
            origin: Origin::Other,
        }))
    }

    /// The data, for `operation` to read.
    pub(crate) fn raw(&self, operation: &'static str) -> Result<Raw> {
        self.data(operation).cloned()
    }

    /// The same, borrowed.
    pub(crate) fn data(&self, operation: &'static str) -> Result<&Raw> {
        match &self.0.data {
            Data::Real(raw) => Ok(raw),
            Data::Lazy(lazy) => lazy.expanded(operation),
            Data::Symbolic { .. } => Err(err!(Symbolic, operation =>
                "needs data, but the tensor {} is symbolic: it has only a shape and a dtype", self.0.shape)),
        }
    }

    /// Gives up this handle, so that the data can be changed in place if there is no other.
    fn into_raw(self) -> Result<Raw> {
        self.raw("a gradient")
    }
}
