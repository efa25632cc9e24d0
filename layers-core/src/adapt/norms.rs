//! The first values of weight norm's lengths, and of spectral norm's vectors.

use super::Named;
use crate::error::{Result, ensure};
use crate::module::rule::Rule;
use crate::module::{Buffer, Param};

pub(super) fn by_rows(weight: &Param) -> Result<Param> {
    let lengths = Rule::WeightNorm.start(&weight.slot().values()?)?.remove(0);
    ensure!(
        !lengths.eq(0)?.any(..)?.item::<bool>()?,
        Value,
        "a row of zeros has no direction; leave it out of the pattern"
    );
    let lengths = Param::from_tensor(&lengths)?;
    lengths.slot().set_frozen(weight.is_frozen());
    weight.derived(Rule::WeightNorm, vec![lengths], Vec::new())
}

pub(super) fn spectral(Named { param, cell, .. }: &Named) -> Result<Param> {
    // A transposed convolution has its outputs on the second axis.
    let rule = Rule::SpectralNorm { axis: usize::from(cell.starts_with("ConvTranspose")) };
    let values = param.slot().values()?;
    ensure!(values.any(..)?.item::<bool>()?, Value, "it is all zeros; leave it out of the pattern");
    param.derived(
        rule,
        Vec::new(),
        rule.start(&values)?.iter().map(Buffer::from_tensor).collect::<Result<_>>()?,
    )
}
