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
    #[cell(flatten)]
    body: Sequential,
    #[cell(rename = "LayerNorm")]
    norm: LayerNorm,
}

#[forward]
impl Output {
    fn forward(&self, result: &Tensor, input: &Tensor) -> Result<Tensor> {
        (result.apply(&self.body)? + input)?.apply(&self.norm)
    }
}

#[derive(Cell)]
struct Layer {
    heads: usize,
    #[cell(rename = "attention.self")]
    qkv: Parallel,
    dropout: Dropout,
    #[cell(rename = "attention.output")]
    merge: Output,
    intermediate: Sequential,
    output: Output,
}

#[forward]
impl Layer {
    fn forward(&self, x: &Tensor, mask: &Tensor) -> Result<Tensor> {
        let qkv = x.apply(&self.qkv)?;
        let heads = rearrange!(qkv, "n t (h d) -> n h t d", h = 3 * self.heads)?;
        let [q, k, v] = heads.chunk_array(1)?;
        let options = AttentionOptions::new().attn_mask(mask);
        let y = q.scaled_dot_product_attention(&k, &v, options.dropout(&self.dropout))?;
        let x = self.merge.run(&rearrange!(y, "n h t d -> n t (h d)")?, x)?;
        self.output.run(&x.apply(&self.intermediate)?, &x)
    }
}

#[derive(Cell)]
pub struct Bert {
    #[cell(rename = "embeddings.word_embeddings")]
    words: Embedding,
    #[cell(rename = "embeddings.position_embeddings")]
    positions: Embedding,
    #[cell(rename = "embeddings.token_type_embeddings")]
    types: Embedding,
    embeddings: Sequential,
    #[cell(rename = "encoder.layer")]
    layers: Vec<Layer>,
}

#[forward]
impl Bert {
    pub fn new(config: &Config) -> Self {
        let (width, hidden) = (config.hidden_size, config.intermediate_size);
        let dense = |from| Linear::new(from, width);
        let norm = || LayerNorm::new(width).eps(config.layer_norm_eps);
        let dropout = || Dropout::new(config.hidden_dropout_prob);
        let output =
            |from| Output { body: sequential![dense: dense(from), dropout: dropout()], norm: norm() };
        let qkv = || sequential![query: dense(width), key: dense(width), value: dense(width)];
        let layer = |_| Layer {
            heads: config.num_attention_heads,
            qkv: Parallel::concat(-1, qkv()),
            dropout: Dropout::new(config.attention_probs_dropout_prob),
            merge: output(width),
            intermediate: sequential![dense: Linear::new(width, hidden), act: Gelu],
            output: output(hidden),
        };
        Self {
            words: Embedding::new(config.vocab_size, width).padding_idx(config.pad_token_id),
            positions: Embedding::new(config.max_position_embeddings, width),
            types: Embedding::new(config.type_vocab_size, width),
            embeddings: sequential![LayerNorm: norm(), dropout: dropout()],
            layers: (0..config.num_hidden_layers).map(layer).collect(),
        }
    }

    /// From `input_ids`, `attention_mask` and `token_type_ids`, all of `i64`, to the last hidden state.
    #[shapes(ids: [n, t], mask: [n, t], types: [n, t] -> [n, t, _])]
    pub fn forward(&self, ids: &Tensor, mask: &Tensor, types: &Tensor) -> Result<Tensor> {
        let at = Tensor::arange(ids.dim(1)?)?.to_device(ids.device())?;
        let x = ids.apply(&self.words)? + types.apply(&self.types)? + at.apply(&self.positions)?;
        let x = x?.apply(&self.embeddings)?;
        let mask = index!(mask[:, None, None])?.ne(0)?;
        self.layers.iter().try_fold(x, |x, it| it.run(&x, &mask))
    }

    /// Passes over what some published files have besides the encoder.
    pub fn load_options() -> LoadOptions {
        let options = LoadOptions::new().ignore("pooler");
        options.ignore("embeddings.position_ids").allow_unmatched(true)
    }

    /// One unit vector for each text: the direction of its tokens' mean state.
    pub fn embed(&self, ids: &Tensor, mask: &Tensor) -> Result<Tensor> {
        let states = self.run(ids, mask, &ids.zeros_like()?)?;
        (states * mask.unsqueeze(-1)?)?.sum(1)?.normalize(-1)
    }
}
