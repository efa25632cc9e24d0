//! Compact tensors in a file: halves that stand for `f32`, and quantised ones as rows of bytes. The metadata lists them.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use crate::device::{Compact, DType, Quantization};
use crate::error::Result;
use crate::tensor::Tensor;

pub(super) const COMPACT_KEY: &str = "layers.compact";

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub(super) enum Stored {
    Halves,
    Quantized { kind: Quantization, shape: Vec<usize>, dtype: String },
}

impl Stored {
    fn of(compact: &Compact) -> Self {
        let (shape, dtype) = (compact.sizes().to_vec(), compact.dtype().to_string());
        compact.quantization().map_or(Self::Halves, |kind| Self::Quantized { kind, shape, dtype })
    }

    /// The dtype and sizes of the values, if bytes of these could hold them.
    pub(super) fn values(&self, held: DType, sizes: &[usize]) -> Option<(DType, Vec<usize>)> {
        match self {
            Self::Halves => (held != held.for_sums()).then(|| (DType::F32, sizes.to_vec())),
            Self::Quantized { kind, shape, dtype } => {
                let dtype = [DType::F32, DType::F64, DType::F16, DType::BF16]
                    .into_iter()
                    .find(|it| it.to_string() == *dtype)?;
                (held == DType::U8 && kind.stored_sizes(shape).is_ok_and(|it| it == sizes))
                    .then(|| (dtype, shape.clone()))
            }
        }
    }

    /// The tensor of `dtype` that `held` stands for, once [`values`](Self::values) has accepted that.
    pub(super) fn tensor(&self, held: &Tensor, dtype: DType) -> Result<Tensor> {
        match self {
            Self::Halves => held.kept_as(dtype),
            Self::Quantized { kind, shape, .. } => held
                .raw("loading")?
                .with_bytes(|bytes| Tensor::from_compact(Compact::of_blocks(bytes, *kind, shape, dtype))),
        }
    }
}

/// What a file holds of any tensor.
pub(super) fn held_bytes(tensor: &Tensor) -> Result<Vec<u8>> {
    tensor.compact().map_or_else(|| tensor.to_le_bytes(), |it| Tensor::from_raw(it.stored()).to_le_bytes())
}

pub(super) fn listed(tensors: &IndexMap<String, Tensor>) -> IndexMap<&str, Stored> {
    tensors.iter().filter_map(|(key, it)| Some((key.as_str(), Stored::of(it.compact()?)))).collect()
}
