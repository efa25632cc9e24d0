//! Gradient recordings.
//!
//! A recording is a list of nodes in the order of their making, so its backward pass is a loop. A tensor knows its
//! place in each recording that it is part of, and takes that to any thread. Gradients are found with tensor
//! operations, which the recordings around this one see like any others: that is all there is to higher orders.

mod backward;
mod links;
mod recording;
mod rule;

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Weak};

pub(crate) use backward::Record;
pub(super) use links::Links;
use parking_lot::Mutex;
pub(crate) use recording::Recording;
pub(super) use rule::Rule;
use smallvec::SmallVec;

use super::Tensor;
use crate::device::{DType, Device};
use crate::error::{Error, Result, err};
use crate::shape::Shape;

/// It lives as long as its [`Recording`] is open. Tensors point to it weakly, and so become constants afterwards.
pub(super) struct Tape {
    nodes: Mutex<Vec<Node>>,
    /// The ids of the weights that it follows.
    weights: Arc<HashSet<u64>>,
    /// The node of each of those that has been read.
    leaves: Mutex<HashMap<u64, usize>>,
    /// Whether its backward pass may be recorded or repeated, which rules out most fused gradients.
    is_deep: bool,
}

/// One tensor in a recording. Its gradient is brought to its shape, dtype and device.
struct Node {
    shape: Shape,
    dtype: DType,
    device: Device,
    step: Step,
}

/// How a node's gradient goes on.
#[derive(Default)]
enum Step {
    /// It does not: this is a leaf, or an output of a joint step that is not its first.
    #[default]
    Stays,
    /// To each input's node by a rule.
    Rules(SmallVec<[(usize, Rule); 2]>),
    /// With those of the next nodes, `outputs` in all, to the inputs that have a node.
    Joint { parents: Parents, outputs: usize, pull: Pull },
}

type Parents = SmallVec<[Option<usize>; 3]>;

/// From the gradients of an operation's outputs to those of its inputs. `None` is for one that nothing depends on.
pub(super) type Pull = Box<dyn FnMut(Vec<Option<Tensor>>) -> Result<Vec<Option<Tensor>>> + Send>;

/// A tensor's place in one recording.
#[derive(Clone)]
pub(super) struct Track {
    tape: Weak<Tape>,
    node: Result<usize, Gap>,
}

/// Why a recording does not know all of how a tensor depends on its leaves. That is an error only if the tensor's
/// gradient is asked for, so it is passed on until then.
#[derive(Clone, Copy)]
pub(super) enum Gap {
    OtherThread,
    /// The backward pass of a user's operation of this name.
    Custom(&'static str),
}

impl Gap {
    fn error(self) -> Error {
        match self {
            Self::OtherThread => err!(
                Gradient,
                "part of the result comes from a parameter that was read, or a gradient that was taken, on another \
                 thread, so its gradient would be lost; call `tensor()` on this thread and pass that on, keep the work \
                 here, or `detach` that part"
            ),
            Self::Custom(name) => err!(Gradient, name =>
                "has no second derivative; if its `backward` uses only tensor operations on its arguments, give it \
                 `const IS_DIFFERENTIABLE: bool = true`"),
        }
    }
}

impl Tape {
    /// Adds a node for each of `tensors`, which join the recording, and gives the first.
    fn admit(self: &Arc<Self>, tensors: &mut [Tensor]) -> usize {
        let mut nodes = self.nodes.lock();
        for tensor in &mut *tensors {
            tensor.add_track(Arc::downgrade(self), Ok(nodes.len()));
            nodes.push(Node {
                shape: tensor.shape(),
                dtype: tensor.dtype(),
                device: tensor.device(),
                step: Step::Stays,
            });
        }
        nodes.len() - tensors.len()
    }
}

impl Tensor {
    /// Whether an open recording will find a gradient through this.
    pub(crate) fn has_gradient(&self) -> bool {
        self.0.tracks.iter().any(|track| track.node.is_ok() && track.tape.strong_count() > 0)
    }

    fn add_track(&mut self, tape: Weak<Tape>, node: Result<usize, Gap>) {
        let tracks = &mut Arc::make_mut(&mut self.0).tracks;
        tracks.retain(|track| track.tape.strong_count() > 0 && !track.tape.ptr_eq(&tape));
        tracks.push(Track { tape, node });
    }

    fn node_in(&self, tape: &Weak<Tape>) -> Option<Result<usize, Gap>> {
        self.0.tracks.iter().find(|track| track.tape.ptr_eq(tape)).map(|track| track.node)
    }

    /// This without its nodes. Its gaps stay.
    pub(super) fn unrecorded(&self) -> Self {
        let mut copy = self.clone();
        if self.has_gradient() {
            Arc::make_mut(&mut copy.0).tracks.retain(|track| track.node.is_err());
        }
        copy
    }
}
