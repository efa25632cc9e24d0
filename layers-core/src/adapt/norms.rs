//! The first values of weight norm's lengths, and of spectral norm's vectors.

use super::Named;
use crate::error::{Result, ensure};
use crate::module::rule::{Rule, as_matrix, power_step, row_lengths};
use crate::module::{Buffer, Param};
use crate::tensor::Tensor;

pub(super) fn by_rows(weight: &Param) -> Result<Param> {
    let lengths = row_lengths(&weight.slot().values()?)?;
    ensure!(
        !lengths.eq(0)?.any(..)?.item::<bool>()?,
        Value,
        "a row of zeros has no direction; leave it out of the pattern"
    );
    weight.derived(Rule::WeightNorm, vec![Param::from_tensor(&lengths)?], Vec::new())
}

pub(super) fn spectral(Named { param, cell, .. }: &Named) -> Result<Param> {
    // A transposed convolution has its outputs on the second axis.
    let axis = usize::from(cell.starts_with("ConvTranspose"));
    let matrix = as_matrix(&param.slot().values()?, axis)?;
    ensure!(matrix.any(..)?.item::<bool>()?, Value, "it is all zeros; leave it out of the pattern");
    let start = power_step(&matrix, &Tensor::randn([matrix.dim(1)?])?.like(&matrix)?)?;
    let vectors = (1..15).try_fold(start, |[_, right], _| power_step(&matrix, &right))?;
    param.derived(
        Rule::SpectralNorm { axis },
        Vec::new(),
        vectors.iter().map(Buffer::from_tensor).collect::<Result<_>>()?,
    )
}
