//! The mask under which a cache was last extended.
//!
//! It only ever turns a mistake into an error. So it is no input or output of a plan or an exported graph, whose caches
//! remember nothing.

use crate::tensor::Outline;
use crate::{DType, Result, Tensor, Tensors};

/// An additive mask this low is meant to hide, and not as a bias.
const HIDING: f64 = -9e3;
/// One this low hides keys of usual scores, whatever was meant.
const DIMMING: f64 = -20.0;

#[derive(Clone, Debug, Default)]
pub(super) enum Masking {
    #[default]
    Unknown,
    Unmasked,
    /// As [`AttentionOptions`](super::AttentionOptions) takes it, and the position of its first key.
    Masked(Tensor, usize),
}

impl Masking {
    /// Whether the last query could not see one of `count` positions from `start`.
    pub(super) fn hid_any(&self, start: usize, count: usize) -> Result<bool> {
        self.is_any_below(HIDING, start, count)
    }

    /// Whether it is known to have seen all of the first `count`.
    pub(super) fn showed_all(&self, count: usize) -> Result<bool> {
        Ok(!matches!(self, Self::Unknown) && !self.is_any_below(DIMMING, 0, count)?)
    }

    fn is_any_below(&self, level: f64, start: usize, count: usize) -> Result<bool> {
        let Self::Masked(mask, first) = self else { return Ok(false) };
        if count == 0 || mask.numel().is(0) {
            return Ok(false);
        }
        let mut row = if mask.ndims() > 1 { mask.select(-2, -1)? } else { mask.clone() };
        if let Some(keys) = row.shape().last().and_then(|it| it.get_static()).filter(|&it| it > 1) {
            let offset = start.saturating_sub(*first).min(keys);
            row = row.narrow(-1, offset, count.min(keys - offset))?;
        }
        let hidden = if row.dtype() == DType::Bool { row.logical_not() } else { row.lt(level) }?;
        Ok(!hidden.is_symbolic() && hidden.any(..)?.item()?)
    }
}

impl Tensors for Masking {
    /// What replaces the keys may hold other samples.
    fn map_tensors(&self, _: &mut dyn FnMut(&Tensor) -> Tensor) -> Self {
        Self::Unknown
    }

    fn __outline(&self, _: &mut Outline) {}
}
