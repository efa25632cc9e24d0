//! The keys and values of earlier positions.

use super::AttentionOptions;
use crate::{Dim, Result, Tensor, Tensors};

/// The keys and values that one attention layer has seen, as `[batch, heads, time, width]`.
///
/// It is a plain value: a call takes one and gives a longer one, and the first stays valid. So a search
/// can branch by cloning it, and reorder its batch with [`map_tensors`](Tensors::map_tensors).
#[derive(Tensors, Clone, Debug, Default)]
pub struct KvCache {
    seen: Option<(Tensor, Tensor)>,
}

#[located]
impl KvCache {
    /// A cache that has seen nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// A cache of these keys and values, which may be symbolic.
    pub fn from_tensors(keys: &Tensor, values: &Tensor) -> Self {
        Self { seen: Some((keys.clone(), values.clone())) }
    }

    /// The keys and the values, unless it is [new](Self::new).
    pub fn tensors(&self) -> Option<(&Tensor, &Tensor)> {
        self.seen.as_ref().map(|(keys, values)| (keys, values))
    }

    /// The position of the next token, which is the number seen.
    pub fn position(&self) -> Dim {
        self.tensors().and_then(|(keys, _)| keys.dim(-2).ok()).unwrap_or(0.into())
    }

    /// [`Tensor::scaled_dot_product_attention`] over the cached keys and values followed by these, and the
    /// cache of them all. Under `is_causal` the queries come after the cached positions. A mask covers
    /// those too.
    ///
    /// ```
    /// # use layers_core::prelude::*;
    /// let (x, causal) = (Tensor::randn([1, 2, 3, 8])?, AttentionOptions::new().is_causal(true));
    /// let (_, cache) = KvCache::new().attend(&x, &x, &x, causal.clone())?;
    /// let (y, cache) = cache.attend(&x, &x, &x, causal)?;
    /// assert_eq!((y.shape(), cache.position()), (x.shape(), 6.into()));
    /// # Ok::<(), Error>(())
    /// ```
    pub fn attend(
        &self,
        query: &Tensor,
        key: &Tensor,
        value: &Tensor,
        mut options: AttentionOptions<'_>,
    ) -> Result<(Tensor, Self)> {
        let [keys, values] = self.followed_by(key, value)?;
        options.scoring.causal_from = options.scoring.causal_from.map(|_| self.position());
        let output = query.scaled_dot_product_attention(&keys, &values, options)?;
        Ok((output, Self::from_tensors(&keys, &values)))
    }

    pub(super) fn followed_by(&self, key: &Tensor, value: &Tensor) -> Result<[Tensor; 2]> {
        let Some((keys, values)) = self.tensors() else { return Ok([key.clone(), value.clone()]) };
        let join = |old, new| {
            Tensor::cat(&[old, new], -2).map_err(|error| error.context("the cache does not fit this input"))
        };
        Ok([join(keys, key)?, join(values, value)?])
    }
}
