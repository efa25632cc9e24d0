//! The formulas of LoRA, weight norm and spectral norm.

use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::tensor::{LowRank, Tensor};

/// Files and fingerprints hold this.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub(crate) enum Rule {
    Lora {
        alpha: f64,
    },
    WeightNorm,
    /// With the axis of the outputs.
    SpectralNorm {
        axis: usize,
    },
}

impl Rule {
    pub(crate) fn is_lora(self) -> bool {
        matches!(self, Self::Lora { .. })
    }

    /// The names of the parameters, the buffers and the modes that it needs. `*` stands for the weight's name.
    pub(super) fn names(self) -> [&'static [&'static str]; 3] {
        match self {
            Self::Lora { .. } => [&["lora_A.*", "lora_B.*"], &[], &[]],
            Self::WeightNorm => [&["*_g"], &[], &[]],
            Self::SpectralNorm { .. } => [&[], &["*_u", "*_v"], &["*_mode"]],
        }
    }

    /// The weight that it makes of `own`, and the buffers' new values, if any.
    pub(super) fn apply(
        self,
        own: Tensor,
        params: &[Tensor],
        buffers: &[Tensor],
        is_training: bool,
    ) -> Result<(Tensor, Vec<Tensor>)> {
        let weight = match self {
            Self::Lora { alpha } => {
                let (down, up) = (params[0].clone(), params[1].clone());
                LowRank { scale: alpha / down.dim(0)?.size()? as f64, base: own, up, down }.into_tensor()?
            }
            Self::WeightNorm => (&own * (&params[0] / row_lengths(&own)?)?)?,
            Self::SpectralNorm { axis } => {
                let matrix = as_matrix(&own, axis)?;
                let new =
                    if is_training { power_step(&matrix.detach(), &buffers[1])?.into() } else { Vec::new() };
                let vectors = if is_training { &new } else { buffers };
                return Ok(((own / vectors[0].matmul(&matrix.matmul(&vectors[1])?)?)?, new));
            }
        };
        Ok((weight, Vec::new()))
    }
}

/// Over all axes but the first, which are kept.
pub(crate) fn row_lengths(weight: &Tensor) -> Result<Tensor> {
    weight.norm_keepdim(Vec::from_iter(1..weight.ndims().cast_signed()))
}

pub(crate) fn as_matrix(weight: &Tensor, axis: usize) -> Result<Tensor> {
    weight.transpose(0, axis.cast_signed())?.flatten(1, -1)
}

/// Better estimates of the first singular vectors, from one of the `right` one.
pub(crate) fn power_step(matrix: &Tensor, right: &Tensor) -> Result<[Tensor; 2]> {
    let left = matrix.matmul(right)?.normalize(0)?;
    let right = left.matmul(matrix)?.normalize(0)?;
    Ok([left, right])
}
