//! Attention between tensors that are already projected and split into heads.

use crate::error::Result;
use crate::nn::Dropout;
use crate::tensor::Scoring;
use crate::{Forward, Tensor};

/// The options of [`Tensor::scaled_dot_product_attention`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct AttentionOptions<'a> {
    pub(super) scoring: Scoring,
    dropout: Option<&'a Dropout>,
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
    pub fn enable_gqa(mut self, enable_gqa: bool) -> Self {
        self.scoring.shares_heads = enable_gqa;
        self
    }

    /// Has each query see only itself and the `window - 1` keys before it. It combines with a mask.
    pub fn sliding_window(mut self, window: usize) -> Self {
        self.scoring.window = Some(window);
        self
    }

    /// Turns each scaled score into `cap * tanh(score / cap)`, before the mask is added. All the scores are then held at once.
    pub fn softcap(mut self, cap: f64) -> Self {
        self.scoring.softcap = Some(cap);
        self
    }
}

#[located]
impl Tensor {
    /// `softmax(self · keyᵀ * scale + mask) · value`. A query that may look at no key gives zeros.
    ///
    /// # Shapes
    /// `[.., queries, width]`, `[.., keys, width]` and `[.., keys, out]` to `[.., queries, out]`. The leading
    /// axes, usually `[batch, heads]`, broadcast. Under queries of `f32`, keys and values may be `f16` or `bf16`.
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
        match options.dropout.filter(|dropout| !dropout.is_identity()) {
            Some(dropout) => self.attention(key, value, options.scoring, Some(&|it| dropout.call(it))),
            None => self.attention(key, value, options.scoring, None),
        }
    }
}
