//! Transformer layers and their stacks.

mod layer;
mod stack;
mod whole;

pub use layer::{TransformerDecoderLayer, TransformerEncoderLayer};
pub use stack::{TransformerDecoder, TransformerEncoder};
pub use whole::Transformer;
