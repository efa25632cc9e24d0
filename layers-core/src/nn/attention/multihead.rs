//! The multi-head attention layer.

use super::{AttentionOptions, KvCache, Masked};
use crate::error::{ensure, err};
use crate::module::Heritage;
use crate::module::field::Options;
use crate::nn::options::{kept_or_new, tensor_of, unless};
use crate::nn::{Dropout, Linear};
use crate::tensor::advice;
use crate::tensor::unify_all;
use crate::{Cell, Dim, Forward, Init, LazySize, Param, Result, Shape, Tensor};

const NAME: &str = "multihead_attention";

/// Projects queries, keys and values, attends in each head, and projects the joined heads.
///
/// Sequences are `[batch, time, features]`, or `[time, features]`. The output has the query's shape.
///
/// | input | output | |
/// |---|---|---|
/// | `Tensor`, or [`Masked`] | `Tensor` | self-attention |
/// | `(query, key, value)`, where `key` may be [`Masked`] | `Tensor` | cross-attention |
/// | `(Masked, KvCache)` | `(Tensor, KvCache)` | self-attention that goes on from earlier positions |
///
/// `in_proj_weight` is `[3 * embed_dim, embed_dim]`. If `kdim` or `vdim` differs, `q_proj_weight`,
/// `k_proj_weight` and `v_proj_weight` take its place. They start Xavier-uniform, and the biases at 0.
///
/// ```
/// # use layers_core::prelude::*;
/// let attention = MultiheadAttention::new(8, 2);
/// let (x, memory) = (Tensor::randn([1, 3, 8])?, Tensor::randn([1, 2, 8])?);
/// assert_eq!(x.apply(&attention)?.shape(), shape![1, 3, 8]);
///
/// let key = Masked::new(&memory).key_padding_mask(&Tensor::from_vec(vec![false, true], [1, 2])?);
/// assert_eq!(attention.call(&(x, key, memory))?.shape(), shape![1, 3, 8]);
/// # Ok::<(), Error>(())
/// ```
#[derive(Cell)]
#[cell(attrs(embed_dim, num_heads, kdim, vdim, is_causal), also = Self::other_options)]
pub struct MultiheadAttention {
    embed_dim: LazySize,
    num_heads: usize,
    kdim: LazySize,
    vdim: LazySize,
    is_causal: bool,
    add_zero_attn: bool,
    in_proj_weight: Option<Param>,
    q_proj_weight: Option<Param>,
    k_proj_weight: Option<Param>,
    v_proj_weight: Option<Param>,
    in_proj_bias: Option<Param>,
    bias_k: Option<Param>,
    bias_v: Option<Param>,
    out_proj: Linear,
    dropout: Dropout,
}

#[located]
impl MultiheadAttention {
    /// `num_heads` must divide `embed_dim`.
    pub fn new(embed_dim: usize, num_heads: usize) -> Self {
        Self::sized(embed_dim.into(), num_heads)
    }

    /// As [`new`](Self::new), with `embed_dim` left to [`build`](Forward::build). Keys and values of another width
    /// still need [`kdim`](Self::kdim) and [`vdim`](Self::vdim).
    pub fn lazy(num_heads: usize) -> Self {
        Self::sized(LazySize::unknown(), num_heads)
    }

    pub(in crate::nn) fn sized(embed_dim: LazySize, num_heads: usize) -> Self {
        let bare = Self {
            embed_dim: embed_dim.clone(),
            num_heads,
            kdim: embed_dim.clone(),
            vdim: embed_dim.clone(),
            is_causal: false,
            add_zero_attn: false,
            in_proj_weight: None,
            q_proj_weight: None,
            k_proj_weight: None,
            v_proj_weight: None,
            in_proj_bias: None,
            bias_k: None,
            bias_v: None,
            out_proj: Linear::sized(embed_dim.clone(), embed_dim).bias(false),
            dropout: Dropout::new(0.0),
        };
        bare.with_projections().bias(true)
    }

    /// The probability of dropping an attention weight in training: 0 by default.
    #[must_use]
    pub fn dropout(self, p: f64) -> Self {
        Self { dropout: self.dropout.with_p(p), ..self }
    }

