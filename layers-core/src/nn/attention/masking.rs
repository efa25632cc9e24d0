//! The mask under which a cache was last extended.
//!
//! It only ever turns a mistake into an error. So it is no input or output of a plan or an exported graph, whose caches
//! remember nothing.

use crate::tensor::Outline;
use crate::{DType, Result, Tensor, Tensors};

/// An additive mask this low is meant to hide, and not as a bias.
const HIDING: f64 = -9e3;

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
        let Self::Masked(mask, first) = self else { return Ok(false) };
        if count == 0 || mask.numel().is(0) {
            return Ok(false);
        }
        let mut row = if mask.ndims() > 1 { mask.select(-2, -1)? } else { mask.clone() };
        if let Some(keys) = row.shape().last().and_then(|it| it.get_static()).filter(|&it| it > 1) {
            let offset = start.saturating_sub(*first).min(keys);
            row = row.narrow(-1, offset, count.min(keys - offset))?;
        }
        let hidden = if row.dtype() == DType::Bool { row.logical_not() } else { row.lt(HIDING) }?;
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
