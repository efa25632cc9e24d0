//! The keys and values of earlier positions.

use std::sync::Arc;

use super::AttentionOptions;
use super::masking::Masking;
use super::tokens::Tokens;
use crate::error::{ensure, err};
use crate::tensor::require;
use crate::{Condition, DType, Dim, Result, Tensor, Tensors};

const NAME: &str = "the cache";

/// The keys and values that one attention layer has seen, as `[batch, heads, time, width]`.
///
/// It is a plain value: a call takes one and gives a longer one, and the first stays valid. The two share their memory, so
/// a call copies only what it adds. A search can branch by going on twice from one cache, and the second branch then
/// makes a copy.
///
/// A cache gives what one whole call would only under `is_causal`. Once a mask has hidden some of its keys, each call
/// needs one that covers the cached keys too. A decoder layer caches its self-attention, and projects the memory again at each
/// call.
#[derive(Tensors, Clone, Debug, Default)]
pub struct KvCache {
    seen: Option<(Tensor, Tensor)>,
    /// The positions before those, if there are any.
    dropped: Option<Dim>,
    pub(super) window: Option<usize>,
    dtype: Option<DType>,
    masking: Masking,
    tokens: Tokens,
}

#[located]
impl KvCache {
    /// A cache that has seen nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// A cache of these keys and values, which may be symbolic.
    pub fn from_tensors(keys: &Tensor, values: &Tensor) -> Self {
        Self { seen: Some((keys.clone(), values.clone())), ..Self::default() }
    }

    /// Has each query see only itself and the `window - 1` positions before it, and keeps no more than those.
    #[must_use]
    pub fn sliding_window(self, window: usize) -> Self {
        Self { window: Some(window), ..self }
    }

    /// Keeps keys and values as `f16` or `bf16` under queries of `f32`, which halves their memory and the time to read them.
    #[must_use]
    pub fn dtype(self, dtype: DType) -> Self {
        Self { dtype: Some(dtype), ..self }
    }

    /// Says that `count` positions came before the first that it holds.
    #[must_use]
    pub fn after(self, count: impl Into<Dim>) -> Self {
        Self { dropped: Some(count.into()).filter(|it| !it.is(0)), tokens: Tokens(None), ..self }
    }

    /// The keys and the values, unless it is [new](Self::new).
    pub fn tensors(&self) -> Option<(&Tensor, &Tensor)> {
        self.seen.as_ref().map(|(keys, values)| (keys, values))
    }

    /// The position of the next token, which is the number seen.
    pub fn position(&self) -> Dim {
        self.dropped.map_or(self.held(), |dropped| dropped + self.held())
    }

    pub(super) fn held(&self) -> Dim {
        self.tensors().and_then(|(keys, _)| keys.dim(-2).ok()).unwrap_or(0.into())
    }

    /// The cache as it was at an earlier `position`. It is an error if a sliding window has dropped what that held.
    #[doc(alias = "crop")]
    pub fn truncate(&self, position: impl Into<Dim>) -> Result<Self> {
        let (position, now) = (position.into(), self.position());
        let misfit =
            |why: &str| err!(Value, NAME => "is at position {now}, and cannot go back to {position}{why}");
        require(Condition::at_least(now, position), || misfit(""))?;
        let needed = self.window.map_or(0, |window| window.saturating_sub(1));
        let earliest = self.dropped.map_or(0.into(), |dropped| (dropped + needed).min(now));
        require(Condition::at_least(position, earliest), || misfit(", whose keys it no longer holds"))?;
        Ok(Self {
            tokens: self.tokens.clone(),
            ..self.map(|it| it.narrow(-2, 0, self.held() - (now - position)))?
        })
    }

    /// The samples at these `i64` `indices` of the batch, as a beam search needs after each step.
    #[doc(alias = "reorder_cache")]
    pub fn reorder(&self, indices: &Tensor) -> Result<Self> {
        let masking = match (&self.masking, self.tensors()) {
            (Masking::Masked(mask, first), Some((keys, _)))
                if mask.ndims() == keys.ndims() && !mask.dim(0)?.is(1) =>
            {
                Masking::Masked(mask.index_select(0, indices)?, *first)
            }
            (masking, _) => masking.clone(),
        };
        Ok(Self {
            masking,
            tokens: self.tokens.reordered(indices),
            ..self.map(|it| it.index_select(0, indices))?
        })
    }

