//! Finding out that a model reads the padding of shorter prompts.

use super::TokenBatch;
use crate::error::{Error, Result, err};
use crate::{DType, Tensor};

pub(super) fn mask_ignored() -> Error {
    err!(
        Value,
        "the prompts differ in length, and the model reads the padding before the shorter ones; give each attention \
         `batch.mask`, or generate from one prompt at a time"
    )
}

/// Fails if `model`, which gave `logits` for `batch`, gives others when the padding holds other tokens.
pub(super) fn require_unread(
    batch: &TokenBatch,
    logits: &Tensor,
    model: &dyn Fn(&TokenBatch) -> Result<Tensor>,
) -> Result<()> {
    let Some(mask) = &batch.mask else { return Ok(()) };
    let numbers =
        |logits: &Tensor| logits.to_device(crate::Device::Cpu)?.to_dtype(DType::F64)?.to_vec::<f64>();
    let first = numbers(logits)?;
    // Kernels may round otherwise when tokens are routed otherwise.
    let share = if logits.dtype() == logits.dtype().for_sums() { 1e-3 } else { 3e-2 };
    let usual = first.iter().filter(|it| it.abs() < 9e3).fold(0.0, |most, it| it.abs().max(most));
    let differs = |batch: &TokenBatch| -> Result<bool> {
        Ok(numbers(&model(batch)?)?.iter().zip(&first).any(|(a, b)| (a - b).abs() > share * usual))
    };
    let others = batch.ids.eq(0)?.to_dtype(batch.ids.dtype())?;
    let ids = mask.reshape(batch.ids.shape())?.where_cond(&batch.ids, &others)?;
    // A model that draws random numbers differs from itself too.
    if differs(&TokenBatch { ids, ..batch.clone() })? && !differs(batch)? {
        Err(mask_ignored())
    } else {
        Ok(())
    }
}