    /// Whether the projections have biases, as by default.
    #[must_use]
    pub fn bias(self, bias: bool) -> Self {
        let heritage = Heritage::of(&self);
        let out_proj = self.out_proj.bias_from(bias, |_| Init::zeros());
        let in_proj_bias = kept_or_new(self.in_proj_bias, bias, [&self.embed_dim], |[width]| {
            ([Dim::from(width) * 3], Init::zeros())
        });
        heritage.passed_to(Self { in_proj_bias, out_proj, ..self })
    }

    /// The number of features of a key: `embed_dim` by default.
    #[must_use]
    pub fn kdim(self, kdim: usize) -> Self {
        Self { kdim: kdim.into(), ..self }.with_projections()
    }

    /// The number of features of a value: `embed_dim` by default.
    #[must_use]
    pub fn vdim(self, vdim: usize) -> Self {
        Self { vdim: vdim.into(), ..self }.with_projections()
    }

    /// Whether each query sees only the keys up to its own position. No mask need be given for that.
    #[must_use]
    pub fn is_causal(self, is_causal: bool) -> Self {
        Self { is_causal, ..self }
    }

    /// Whether every query also sees a learned key `bias_k` with the value `bias_v`.
    #[must_use]
    pub fn add_bias_kv(self, add: bool) -> Self {
        let make =
            |[width]: [usize; 1]| ([1, 1, width], Init::normal(0.0, (width.max(1) as f64).sqrt().recip()));
        let heritage = Heritage::of(&self);
        let [bias_k, bias_v] =
            [self.bias_k, self.bias_v].map(|old| kept_or_new(old, add, [&self.embed_dim], make));
        heritage.passed_to(Self { bias_k, bias_v, ..self })
    }

    /// Whether every query also sees a key and a value of zeros.
    #[must_use]
    pub fn add_zero_attn(self, add_zero_attn: bool) -> Self {
        Self { add_zero_attn, ..self }
    }

    getters! {
        /// The number of features of a query, and of the output.
        embed_dim: usize => or_zero;
        /// The number of heads.
        num_heads: usize;
    }

    /// How much each query takes from each key, before dropout: `[batch, heads, queries, keys]`.
    pub fn attention_weights(&self, query: &Tensor, key: &Masked) -> Result<Tensor> {
        let value =
            key.sequence.new_full(with_last(&key.sequence.shape(), self.vdim.found_in(query, -1)?), 0.0)?;
        let [queries, keys, values] = self.project([query, &key.sequence, &value])?;
        let ([keys, _], options) = self.visible(&queries, [keys, values], key, 0.into())?;
        let weights = queries.attention_weights(&keys, options.scoring)?;
        if query.ndims() == 2 { weights.squeeze(0) } else { Ok(weights) }
    }

