//! What the model that is being called holds, and so can train, switch and save.
//!
//! The model is the outermost cell of a thread's calls. A parameter or a mode that such a call uses must be its
//! own, or else beyond change: frozen, or in evaluation.

use std::collections::HashMap;
use std::sync::Arc;

use super::Slot;
use crate::context::{Key, Part};
use crate::error::{Error, Result};

const REACH: Part<Option<Reach>> = Part::new(Key::Reach);

/// Lists the ids of a model's parameters and modes, which only the outermost call needs.
type Model<'a> = &'a dyn Fn() -> Vec<u64>;

struct Reach {
    /// Of the parameters and modes, sorted. `None` on a pool's thread, which takes up unrelated calls while it waits.
    ids: Option<Vec<u64>>,
    /// Whether this is a trainer's loss, and not the model's own call.
    is_loss: bool,
    /// Of the innermost call, from code that has no `Result` to return it in.
    failure: Option<Error>,
    /// For each buffer, how often it had been written when the call last read it.
    reads: HashMap<u64, u64>,
    last_params: [Option<Arc<Slot>>; 2],
}

impl Reach {
    fn of(model: Model<'_>) -> Self {
        let ids = rayon_core::current_thread_index().is_none().then(|| {
            let mut ids = model();
            ids.sort_unstable();
            ids
        });
        Self { ids, is_loss: false, failure: None, reads: HashMap::new(), last_params: [None, None] }
    }
}

fn in_call<T>(visit: impl FnOnce(&mut Reach) -> T) -> Option<T> {
    REACH.with(|reach| reach.as_mut().map(visit))
}

/// Runs `run` as a call of `cell`.
pub(super) fn during(cell: Model<'_>, run: &mut dyn FnMut() -> Result<()>) -> Result<()> {
    let Some(of_caller) = in_call(|reach| reach.failure.take()) else {
        return REACH.during(Some(Reach::of(cell)), || during(cell, run)).0;
    };
    let result = run();
    in_call(|reach| std::mem::replace(&mut reach.failure, of_caller)).flatten().map_or(result, Err)
}

/// Runs a trainer's loss as if it were a call of `model`.
pub(super) fn in_loss<T>(model: Model<'_>, loss: impl FnOnce() -> Result<T>) -> Result<T> {
    let (result, reach) = REACH.during(Some(Reach { is_loss: true, ..Reach::of(model) }), loss);
    reach.and_then(|reach| reach.failure).map_or(result, Err)
}

pub(super) fn is_in_loss() -> bool {
    in_call(|reach| reach.is_loss).unwrap_or(false)
}

/// Runs code that is no part of the model, such as a hook, in the middle of its call.
pub(super) fn apart<T>(run: impl FnOnce() -> T) -> T {
    REACH.during(None, run).0
}

/// Whether the parameter or mode of this id is the called model's. Outside a call, all are.
pub(super) fn is_of_model(id: u64) -> bool {
    in_call(|reach| reach.ids.as_ref().is_none_or(|ids| ids.binary_search(&id).is_ok())).unwrap_or(true)
}

/// Has the innermost call, if there is one, end with `error`.
pub(super) fn fail_call(error: Error) {
    in_call(|reach| reach.failure = reach.failure.take().or(Some(error)));
}

pub(super) fn note_param(slot: &Arc<Slot>) {
    in_call(|reach| {
        reach.last_params.swap(0, 1);
        reach.last_params[0].replace(Arc::clone(slot))
    });
}

/// The parameters that this call has read last: a layer's weight and bias.
pub(super) fn last_params() -> impl Iterator<Item = Arc<Slot>> {
    in_call(|reach| reach.last_params.clone()).into_iter().flatten().flatten()
}

pub(super) fn note_read(buffer: u64, writes: u64) {
    in_call(|reach| reach.reads.insert(buffer, writes));
}

/// What [`note_read`] was last told of `buffer` in this call, once.
pub(super) fn take_read(buffer: u64) -> Option<u64> {
    in_call(|reach| reach.reads.remove(&buffer)).flatten()
}
