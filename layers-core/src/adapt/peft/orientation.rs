//! Which way round PEFT has the factors of a matrix in a cell of the user's.
//!
//! PEFT's `A` always takes the inputs, while ours is on the side of the weight's columns. So the factors of a weight of
//! `[in, out]`, as GPT-2's `Conv1D` has, are each other's transposes there.

use std::collections::HashMap;

use indexmap::IndexMap;

use crate::adapt::Named;
use crate::error::{Result, bail};
use crate::module::path::{join, split_last};
use crate::tensor::Tensor;

/// By the type of a cell, whether its `weight` has its inputs first. The bias of one that is not square tells that of all.
pub(super) struct Orientations(HashMap<&'static str, Option<bool>>);

impl Orientations {
    pub(super) fn of(all: &[Named]) -> Self {
        let shapes: HashMap<_, _> = all.iter().map(|it| (&it.path, it.param.shape())).collect();
        let mut known = HashMap::new();
        for it in all.iter().filter(|it| is_own_matrix(it)) {
            let (shape, bias) = (it.param.shape(), shapes.get(&join(split_last(&it.path).0, "bias")));
            let Some(bias) = bias.filter(|_| shape[0] != shape[1]) else { continue };
            let Some(axis) = shape.iter().position(|size| *size == bias.numel()) else { continue };
            let told = known.entry(it.cell).or_insert(Some(axis == 1));
            *told = told.filter(|told| *told == (axis == 1));
        }
        Self(known)
    }

    /// `None` if nothing tells, not even the name by which PEFT knows such a cell.
    pub(super) fn has_inputs_first(&self, it: &Named) -> Option<bool> {
        if !is_own_matrix(it) {
            return Some(false);
        }
        let is_named_so = it.cell.eq_ignore_ascii_case("Conv1D") && !is_transposed(it);
        self.0.get(it.cell).copied().unwrap_or(is_named_so.then_some(true))
    }

    /// For a file from PEFT, with the factor `down` for this weight.
    pub(super) fn is_turned_in_peft(&self, it: &Named, down: &Tensor, fan_in_fan_out: bool) -> Result<bool> {
        let shape = it.param.shape();
        match self.has_inputs_first(it) {
            Some(known) => Ok(known),
            None if shape[0] != shape[1] => Ok(down.dim(-1)? == shape[0]),
            None if fan_in_fan_out == is_transposed(it) => Ok(false),
            None => bail!(
                Checkpoint,
                "`{}` is square, and nothing tells whether its `{}` has it as [in, out] or [out, in]; make that a \
                 `Linear`, and load a base of [in, out] with `transpose`",
                it.path,
                it.cell
            ),
        }
    }
}

fn is_transposed(it: &Named) -> bool {
    it.param.slot().history().is_published_transposed
}

fn is_own_matrix(it: &Named) -> bool {
    !it.is_built_in
        && it.cell != "Embedding"
        && split_last(&it.path).1 == "weight"
        && it.param.shape().ndims() == 2
}

/// Turns the factors under these `keys` from one way round to the other.
pub(super) fn turn(tensors: &mut IndexMap<String, Tensor>, [down, up]: &[String; 2]) -> Result<()> {
    if let [Some(down), Some(up)] = tensors.get_disjoint_mut([down, up])
        && [&down, &up].iter().all(|it| it.ndims() == 2)
    {
        (*down, *up) = (up.t()?, down.t()?);
    }
    Ok(())
}
