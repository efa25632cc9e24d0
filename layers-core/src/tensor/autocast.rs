//! Mixed precision: products in 16 bits, and all else as it is.

use super::operand::F16_MAX;
use super::{Op, Tensor};
use crate::context::{Key, Part};
use crate::device::DType;
use crate::error::{Result, ensure};
use crate::shape::Shape;

const PRECISION: Part<Option<DType>> = Part::new(Key::Autocast);

/// Calls `run`, in which this thread does each `f32` matrix product, convolution, attention and recurrent layer in `dtype`,
/// and so does their backward pass. `F32` turns that off again for a part.
///
/// The weights stay `f32`. Unlike in PyTorch, so does every result, so a model runs unchanged. With `F16`, small gradients
/// need a [`GradScaler`](crate::optim::GradScaler). The CPU's kernels widen halves again, so it saves no time there.
///
/// ```
/// # use layers_core::prelude::*;
/// let x = Tensor::full([1, 1], 257.0)?;
/// assert_eq!(autocast(DType::BF16, || x.matmul(&Tensor::ones([1, 1])?))?.to_vec::<f32>()?, [256.0]);
/// # Ok::<(), Error>(())
/// ```
#[located]
#[doc(alias("amp", "mixed_precision"))]
pub fn autocast<T>(dtype: DType, run: impl FnOnce() -> Result<T>) -> Result<T> {
    ensure!(dtype.for_sums() == DType::F32, DType, "autocast" => "expects f16, bf16 or f32, but got {dtype}");
    PRECISION.during(Some(dtype), run).0
}

pub(super) fn precision() -> DType {
    PRECISION.with(|it| *it).unwrap_or(DType::F32)
}

/// The result of `op`, if it is to be computed in fewer bits.
pub(super) fn lowered(
    name: &'static str,
    op: &Op,
    inputs: &[&Tensor],
    result: &(Shape, DType),
) -> Option<Result<Tensor>> {
    let is_product = matches!(
        op,
        Op::Attention(_)
            | Op::Conv(_)
            | Op::ConvTranspose(_)
            | Op::Linear(_)
            | Op::Matmul(_)
            | Op::Recurrent(_)
    );
    let dtype = (is_product && result.1 == DType::F32).then(precision).filter(|&it| it != DType::F32)?;
    let run = || {
        let lower = |it: &&Tensor| it.to_dtype(if it.dtype().is_float() { dtype } else { it.dtype() });
        let mut inputs_lowered = inputs.iter().map(lower).collect::<Result<Vec<_>>>()?;
        if let (Op::Attention(_), DType::F16, [_, _, _, mask]) = (op, dtype, inputs) {
            // A row of -1e9 would become one of -∞, whose softmax is NaN.
            inputs_lowered[3] = lower(&&mask.isinf()?.where_cond(mask, mask.clamp(-F16_MAX, F16_MAX))?)?;
        }
        Tensor::run(name, op.clone(), &Vec::from_iter(&inputs_lowered), (result.0.clone(), dtype))?
            .to_dtype(DType::F32)
    };
    // A compact weight has fewer bits already.
    inputs.iter().all(|it| it.compact().is_none()).then(|| PRECISION.during(None, run).0)
}