    fn other_options(&self) -> Options<'_> {
        vec![
            ("dropout", unless(0.0, self.get_dropout())),
            ("bias", unless(true, self.get_bias())),
            ("add_bias_kv", unless(false, self.get_add_bias_kv())),
            ("add_zero_attn", unless(false, self.add_zero_attn)),
        ]
    }

    fn is_packed(&self) -> bool {
        self.kdim.is(&self.embed_dim) && self.vdim.is(&self.embed_dim)
    }

    fn with_projections(self) -> Self {
        let packed = self.is_packed();
        let weight = |old, wanted, parts: usize, inputs| {
            kept_or_new(old, wanted, [&self.embed_dim, inputs], move |[width, inputs]| {
                let bound = (6.0 / (parts as f64 * width as f64 + inputs as f64).max(1.0)).sqrt();
                ([Dim::from(width) * parts, inputs.into()], Init::uniform(-bound, bound))
            })
        };
        Heritage::of(&self).passed_to(Self {
            q_proj_weight: weight(self.q_proj_weight, !packed, 1, &self.embed_dim),
            k_proj_weight: weight(self.k_proj_weight, !packed, 1, &self.kdim),
            v_proj_weight: weight(self.v_proj_weight, !packed, 1, &self.vdim),
            in_proj_weight: weight(self.in_proj_weight, packed, 3, &self.embed_dim),
            ..self
        })
    }

    fn attend(
        &self,
        query: &Tensor,
        key: &Masked,
        value: &Tensor,
        cache: &KvCache,
    ) -> Result<(Tensor, KvCache)> {
        let [queries, keys, values] = self.project([query, &key.sequence, value])?;
        ensure!(cache.window.is_none(), Value, NAME => "has no sliding window; for one, use `KvCache::attend` in a cell of your own");
        let (seen, longer) = cache.followed_by(&keys, &values)?;
        let ([keys, values], options) = self.visible(&queries, seen, key, cache.held())?;
        let longer = cache.noting_mask(longer, &options)?;
        let heads = queries.scaled_dot_product_attention(&keys, &values, options)?;
        Ok((heads.transpose(1, 2)?.reshape(query.shape())?.apply(&self.out_proj)?, longer))
    }

    fn check(&self, inputs: [&Tensor; 3]) -> Result<()> {
        let width = self.embed_dim.found_in(inputs[0], -1)?;
        ensure!(self.in_proj_weight.is_some() || !self.is_packed(), Value, NAME =>
            "has a kdim and a vdim that equal its lazy embed_dim, and so other weights than `new` would give it; leave them out");
        ensure!(width > 0 && self.num_heads > 0 && width.is_multiple_of(self.num_heads), Value, NAME =>
            "needs a num_heads that divides embed_dim, and neither may be 0");
        let [query, key, _] = inputs.map(Tensor::shape);
        ensure!(matches!(query.ndims(), 2 | 3), Shape, NAME =>
            "expects [batch, time, {width}], but the query is {query}");
        let time = query.ndims() - 2;
        if key.ndims() == 2 {
            inputs[1].expect_one_sample(NAME, "positions")?;
        }
        let keys = query.with(time, key.get(time).copied().unwrap_or(query[time]));
        let expected =
            [with_last(&query, width), with_last(&keys, self.get_kdim()), with_last(&keys, self.get_vdim())];
        for ((role, input), expected) in ["query", "key", "value"].iter().zip(inputs).zip(expected) {
            let misfit = || {
                let is_time_first =
                    matches!((&query[..], &key[..]), ([a, b, _], [c, d, _]) if !a.is(*c) && b.is(*d));
                err!(Shape, NAME => "expects a {role} of {expected}, but it is {}", input.shape())
                    .advising(is_time_first.then(|| advice::BATCH_FIRST.into()))
            };
            unify_all(&input.shape(), &expected, misfit)?;
        }
        Ok(())
    }

    /// The queries, keys and values, each `[batch, heads, time, width]`.
    fn project(&self, inputs: [&Tensor; 3]) -> Result<[Tensor; 3]> {
        self.check(inputs)?;
        let (packed, bias) = (tensor_of(&self.in_proj_weight)?, tensor_of(&self.in_proj_bias)?);
        let third = |all: &Tensor, axis: isize, part: usize| {
            let length = all.dim(axis)? / 3;
            all.narrow(axis, length * part, length)
        };
        let [query, key, value] = inputs;
        let parts = match &packed {
            Some(weight) if query.is(key) && query.is(value) => {
                let all = self.split_heads(&query.linear(weight, bias.as_ref())?)?;
                [0, 1, 2].map(|part| third(&all, 1, part))
            }
            _ => [0, 1, 2].map(|part| {
                let weight =
                    match (&packed, [&self.q_proj_weight, &self.k_proj_weight, &self.v_proj_weight][part]) {
                        (Some(packed), _) => third(packed, 0, part)?,
                        (None, Some(own)) => own.tensor()?,
                        (None, None) => return Err(err!(Value, NAME => "lacks a projection's weight")),
                    };
                let bias = bias.as_ref().map(|bias| third(bias, 0, part)).transpose()?;
                self.split_heads(&inputs[part].linear(&weight, bias.as_ref())?)
            }),
        };
        let [queries, keys, values] = parts;
        Ok([queries?, keys?, values?])
    }

    fn split_heads(&self, x: &Tensor) -> Result<Tensor> {
        let (batch, width) =
            (if x.ndims() == 2 { 1.into() } else { x.dim(0)? }, self.embed_dim() / self.num_heads);
        x.reshape([batch, x.dim(-2)?, x.dim(-1)? / width, width.into()])?.transpose(1, 2)
    }

    /// All the keys and values that `queries` may see, and the options that hide some from each.
    fn visible(
        &self,
        queries: &Tensor,
        [mut keys, mut values]: [Tensor; 2],
        masked: &Masked,
        first_query: Dim,
    ) -> Result<([Tensor; 2], AttentionOptions<'_>)> {
        let ([batch, heads, count, width], length) = (queries.dims()?, keys.dim(2)?);
        let mut masks = masked.additive_masks([batch, heads, count, length])?;
        let mut options = AttentionOptions::new().dropout(&self.dropout);
        options.scoring.is_mask_checked = true;
        let extras = self.extra_positions(queries, [batch, heads, 1.into(), width])?;
        match self.is_causal {
            true if extras.is_empty() => options.scoring.causal_from = Some(first_query),
            true => masks.push(queries.causal_mask(first_query, count, length)?),
            false => {}
        }
        let mut mask = masks.into_iter().map(Ok).reduce(|sum, mask| sum? + mask?).transpose()?;
        for [key, value] in extras {
            (keys, values) = (Tensor::cat(&[keys, key], 2)?, Tensor::cat(&[values, value], 2)?);
            if let Some(mask) = &mut mask {
                *mask = Tensor::cat(&[&*mask, &mask.new_full(with_last(&mask.shape(), 1), 0.0)?], -1)?;
            }
        }
        Ok(([keys, values], options.attn_mask(mask.as_ref())))
    }

    /// The key and value of each position that `add_bias_kv` and `add_zero_attn` append.
    fn extra_positions(&self, like: &Tensor, shape: [Dim; 4]) -> Result<Vec<[Tensor; 2]>> {
        let mut extras = Vec::new();
        if let (Some(key), Some(value)) = (&self.bias_k, &self.bias_v) {
            let spread = |bias: &Param| self.split_heads(&bias.tensor()?)?.expand(shape);
            extras.push([spread(key)?, spread(value)?]);
        }
        if self.add_zero_attn {
            let zeros = like.new_full(shape, 0.0)?;
            extras.push([zeros.clone(), zeros]);
        }
        Ok(extras)
    }
}

