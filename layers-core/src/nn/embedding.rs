//! The lookup table.

use crate::error::{bail, err};
use crate::{Cell, Forward, Init, Param, Result, Tensor};

/// A learned vector for each index: the rows of `weight`, which is `[num_embeddings, embedding_dim]` and
/// starts standard normal.
#[derive(Cell)]
pub struct Embedding {
    num_embeddings: usize,
    embedding_dim: usize,
    padding_idx: Option<isize>,
    weight: Param,
}

impl Embedding {
    /// A table for the indices `0..num_embeddings`.
    pub fn new(num_embeddings: usize, embedding_dim: usize) -> Self {
        let weight = Param::new([num_embeddings, embedding_dim], Init::normal(0.0, 1.0));
        Self { num_embeddings, embedding_dim, padding_idx: None, weight }
    }

    /// The index whose row starts at zero and gets no gradient from this layer. A negative one counts from
    /// the end. A table that already has values keeps them, as with PyTorch's `from_pretrained`.
    #[must_use]
    pub fn padding_idx(self, padding_idx: isize) -> Self {
        let init = |index: Option<isize>| {
            let row = index.and_then(|index| row(index, self.num_embeddings));
            row.map_or(Init::normal(0.0, 1.0), Init::normal_with_zero_row)
        };
        self.weight.slot().replace_init(init(self.padding_idx), init(Some(padding_idx)));
        Self { padding_idx: Some(padding_idx), ..self }
    }

    getters! {
        /// The number of rows.
        num_embeddings: usize;
        /// The size of a row.
        embedding_dim: usize;
    }

    weight_accessors!(weight);
}

/// Where `index` is among `count` rows.
pub(super) fn row(index: isize, count: usize) -> Option<usize> {
    let first = if index < 0 { count } else { 0 };
    first.checked_add_signed(index).filter(|&row| row < count)
}

#[located]
impl Forward for Embedding {
    /// # Shapes
    /// `[..]` of `i64` to `[.., embedding_dim]`.
    ///
    /// ```
    /// # use layers_core::prelude::*;
    /// let tokens = Tensor::from_vec(vec![3_i64, 0], [1, 2])?;
    /// let vectors = Embedding::new(10, 2).padding_idx(0).call(&tokens)?;
    /// assert_eq!(vectors.to_vec::<f32>()?[2..], [0.0, 0.0]);
    /// # Ok::<(), Error>(())
    /// ```
    fn forward(&self, indices: &Tensor) -> Result<Tensor> {
        indices.embedding(&self.weight.tensor()?, self.padding_idx)
    }
}

#[located]
impl Tensor {
    /// The row of `weight` for each of these `i64` indices. The row `padding_idx` gets no gradient.
    ///
    /// # Shapes
    /// `[..]` and `[rows, width]` to `[.., width]`.
    pub fn embedding(&self, weight: &Self, padding_idx: Option<isize>) -> Result<Self> {
        const NAME: &str = "embedding";
        self.expect_indices(NAME, "indices")?;
        let [rows, _] = weight.shape()[..] else {
            bail!(Shape, NAME => "expects a weight of [rows, width], but it is {}", weight.shape());
        };
        let outside = || err!(Value, NAME => "needs a padding_idx within its {rows} rows");
        let padding = padding_idx.map(|index| row(index, rows.size()?).ok_or_else(outside)).transpose()?;
        let vectors = weight.index_select(0, self)?.embedded_from(self);
        match padding {
            Some(row) if vectors.has_gradient() => {
                self.eq(row)?.unsqueeze(-1)?.where_cond(vectors.detach(), &vectors)
            }
            _ => Ok(vectors),
        }
    }
}

signature! {
    [] Embedding, Self::new(num_embeddings: usize, embedding_dim: usize);
    padding_idx, get_padding_idx: Option<isize>, |it, index: Option<isize>| index.into_iter().fold(it, Self::padding_idx);
}
