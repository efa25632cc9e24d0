//! Refusing a conversion that would turn a weight's finite values into infinities.

use crate::device::{DType, Device};
use crate::error::{Result, bail};
use crate::tensor::{Scope, Tensor};

/// In a buffer, a value this low stands for minus infinity, as in a mask.
const MASKED: f64 = -1e9;

/// The least magnitude that rounds to infinity.
fn limit(dtype: DType) -> f64 {
    match dtype {
        DType::F16 => 65520.0,
        DType::BF16 => 2_f64.powi(128) - 2_f64.powi(119),
        DType::F32 => 2_f64.powi(128) - 2_f64.powi(103),
        _ => f64::INFINITY,
    }
}

pub(crate) fn require_range(values: &Tensor, dtype: DType, is_param: bool) -> Result<()> {
    let is_narrow = matches!(values.dtype(), DType::Bool | DType::U8);
    if is_narrow || limit(values.dtype()) <= limit(dtype) || values.is_quantized() || values.is_symbolic() {
        return Ok(());
    }
    let suspects = Scope::real(|| suspects(&values.detach(), limit(dtype)))?;
    suspects.into_iter().try_for_each(|value| require_room_for(value, dtype, is_param))
}

/// All of `values`, unless their extremes show that none reaches `limit`.
fn suspects(values: &Tensor, limit: f64) -> Result<Vec<f64>> {
    let numbers = |it: &Tensor| it.to_device(Device::Cpu)?.to_dtype(DType::F64)?.to_vec::<f64>();
    let is_within = |extreme: Tensor| numbers(&extreme).map(|it| it[0].abs() < limit);
    let fits =
        values.numel().get_static() == Some(0) || is_within(values.max(..)?)? && is_within(values.min(..)?)?;
    if fits { Ok(Vec::new()) } else { numbers(values) }
}

pub(super) fn require_room_for(value: f64, dtype: DType, is_param: bool) -> Result<()> {
    if value.is_finite() && value.abs() >= limit(dtype) && (is_param || value > MASKED) {
        let wider = if value.abs() < limit(DType::BF16) { "bf16 or f32" } else { "a wider dtype" };
        bail!(
            Value,
            "it holds {value:e}, which would become infinite in {dtype}; use {wider} for it, or scale what it is \
             computed from"
        );
    }
    Ok(())
}
