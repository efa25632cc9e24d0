//! BERT, under the parameter names of `transformers`.

use layers_core::prelude::*;

/// The entries of `config.json` that set the sizes.
#[derive(serde::Deserialize)]
pub struct Config {
    vocab_size: usize,
    hidden_size: usize,
    num_hidden_layers: usize,
    num_attention_heads: usize,
    intermediate_size: usize,
    max_position_embeddings: usize,
    type_vocab_size: usize,
    pad_token_id: isize,
    layer_norm_eps: f64,
    hidden_dropout_prob: f64,
    attention_probs_dropout_prob: f64,
}

/// Closes a block: projects its result, adds its input, and normalises.
#[derive(Cell)]
struct Output {
    dense: Linear,
    dropout: Dropout,
    #[cell(rename = "LayerNorm")]
    norm: LayerNorm,
}

fn output(from: usize, config: &Config) -> Output {
    Output {
        dense: Linear::new(from, config.hidden_size),
        dropout: Dropout::new(config.hidden_dropout_prob),
        norm: LayerNorm::new(config.hidden_size).eps(config.layer_norm_eps),
    }
}

impl Forward<(Tensor, Tensor)> for Output {
    fn forward(&self, (result, input): &(Tensor, Tensor)) -> Result<Tensor> {
        (result.apply(&self.dense)?.apply(&self.dropout)? + input)?.apply(&self.norm)
    }
}

#[derive(Cell)]
struct Layer {
    heads: usize,
    #[cell(rename = "attention.self.query")]
    query: Linear,
    #[cell(rename = "attention.self.key")]
    key: Linear,
    #[cell(rename = "attention.self.value")]
    value: Linear,
    dropout: Dropout,
    #[cell(rename = "attention.output")]
    attention_output: Output,
    #[cell(rename = "intermediate.dense")]
    intermediate: Linear,
    output: Output,
}

fn layer(config: &Config) -> Layer {
    let (width, hidden) = (config.hidden_size, config.intermediate_size);
    Layer {
        heads: config.num_attention_heads,
        query: Linear::new(width, width),
        key: Linear::new(width, width),
        value: Linear::new(width, width),
        dropout: Dropout::new(config.attention_probs_dropout_prob),
        attention_output: output(width, config),
        intermediate: Linear::new(width, hidden),
        output: output(hidden, config),
    }
}

impl Forward<(Tensor, Tensor)> for Layer {
    fn forward(&self, (x, mask): &(Tensor, Tensor)) -> Result<Tensor> {
        let heads = shape![self.heads, x.dim(-1)? / self.heads];
        let split = |to: &Linear| x.apply(to)?.unflatten(-1, heads.clone())?.transpose(1, 2);
        let (q, k, v) = (split(&self.query)?, split(&self.key)?, split(&self.value)?);
        let options = AttentionOptions::new().attn_mask(mask);
        let y = q.scaled_dot_product_attention(&k, &v, options.dropout(&self.dropout))?;
        let joined = y.transpose(1, 2)?.flatten(2, 3)?;
        let x = self.attention_output.call(&(joined, x.clone()))?;
        self.output.call(&(x.apply(&self.intermediate)?.gelu()?, x))
    }
}

/// From `(input_ids, attention_mask, token_type_ids)`, each `[batch, time]` of `i64`, to the last hidden
/// state `[batch, time, hidden_size]`.
#[derive(Cell)]
pub struct Bert {
    #[cell(rename = "embeddings.word_embeddings")]
    words: Embedding,
    #[cell(rename = "embeddings.position_embeddings")]
    positions: Embedding,
    #[cell(rename = "embeddings.token_type_embeddings")]
    types: Embedding,
    #[cell(rename = "embeddings.LayerNorm")]
    norm: LayerNorm,
    dropout: Dropout,
    #[cell(rename = "encoder.layer")]
    layers: Vec<Layer>,
}

impl Bert {
    pub fn new(config: &Config) -> Self {
        let (width, depth) = (config.hidden_size, config.num_hidden_layers);
        Self {
            words: Embedding::new(config.vocab_size, width).padding_idx(config.pad_token_id),
            positions: Embedding::new(config.max_position_embeddings, width),
            types: Embedding::new(config.type_vocab_size, width),
            norm: LayerNorm::new(width).eps(config.layer_norm_eps),
            dropout: Dropout::new(config.hidden_dropout_prob),
            layers: (0..depth).map(|_| layer(config)).collect(),
        }
    }

    /// Passes over what some published files have besides the encoder.
    pub fn load_options() -> LoadOptions {
        let options = LoadOptions::new().ignore("pooler");
        options.ignore("embeddings.position_ids").allow_unmatched(true)
    }

    /// One unit vector for each text: the direction of its tokens' mean state.
    pub fn embed(&self, ids: &Tensor, mask: &Tensor) -> Result<Tensor> {
        let states = self.call(&(ids.clone(), mask.clone(), ids.zeros_like()?))?;
        (states * mask.unsqueeze(-1)?)?.sum(1)?.normalize(-1)
    }
}

impl Forward<(Tensor, Tensor, Tensor)> for Bert {
    fn forward(&self, (ids, mask, types): &(Tensor, Tensor, Tensor)) -> Result<Tensor> {
        let positions = Tensor::arange(ids.dim(1)?)?.to_device(ids.device())?.apply(&self.positions)?;
        let x = ((ids.apply(&self.words)? + types.apply(&self.types)?)? + positions)?;
        let x = x.apply(&self.norm)?.apply(&self.dropout)?;
        let mask = mask.ne(0)?.unsqueeze(1)?.unsqueeze(1)?;
        let step = |x, layer: &Layer| layer.call(&(x, mask.clone()));
        self.layers.iter().try_fold(x, step)
    }
}
