//! Where the padding is in a padded batch of numbers, which may be labels.
//!
//! No value tells a padded 0 from the class 0, so such a tensor remembers its mask.

use crate::device::DType;
use crate::error::{Result, ensure};
use crate::tensor::{Op, Tensor};

/// The mask for the `output` of `op`, if `op` only moves or converts elements.
pub(super) fn after(
    name: &'static str,
    op: &Op,
    inputs: &[&Tensor],
    output: &Tensor,
) -> Result<Option<Tensor>> {
    let Some(mask) = inputs.first().and_then(|it| it.0.hints.data_mask.as_ref()) else { return Ok(None) };
    match op {
        _ if output.is_symbolic() || output.dtype() == DType::Bool => Ok(None),
        Op::Cast(_) => Ok(Some(mask.clone())),
        Op::Reshape(_) | Op::Permute(_) | Op::Flip(_) | Op::Slice(_) => {
            Tensor::run(name, op.clone(), &[mask], (output.shape(), DType::Bool)).map(Some)
        }
        _ => Ok(None),
    }
}

impl Tensor {
    /// Notes that `mask` is false at this tensor's padding.
    #[must_use]
    pub(crate) fn padded_as(mut self, mask: &Self) -> Self {
        if self.dtype() != DType::Bool && !self.is_symbolic() && self.0.shape.is(&mask.0.shape) {
            self.hints_mut().data_mask = Some(mask.bare());
        }
        self
    }

    /// Fails if these labels have padding at a place where `counted` gives a weight other than 0.
    pub(crate) fn expect_no_padding(
        &self,
        name: &'static str,
        counted: impl FnOnce() -> Result<Self>,
    ) -> Result<()> {
        let Some(mask) = &self.0.hints.data_mask else { return Ok(()) };
        let counted = counted()?.bare().masked_fill(mask, 0)?;
        ensure!(counted.is_symbolic() || !counted.any(..)?.item::<bool>()?, Value, name =>
            "would score the padding of its labels as a class; leave it out with \
             `labels.masked_fill(&padded.mask().logical_not()?, -100)?`");
        Ok(())
    }
}
