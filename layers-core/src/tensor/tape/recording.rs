//! Beginning and ending a recording, and the weights that it follows.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use parking_lot::RwLock;

use super::{Cause, Record, Tape, Track};
use crate::context::{Key, Part};
use crate::tensor::Tensor;

/// The recordings whose closures this thread is in, the outermost first, each with whether it is paused.
const ENTERED: Part<Vec<(Arc<Tape>, bool)>> = Part::new(Key::Recordings);

/// The open recordings of all threads that follow weights.
static FOLLOWING: RwLock<Vec<Arc<Tape>>> = RwLock::new(Vec::new());

/// An open recording.
pub(crate) struct Recording(Arc<Tape>);

impl Recording {
    /// One that follows the weights of these ids.
    pub(crate) fn of_weights(weights: impl IntoIterator<Item = u64>) -> Self {
        let weights = Arc::new(weights.into_iter().collect());
        Self::begin(Tape { weights, is_deep: !active().is_empty(), ..Tape::default() })
    }

    /// One that follows only what it is told to [`watch`](Self::watch). Inside another it is deep anyway.
    pub(in crate::tensor) fn of_inputs(is_deep: bool) -> Self {
        Self::begin(Tape { is_deep: is_deep || !active().is_empty(), ..Tape::default() })
    }

    fn begin(tape: Tape) -> Self {
        let tape = Arc::new(tape);
        if !tape.weights.is_empty() {
            FOLLOWING.write().push(Arc::clone(&tape));
        }
        if let Some(outer) = tape.outer.upgrade() {
            outer.blocks.lock().push(Arc::clone(&tape));
        }
        Self(tape)
    }

    /// If the thread is in just one recording, which is not deep and is all that `inputs` are part of: a maker of
    /// others that follow the same weights, for a block of it.
    pub(in crate::tensor) fn sole(inputs: &[Tensor]) -> Option<impl Fn() -> Self + Send + use<>> {
        let [tape] = &active()[..] else { return None };
        let mut recordings = inputs.iter().flat_map(|input| &input.0.tracks).filter_map(Track::recorded_in);
        let is_sole = !tape.is_deep && recordings.all(|other| Arc::ptr_eq(&other, tape));
        let (weights, outer) = (Arc::clone(&tape.weights), Arc::downgrade(tape));
        is_sole.then_some(move || {
            Self::begin(Tape { weights: Arc::clone(&weights), outer: outer.clone(), ..Tape::default() })
        })
    }

    /// `tensor` as a leaf of this recording. It stays what it was to the others.
    pub(in crate::tensor) fn watch(&self, tensor: &Tensor) -> Tensor {
        let mut leaf = [tensor.clone()];
        self.0.admit(&mut leaf);
        let [leaf] = leaf;
        leaf
    }

    /// Notes that something without a gradient is computed from `tensor`.
    pub(in crate::tensor) fn note_dead_end(tensor: &Tensor) {
        let tapes = tensor.0.tracks.iter().filter_map(Track::recorded_in);
        tapes.for_each(|tape| tape.has_dead_end.store(true, Ordering::Relaxed));
    }

    /// Whether anything was computed from its so many `leaves`.
    pub(in crate::tensor) fn has_used(&self, leaves: usize) -> bool {
        self.0.nodes.lock().len() > leaves || self.0.has_dead_end.load(Ordering::Relaxed)
    }

    /// Runs `run` as this recording's closure.
    pub(crate) fn during<T>(&self, run: impl FnOnce() -> T) -> T {
        let mut entered = ENTERED.with(|entered| entered.clone());
        entered.push((Arc::clone(&self.0), false));
        ENTERED.during(entered, run).0
    }

    /// Runs `run` with the thread's recordings paused, so that the weights that it reads are constants to them.
    pub(in crate::tensor) fn paused<T>(run: impl FnOnce() -> T) -> T {
        let entered =
            ENTERED.with(|entered| entered.iter().map(|(tape, _)| (Arc::clone(tape), true)).collect());
        ENTERED.during(entered, run).0
    }

    /// Ends it. Its tensors are constants from here on, unless they are part of another too.
    pub(crate) fn finish(self) -> Record {
        let (nodes, leaves) =
            (std::mem::take(&mut *self.0.nodes.lock()), std::mem::take(&mut *self.0.leaves.lock()));
        Record { tape: Arc::clone(&self.0), nodes, leaves }
    }

    /// Whether one of the thread's recordings is to find the weight's gradient.
    pub(crate) fn follows(weight: u64) -> bool {
        active().iter().any(|tape| tape.weights.contains(&weight))
    }

    /// Whether one of them has read the weight, and so counts on its values.
    pub(crate) fn has_read(weight: u64) -> bool {
        ENTERED.with(|entered| entered.iter().any(|(tape, _)| tape.leaves.lock().contains_key(&weight)))
    }

    /// Tells the thread's recordings that their closures read a parameter.
    pub(crate) fn meet_parameter() {
        ENTERED.with(|all| all.iter().for_each(|it| it.0.has_met_parameter.store(true, Ordering::Relaxed)));
    }

    pub(crate) fn has_met_parameter(&self) -> bool {
        self.0.has_met_parameter.load(Ordering::Relaxed)
    }

    /// A weight's `values`, as a leaf of each of this thread's recordings that follows it. To those of other threads
    /// the result has a gap: it may be plain inference, or be handed to them.
    pub(crate) fn read(weight: u64, values: Tensor) -> Tensor {
        let mut read = [values];
        for tape in FOLLOWING.read().iter().filter(|tape| tape.weights.contains(&weight)) {
            let node = match ENTERED.with(|all| all.iter().find(|it| Arc::ptr_eq(&it.0, tape)).map(|it| it.1))
            {
                Some(true) => continue,
                Some(false) => Ok(*tape.leaves.lock().entry(weight).or_insert_with(|| tape.admit(&mut read))),
                None => Err(Cause::OtherThread.here()),
            };
            read[0].add_track(tape, node);
        }
        let [read] = read;
        read
    }

    /// The `values` of a parameter that should perhaps be trained, but that this thread's recordings do not follow.
    pub(crate) fn of_other_model(mut values: Tensor) -> Tensor {
        for tape in active().iter().filter(|tape| !tape.weights.is_empty()) {
            values.add_track(tape, Err(Cause::OtherModel.here()));
        }
        values
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        self.0.is_ended.store(true, Ordering::Release);
        // Here, and not on whichever thread is the last to let go of the tape.
        drop(std::mem::take(&mut *self.0.nodes.lock()));
        if !self.0.weights.is_empty() {
            FOLLOWING.write().retain(|tape| !Arc::ptr_eq(tape, &self.0));
        }
    }
}

fn active() -> Vec<Arc<Tape>> {
    ENTERED.with(|entered| {
        entered.iter().filter(|(_, is_paused)| !is_paused).map(|it| Arc::clone(&it.0)).collect()
    })
}
