//! GPT-2, under the parameter names of `transformers`.

use layers_core::prelude::*;

/// The entries of `config.json` that set the sizes.
#[derive(serde::Deserialize)]
pub struct Config {
    vocab_size: usize,
    pub n_positions: usize,
    n_embd: usize,
    n_layer: usize,
    n_head: usize,
    layer_norm_epsilon: f64,
    embd_pdrop: f64,
    attn_pdrop: f64,
    resid_pdrop: f64,
}

#[derive(Cell)]
struct Attention {
    heads: usize,
    c_attn: Linear,
    attn_dropout: Dropout,
    c_proj: Linear,
    resid_dropout: Dropout,
}

#[forward]
impl Attention {
    fn forward(&self, x: &Tensor, cache: &KvCache) -> Result<(Tensor, KvCache)> {
        let qkv = rearrange!(x.apply(&self.c_attn)?, "n t (h d) -> n h t d", h = 3 * self.heads)?;
        let [q, k, v] = qkv.chunk_array(1)?;
        let options = AttentionOptions::new().is_causal(true).dropout(&self.attn_dropout);
        let (y, cache) = cache.attend(&q, &k, &v, options)?;
        let y = rearrange!(y, "n h t d -> n t (h d)")?;
        Ok((y.apply(&self.c_proj)?.apply(&self.resid_dropout)?, cache))
    }
}

#[derive(Cell)]
struct Block {
    ln_1: LayerNorm,
    attn: Attention,
    ln_2: LayerNorm,
    mlp: Sequential,
}

fn block(config: &Config) -> Block {
    let width = config.n_embd;
    Block {
        ln_1: LayerNorm::new(width).eps(config.layer_norm_epsilon),
        attn: Attention {
            heads: config.n_head,
            c_attn: Linear::new(width, 3 * width),
            attn_dropout: Dropout::new(config.attn_pdrop),
            c_proj: Linear::new(width, width),
            resid_dropout: Dropout::new(config.resid_pdrop),
        },
        ln_2: LayerNorm::new(width).eps(config.layer_norm_epsilon),
        mlp: sequential![
            c_fc: Linear::new(width, 4 * width),
            act: Gelu.approximate("tanh"),
            c_proj: Linear::new(4 * width, width),
            dropout: Dropout::new(config.resid_pdrop),
        ],
    }
}

#[forward]
impl Block {
    fn forward(&self, x: &Tensor, cache: &KvCache) -> Result<(Tensor, KvCache)> {
        let (y, cache) = self.attn.run(&x.apply(&self.ln_1)?, cache)?;
        let x = (x + y)?;
        Ok(((&x + x.apply(&self.ln_2)?.apply(&self.mlp)?)?, cache))
    }
}

/// From tokens `[batch, time]` to the logits `[batch, time, vocab_size]` of each one's successor.
///
/// To go on from earlier tokens, pass and take back a cache for each block. At first there are none.
#[derive(Cell)]
pub struct Gpt2 {
    wte: Embedding,
    wpe: Embedding,
    drop: Dropout,
    h: Vec<Block>,
    ln_f: LayerNorm,
}

impl Gpt2 {
    pub fn new(config: &Config) -> Self {
        Self {
            wte: Embedding::new(config.vocab_size, config.n_embd),
            wpe: Embedding::new(config.n_positions, config.n_embd),
            drop: Dropout::new(config.embd_pdrop),
            h: (0..config.n_layer).map(|_| block(config)).collect(),
            ln_f: LayerNorm::new(config.n_embd).eps(config.layer_norm_epsilon),
        }
    }

    /// Published files keep their matrices as `[in, out]`, and some have masks among the weights.
    pub fn load_options() -> LoadOptions {
        LoadOptions::new()
            .strip_prefix("transformer")
            .ignore("h.*.attn.bias")
            .ignore("h.*.attn.masked_bias")
            .transpose("h.*.*.c_*.weight")
            .allow_unmatched(true)
    }

    /// The mean cross-entropy of each token after the first.
    pub fn loss(&self, tokens: &Tensor) -> Result<Tensor> {
        let logits = index!(tokens[:, :-1])?.apply(self)?;
        cross_entropy(&logits.flatten(0, 1)?, &index!(tokens[:, 1:])?.flatten(0, 1)?)
    }

    /// The tokens that follow one prompt.
    pub fn generate(&self, generation: Generation) -> impl Iterator<Item = Result<u32>> {
        let tokens = generation.run_cached(Vec::new(), |batch, caches| {
            let logits;
            (logits, *caches) =
                self.call(&(batch.ids.to_device(self.wte.weight().device())?, caches.clone()))?;
            Ok(logits)
        });
        tokens.map(|token| Ok(token?.id))
    }
}

impl Forward<(Tensor, Vec<KvCache>), (Tensor, Vec<KvCache>)> for Gpt2 {
    fn forward(&self, (tokens, caches): &(Tensor, Vec<KvCache>)) -> Result<(Tensor, Vec<KvCache>)> {
        let (start, count) = (caches.first().map_or(0.into(), KvCache::position), tokens.dim(1)?);
        let positions = Tensor::arange(start + count)?.narrow(0, start, count)?.to_device(tokens.device())?;
        let mut x = (tokens.apply(&self.wte)? + positions.apply(&self.wpe)?)?.apply(&self.drop)?;
        let mut longer = if caches.is_empty() { vec![KvCache::new(); self.h.len()] } else { caches.clone() };
        if longer.len() != self.h.len() {
            return Err(Error::other("expected no caches, or one for each block"));
        }
        for (block, cache) in self.h.iter().zip(&mut longer) {
            (x, *cache) = block.run(&x, cache)?;
        }
        Ok((x.apply(&self.ln_f)?.linear(&self.wte.weight().tensor()?, None)?, longer))
    }
}

impl Forward for Gpt2 {
    fn forward(&self, tokens: &Tensor) -> Result<Tensor> {
        Ok(self.forward(&(tokens.clone(), Vec::new()))?.0)
    }
}
