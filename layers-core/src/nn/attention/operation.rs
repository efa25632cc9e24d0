//! Attention between tensors that are already projected and split into heads.

use crate::error::{Result, err};
use crate::nn::Dropout;
use crate::tensor::{Scoring, require};
use crate::{Condition, Dim, Forward, Tensor};

/// The options of [`Tensor::scaled_dot_product_attention`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct AttentionOptions<'a> {
    pub(super) scoring: Scoring,
    dropout: Option<&'a Dropout>,
    enable_gqa: bool,
}

impl<'a> AttentionOptions<'a> {
    /// No mask and no dropout, and a scale of `1 / sqrt(width)`.
    pub fn new() -> Self {
        Self::default()
    }

    /// A mask that broadcasts to `[.., queries, keys]`. Floats are added to the scores. A `bool` is true
    /// where a query **may** look, which as in PyTorch is the opposite of [`Masked`](super::Masked).
    pub fn attn_mask<'m>(mut self, mask: impl Into<Option<&'m Tensor>>) -> Self {
        self.scoring.mask = mask.into().cloned();
        self
    }

    /// Whether query `i` sees only the keys up to `i`. It combines with a mask.
    pub fn is_causal(mut self, is_causal: bool) -> Self {
        self.scoring.causal_from = is_causal.then_some(0.into());
        self
    }

    /// What the scores are multiplied by.
    pub fn scale(mut self, scale: f64) -> Self {
        self.scoring.scale = Some(scale);
        self
    }

    /// A layer to apply to the attention weights. Keep it in your cell, so that it follows the mode.
    pub fn dropout(self, dropout: &'a Dropout) -> Self {
        Self { dropout: Some(dropout), ..self }
    }

    /// Whether keys and values may have fewer heads, each serving a group of consecutive query heads.
    pub fn enable_gqa(self, enable_gqa: bool) -> Self {
        Self { enable_gqa, ..self }
    }
}

#[located]
impl Tensor {
    /// `softmax(self · keyᵀ * scale + mask) · value`. A query that may look at no key gives zeros.
    ///
    /// # Shapes
    /// `[.., queries, width]`, `[.., keys, width]` and `[.., keys, out]` to `[.., queries, out]`. The leading
    /// axes, usually `[batch, heads]`, broadcast.
    ///
    /// ```
    /// # use layers_core::prelude::*;
    /// let (x, value) = (Tensor::zeros([2, 4])?, Tensor::from_vec(vec![1_f32, 3.0], [2, 1])?);
    /// let y = x.scaled_dot_product_attention(&x, &value, AttentionOptions::new().is_causal(true))?;
    /// assert_eq!(y.to_vec::<f32>()?, [1.0, 2.0]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn scaled_dot_product_attention(
        &self,
        key: &Self,
        value: &Self,
        options: AttentionOptions<'_>,
    ) -> Result<Self> {
        let [key, value] = [key, value].map(|it| match options.enable_gqa {
            true => repeat_heads(it, self.dim(-3)?),
            false => Ok(it.clone()),
        });
        match options.dropout.filter(|dropout| !dropout.is_identity()) {
            Some(dropout) => self.attention(&key?, &value?, options.scoring, Some(&|it| dropout.call(it))),
            None => self.attention(&key?, &value?, options.scoring, None),
        }
    }
}

fn repeat_heads(x: &Tensor, heads: Dim) -> Result<Tensor> {
    let own = x.dim(-3)?;
    if own.is(heads) {
        return Ok(x.clone());
    }
    let misfit = || err!(Shape, "attention" => "cannot share the {own} heads of {} among {heads} query heads", x.shape());
    require(Condition::at_least(own, 1), misfit)?;
    require(Condition::equal(heads / own * own, heads), misfit)?;
    x.repeat_interleave(heads / own, -3)
}
