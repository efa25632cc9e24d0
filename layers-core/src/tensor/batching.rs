//! Marking a batch's samples, whatever form it has.
//!
//! In a batch that is a list, no tensor has an axis for the samples. They get one where the loss closure assembles them.

use super::formula::{is_in_cell, list_length};
use super::origin::Origin;
use super::per_sample::PerSample;
use super::{Tensor, Tensors, list};
use crate::error::{Result, ensure};

/// What a pipeline knows of its items.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Batching {
    /// Each is a batch, or one sample whose first axis counts as a batch's does.
    Unknown,
    /// `collate` has stacked the samples.
    Stacked,
    /// Each is a list of samples.
    Listed,
}

impl Batching {
    /// `batch`, marked as the samples that scores are over.
    pub(crate) fn mark<B: Tensors>(self, batch: &B) -> B {
        let listed = batch.__leading_list().filter(|_| self == Self::Listed);
        batch.map_tensors(&mut |tensor| match listed {
            Some(length) => tensor.clone().with_origin(Origin::Mixed(length)),
            None => tensor.as_samples().with_samples(|it| it.is_stacked = self == Self::Stacked),
        })
    }
}

/// The number of samples in a marked `batch`.
pub(crate) fn samples_in(batch: &impl Tensors) -> Option<usize> {
    batch.__leading_list().or_else(|| list(batch).iter().find_map(|it| it.shape().first()?.get_static()))
}

impl Tensor {
    /// For a tensor of the user's numbers, which are a listed batch's if they have a row for each sample.
    #[must_use]
    pub(super) fn assembled_by_hand(self) -> Self {
        if is_in_cell() { self } else { self.assembled() }
    }

    /// For a tensor that was collated from a list, which may be the batch.
    #[must_use]
    pub(crate) fn assembled(self) -> Self {
        let has_rows = list_length().zip(self.0.shape.first()).is_some_and(|(length, rows)| rows.is(length));
        if has_rows { self.as_samples() } else { self }
    }

    /// For `parts` that were joined along the first axis, which may be one for each sample of a listed batch.
    #[must_use]
    pub(super) fn assembled_from(self, parts: &[&Self]) -> Self {
        let Some(length) = list_length().filter(|&it| it == parts.len()) else { return self };
        let is_of_one = |part: &&Self| match &part.0.origin {
            origin @ Origin::Pooled(_) => origin.lacks_formula() || origin.length() != length || length == 1,
            origin => matches!(origin, Origin::Mixed(_)),
        };
        // Numbers from elsewhere may be a penalty for each weight, and a cell may join its weights.
        let is_data = |part: &&Self| part.0.origin.is_apart() && part.element_count() > 1 && !is_in_cell();
        if parts.iter().all(is_of_one) || parts.iter().all(is_data) { self.as_samples() } else { self }
    }

    /// Whether this is of some samples of a listed batch, which have not been assembled.
    pub(crate) fn is_unassembled(&self) -> bool {
        matches!(self.0.origin, Origin::Mixed(_)) && list_length().is_some()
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
