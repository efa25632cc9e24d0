//! The vision transformer, with its attention written out as ports from Python have it.

use layers_core::prelude::*;

#[derive(Cell)]
struct Attention {
    heads: usize,
    query: Linear,
    key: Linear,
    value: Linear,
    proj: Linear,
}

impl Forward for Attention {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let [batch, time, width] = x.dims()?;
        let split = |projection: &Linear| {
            x.apply(projection)?
                .reshape([batch, time, self.heads.into(), width / self.heads])?
                .transpose(1, 2)
        };
        let (q, k, v) = (split(&self.query)?, split(&self.key)?, split(&self.value)?);
        let scale = ((width / self.heads).size()? as f64).sqrt();
        let weights = (q.matmul(&k.transpose(-2, -1)?)? / scale)?.softmax(-1)?;
        weights.matmul(&v)?.transpose(1, 2)?.reshape([batch, time, width])?.apply(&self.proj)
    }
}

#[derive(Cell)]
struct Block {
    norm1: LayerNorm,
    attn: Attention,
    norm2: LayerNorm,
    mlp: Sequential,
}

impl Forward for Block {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let x = (x + x.apply(&self.norm1)?.apply(&self.attn)?)?;
        &x + x.apply(&self.norm2)?.apply(&self.mlp)?
    }
}

/// From images `[batch, 3, 224, 224]` to logits `[batch, classes]`.
#[derive(Cell)]
pub struct Vit {
    patch_embed: Conv2d,
    cls_token: Param,
    pos_embed: Param,
    blocks: Vec<Block>,
    norm: LayerNorm,
    head: Linear,
}

impl Vit {
    /// ViT-Small/16.
    pub fn small(classes: usize) -> Self {
        let (width, heads, patch) = (384, 6, 16);
        let (dense, norm) = (|| Linear::new(width, width), || LayerNorm::new(width).eps(1e-6));
        let block = |_| Block {
            norm1: norm(),
            attn: Attention { heads, query: dense(), key: dense(), value: dense(), proj: dense() },
            norm2: norm(),
            mlp: sequential![fc1: Linear::new(width, 4 * width), act: Gelu, fc2: Linear::new(4 * width, width)],
        };
        Self {
            patch_embed: Conv2d::new(3, width, patch).stride(patch),
            cls_token: Param::new([1, 1, width], Init::normal(0.0, 0.02)),
            pos_embed: Param::new([1, 1 + (224 / patch).pow(2), width], Init::normal(0.0, 0.02)),
            blocks: (0..12).map(block).collect(),
            norm: norm(),
            head: Linear::new(width, classes),
        }
    }
}

impl Forward for Vit {
    fn forward(&self, images: &Tensor) -> Result<Tensor> {
        let patches = images.apply(&self.patch_embed)?.flatten(2, 3)?.transpose(1, 2)?;
        let [batch, _, width] = patches.dims()?;
        let token = self.cls_token.tensor()?.expand([batch, 1.into(), width])?;
        let x = (Tensor::cat(&[token, patches], 1)? + self.pos_embed.tensor()?)?;
        x.apply(&self.blocks)?.apply(&self.norm)?.select(1, 0)?.apply(&self.head)
    }
}