    fn map(&self, change: impl Fn(&Tensor) -> Result<Tensor>) -> Result<Self> {
        let Some((keys, values)) = &self.seen else { return Ok(self.clone()) };
        Ok(Self {
            seen: Some((change(keys)?, change(values)?)),
            masking: self.masking.clone(),
            tokens: Tokens(None),
            ..*self
        })
    }

    /// [`Tensor::scaled_dot_product_attention`] over the cached keys and values followed by these, and the
    /// cache of them all. Under `is_causal` the queries come after the cached positions. A mask covers
    /// those too, and may also cover those that a sliding window has dropped.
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
        let (scoring, ([keys, values], all)) = (&mut options.scoring, self.followed_by(key, value)?);
        ensure!(self.window.zip(scoring.window).is_none_or(|(kept, wanted)| kept >= wanted), Value, NAME =>
            "keeps a shorter sliding window than the attention's options ask for; give the window to the cache alone");
        scoring.window = scoring.window.or(self.window);
        scoring.causal_from =
            (scoring.causal_from.is_some() || scoring.window.is_some()).then(|| self.held());
        if let (Some(mask), Some(dropped)) = (&mut scoring.mask, self.dropped)
            && mask.shape().last().is_some_and(|it| it.is(all.position()))
        {
            *mask = mask.narrow(-1, dropped, all.held())?;
        }
        let all = self.noting_mask(all, &options)?;
        let output = query.scaled_dot_product_attention(&keys, &values, options)?;
        let Some(window) = self.window else { return Ok((output, all)) };
        let kept = all.held().min(window - 1);
        Ok((output, all.map(|it| it.narrow(-2, all.held() - kept, kept))?.after(all.position() - kept)))
    }

    /// Gives back `longer`, which goes on from this under `options`, unless those would uncover cached padding.
    pub(super) fn noting_mask(&self, longer: Self, options: &AttentionOptions<'_>) -> Result<Self> {
        let (mask, start) = (options.scoring.mask.as_ref(), self.dropped.unwrap_or(0.into()));
        let is_real =
            longer.tensors().is_some_and(|it| !it.0.is_symbolic()) && !mask.is_some_and(Tensor::is_symbolic);
        let (Some(start), Some(held), true) = (start.get_static(), self.held().get_static(), is_real) else {
            return Ok(longer);
        };
        let covers =
            mask.is_some_and(|mask| mask.shape().last().is_some_and(|it| !it.is(1) || longer.held().is(1)));
        ensure!(covers || !self.masking.hid_any(start, held)?, Value, NAME =>
            "holds keys that an earlier mask hid, and this call would see them; give it a mask of all {} keys, the cached \
             ones first", longer.held());
        let masking = mask.map_or(Masking::Unmasked, |mask| Masking::Masked(mask.detach(), start));
        Ok(Self { masking, ..longer })
    }

    /// Whether the last query of the call that gave this is known to have seen all of the first `count` places.
    pub(crate) fn has_shown(&self, count: usize) -> Result<bool> {
        self.masking.showed_all(count)
    }

    /// The sequences whose first places it holds, and their padded length, if a generation filled it and it has only been
    /// truncated or reordered since.
    pub(crate) fn tokens(&self) -> Option<(&[Vec<u32>], usize)> {
        self.tokens.0.as_ref().map(|(sequences, length)| (&**sequences, *length))
    }

    pub(crate) fn set_tokens(&mut self, sequences: Arc<[Vec<u32>]>, length: usize) {
        self.tokens = Tokens(Some((sequences, length)));
    }

    /// All the keys and values, and their cache.
    pub(super) fn followed_by(&self, key: &Tensor, value: &Tensor) -> Result<([Tensor; 2], Self)> {
        ensure!(self.dtype.is_none_or(DType::is_float), DType, NAME => "needs a `dtype` of floats");
        let join = |old: Option<&Tensor>, new: &Tensor| {
            let new = new.to_dtype(self.dtype.unwrap_or(new.dtype()))?;
            let Some(old) = old else { return Ok(new) };
            let old = old.to_dtype(self.dtype.unwrap_or(old.dtype()))?;
            old.followed_in_time_by(&new).map_err(|error| error.context("the cache does not fit this input"))
        };
        let (keys, values) = self.tensors().unzip();
        let all = (join(keys, key)?, join(values, value)?);
        Ok((
            all.clone().into(),
            Self { seen: Some(all), masking: Masking::Unknown, tokens: Tokens(None), ..*self },
        ))
    }
}
