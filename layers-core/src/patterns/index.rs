//! Python's indexing of several axes at once.

use super::arguments::AsTensor;
use crate::error::{Error, Result, ensure, err};
use crate::shape::{Condition, Dim};
use crate::tensor::{Tensor, require};

/// One entry between the brackets of `index!`.
pub enum Index {
    /// One position, which removes the axis.
    At(Dim),
    /// `start:end:step`.
    Range(Option<Dim>, Option<Dim>, Option<Dim>),
    /// `None`, which adds an axis of size 1.
    New,
    /// `...`, which comes at most once.
    Ellipsis,
}

/// `index!`.
#[located]
pub fn index(tensor: &dyn AsTensor, indices: &[Index]) -> Result<Tensor> {
    let mut part = tensor.to_tensor()?;
    let shape = part.shape();
    let count = indices.iter().filter(|it| matches!(it, Index::At(_) | Index::Range(..))).count();
    ensure!(count <= shape.ndims(), Shape, "index!" => "got too many indices for {shape}: {count}");
    // The next axis of the tensor, and where that is in `part`.
    let (mut axis, mut at) = (0, 0);
    for index in indices {
        let here = |error: Error| error.context(format_args!("index! on axis {axis} of {shape}"));
        let (taken, given) = match *index {
            Index::At(position) => {
                part = select(&part, at, position).map_err(here)?;
                (1, 0)
            }
            Index::Range(None, None, None) => (1, 1),
            Index::Range(start, end, step) => {
                part = slice(&part, at, [start, end], step).map_err(here)?;
                (1, 1)
            }
            Index::New => {
                part = part.unsqueeze(at.cast_signed())?;
                (0, 1)
            }
            Index::Ellipsis => (shape.ndims() - count, shape.ndims() - count),
        };
        (axis, at) = (axis + taken, at + given);
    }
    Ok(part)
}

fn select(x: &Tensor, axis: usize, position: Dim) -> Result<Tensor> {
    let size = x.dim(axis.cast_signed())?;
    let start = if is_from_end(position)? { size + position } else { position };
    let outside = || err!(Shape, "the index {position} is out of range");
    require(Condition::at_least(start, 0), outside)?;
    require(Condition::at_least(size - 1, start), outside)?;
    x.sliced(axis, start, 1.into(), 1)?.squeeze(axis.cast_signed())
}

fn slice(x: &Tensor, axis: usize, [start, end]: [Option<Dim>; 2], step: Option<Dim>) -> Result<Tensor> {
    let step = step.unwrap_or(1.into());
    ensure!(
        step.constant().is_none_or(|it| it > 0),
        Value,
        "a step is at least 1, but got {step}; to reverse, use `flip`"
    );
    let bounds = |size: Dim| {
        let clamped = |bound: Dim| -> Result<Dim> {
            Ok(if is_from_end(bound)? { (size + bound).max(0) } else { size.min(bound) })
        };
        Ok((start.map_or(Ok(0.into()), clamped)?, end.map_or(Ok(size), clamped)?))
    };
    x.sliced_between(axis, &bounds, step.size().map_err(|error| error.context("the step"))?)
}

/// Whether `position` is negative. Where only data can tell, `-n` is assumed to be, and any other formula not to be.
fn is_from_end(position: Dim) -> Result<bool> {
    if let Some(known) = position.constant() {
        return Ok(known < 0);
    }
    let is_negative = (0 - position).is_never_negative();
    let assumed =
        if is_negative { Condition::at_least(0 - position, 1) } else { Condition::at_least(position, 0) };
    require(assumed, || err!(Shape, "{position} is no position"))?;
    Ok(is_negative)
}
