//! An encoder and a decoder together.

use super::{TransformerDecoder, TransformerDecoderLayer, TransformerEncoder, TransformerEncoderLayer};
use crate::error::ensure;
use crate::module::Heritage;
use crate::module::field::{Options, Shown};
use crate::module::rebuild::MAX_PARTS;
use crate::module::walk::{count_parts, weights};
use crate::nn::depth::MAX_LAYERS;
use crate::nn::options::unless;
use crate::nn::{LayerNorm, Masked, Relu};
use crate::tensor::fresh_id;
use crate::{Cell, Forward, Init, LazySize, Module, Result, Tensor};

/// A [`TransformerEncoder`] and a [`TransformerDecoder`] that attends to its output, each with a final norm. Every matrix
/// starts from [`Init::xavier_uniform`].
///
/// Call it on `(source, target)`, both `[batch, time, d_model]` and both `Tensor` or both [`Masked`]. The output has the
/// target's shape. The source's `key_padding_mask` also hides its padding from the decoder.
///
/// ```
/// # use layers_core::prelude::*;
/// let model = Transformer::new(16, 4).num_encoder_layers(2).num_decoder_layers(1).tgt_is_causal(true);
/// let (source, target) = (Tensor::symbolic(shape!["n", "s", 16]), Tensor::symbolic(shape!["n", "t", 16]));
/// assert_eq!(model.call(&(source, target))?.shape(), shape!["n", "t", 16]);
/// # Ok::<(), Error>(())
/// ```
#[derive(Cell)]
#[cell(attrs(d_model, nhead), also = Self::other_options)]
pub struct Transformer {
    d_model: LazySize,
    nhead: usize,
    encoder: TransformerEncoder,
    decoder: TransformerDecoder,
}