fn with_last(shape: &Shape, size: usize) -> Shape {
    shape.spliced(shape.ndims().saturating_sub(1)..shape.ndims(), [size.into()])
}

#[located]
impl Forward for MultiheadAttention {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        self.forward(&Masked::new(x))
    }
}

#[located]
impl Forward<Masked> for MultiheadAttention {
    fn forward(&self, x: &Masked) -> Result<Tensor> {
        Ok(self.attend(&x.sequence, x, &x.sequence, &KvCache::new())?.0)
    }
}

#[located]
impl Forward<(Tensor, Tensor, Tensor)> for MultiheadAttention {
    fn forward(&self, (query, key, value): &(Tensor, Tensor, Tensor)) -> Result<Tensor> {
        Ok(self.attend(query, &Masked::new(key), value, &KvCache::new())?.0)
    }
}

#[located]
impl Forward<(Tensor, Masked, Tensor)> for MultiheadAttention {
    fn forward(&self, (query, key, value): &(Tensor, Masked, Tensor)) -> Result<Tensor> {
        Ok(self.attend(query, key, value, &KvCache::new())?.0)
    }
}

#[located]
impl Forward<(Masked, KvCache), (Tensor, KvCache)> for MultiheadAttention {
    fn forward(&self, (x, cache): &(Masked, KvCache)) -> Result<(Tensor, KvCache)> {
        self.attend(&x.sequence, x, &x.sequence, cache)
    }
}

signature! {
    [] MultiheadAttention, Self::sized(embed_dim: LazySize, num_heads: usize);
    kdim, get_kdim: usize = |it| it.kdim.or_zero(), |it, size: LazySize| size.get().into_iter().fold(it, Self::kdim);
    vdim, get_vdim: usize = |it| it.vdim.or_zero(), |it, size: LazySize| size.get().into_iter().fold(it, Self::vdim);
    is_causal, get_is_causal: bool;
    dropout, get_dropout: f64 = |it| it.dropout.p();
    bias, get_bias: bool = |it| it.in_proj_bias.is_some();
    add_bias_kv, get_add_bias_kv: bool = |it| it.bias_k.is_some();
    add_zero_attn, get_add_zero_attn: bool;
}
