//! Where the padding is in a padded batch of numbers, which may be labels or targets.
//!
//! No value tells a padded 0 from the class 0, so such a tensor remembers its mask.

use super::Polarity;
use crate::device::DType;
use crate::error::{Result, bail, ensure};
use crate::tensor::{Op, Tensor};

/// The mask for the `output` of `op`, if `op` only moves, converts, joins or chooses elements, or maps floats one by one.
pub(super) fn after(
    name: &'static str,
    op: &Op,
    inputs: &[&Tensor],
    output: &Tensor,
) -> Result<Option<Tensor>> {
    if inputs.iter().all(|it| it.0.hints.data_mask.is_none())
        || output.is_symbolic()
        || output.dtype() == DType::Bool
    {
        return Ok(None);
    }
    let mask_of = |input: &&Tensor| match &input.0.hints.data_mask {
        Some(mask) => Ok(mask.clone()),
        None => Tensor::scalar(true).to_device(output.device())?.expand(input.shape()),
    };
    let masks = match op {
        Op::Cast(_) => return mask_of(&inputs[0]).map(Some),
        Op::Reshape(_) | Op::Permute(_) | Op::Flip(_) | Op::Slice(_) | Op::Cat(_) => {
            inputs.iter().map(mask_of).collect::<Result<_>>()?
        }
        Op::Where(_) => vec![inputs[0].bare(), mask_of(&inputs[1])?, mask_of(&inputs[2])?],
        Op::Unary(_) | Op::Binary(_) | Op::Elementary(_) | Op::Pointwise(_) if output.dtype().is_float() => {
            // A place has data if any operand has.
            let masks = inputs.iter().filter_map(|it| it.0.hints.data_mask.clone());
            return masks
                .filter(|it| it.0.shape.is(&output.0.shape))
                .map(Ok)
                .reduce(|a, b| a?.logical_or(&b?))
                .transpose();
        }
        _ => return Ok(None),
    };
    Tensor::run(name, op.clone(), &Vec::from_iter(&masks), (output.shape(), DType::Bool)).map(Some)
}

/// What true means in the `output` of `op`, if that compares padded ids and so finds just their padding or their data.
pub(super) fn found_by(op: &Op, inputs: &[&Tensor], output: &Tensor) -> Result<Option<Polarity>> {
    let (Op::Comparison(_), [ids, _]) = (op, inputs) else { return Ok(None) };
    let Some(mask) = ids.0.hints.data_mask.as_ref().filter(|it| it.0.shape.is(&output.0.shape)) else {
        return Ok(None);
    };
    // Reading floats would wait for a GPU.
    if ids.dtype().is_float() || inputs[1].dtype().is_float() || output.is_symbolic() {
        return Ok(None);
    }
    let (data, found) = (mask.to_vec::<bool>()?, output.to_vec::<bool>()?);
    let is_opposite = data.iter().zip(&found).all(|(a, b)| a != b);
    let polarity =
        (data == found).then_some(Polarity::TrueAtData).or(is_opposite.then_some(Polarity::TrueAtPadding));
    Ok(polarity.filter(|_| data.contains(&false)))
}

impl Tensor {
    /// Notes that `mask`, which has this tensor's first axes, is false at its padding.
    #[must_use]
    pub(crate) fn padded_as(mut self, mask: &Self) -> Self {
        let is_leading = mask.ndims() <= self.ndims()
            && mask.0.shape.iter().zip(self.0.shape.iter()).all(|(a, b)| a.is(*b));
        if self.dtype() != DType::Bool && !self.is_symbolic() && is_leading {
            let mask = (mask.ndims()..self.ndims()).try_fold(mask.bare(), |it, _| it.unsqueeze(-1));
            self.hints_mut().data_mask = mask.and_then(|it| it.expand(self.shape())).ok();
        }
        self
    }

    /// Fails if these labels or targets have padding at a place where `counted` gives a weight other than 0.
    pub(crate) fn expect_no_padding(
        &self,
        name: &'static str,
        counted: impl FnOnce() -> Result<Self>,
    ) -> Result<()> {
        let Some(mask) = &self.0.hints.data_mask else { return Ok(()) };
        let counted = counted()?.bare().masked_fill(mask, 0)?;
        if counted.is_symbolic() || !counted.any(..)?.item::<bool>()? {
            return Ok(());
        }
        ensure!(self.dtype().is_float(), Value, name =>
            "would score the padding of its labels as a class; leave it out with \
             `labels.masked_fill(&padded.mask().logical_not()?, -100)?`");
        bail!(Value, name =>
            "would score the padding of its target; take the losses of `reduction(\"none\")`, average them over any \
             features, multiply them by the batch's `mask()`, and divide their sum by the mask's; to score the padding \
             too, take their mean")
    }
}
