//! A sequence with its masks.

use crate::error::err;
use crate::tensor::shaped::Shaped;
use crate::tensor::{advice, unify_all};
use crate::{Dim, Result, Shape, Tensor, Tensors};

/// A sequence `[batch, keys, features]`, with masks that say which of its positions attention must skip.
///
/// As in PyTorch's layers, a `bool` mask is true where a key is **hidden**, and floats are added to the
/// scores. With a [`KvCache`](super::KvCache), `keys` in a mask counts the cached positions too.
#[derive(Tensors, Clone, Debug)]
#[must_use]
pub struct Masked {
    pub(in crate::nn) sequence: Tensor,
    attn_mask: Option<Tensor>,
    key_padding_mask: Option<Tensor>,
}

impl Shaped for Masked {
    fn shapes(&self) -> Vec<Shape> {
        vec![self.sequence.shape()]
    }
}

impl Masked {
    /// `sequence` with nothing hidden.
    pub fn new(sequence: &Tensor) -> Self {
        Self { sequence: sequence.clone(), attn_mask: None, key_padding_mask: None }
    }

    /// Hides keys from single queries: `[queries, keys]`, or `[batch * heads, queries, keys]`.
    pub fn attn_mask<'a>(self, mask: impl Into<Option<&'a Tensor>>) -> Self {
        Self { attn_mask: mask.into().cloned(), ..self }
    }

    /// Hides keys from all queries: `[batch, keys]`. For a [`Padded`](crate::data::Padded) batch that is
    /// `padded.mask().logical_not()?`, and the mask itself is an error.
    pub fn key_padding_mask<'a>(self, mask: impl Into<Option<&'a Tensor>>) -> Self {
        Self { key_padding_mask: mask.into().cloned(), ..self }
    }

    /// Another sequence under the same masks.
    pub(in crate::nn) fn over(&self, sequence: &Tensor) -> Self {
        Self { sequence: sequence.clone(), ..self.clone() }
    }

    /// The masks as additive ones that broadcast to the scores `[batch, heads, queries, keys]`.
    pub(super) fn additive_masks(&self, [batch, heads, queries, keys]: [Dim; 4]) -> Result<Vec<Tensor>> {
        let advice = |given: Shape, expected: Shape| match given[..] {
            [a, b] if a.is(keys) && b.is(batch) => {
                Some(format!("{}; if it is not, apply `t()` to the mask", advice::BATCH_FIRST))
            }
            [a, b] if a.is(batch) && b.is(keys) => {
                Some("a mask of [batch, keys] goes to `key_padding_mask`".into())
            }
            [a, b] if a.is(queries) && b.is(keys) => {
                Some("a mask of [queries, keys] goes to `attn_mask`".into())
            }
            [a, b] if a.is(batch) && b.is(batch) => Some(advice::BATCH_FIRST.into()),
            _ => advice::is_but_for_ones(&given, &expected)
                .then(|| format!("apply `reshape({expected})` to it")),
        };
        let fit = |mask: &Tensor, role: &str, expected: &[Dim], to: &[Dim]| {
            unify_all(&mask.shape(), expected, || {
                err!(Shape, "multihead_attention" => "expects {role} = {}, but it is {}", Shape::from(expected), mask.shape())
                        .advising(advice(mask.shape(), expected.into()))
            })?;
            mask.additive_mask(true, self.sequence.dtype())?.reshape(to)
        };
        let attention = self.attn_mask.iter().map(|mask| match mask.ndims() {
            3 => {
                let role = "an attn_mask of [batch * heads, queries, keys]";
                fit(mask, role, &[batch * heads, queries, keys], &[batch, heads, queries, keys])
            }
            _ => {
                mask.expect_no_batch_axis(batch, "give it to `key_padding_mask`")?;
                fit(mask, "an attn_mask of [queries, keys]", &[queries, keys], &[queries, keys])
            }
        });
        let padding = self.key_padding_mask.iter().map(|mask| {
            let to = [batch, 1.into(), 1.into(), keys];
            match self.sequence.ndims() {
                2 => fit(mask, "a key_padding_mask of [keys]", &[keys], &to),
                _ => fit(mask, "a key_padding_mask of [batch, keys]", &[batch, keys], &to),
            }
        });
        attention.chain(padding).collect()
    }
}
