//! What a loss closure has read out of its batch. A plain number that may come from that is no constant.

use crate::context::{Key, Part};
use crate::line::Line;
use crate::tensor::Tensor;

/// `None` outside a loss closure.
const READ: Part<Option<Read>> = Part::new(Key::Counts);
/// A loop over the samples may read any number of counts, of which the last ones matter.
const KEPT: usize = 16;

#[derive(Default)]
struct Read {
    counts: Vec<f64>,
    has_length: bool,
    /// A cell's `forward` reads the length in order to reshape, which says nothing of the loss.
    is_in_cell: bool,
}

fn edit<T>(change: impl FnOnce(&mut Read) -> T) -> Option<T> {
    READ.with(|it| it.as_mut().map(change))
}

fn is_scoring() -> bool {
    READ.with(|it| it.is_some())
}

/// Runs a loss closure on one batch.
pub(crate) fn scoring<T>(loss: impl FnOnce() -> T) -> T {
    READ.during(Some(Read::default()), loss).0
}

pub(crate) fn in_cell<T>(call: impl FnOnce() -> T) -> T {
    let before = edit(|it| std::mem::replace(&mut it.is_in_cell, true));
    let result = call();
    before.into_iter().for_each(|before| _ = edit(|it| it.is_in_cell = before));
    result
}

/// Whether a count is `number`, but for an epsilon.
pub(super) fn was_read(number: f64) -> bool {
    edit(|it| it.counts.iter().any(|count| (count - number).abs() < 1e-3)).unwrap_or(false)
}

pub(super) fn was_length_read() -> bool {
    edit(|it| it.has_length).unwrap_or(false)
}

impl Tensor {
    /// Notes a `count` of some of this tensor's elements, if it is a batch's.
    pub(in crate::tensor) fn note_count(&self, count: f64) {
        if !self.0.origin.is_apart() {
            edit(|it| {
                it.counts.insert(0, count);
                it.counts.truncate(KEPT);
            });
        }
    }

    /// Notes this one number, if the user is reading it, and it is a sum over the batch or a test of it.
    #[track_caller]
    pub(in crate::tensor) fn note_item(&self) {
        let is_count = !self.dtype().is_float() || self.formula().is_some_and(|it| it.degree == 1.0);
        if is_count && !self.0.origin.is_apart() && Line::is_called_directly() && is_scoring() {
            self.bare().item().into_iter().for_each(|count| self.note_count(count));
        }
    }

    /// Notes if the user is reading the size of the samples' axis, among those that `is_read`.
    #[track_caller]
    pub(in crate::tensor) fn note_sizes(&self, is_read: impl FnOnce(usize) -> bool) {
        if self.per_sample().and_then(|it| it.axis).is_some_and(is_read) && Line::is_called_directly() {
            edit(|it| it.has_length |= !it.is_in_cell);
        }
    }

    /// For what a loss reduces. In a loss closure the batch is marked, so anything else is no batch's.
    pub(crate) fn presumed_samples_in_a_loop(&self) -> Self {
        if is_scoring() { self.clone() } else { self.presumed_samples() }
    }
}
