//! The tokens that a generation has put into a cache.
//!
//! They only ever turn a mistake into an error, and so are no input or output of a plan or an exported graph.

use std::sync::Arc;

use crate::tensor::Outline;
use crate::{Tensor, Tensors};

/// Sequences of which the cache holds the first places, and the length to which they are padded on the left.
#[derive(Clone, Debug, Default)]
pub(super) struct Tokens(pub(super) Option<(Arc<[Vec<u32>]>, usize)>);

impl Tokens {
    pub(super) fn reordered(&self, indices: &Tensor) -> Self {
        Self(self.0.as_ref().filter(|_| !indices.is_symbolic()).and_then(|(sequences, length)| {
            let chosen = |index: i64| sequences.get(usize::try_from(index).ok()?).cloned();
            Some((indices.to_vec().ok()?.into_iter().map(chosen).collect::<Option<_>>()?, *length))
        }))
    }
}

impl Tensors for Tokens {
    /// What replaces the keys may hold other samples.
    fn map_tensors(&self, _: &mut dyn FnMut(&Tensor) -> Tensor) -> Self {
        Self(None)
    }

    fn __outline(&self, _: &mut Outline) {}
}
