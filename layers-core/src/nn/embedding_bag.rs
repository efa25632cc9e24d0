//! The lookup table that pools what it finds.

use super::Embedding;
use super::embedding::row;
use super::options::unless;
use crate::error::{ensure, err};
use crate::module::field::{Options, Shown};
use crate::tensor::{one_of, require, same_float, unify_all};
use crate::{Cell, Condition, Forward, Param, Result, Tensor};

const NAME: &str = "embedding_bag";

/// The mean, sum or maximum of an [`Embedding`]'s vectors over each *bag* of `i64` indices: `[bags, embedding_dim]`. An
/// empty bag gives zeros.
///
/// | input | bags |
/// |---|---|
/// | `indices` of `[bags, count]` | its rows |
/// | `(indices, offsets)`, both vectors | each starts at its offset |
/// | `(indices, Option<offsets>, per_sample_weights)` | either, with a factor for each index, in the mode `"sum"` |
#[derive(Cell)]
#[cell(attrs(mode), also = Self::other_options)]
pub struct EmbeddingBag {
    mode: String,
    include_last_offset: bool,
    #[cell(flatten)]
    table: Embedding,
}

impl EmbeddingBag {
    /// A table for the indices `0..num_embeddings`, which takes means.
    pub fn new(num_embeddings: usize, embedding_dim: usize) -> Self {
        Self {
            mode: "mean".into(),
            include_last_offset: false,
            table: Embedding::new(num_embeddings, embedding_dim),
        }
    }

    options! {
        /// `"mean"`, as by default, `"sum"` or `"max"`.
        mode: &str => mode.into();
        /// Whether the offsets have one more, which is the end of the last bag.
        include_last_offset: bool;
    }

    /// The index that is left out of every bag. A negative one counts from the end.
    #[must_use]
    pub fn padding_idx(self, padding_idx: isize) -> Self {
        Self { table: self.table.padding_idx(padding_idx), ..self }
    }

    /// The number of rows.
    pub fn num_embeddings(&self) -> usize {
        self.table.num_embeddings()
    }

    /// The size of a row.
    pub fn embedding_dim(&self) -> usize {
        self.table.embedding_dim()
    }

    /// The parameter `weight`.
    pub fn weight(&self) -> &Param {
        self.table.weight()
    }

    /// Replaces `weight` by a parameter of its shape.
    #[located]
    pub fn set_weight(&mut self, weight: Param) -> Result<()> {
        self.table.set_weight(weight)
    }

    fn other_options(&self) -> Options<'_> {
        vec![
            ("num_embeddings", Some(Shown::Text(self.num_embeddings().to_string()))),
            ("embedding_dim", Some(Shown::Text(self.embedding_dim().to_string()))),
            ("include_last_offset", unless(false, self.include_last_offset)),
            ("padding_idx", unless(None, self.get_padding_idx())),
        ]
    }

    fn pooled(&self, indices: &Tensor, offsets: Option<&Tensor>, factors: Option<&Tensor>) -> Result<Tensor> {
        let mode = one_of(NAME, "mode", &self.mode, &[("mean", "mean"), ("sum", "sum"), ("max", "amax")])?;
        let (shape, flat) = (indices.shape(), indices.flatten(0, -1)?);
        ensure!(shape.ndims() == if offsets.is_some() { 1 } else { 2 }, Shape, NAME =>
            "expects indices of [bags, count], or a vector of them with offsets, but they are {shape}");
        let mut vectors = flat.embedding(&self.weight().tensor()?, self.get_padding_idx())?;
        if let Some(factors) = factors {
            ensure!(mode == "sum", Value, NAME => "takes per_sample_weights only with `mode(\"sum\")`");
            same_float(NAME, &[factors, &vectors])?;
            unify_all(
                &factors.shape(),
                &shape,
                || err!(Shape, NAME => "expects a weight for each index of {shape}, but they are {}", factors.shape()),
            )?;
            vectors = (vectors * factors.flatten(0, -1)?.unsqueeze(1))?;
        }
        // What is in no bag goes to a spare one.
        let (mut bags, count) = match offsets {
            Some(offsets) => {
                (bags_from(offsets, &flat)?, offsets.numel() - usize::from(self.include_last_offset))
            }
            None => (flat.new_arange(shape[0])?.repeat_interleave(shape[1], 0)?, shape[0]),
        };
        if let Some(padding) = self.get_padding_idx().and_then(|it| row(it, self.num_embeddings())) {
            bags = bags.masked_fill(&flat.eq(padding)?, count)?;
        }
        let zeros = vectors.new_full([count + 1, vectors.dim(1)?], 0.0)?;
        match mode {
            "sum" => zeros.index_add(0, &bags, &vectors),
            "mean" => {
                let sizes = bags.new_full([count + 1], 0.0)?.scatter_add(0, &bags, 1)?.clamp_min(1)?;
                zeros.index_add(0, &bags, &vectors)? / sizes.unsqueeze(1)
            }
            _ => zeros.scatter_reduce(0, &bags.unsqueeze(1)?.expand(vectors.shape())?, &vectors, mode, false),
        }?
        .narrow(0, 0, count)
    }
}

/// The number of the bag that each of `indices` is in.
fn bags_from(offsets: &Tensor, indices: &Tensor) -> Result<Tensor> {
    let count = indices.numel();
    offsets.expect_indices(NAME, "offsets")?;
    let misfit =
        || err!(Shape, NAME => "expects a vector of at least one offset, but they are {}", offsets.shape());
    require(Condition::at_least(if offsets.ndims() == 1 { offsets.numel() } else { 0.into() }, 1), misfit)?;
    let is_first = offsets.new_arange(offsets.numel())?.eq(0)?;
    let is_wrong = is_first.where_cond(offsets.ne(0), offsets.lt(offsets.shifted(0, 1, 0.0)))?;
    ensure!(is_wrong.is_symbolic() || !is_wrong.any(..)?.item::<bool>()?, Value, NAME =>
        "expects offsets that start at 0 and never fall: where each bag starts, and not its length");
    // A graph finds those out of range.
    let offsets = offsets.masked_fill(&is_wrong, -1)?;
    offsets.expect_range(NAME, "offset", count + 1)?;
    offsets.new_full([count + 1], 0.0)?.scatter_add(0, &offsets, 1)?.cumsum(0)?.narrow(0, 0, count)? - 1
}

#[located]
impl Forward for EmbeddingBag {
    fn forward(&self, indices: &Tensor) -> Result<Tensor> {
        self.pooled(indices, None, None)
    }
}

#[located]
impl Forward<(Tensor, Tensor)> for EmbeddingBag {
    fn forward(&self, (indices, offsets): &(Tensor, Tensor)) -> Result<Tensor> {
        self.pooled(indices, Some(offsets), None)
    }
}

#[located]
impl Forward<(Tensor, Option<Tensor>, Tensor)> for EmbeddingBag {
    fn forward(&self, (indices, offsets, factors): &(Tensor, Option<Tensor>, Tensor)) -> Result<Tensor> {
        self.pooled(indices, offsets.as_ref(), Some(factors))
    }
}

signature! {
    [] EmbeddingBag, Self::new(num_embeddings: usize, embedding_dim: usize);
    mode, get_mode: &str = |it| &it.mode, |it, name: String| it.mode(&name);
    include_last_offset, get_include_last_offset: bool;
    padding_idx, get_padding_idx: Option<isize> = |it| it.table.get_padding_idx(),
        |it, index: Option<isize>| index.into_iter().fold(it, Self::padding_idx);
}
