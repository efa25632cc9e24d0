//! One layer of an encoder or a decoder.

use crate::module::Heritage;
use crate::module::field::{Options, Shown};
use crate::nn::options::unless;
use crate::nn::{Dropout, KvCache, LayerNorm, Linear, Masked, MultiheadAttention, Relu};
use crate::{Cell, Forward, LazySize, Result, Tensor};

const DROPOUT: f64 = 0.1;

/// Self-attention, then a feed-forward network, each with a residual connection and a [`LayerNorm`].
///
/// Sequences are `[batch, time, d_model]` and keep their shape.
///
/// | input | output |
/// |---|---|
/// | `Tensor`, or [`Masked`] | `Tensor` |
/// | `(Masked, KvCache)` | `(Tensor, KvCache)` |
///
/// ```
/// # use layers_core::prelude::*;
/// let layer = TransformerEncoderLayer::new(16, 4).dim_feedforward(32).activation(Gelu).norm_first(true);
/// assert_eq!(layer.call(&Tensor::symbolic(shape!["n", "t", 16]))?.shape(), shape!["n", "t", 16]);
/// # Ok::<(), Error>(())
/// ```
#[derive(Cell)]
#[cell(attrs(d_model, nhead, dim_feedforward, norm_first), also = Self::other_options)]
pub struct TransformerEncoderLayer {
    d_model: LazySize,
    nhead: usize,
    dim_feedforward: usize,
    norm_first: bool,
    self_attn: MultiheadAttention,
    #[cell(flatten)]
    feed_forward: FeedForward,
    norm1: LayerNorm,
    norm2: LayerNorm,
    dropout1: Dropout,
    dropout2: Dropout,
}

/// Self-attention, attention to an encoder's output (the *memory*), then a feed-forward network, each with
/// a residual connection and a [`LayerNorm`].
///
/// Sequences are `[batch, time, d_model]`, and the output has the target's shape. The cache is that of the
/// self-attention.
///
/// | input | output |
/// |---|---|
/// | `(target, memory)`, both `Tensor` or both [`Masked`] | `Tensor` |
/// | `(Masked, Masked, KvCache)` | `(Tensor, KvCache)` |
#[derive(Cell)]
#[cell(attrs(d_model, nhead, dim_feedforward, norm_first), also = Self::other_options)]
pub struct TransformerDecoderLayer {
    d_model: LazySize,
    nhead: usize,
    dim_feedforward: usize,
    norm_first: bool,
    self_attn: MultiheadAttention,
    multihead_attn: MultiheadAttention,
    #[cell(flatten)]
    feed_forward: FeedForward,
    norm1: LayerNorm,
    norm2: LayerNorm,
    norm3: LayerNorm,
    dropout1: Dropout,
    dropout2: Dropout,
    dropout3: Dropout,
}

#[derive(Cell)]
struct FeedForward {
    linear1: Linear,
    activation: Box<dyn Forward>,
    dropout: Dropout,
    linear2: Linear,
}

impl FeedForward {
    fn new(
        width: &LazySize,
        hidden: usize,
        bias: bool,
        activation: Box<dyn Forward>,
        dropout: Dropout,
    ) -> Self {
        let linear1 = Linear::sized(width.clone(), hidden).bias(bias);
        let linear2 = Linear::sized(hidden, width.clone()).bias(bias);
        Self { linear1, activation, dropout, linear2 }
    }

    fn run(&self, x: &Tensor) -> Result<Tensor> {
        x.apply(&self.linear1)?.apply(&self.activation)?.apply(&self.dropout)?.apply(&self.linear2)
    }
}

