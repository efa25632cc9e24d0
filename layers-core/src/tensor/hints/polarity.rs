//! What true means in a mask that came from padding a batch.
//!
//! PyTorch's attention layers want true at the padding, and its attention function true at the data. No values can
//! tell one from the other, so such a mask remembers.

use crate::device::DType;
use crate::error::{Result, bail, ensure};
use crate::shape::Dim;
use crate::tensor::{Op, Tensor};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Polarity {
    TrueAtData,
    TrueAtPadding,
}

impl Polarity {
    /// That of the output of `op`, if it only moves or converts the elements of masks that agree.
    pub(in crate::tensor) fn after(op: &Op, inputs: &[&Tensor]) -> Option<Self> {
        match op {
            Op::Cast(_)
            | Op::Reshape(_)
            | Op::Expand(_)
            | Op::Permute(_)
            | Op::Flip(_)
            | Op::Slice(_)
            | Op::IndexSelect(_)
            | Op::Gather(_) => inputs[0].0.hints.polarity,
            Op::Cat(_) => {
                let mut known = inputs.iter().filter_map(|input| input.0.hints.polarity);
                known.next().filter(|&first| known.all(|other| other == first))
            }
            _ => None,
        }
    }

    /// For a combination of `masks` that leaves the padding as one of this polarity has it.
    pub(in crate::tensor) fn if_of_any(self, masks: [&Tensor; 2]) -> Option<Self> {
        masks.iter().any(|mask| mask.0.hints.polarity == Some(self)).then_some(self)
    }

    pub(in crate::tensor) fn opposite(self) -> Self {
        if self == Self::TrueAtData { Self::TrueAtPadding } else { Self::TrueAtData }
    }
}

impl Tensor {
    pub(crate) fn polarity(&self) -> Option<Polarity> {
        self.0.hints.polarity
    }

    #[must_use]
    pub(crate) fn with_polarity(mut self, polarity: Option<Polarity>) -> Self {
        if self.0.hints.polarity != polarity {
            self.hints_mut().polarity = polarity;
        }
        self
    }

    /// Fails if this came from padding, and has the `batch` on an axis that attention reads as another.
    pub(crate) fn expect_no_batch_axis(&self, batch: Dim, mend: &str) -> Result<()> {
        let has_batch =
            self.0.hints.polarity.is_some() && self.ndims() > 1 && self.0.shape[0].is(batch) && !batch.is(1);
        ensure!(!has_batch, Shape, "attention" =>
            "would take the samples of a padded batch's mask {} for queries or heads; {mend}", self.0.shape);
        Ok(())
    }

    /// Fails if, as a mask for attention in which true `hides` or else shows, this would not hide its padding.
    pub(in crate::tensor) fn expect_polarity(&self, hides: bool) -> Result<()> {
        let mend = if hides { "`padded.mask().logical_not()?`" } else { "`padded.mask()`" };
        match self.0.hints.polarity {
            Some(_) if self.dtype() != DType::Bool => bail!(Value, "attention" =>
                "adds a mask of floats to its scores, so the ones and zeros of a padded batch's mask would hide nothing; give it {mend} as bool"),
            Some(Polarity::TrueAtData) if hides => bail!(Value, "attention" =>
                "would hide the data and see only the padding: the masks of `Masked` are true where a key is hidden, but a padded batch's is true at the data; give it {mend}"),
            Some(Polarity::TrueAtPadding) if !hides => bail!(Value, "attention" =>
                "would hide the data and see only the padding: the mask of `AttentionOptions` is true where a query may look, but this one is true at the padding; give it {mend}"),
            _ => Ok(()),
        }
    }
}
