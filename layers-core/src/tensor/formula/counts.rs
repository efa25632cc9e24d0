//! What a loss closure has read out of its batch. A plain number that may come from that is no constant.

use super::Formula;
use super::numbers::may_be_typed;
use crate::context::{Key, Part};
use crate::line::Line;
use crate::tensor::batching::Listing;
use crate::tensor::origin::Origin;
use crate::tensor::{Tensor, Tensors, list};

/// `None` outside a loss closure.
const READ: Part<Option<Read>> = Part::new(Key::Counts);
/// A loop over the samples may read any number of counts, of which the last ones matter.
const KEPT: usize = 16;

#[derive(Default)]
struct Read {
    counts: Vec<f64>,
    /// Other numbers of the whole batch, with too many digits to come again by chance.
    statistics: Vec<(f64, Formula)>,
    /// The labels of each loss, with the class other than -100 that it has ignored in them.
    labels: Vec<(Tensor, Option<i64>)>,
    has_length: bool,
    /// A cell's `forward` reads the length in order to reshape, which says nothing of the loss.
    is_in_cell: bool,
    listing: Option<Listing>,
    /// The size of a batch whose rows are packed, and so do not show that.
    packed: Option<usize>,
}

fn edit<T>(change: impl FnOnce(&mut Read) -> T) -> Option<T> {
    READ.with(|it| it.as_mut().map(change))
}

fn remember<T>(list: &mut Vec<T>, read: T) {
    list.insert(0, read);
    list.truncate(KEPT);
}

fn is_scoring() -> bool {
    READ.with(|it| it.is_some())
}

/// Runs a loss closure on one marked `batch`.
pub(crate) fn scoring<T>(batch: &impl Tensors, loss: impl FnOnce() -> T) -> T {
    let packed = list(batch).first().and_then(|it| it.per_sample()?.packs);
    READ.during(Some(Read { packed, listing: Listing::of(batch), ..Read::default() }), loss).0
}

pub(in crate::tensor) fn listing() -> Option<Listing> {
    edit(|it| it.listing).flatten()
}

pub(in crate::tensor) fn is_in_cell() -> bool {
    edit(|it| it.is_in_cell).unwrap_or(false)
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

/// Whether the closure has found that its batch has none of something.
pub(super) fn has_found_nothing() -> bool {
    was_read(0.0)
}

/// How often it has. A check for NaN finds none in every batch, so only a difference in this shows a branch.
pub(crate) fn times_nothing_was_found() -> usize {
    edit(|it| it.counts.iter().filter(|count| **count == 0.0).count()).unwrap_or(0)
}

pub(super) fn is_packed_size(number: f64) -> bool {
    edit(|it| it.packed).flatten().is_some_and(|size| (size as f64 / number - 1.0).abs() < 1e-6)
}

/// Notes that a `Dim` is computed with. Unlike a plain number, it is no constant that equals a packed batch's size by chance.
pub(in crate::tensor) fn note_size_operand(size: i64) {
    edit(|it| {
        if it.has_length && !it.is_in_cell && it.packed.is_some_and(|packed| packed as i64 == size) {
            remember(&mut it.counts, size as f64);
        }
    });
}

pub(super) fn was_length_read() -> bool {
    edit(|it| it.has_length).unwrap_or(false)
}

/// Whether that is known not to be so, which it is not in a cell.
pub(in crate::tensor) fn is_length_unread() -> bool {
    edit(|it| !it.has_length && !it.is_in_cell).unwrap_or(false)
}

impl Tensor {
    /// Notes a `count` of some of this tensor's elements, if it is a batch's.
    pub(in crate::tensor) fn note_count(&self, count: f64) {
        if !self.0.origin.is_apart() {
            edit(|it| remember(&mut it.counts, count));
        }
    }

    /// Notes that a loss has taken these labels, but for the `ignored` class.
    pub(crate) fn note_labels(&self, ignored: Option<i64>) {
        edit(|it| remember(&mut it.labels, (self.bare(), ignored)));
    }

    /// The class that each loss of this closure has left out of the same labels.
    pub(crate) fn ignored_class(&self) -> Option<i64> {
        let own = self.raw("reading").ok()?;
        let is_same = |labels: &Self| labels.raw("reading").is_ok_and(|it| it.is_view_like(&own));
        edit(|it| it.labels.iter().filter(|it| is_same(&it.0)).map(|it| it.1).reduce(Option::and))??
    }

    /// Notes this one number, if the user is reading it, and it depends on the batch. An extreme is mostly read to keep
    /// `exp` in range, which changes no result.
    #[track_caller]
    pub(in crate::tensor) fn note_item(&self) {
        if self.0.origin.is_apart() || !Line::is_called_directly() || !is_scoring() {
            return;
        }
        let Ok(number) = self.bare().item() else { return };
        if !self.dtype().is_float() || self.formula().is_some_and(|it| it.degree == 1.0 && !it.is_inexact) {
            self.note_count(number);
        } else if self.per_sample().is_none()
            && !self.is_unassembled()
            && !may_be_typed(number)
            && !self.formula().is_some_and(Formula::is_extreme)
        {
            let formula = self.formula().map_or_else(|| Formula::averaged(self), Formula::clone).detached();
            edit(|it| remember(&mut it.statistics, (number, formula)));
        }
    }

    /// For the tensor of a plain `number`, which depends on the batch if it was read out of that.
    #[must_use]
    pub(in crate::tensor) fn standing_for(self, number: f64) -> Self {
        let found = edit(|it| {
            let (_, formula) =
                it.statistics.iter().find(|(read, _)| [*read, (*read as f32).into()].contains(&number))?;
            Some(Origin::Pooled([formula.clone()].into()))
        });
        match found.flatten() {
            Some(origin) => self.with_origin(origin),
            None => self,
        }
    }

    /// Notes if the user is reading the size of the samples' axis, among those that `is_read`.
    #[track_caller]
    pub(in crate::tensor) fn note_sizes(&self, is_read: impl FnOnce(usize) -> bool) {
        if self.per_sample().filter(|it| !it.is_selection).and_then(|it| it.axis).is_some_and(is_read)
            && Line::is_called_directly()
        {
            edit(|it| it.has_length |= !it.is_in_cell);
        }
    }

    /// Whether this gives the `length` samples on its first axis weights that were made for them, and that add up to 1,
    /// in all or for each column.
    pub(in crate::tensor) fn is_shares_of(&self, length: usize) -> bool {
        let is_made = length > 1
            && self.0.origin.is_apart()
            && !self.has_gradient()
            && self.0.shape.first().is_some_and(|it| it.is(length));
        // A mask that keeps one element adds up to 1 too.
        let total = || self.bare().masked_fill(&self.bare().eq(1)?, 0)?.sum(..)?.item::<f64>();
        is_made
            && edit(|it| it.has_length && !it.is_in_cell) == Some(true)
            && total().is_ok_and(|it| {
                [1, self.element_count() / length].iter().any(|&all| (it / all as f64 - 1.0).abs() < 1e-5)
            })
    }

    /// For what a loss reduces. In a loss closure the batch is marked, so anything else is no batch's.
    pub(crate) fn presumed_samples_in_a_loop(&self) -> Self {
        if is_scoring() { self.clone() } else { self.presumed_samples() }
    }
}