macro_rules! layers {
    ($($layer:ident: $($attention:ident)+, $($norm:ident $dropout:ident)+;)*) => {$(
        impl $layer {
            /// A layer for `d_model` features, which `nhead` must divide.
            pub fn new(d_model: usize, nhead: usize) -> Self {
                Self::sized(d_model.into(), nhead)
            }

            /// As [`new`](Self::new), with `d_model` left to [`build`](Forward::build).
            pub fn lazy(nhead: usize) -> Self {
                Self::sized(LazySize::unknown(), nhead)
            }

            pub(super) fn sized(d_model: LazySize, nhead: usize) -> Self {
                let (dim_feedforward, p) = (2048, DROPOUT);
                Self {
                    nhead,
                    dim_feedforward,
                    norm_first: false,
                    $($attention: MultiheadAttention::sized(d_model.clone(), nhead).dropout(p),)+
                    feed_forward: FeedForward::new(&d_model, dim_feedforward, true, Box::new(Relu), Dropout::new(p)),
                    $($norm: LayerNorm::sized(vec![d_model.clone()]), $dropout: Dropout::new(p),)+
                    d_model,
                }
            }

            /// The width of the feed-forward network: 2048 by default.
            #[must_use]
            pub fn dim_feedforward(self, dim_feedforward: usize) -> Self {
                if dim_feedforward == self.dim_feedforward {
                    return self;
                }
                let heritage = Heritage::of(&self);
                let (FeedForward { activation, dropout, .. }, bias) = (self.feed_forward, self.self_attn.get_bias());
                let feed_forward = FeedForward::new(&self.d_model, dim_feedforward, bias, activation, dropout);
                heritage.passed_to(Self { dim_feedforward, feed_forward, ..self })
            }

            /// The probability of every dropout inside: 0.1 by default.
            #[must_use]
            pub fn dropout(self, p: f64) -> Self {
                Self {
                    $($attention: self.$attention.dropout(p),)+
                    feed_forward: FeedForward { dropout: self.feed_forward.dropout.with_p(p), ..self.feed_forward },
                    $($dropout: self.$dropout.with_p(p),)+
                    ..self
                }
            }

            /// The layer inside the feed-forward network: `Relu` by default.
            #[must_use]
            pub fn activation(mut self, activation: impl Forward) -> Self {
                self.feed_forward.activation = activation.into_boxed();
                self
            }

            /// The `eps` of every norm: `1e-5` by default.
            #[must_use]
            pub fn layer_norm_eps(self, eps: f64) -> Self {
                Self { $($norm: self.$norm.eps(eps),)+ ..self }
            }

            /// Whether to normalise each block's input. By default the sum of its input and output is.
            #[must_use]
            pub fn norm_first(self, norm_first: bool) -> Self {
                Self { norm_first, ..self }
            }

            /// Whether the linear layers and norms have biases, as by default.
            #[must_use]
            pub fn bias(self, bias: bool) -> Self {
                let FeedForward { linear1, linear2, .. } = self.feed_forward;
                let [linear1, linear2] = [linear1, linear2].map(|linear| linear.bias(bias));
                Self {
                    $($attention: self.$attention.bias(bias),)+
                    feed_forward: FeedForward { linear1, linear2, ..self.feed_forward },
                    $($norm: self.$norm.bias(bias),)+
                    ..self
                }
            }

            /// Whether self-attention sees only the positions up to each one's own.
            #[must_use]
            pub fn is_causal(self, is_causal: bool) -> Self {
                Self { self_attn: self.self_attn.is_causal(is_causal), ..self }
            }

            getters! {
                /// The number of features.
                d_model: usize => or_zero;
                /// The number of heads.
                nhead: usize;
            }

            fn other_options(&self) -> Options<'_> {
                let activation = &self.feed_forward.activation;
                vec![
                    ("dropout", unless(DROPOUT, self.get_dropout())),
                    ("activation", activation.downcast_ref::<Relu>().is_none().then_some(Shown::Part(activation))),
                    ("layer_norm_eps", unless(1e-5, self.get_layer_norm_eps())),
                    ("bias", unless(true, self.get_bias())),
                    ("is_causal", unless(false, self.get_is_causal())),
                ]
            }

            /// Without a `cache`, hooks and summaries see none come out of the attention.
            fn attend_to_self(&self, x: &Masked, cache: Option<&KvCache>) -> Result<(Tensor, KvCache)> {
                let mut longer = KvCache::new();
                let output = residual(self.norm_first, &x.sequence, &self.norm1, &self.dropout1, |input| {
                    let Some(cache) = cache else { return self.self_attn.call(&x.over(input)) };
                    let output;
                    (output, longer) = self.self_attn.call(&(x.over(input), cache.clone()))?;
                    Ok(output)
                })?;
                Ok((output, longer))
            }
        }

        signature! {
            [] $layer, Self::sized(d_model: LazySize, nhead: usize);
            dim_feedforward, get_dim_feedforward: usize;
            norm_first, get_norm_first: bool;
            dropout, get_dropout: f64 = |it| it.dropout1.p();
            activation, get_activation: &dyn Forward = |it| &*it.feed_forward.activation,
                |it, layer: Box<dyn Forward>| it.activation(layer);
            layer_norm_eps, get_layer_norm_eps: f64 = |it| it.norm1.get_eps();
            bias, get_bias: bool = |it| it.self_attn.get_bias();
            is_causal, get_is_causal: bool = |it| it.self_attn.get_is_causal();
        }
    )*};
}