/// Each `name, getter: Type = default` sets that option of every layer, and perhaps of the final norms.
macro_rules! layer_options {
    ($($(#[$doc:meta])* $name:ident, $getter:ident: $type:ty = $default:expr $(, $of_norm:ident)?;)*) => {
        impl Transformer {
            $(
                $(#[$doc])*
                #[must_use]
                pub fn $name(self, $name: $type) -> Self {
                    self.changed(&|model| {
                        map(&mut model.encoder.layers, &|it| it.$name($name));
                        map(&mut model.decoder.layers, &|it| it.$name($name));
                        $(for norm in [&mut model.encoder.norm, &mut model.decoder.norm].into_iter().flatten() {
                            let new = norm.downcast_ref::<LayerNorm>().map(|it| it.share().$of_norm($name));
                            new.into_iter().for_each(|new| *norm = Box::new(new));
                        })?
                    })
                }
            )*

            fn other_options(&self) -> Options<'_> {
                let activation = self.get_activation();
                vec![
                    ("num_encoder_layers", unless(LAYERS, self.encoder.num_layers)),
                    ("num_decoder_layers", unless(LAYERS, self.decoder.num_layers)),
                    $((stringify!($name), unless($default, self.$getter())),)*
                    ("activation", activation.downcast_ref::<Relu>().is_none().then_some(Shown::Part(activation.as_field()))),
                    ("tgt_is_causal", unless(false, self.get_tgt_is_causal())),
                ]
            }
        }

        signature! {
            [] Transformer, Self::sized(d_model: LazySize, nhead: usize);
            num_encoder_layers, get_num_encoder_layers: usize = |it| it.encoder.num_layers;
            num_decoder_layers, get_num_decoder_layers: usize = |it| it.decoder.num_layers;
            $($name, $getter: $type = |it| it.encoder.layers.first().map_or($default, |it| it.$getter());)*
            activation, get_activation: &dyn Forward = |it| it.encoder.layers.first().map_or(&Relu, |it| it.get_activation()),
                |it, layer: Box<dyn Forward>| it.activation(layer);
            tgt_is_causal, get_tgt_is_causal: bool = |it| it.decoder.layers.first().is_some_and(|it| it.get_is_causal());
        }
    };
}

layer_options! {
    /// The width of each feed-forward network: 2048 by default.
    dim_feedforward, get_dim_feedforward: usize = 2048;
    /// The probability of every dropout inside: 0.1 by default.
    dropout, get_dropout: f64 = 0.1;
    /// The `eps` of every norm: `1e-5` by default.
    layer_norm_eps, get_layer_norm_eps: f64 = 1e-5, eps;
    /// Whether to normalise each block's input. By default the sum of its input and output is.
    norm_first, get_norm_first: bool = false;
    /// Whether the linear layers and norms have biases, as by default.
    bias, get_bias: bool = true, bias;
}

const LAYERS: usize = 6;

impl Transformer {
    /// Six layers on each side, for `d_model` features, which `nhead` must divide.
    pub fn new(d_model: usize, nhead: usize) -> Self {
        Self::sized(d_model.into(), nhead)
    }

    /// As [`new`](Self::new), with `d_model` left to [`build`](Forward::build).
    pub fn lazy(nhead: usize) -> Self {
        Self::sized(LazySize::unknown(), nhead)
    }

    fn sized(d_model: LazySize, nhead: usize) -> Self {
        let (since, norm) = (fresh_id(), || LayerNorm::sized(vec![d_model.clone()]));
        let encoder = TransformerEncoder::new(TransformerEncoderLayer::sized(d_model.clone(), nhead), LAYERS)
            .norm(norm());
        let decoder = TransformerDecoder::new(TransformerDecoderLayer::sized(d_model.clone(), nhead), LAYERS)
            .norm(norm());
        Self { d_model, nhead, encoder, decoder }.drawn_anew(since)
    }

    /// The number of the encoder's layers: 6 by default.
    #[must_use]
    pub fn num_encoder_layers(mut self, count: usize) -> Self {
        self.encoder.num_layers = count;
        self.changed(&|_| ())
    }

    /// The number of the decoder's layers: 6 by default.
    #[must_use]
    pub fn num_decoder_layers(mut self, count: usize) -> Self {
        self.decoder.num_layers = count;
        self.changed(&|_| ())
    }

    /// The layer inside each feed-forward network, which gets a copy of it: `Relu` by default.
    #[must_use]
    pub fn activation(mut self, activation: impl Forward) -> Self {
        let (activation, layers) =
            (activation.into_boxed(), self.encoder.layers.len() + self.decoder.layers.len());
        if count_parts(&activation).saturating_mul(layers) > MAX_PARTS {
            self.encoder.layers.truncate(1);
            self.decoder.layers.truncate(1);
        }
        map(&mut self.encoder.layers, &|it| it.activation(activation.duplicate()));
        map(&mut self.decoder.layers, &|it| it.activation(activation.duplicate()));
        self
    }

    /// Whether each position of the target sees only those up to its own, as a model that generates needs. As in
    /// PyTorch, by default it sees all.
    #[must_use]
    #[doc(alias("tgt_mask", "generate_square_subsequent_mask"))]
    pub fn tgt_is_causal(mut self, tgt_is_causal: bool) -> Self {
        map(&mut self.decoder.layers, &|it| it.is_causal(tgt_is_causal));
        self
    }

    getters! {
        /// The number of features.
        d_model: usize => or_zero;
        /// The number of heads.
        nhead: usize;
    }

    /// The encoder, to be called once for all the steps of a generation.
    pub fn encoder(&self) -> &TransformerEncoder {
        &self.encoder
    }

    /// The decoder.
    pub fn decoder(&self) -> &TransformerDecoder {
        &self.decoder
    }

    fn changed(mut self, change: &dyn Fn(&mut Self)) -> Self {
        let (since, heritage) = (fresh_id(), Heritage::of(&self));
        change(&mut self);
        resize(&mut self.encoder.layers, self.encoder.num_layers);
        resize(&mut self.decoder.layers, self.decoder.num_layers);
        heritage.passed_to(self.drawn_anew(since))
    }

    /// Gives each weight that is newer than the id `since` values of its own.
    fn drawn_anew(self, since: u64) -> Self {
        for slot in weights(&self).iter().map(|it| it.slot).filter(|it| it.id() > since) {
            if slot.shape().ndims() > 1 {
                slot.set_init(Init::xavier_uniform(1.0));
            }
            slot.reset(None);
        }
        self
    }
}

fn map<L>(layers: &mut Vec<L>, change: &dyn Fn(L) -> L) {
    *layers = std::mem::take(layers).into_iter().map(change).collect();
}

/// Where `count` is beyond a limit, one layer stays to hold the options, and a call fails.
fn resize<L: Module>(layers: &mut Vec<L>, count: usize) {
    let fits = layers
        .first()
        .is_some_and(|it| count <= MAX_LAYERS && count_parts(it.as_field()) * count <= MAX_PARTS);
    layers.truncate(if fits { count.max(1) } else { 1 });
    while fits && layers.len() < count {
        layers.push(layers[0].duplicate());
    }
}

#[located]
impl Forward<(Tensor, Tensor)> for Transformer {
    fn forward(&self, (source, target): &(Tensor, Tensor)) -> Result<Tensor> {
        self.forward(&(Masked::new(source), Masked::new(target)))
    }
}

#[located]
impl Forward<(Masked, Masked)> for Transformer {
    fn forward(&self, (source, target): &(Masked, Masked)) -> Result<Tensor> {
        let Self { encoder, decoder, .. } = self;
        ensure!([encoder.layers.len(), decoder.layers.len()] == [encoder.num_layers, decoder.num_layers], Value, "transformer" =>
            "needs from 1 to {MAX_LAYERS} layers on each side, with at most {MAX_PARTS} parts in all");
        self.d_model.found_in(&source.sequence, -1)?;
        decoder.call(&(target.clone(), source.over(&encoder.call(source)?).attn_mask(None)))
    }
}
