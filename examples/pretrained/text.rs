//! Turns texts into tokens.

use layers_core::prelude::*;
use tokenizers::{PaddingStrategy, Tokenizer};

pub const TOKENIZER: &str = "tokenizer.json";

/// The model's tokenizer. If it pads, then only to the longest text of a batch.
pub fn tokenizer(model: &str) -> Result<Tokenizer> {
    let path = Hub::new(model).file(TOKENIZER)?;
    let mut tokenizer =
        Tokenizer::from_file(&path).map_err(|error| Error::other(error).context(path.display()))?;
    if let Some(padding) = tokenizer.get_padding_mut() {
        padding.strategy = PaddingStrategy::BatchLongest;
    }
    Ok(tokenizer)
}

/// The tokens, and the mask that is 0 where they are padding, both `[texts, time]`.
pub fn encode(tokenizer: &Tokenizer, texts: &[String]) -> Result<(Tensor, Tensor)> {
    let encodings = tokenizer.encode_batch(texts.to_vec(), true).map_err(Error::other)?;
    let time = encodings.iter().map(tokenizers::Encoding::len).max().unwrap_or(0);
    let padded = |row: &[u32]| {
        row.iter().map(|&it| i64::from(it)).chain(std::iter::repeat(0)).take(time).collect::<Vec<_>>()
    };
    let ids = encodings.iter().flat_map(|it| padded(it.get_ids())).collect();
    let mask = encodings.iter().flat_map(|it| padded(it.get_attention_mask())).collect();
    Ok((Tensor::from_vec(ids, [texts.len(), time])?, Tensor::from_vec(mask, [texts.len(), time])?))
}