layers! {
    TransformerEncoderLayer: self_attn, norm1 dropout1 norm2 dropout2;
    TransformerDecoderLayer: self_attn multihead_attn, norm1 dropout1 norm2 dropout2 norm3 dropout3;
}

fn residual(
    norm_first: bool,
    x: &Tensor,
    norm: &LayerNorm,
    dropout: &Dropout,
    block: impl FnOnce(&Tensor) -> Result<Tensor>,
) -> Result<Tensor> {
    if norm_first {
        x + block(&x.apply(norm)?)?.apply(dropout)?
    } else {
        (x + block(x)?.apply(dropout)?)?.apply(norm)
    }
}

impl TransformerEncoderLayer {
    fn encode(&self, x: &Masked, cache: Option<&KvCache>) -> Result<(Tensor, KvCache)> {
        let (x, cache) = self.attend_to_self(x, cache)?;
        Ok((residual(self.norm_first, &x, &self.norm2, &self.dropout2, |x| self.feed_forward.run(x))?, cache))
    }
}

impl TransformerDecoderLayer {
    fn decode(&self, target: &Masked, memory: &Masked, cache: Option<&KvCache>) -> Result<(Tensor, KvCache)> {
        let (x, cache) = self.attend_to_self(target, cache)?;
        let x = residual(self.norm_first, &x, &self.norm2, &self.dropout2, |x| {
            self.multihead_attn.call(&(x.clone(), memory.clone(), memory.sequence.clone()))
        })?;
        Ok((residual(self.norm_first, &x, &self.norm3, &self.dropout3, |x| self.feed_forward.run(x))?, cache))
    }
}

#[located]
impl Forward<(Masked, KvCache), (Tensor, KvCache)> for TransformerEncoderLayer {
    fn forward(&self, (x, cache): &(Masked, KvCache)) -> Result<(Tensor, KvCache)> {
        self.encode(x, Some(cache))
    }
}

#[located]
impl Forward<(Masked, Masked, KvCache), (Tensor, KvCache)> for TransformerDecoderLayer {
    fn forward(&self, (target, memory, cache): &(Masked, Masked, KvCache)) -> Result<(Tensor, KvCache)> {
        self.decode(target, memory, Some(cache))
    }
}

#[located]
impl Forward<Masked> for TransformerEncoderLayer {
    fn forward(&self, x: &Masked) -> Result<Tensor> {
        Ok(self.encode(x, None)?.0)
    }
}

#[located]
impl Forward for TransformerEncoderLayer {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        self.forward(&Masked::new(x))
    }
}

#[located]
impl Forward<(Masked, Masked)> for TransformerDecoderLayer {
    fn forward(&self, (target, memory): &(Masked, Masked)) -> Result<Tensor> {
        Ok(self.decode(target, memory, None)?.0)
    }
}

#[located]
impl Forward<(Tensor, Tensor)> for TransformerDecoderLayer {
    fn forward(&self, (target, memory): &(Tensor, Tensor)) -> Result<Tensor> {
        self.forward(&(Masked::new(target), Masked::new(memory)))
    }
}
