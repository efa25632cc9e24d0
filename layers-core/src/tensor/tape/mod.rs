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
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

pub(crate) use backward::{Observer, Record};
pub(super) use links::Links;
use parking_lot::Mutex;
pub(crate) use recording::Recording;
pub(super) use rule::Rule;
use smallvec::SmallVec;

use super::Tensor;
use crate::device::{DType, Device};
use crate::error::{Error, Result, err};
use crate::line::Line;
use crate::shape::Shape;

/// Tensors point to it weakly, and become constants when its [`Recording`] ends.
#[derive(Default)]
pub(super) struct Tape {
    /// Being alive does not tell, since another thread may hold it for a moment.
    is_ended: AtomicBool,
    /// For a recomputed block, the tape that the block is one operation of. It keeps this one among its `blocks`.
    outer: Weak<Tape>,
    blocks: Mutex<Vec<Arc<Tape>>>,
    nodes: Mutex<Vec<Node>>,
    /// The ids of the weights that it follows.
    weights: Arc<HashSet<u64>>,
    /// The node of each of those that has been read.
    leaves: Mutex<HashMap<u64, usize>>,
    /// Whether its backward pass may be recorded or repeated, which rules out most fused gradients.
    is_deep: bool,
    /// Whether its closure has read any parameter, followed or not.
    has_met_parameter: AtomicBool,
    /// Whether one of its tensors was compared or detached, which makes no node.
    has_dead_end: AtomicBool,
}

/// One tensor in a recording. Its gradient is brought to its shape, dtype and device.
struct Node {
    shape: Shape,
    dtype: DType,
    device: Device,
    step: Step,
    /// The call that made it.
    line: Line,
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

impl Track {
    /// Its own place, and then the gap that it is in each recording around a recomputed block.
    fn places(&self) -> impl Iterator<Item = (Arc<Tape>, Result<usize, Gap>)> {
        let own = self.tape.upgrade().map(|tape| (tape, self.node));
        std::iter::successors(own, |(tape, _)| Some((tape.outer.upgrade()?, Err(Cause::Escaped.here()))))
    }

    fn open_place(&self) -> Option<(Arc<Tape>, Result<usize, Gap>)> {
        self.places().find(|(tape, _)| !tape.is_ended.load(Ordering::Acquire))
    }

    /// The open recording in which it has a node.
    fn recorded_in(&self) -> Option<Arc<Tape>> {
        self.open_place().and_then(|(tape, node)| node.is_ok().then_some(tape))
    }
}

/// Why a recording does not know all of how a tensor depends on its leaves. That is an error only if the tensor's
/// gradient is asked for, so it is passed on until then.
#[derive(Clone, Copy)]
pub(super) struct Gap(Cause, Line);

#[derive(Clone, Copy)]
pub(super) enum Cause {
    OtherThread,
    /// A trainer's loss read a trainable parameter of another model.
    OtherModel,
    /// It left a recomputed block, and not as its output.
    Escaped,
    /// The backward pass of a user's operation of this name.
    Custom(&'static str),
}

impl Cause {
    /// A gap at the running call.
    pub(super) fn here(self) -> Gap {
        Gap(self, Line::current())
    }
}

impl Gap {
    fn error(self) -> Error {
        let _line = self.1.0.map(|_| self.1.enter());
        match self.0 {
            Cause::OtherThread => err!(
                Gradient,
                "part of the result comes from a parameter that was read, or a gradient that was taken, on another \
                 thread, so its gradient would be lost; call `tensor()` on this thread and pass that on, keep the work \
                 here, or `detach` that part"
            ),
            Cause::OtherModel => err!(
                Gradient,
                "the loss depends on a parameter that is no part of the model, and so would be neither trained nor saved; \
                 make it a field, or train both models as a tuple; for a teacher, `freeze` it or `detach` its result"
            ),
            Cause::Escaped => err!(Gradient, "recompute" =>
                "cannot find the gradient of a tensor that was taken out of its block, such as an auxiliary loss; \
                 return that as part of the output, or `detach` it"),
            Cause::Custom(name) => err!(Gradient, name =>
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
            tensor.add_track(self, Ok(nodes.len()));
            nodes.push(Node {
                shape: tensor.shape(),
                dtype: tensor.dtype(),
                device: tensor.device(),
                step: Step::Stays,
                line: Line::current(),
            });
        }
        nodes.len() - tensors.len()
    }
}

impl Tensor {
    /// Whether an open recording will find a gradient through this.
    pub(crate) fn has_gradient(&self) -> bool {
        self.0.tracks.iter().any(|track| track.recorded_in().is_some())
    }

    fn add_track(&mut self, tape: &Arc<Tape>, node: Result<usize, Gap>) {
        let tracks = &mut Arc::make_mut(&mut self.0).tracks;
        tracks.retain(|track| track.open_place().is_some_and(|(other, _)| !Arc::ptr_eq(&other, tape)));
        tracks.push(Track { tape: Arc::downgrade(tape), node });
    }

    fn node_in(&self, tape: &Arc<Tape>) -> Option<Result<usize, Gap>> {
        let own = self.0.tracks.iter().find(|track| track.tape.as_ptr() == Arc::as_ptr(tape));
        let escaped = || self.0.tracks.iter().flat_map(Track::places).find(|it| Arc::ptr_eq(&it.0, tape));
        own.map(|track| track.node).or_else(|| Some(escaped()?.1))
    }

    /// This without its nodes. Its gaps stay.
    pub(super) fn unrecorded(&self) -> Self {
        let mut copy = self.clone();
        if self.has_gradient() {
            Arc::make_mut(&mut copy.0).tracks.retain(|track| track.recorded_in().is_none());
        }
        copy
    }
}
