//! The tokens that a generation has put into a cache.
//!
//! They only ever turn a mistake into an error, and so are no input or output of a plan or an exported graph.

use std::sync::Arc;

use crate::tensor::Outline;
use crate::{Tensor, Tensors};

/// Sequences that are padded on the left to one length, of which the cache holds the first places.
#[derive(Clone, Debug, Default)]
pub(super) struct Tokens(pub(super) Option<Arc<[Vec<u32>]>>);

impl Tensors for Tokens {
    /// What replaces the keys may hold other samples.
    fn map_tensors(&self, _: &mut dyn FnMut(&Tensor) -> Tensor) -> Self {
        Self(None)
    }

    fn __outline(&self, _: &mut Outline) {}
}
