//! Attention: the operation, its key-value cache, the multi-head layer and rotary positions.

mod cache;
mod masked;
mod masking;
mod multihead;
mod operation;
mod rotary;
mod scaling;
mod tokens;

pub use cache::KvCache;
pub use masked::Masked;
pub use multihead::MultiheadAttention;
pub use operation::AttentionOptions;
pub use rotary::RotaryEmbedding;
pub use scaling::RotaryScaling;
