//! Where the padding is in a padded batch of numbers, which may be labels.
//!
//! No value tells a padded 0 from the class 0, so such a tensor remembers its mask. As with a
//! [`Polarity`](super::Polarity), that only ever turns a mistake into an error.

use std::sync::Arc;

use super::{Op, Tensor};
use crate::device::DType;
use crate::error::{Result, ensure};

impl Tensor {
    /// Notes that `mask` is false at this tensor's padding.
    #[must_use]
    pub(crate) fn padded_as(mut self, mask: &Self) -> Self {
        if self.dtype() != DType::Bool && !self.is_symbolic() && self.0.shape.is(&mask.0.shape) {
            Arc::make_mut(&mut self.0).data_mask = Some(mask.bare());
        }
        self
    }

    /// Gives this output of `op` the padding of its input, if `op` only moves or converts elements.
    pub(super) fn padded_after(self, name: &'static str, op: &Op, inputs: &[&Self]) -> Result<Self> {
        let Some(mask) = inputs.first().and_then(|it| it.0.data_mask.as_ref()) else { return Ok(self) };
        if matches!(op, Op::Cast(_)) {
            return Ok(self.padded_as(mask));
        }
        if !matches!(op, Op::Reshape(_) | Op::Permute(_) | Op::Flip(_) | Op::Slice(_)) || self.is_symbolic() {
            return Ok(self);
        }
        let moved = Self::run(name, op.clone(), &[mask], (self.shape(), DType::Bool))?;
        Ok(self.padded_as(&moved))
    }

    /// Fails if these labels have padding at a place where `counted` gives a weight other than 0.
    pub(crate) fn expect_no_padding(
        &self,
        name: &'static str,
        counted: impl FnOnce() -> Result<Self>,
    ) -> Result<()> {
        let Some(mask) = &self.0.data_mask else { return Ok(()) };
        let counted = counted()?.bare().masked_fill(mask, 0)?;
        ensure!(counted.is_symbolic() || !counted.any(..)?.item::<bool>()?, Value, name =>
            "would score the padding of its labels as a class; leave it out with \
             `labels.masked_fill(&padded.mask().logical_not()?, -100)?`");
        Ok(())
    }
}
