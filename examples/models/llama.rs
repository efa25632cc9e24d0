//! Llama, and so SmolLM, Mistral and Qwen2, under the parameter names of `transformers`.

use layers_core::prelude::*;

pub struct Config {
    pub vocab_size: usize,
    pub width: usize,
    pub hidden_width: usize,
    pub layers: usize,
    pub heads: usize,
    pub key_heads: usize,
    pub head_width: usize,
    pub eps: f64,
    pub rotary: RotaryEmbedding,
    pub window: Option<usize>,
    /// Whether the queries, keys and values have one.
    pub bias: bool,
    pub is_tied: bool,
}

#[derive(Cell)]
struct Attention {
    head_width: usize,
    q_proj: Linear,
    k_proj: Linear,
    v_proj: Linear,
    o_proj: Linear,
    rotary: RotaryEmbedding,
}

impl Attention {
    fn attend(&self, x: &Tensor, batch: &TokenBatch, cache: &mut KvCache) -> Result<Tensor> {
        let heads = |layer: &Linear| rearrange!(x.apply(layer)?, "n t (h d) -> n h t d", d = self.head_width);
        let turned = |layer| self.rotary.call(&(heads(layer)?, batch.positions.clone()));
        let options = AttentionOptions::new().is_causal(true).enable_gqa(true).attn_mask(batch.mask.as_ref());
        let y;
        (y, *cache) =
            cache.attend(&turned(&self.q_proj)?, &turned(&self.k_proj)?, &heads(&self.v_proj)?, options)?;
        rearrange!(y, "n h t d -> n t (h d)")?.apply(&self.o_proj)
    }
}

#[derive(Cell)]
struct Mlp {
    gate_proj: Linear,
    up_proj: Linear,
    down_proj: Linear,
}

impl Forward for Mlp {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        (x.apply(&self.gate_proj)?.silu()? * x.apply(&self.up_proj)?)?.apply(&self.down_proj)
    }
}

#[derive(Cell)]
struct Block {
    input_layernorm: RmsNorm,
    self_attn: Attention,
    post_attention_layernorm: RmsNorm,
    mlp: Mlp,
}

fn block(config @ &Config { width, hidden_width, head_width, .. }: &Config) -> Block {
    let linear = |inputs, outputs| Linear::new(inputs, outputs).bias(false);
    let project = |heads: usize| linear(width, heads * head_width).bias(config.bias);
    Block {
        input_layernorm: RmsNorm::new(width).eps(config.eps),
        self_attn: Attention {
            head_width,
            q_proj: project(config.heads),
            k_proj: project(config.key_heads),
            v_proj: project(config.key_heads),
            o_proj: linear(config.heads * head_width, width),
            rotary: config.rotary.clone(),
        },
        post_attention_layernorm: RmsNorm::new(width).eps(config.eps),
        mlp: Mlp {
            gate_proj: linear(width, hidden_width),
            up_proj: linear(width, hidden_width),
            down_proj: linear(hidden_width, width),
        },
    }
}

#[derive(Cell)]
pub struct Llama {
    window: Option<usize>,
    #[cell(rename = "model.embed_tokens")]
    embed_tokens: Embedding,
    #[cell(rename = "model.layers")]
    layers: Vec<Block>,
    #[cell(rename = "model.norm")]
    norm: RmsNorm,
    lm_head: Linear,
}

impl Llama {
    pub fn new(config: &Config) -> Result<Self> {
        let embed_tokens = Embedding::new(config.vocab_size, config.width);
        let mut lm_head = Linear::new(config.width, config.vocab_size).bias(false);
        if config.is_tied {
            lm_head.set_weight(embed_tokens.weight().share())?;
        }
        let (layers, norm) =
            ((0..config.layers).map(|_| block(config)).collect(), RmsNorm::new(config.width).eps(config.eps));
        Ok(Self { window: config.window, embed_tokens, layers, norm, lm_head })
    }

    /// An empty one for each layer.
    pub fn caches(&self, dtype: DType) -> Vec<KvCache> {
        vec![
            self.window.into_iter().fold(KvCache::new().dtype(dtype), KvCache::sliding_window);
            self.layers.len()
        ]
    }

    /// `[batch, vocab_size]`, of what follows `batch`, which `caches` then hold too.
    pub fn next_logits(&self, batch: &TokenBatch, caches: &mut [KvCache]) -> Result<Tensor> {
        self.features(batch, caches)?.select(1, -1)?.apply(&self.lm_head)
    }

    fn features(&self, batch: &TokenBatch, caches: &mut [KvCache]) -> Result<Tensor> {
        if caches.len() != self.layers.len() {
            return Err(Error::other("expected one cache for each layer, as `Llama::caches` gives"));
        }
        let mut x = batch.ids.apply(&self.embed_tokens)?;
        for (block, cache) in self.layers.iter().zip(caches) {
            x = (&x + block.self_attn.attend(&x.apply(&block.input_layernorm)?, batch, cache)?)?;
            x = (&x + x.apply(&block.post_attention_layernorm)?.apply(&block.mlp)?)?;
        }
        x.apply(&self.norm)
    }
}

/// From tokens `[batch, time]` to the logits `[batch, time, vocab_size]` of each one's successor.
impl Forward for Llama {
    fn forward(&self, ids: &Tensor) -> Result<Tensor> {
        self.features(&TokenBatch::new(ids)?, &mut self.caches(self.lm_head.weight().dtype()))?
            .apply(&self.lm_head)
    }
}
