//! [`Tensor`], real or symbolic, and its operations.
//!
//! An operation is a method that applies its shape rule and then calls `Tensor::run`, which either
//! computes or records. The rule thus validates real calls and answers symbolic ones.

mod activation;
mod attention;
mod axes;
mod conv;
mod create;
mod custom;
mod device;
mod display;
mod elementwise;
mod extend;
mod formula;
mod graph;
mod index;
mod layer_norm;
mod layout;
mod linear;
mod loss;
mod mask;
mod norm;
mod operand;
mod origin;
mod per_sample;
mod polarity;
mod pool;
mod random;
mod read;
mod recurrent;
mod reduce;
mod resize;
mod rule;
mod run;
mod scope;
mod sort;
mod split;
mod statistics;
mod tensors;

use std::sync::{Arc, Weak};

pub(crate) use attention::Scoring;
pub use axes::Axes;
pub use custom::Operation;
pub(crate) use extend::Fill;
pub(crate) use formula::{Formula, Step, TermKind};
pub(crate) use graph::{Graph, IndexRange, Node, Op, record};
pub use operand::Operand;
use origin::Origin;
pub(crate) use polarity::Polarity;
pub(crate) use pool::Pooling;
pub(crate) use random::{DatasetSeed, is_stream_temporary, with_temporary_stream};
pub(crate) use random::{Distribution, ThreadPosition, draw_seed};
pub use random::{RandomStream, seed};
pub(crate) use rule::{check_memory, one_of, require, same_float, unify_all};
pub(crate) use scope::{Scope, Tape, fresh_id};
pub use tensors::Tensors;
pub(crate) use tensors::{describe, list};

use crate::engine::{DType, Device, Raw};
use crate::error::{Result, err};
use crate::shape::{Dim, Shape};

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
#[derive(Clone)]
pub struct Tensor(Arc<Inner>);

#[derive(Clone)]
struct Inner {
    shape: Shape,
    dtype: DType,
    device: Device,
    data: Data,
    polarity: Option<Polarity>,
    origin: Origin,
}

#[allow(clippy::large_enum_variant, reason = "nearly every tensor is real, and it is in an `Arc` already")]
#[derive(Clone)]
enum Data {
    /// `tape` identifies the gradient recording that `raw` is part of, if any.
    Real { raw: Raw, tape: Option<Weak<()>> },
    /// `id` is that of the weight which this stands for, or else new.
    Symbolic { id: u64 },
}

impl Tensor {
    /// The sizes of the axes.
    pub fn shape(&self) -> Shape {
        self.0.shape.clone()
    }

    /// The number of axes.
    pub fn ndims(&self) -> usize {
        self.0.shape.ndims()
    }

    /// The sizes of exactly `N` axes: `let [batch, time, width] = x.dims()?;`
    pub fn dims<const N: usize>(&self) -> Result<[Dim; N]> {
        let shape = &self.0.shape;
        shape[..].try_into().map_err(|_| err!(Shape, "expected a tensor of {N} axes, but got {shape}"))
    }

    /// The size of one axis.
    pub fn dim(&self, axis: isize) -> Result<Dim> {
        Ok(self.0.shape[self.0.shape.axis("dim", axis)?])
    }

    /// The sizes as numbers. It is an error if one is unknown.
    pub fn sizes(&self) -> Result<Vec<usize>> {
        self.0.shape.iter().map(|dim| dim.size()).collect()
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.0.dtype
    }

    /// Where the data lives.
    pub fn device(&self) -> Device {
        self.0.device
    }

    /// Whether this has no data.
    pub fn is_symbolic(&self) -> bool {
        self.symbol().is_some()
    }

    /// What identifies a symbolic tensor in a [`Graph`].
    pub(crate) fn symbol(&self) -> Option<u64> {
        match self.0.data {
            Data::Symbolic { id } => Some(id),
            Data::Real { .. } => None,
        }
    }

    pub(crate) fn from_raw(raw: Raw, shape: Shape) -> Self {
        let tape = if raw.is_tracked() { Scope::tape_token() } else { None };
        Self(Arc::new(Inner {
            shape,
            dtype: raw.dtype(),
            device: raw.device(),
            data: Data::Real { raw, tape },
            polarity: None,
            origin: Origin::Other,
        }))
    }

    pub(crate) fn from_symbol(id: u64, shape: Shape, dtype: DType, device: Device) -> Self {
        Self(Arc::new(Inner {
            shape,
            dtype,
            device,
            data: Data::Symbolic { id },
            polarity: None,
            origin: Origin::Other,
        }))
    }

    /// Whether this is part of a recording that is still running, on another thread or around this one.
    fn is_recorded_elsewhere(&self) -> bool {
        matches!(&self.0.data, Data::Real { tape: Some(tape), .. } if tape.strong_count() > 0 && !Scope::is_current(tape))
    }

    /// The data, for `operation` to read.
    pub(crate) fn raw(&self, operation: &'static str) -> Result<Raw> {
        match &self.0.data {
            // A tensor kept from an earlier `value_and_grad` is a constant: its graph is gone.
            Data::Real { raw, tape: Some(tape) } if !Scope::is_current(tape) => Ok(raw.detach()),
            Data::Real { raw, .. } => Ok(raw.clone()),
            Data::Symbolic { .. } => Err(err!(Symbolic, operation =>
                "needs data, but the tensor {} is symbolic: it has only a shape and a dtype", self.0.shape)),
        }
    }
}
