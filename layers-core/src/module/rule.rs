//! The formulas of LoRA, weight norm and spectral norm.

use serde::{Deserialize, Serialize};

use super::path::{join, split_last};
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

    /// Of those parts, for a weight at `path`.
    pub(crate) fn paths(self, path: &str) -> impl Iterator<Item = String> {
        let (owner, name) = split_last(path);
        self.names()
            .into_iter()
            .flatten()
            .map(move |it| join(owner, it.replace('*', name).trim_end_matches('.')))
    }

    /// The first values of the parts that follow from the weight's `own`: a norm's lengths or singular vectors.
    pub(crate) fn start(self, own: &Tensor) -> Result<Vec<Tensor>> {
        match self {
            Self::Lora { .. } => Ok(Vec::new()),
            Self::WeightNorm => Ok(vec![row_lengths(own)?]),
            Self::SpectralNorm { axis } => {
                let matrix = as_matrix(own, axis)?;
                let first = power_step(&matrix, &Tensor::randn([matrix.dim(1)?])?.like(&matrix)?)?;
                (1..15).try_fold(first, |[_, right], _| power_step(&matrix, &right)).map(Vec::from)
            }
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
fn row_lengths(weight: &Tensor) -> Result<Tensor> {
    weight.norm_keepdim(Vec::from_iter(1..weight.ndims().cast_signed()))
}

fn as_matrix(weight: &Tensor, axis: usize) -> Result<Tensor> {
    weight.transpose(0, axis.cast_signed())?.flatten(1, -1)
}

/// Better estimates of the first singular vectors, from one of the `right` one.
fn power_step(matrix: &Tensor, right: &Tensor) -> Result<[Tensor; 2]> {
    let left = matrix.matmul(right)?.normalize(0)?;
    let right = left.matmul(matrix)?.normalize(0)?;
    Ok([left, right])
}
