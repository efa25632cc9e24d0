//! Marking a batch's samples, whatever form it has.
//!
//! In a batch that is a list, no tensor has an axis for the samples. They get one where the loss closure assembles them.

use super::formula::{Formula, is_in_cell, listing};
use super::of_one::OfOne;
use super::origin::Origin;
use super::per_sample::PerSample;
use super::{Tensor, Tensors, list};
use crate::error::{Result, ensure};

/// What a pipeline knows of its items, with the number of samples in a full batch.
#[derive(Clone, Copy, Default)]
pub(crate) enum Batching {
    /// Each is a batch, or one sample whose first axis counts as a batch's does.
    #[default]
    Unknown,
    /// Each is a list of samples.
    Listed(usize),
    /// `collate` has stacked them, unless they have a `Collate` of the user's.
    Stacked(usize),
    /// The user's code has made something of such a list.
    Mapped(usize),
}

impl Batching {
    pub(crate) fn collated(self) -> Self {
        if let Self::Listed(size) | Self::Mapped(size) = self { Self::Stacked(size) } else { self }
    }

    pub(crate) fn mapped(self) -> Self {
        if let Self::Listed(size) | Self::Mapped(size) = self { Self::Mapped(size) } else { Self::Unknown }
    }

    /// That of pairs of these and the `other` items, or of the one after the other.
    pub(crate) fn joined(self, other: Self) -> Self {
        match (self, other) {
            (Self::Stacked(own), Self::Stacked(others)) => Self::Stacked(own.max(others)),
            (lists @ (Self::Listed(_) | Self::Mapped(_)), _)
            | (_, lists @ (Self::Listed(_) | Self::Mapped(_))) => lists,
            _ => Self::Unknown,
        }
    }

    /// `batch`, marked as the samples that scores are over. A full one shows whether a user's `Vec` holds samples or fields.
    pub(crate) fn mark<B: Tensors>(&mut self, batch: &B) -> B {
        let places = batch.__places();
        if let Self::Stacked(size) | Self::Mapped(size) = *self
            && places.iter().any(Option::is_some)
        {
            let is_full = places.iter().flatten().any(|&(_, length)| length == size);
            let has_rows = list(batch).iter().all(|it| it.0.shape.first().is_some_and(|it| it.is(size)));
            // Two samples of two rows are rarer than inputs and targets.
            if is_full && !(size == 2 && has_rows) {
                *self = Self::Listed(size);
            } else if has_rows {
                *self = Self::Unknown;
            }
        }
        let mut places = places.into_iter();
        batch.map_tensors(&mut |tensor| {
            let origin = match (*self, places.next().flatten()) {
                // Its rows are all that the batch has, so a mean over them is the batch's.
                (Self::Listed(_), Some((_, 1))) => Origin::Samples(PerSample::new(1)),
                (Self::Listed(_), Some((index, length))) => Origin::OfOne(OfOne::new(length, index)),
                (Self::Stacked(size) | Self::Mapped(size), None) => {
                    return tensor.as_samples().with_samples(|it| {
                        it.is_stacked = it.length <= size && matches!(self, Self::Stacked(_));
                        it.packs = Some(size).filter(|size| it.length > *size);
                    });
                }
                _ => return tensor.as_samples(),
            };
            tensor.clone().with_origin(origin).made_by_batch()
        })
    }
}

/// A batch that is a list.
#[derive(Clone, Copy)]
pub(super) struct Listing {
    length: usize,
    /// Texts and rows of numbers have none.
    has_tensors: bool,
}

impl Listing {
    /// That of a marked `batch`.
    pub(super) fn of(batch: &impl Tensors) -> Option<Self> {
        let length = batch.__leading_list()?;
        let Some(first) = list(batch).into_iter().next() else {
            return Some(Self { length, has_tensors: false });
        };
        let is_only_one = batch.__places()[0] == Some((0, 1)) && first.0.origin.length() == 1;
        (is_only_one || first.is_unassembled()).then_some(Self { length, has_tensors: true })
    }
}

/// The number of samples in a marked `batch`.
pub(crate) fn samples_in(batch: &impl Tensors) -> Option<usize> {
    let marked = list(batch).iter().map(|it| it.0.origin.length()).find(|&it| it > 0);
    marked.or_else(|| batch.__leading_list())
}

impl Tensor {
    /// For a tensor of the user's numbers, which are a list's if they have a row for each sample.
    #[must_use]
    pub(super) fn assembled_by_hand(self) -> Self {
        match listing() {
            // Beside the samples' tensors, floats are mostly constants.
            Some(Listing { length, has_tensors })
                if !(is_in_cell() || has_tensors && self.dtype().is_float()) =>
            {
                let has_rows = self.0.shape.first().is_some_and(|it| it.is(length));
                if has_rows {
                    self.as_samples().with_samples(|it| it.is_by_hand = true)
                } else {
                    self.made_by_batch()
                }
            }
            _ => self,
        }
    }

    /// For a tensor with a row for each of so many `parts`, which may be the samples of a list.
    #[must_use]
    pub(crate) fn collated_from(self, parts: usize) -> Self {
        if listing().is_some_and(|it| it.length == parts) { self.as_samples() } else { self }
    }

    /// For `parts` that were joined along `axis`, which may be one for each sample of a list.
    #[must_use]
    pub(super) fn assembled_from(self, parts: &[&Self], axis: usize) -> Self {
        // The marks of several samples' tensors show that by themselves.
        let Some(Listing { length, .. }) = listing().filter(|it| !it.has_tensors || it.length == 1) else {
            return self;
        };
        // A cell may join its weights.
        if parts.len() != length || is_in_cell() && parts.iter().all(|it| it.0.origin.is_apart()) {
            return self;
        }
        // Several scores of the whole batch may be as many as its samples by chance. Those are mostly means.
        let is_of_one = |part: &&Self| match (&part.0.origin, part.formula()) {
            (origin, _) if length == 1 => !origin.is_apart(),
            (origin, Some(it)) => origin.lacks_formula() || origin.length() != length || it.degree == 1.0,
            (origin, None) => matches!(origin, Origin::Mixed(_) | Origin::ByClass(_)),
        };
        let is_data = |part: &&Self| part.is_made_by_batch() && (axis == 0 || part.0.origin.is_apart());
        if parts.iter().any(is_of_one) || parts.iter().all(is_data) {
            let scaling = parts[0].formula().filter(|_| length == 1).and_then(Formula::last_scaling);
            let samples = PerSample::joined(length, &self, axis, scaling);
            return self.with_origin(Origin::Samples(samples));
        }
        // One sample's numbers were as many as the samples, and so taken for the batch's.
        let is_partly_marked = self.ndims() == 1 && parts.iter().any(|it| it.0.origin.is_apart());
        if is_partly_marked { self.unmarked() } else { self }
    }

    /// For the input of a layer that takes it for one sample, with the `role` on its first axis.
    pub(crate) fn expect_one_sample(&self, name: &'static str, role: &str) -> Result<()> {
        let has_samples = |it: &&PerSample| it.is_stacked && it.axis == Some(0) && it.length > 1;
        ensure!(!self.per_sample().filter(has_samples).is_some_and(|it| self.0.shape[0].is(it.length)), Shape, name =>
            "would read the samples of the batch {} as the {role} of one; give each sample an axis for those, as with \
             `unsqueeze(1)`, or if the batch is one sample, call `unsqueeze(0)`", self.0.shape);
        Ok(())
    }
}
