//! Several Transformer layers in a row.

use super::{TransformerDecoderLayer, TransformerEncoderLayer};
use crate::error::ensure;
use crate::module::field::{Options, Shown};
use crate::module::rebuild::{MAX_PARTS, too_large};
use crate::module::walk::count_parts;
use crate::nn::depth::{MAX_LAYERS, check_num_layers};
use crate::nn::{KvCache, Masked};
use crate::{Cell, Forward, Module, Result, Tensor};

macro_rules! stacks {
    ($($stack:ident $layer:ident $name:literal;)*) => {$(
        #[doc = concat!("Copies of a [`", stringify!($layer), "`] in a row, and perhaps a final norm.")]
        ///
        /// It takes the same inputs, but with a `Vec<KvCache>` that is empty at first and then holds a cache
        /// for each layer.
        #[derive(Cell)]
        #[cell(attrs(num_layers), also = Self::other_options)]
        pub struct $stack {
            pub(super) num_layers: usize,
            pub(super) layers: Vec<$layer>,
            pub(super) norm: Option<Box<dyn Forward>>,
        }

        impl $stack {
            /// `num_layers` independent copies of `layer`. As in PyTorch, they start with equal weights.
            pub fn new(layer: $layer, num_layers: usize) -> Self {
                let count = if num_layers <= MAX_LAYERS { num_layers } else { 0 };
                Self { num_layers, layers: (0..count).map(|_| layer.duplicate()).collect(), norm: None }
            }

            /// A layer to apply last, as layers with `norm_first` need.
            #[must_use]
            pub fn norm(self, norm: impl Forward) -> Self {
                Self { norm: Some(norm.into_boxed()), ..self }
            }

            getters! {
                /// The copies of the layer, in order.
                layers: &[$layer] => as_slice;
                /// The number of layers.
                num_layers: usize;
            }

            /// A text can ask for stacks inside stacks, far beyond any memory.
            fn within_limit(layer: $layer, num_layers: usize) -> Result<Self, String> {
                let parts = count_parts(&layer).saturating_mul(num_layers.min(MAX_LAYERS));
                if parts <= MAX_PARTS { Ok(Self::new(layer, num_layers)) } else { Err(too_large()) }
            }

            fn other_options(&self) -> Options<'_> {
                vec![("layer", self.layers.first().map(|it| Shown::Part(it))), ("norm", self.norm.as_ref().map(|it| Shown::Part(it)))]
            }

            /// `step` calls one layer.
            fn run(
                &self,
                x: &Masked,
                caches: &[KvCache],
                mut step: impl FnMut(&$layer, Masked, KvCache) -> Result<Tensor>,
            ) -> Result<Tensor> {
                check_num_layers($name, self.num_layers)?;
                ensure!(caches.is_empty() || caches.len() == self.layers.len(), Value, $name =>
                    "expects no caches or one for each layer, but got {}", caches.len());
                let mut output = x.sequence.clone();
                for (index, layer) in self.layers.iter().enumerate() {
                    output = step(layer, x.over(&output), caches.get(index).cloned().unwrap_or_default())?;
                }
                output.apply(&self.norm)
            }
        }

        signature! {
            [] $stack, Self::within_limit(layer: $layer, num_layers: usize);
            norm, get_norm: Option<&dyn Forward> = |it| it.norm.as_deref(), |it, norm: Option<Box<dyn Forward>>| Self { norm, ..it };
        }
    )*};
}

stacks! {
    TransformerEncoder TransformerEncoderLayer "transformer_encoder";
    TransformerDecoder TransformerDecoderLayer "transformer_decoder";
}

fn keep_cache(caches: &mut Vec<KvCache>, (output, cache): (Tensor, KvCache)) -> Tensor {
    caches.push(cache);
    output
}

#[located]
impl Forward for TransformerEncoder {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        self.forward(&Masked::new(x))
    }
}

#[located]
impl Forward<Masked> for TransformerEncoder {
    fn forward(&self, x: &Masked) -> Result<Tensor> {
        self.run(x, &[], |layer, x, _| layer.call(&x))
    }
}

#[located]
impl Forward<(Masked, Vec<KvCache>), (Tensor, Vec<KvCache>)> for TransformerEncoder {
    fn forward(&self, (x, caches): &(Masked, Vec<KvCache>)) -> Result<(Tensor, Vec<KvCache>)> {
        let mut longer = Vec::new();
        let output =
            self.run(x, caches, |layer, x, cache| Ok(keep_cache(&mut longer, layer.call(&(x, cache))?)))?;
        Ok((output, longer))
    }
}

#[located]
impl Forward<(Tensor, Tensor)> for TransformerDecoder {
    fn forward(&self, (target, memory): &(Tensor, Tensor)) -> Result<Tensor> {
        self.forward(&(Masked::new(target), Masked::new(memory)))
    }
}

#[located]
impl Forward<(Masked, Masked)> for TransformerDecoder {
    fn forward(&self, (target, memory): &(Masked, Masked)) -> Result<Tensor> {
        self.run(target, &[], |layer, x, _| layer.call(&(x, memory.clone())))
    }
}

#[located]
impl Forward<(Masked, Masked, Vec<KvCache>), (Tensor, Vec<KvCache>)> for TransformerDecoder {
    fn forward(
        &self,
        (target, memory, caches): &(Masked, Masked, Vec<KvCache>),
    ) -> Result<(Tensor, Vec<KvCache>)> {
        let mut longer = Vec::new();
        let output = self.run(target, caches, |layer, x, cache| {
            Ok(keep_cache(&mut longer, layer.call(&(x, memory.clone(), cache))?))
        })?;
        Ok((output, longer))
    }
}
