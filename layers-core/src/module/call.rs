//! What `call` adds to `forward`: symbolic mode, observers, and the path in errors.

use super::callee::{Callee, Paths};
use super::describe::{describe_briefly, heading};
use super::field::{Field, View};
use super::observe::Watch;
use super::path::join;
use super::preprocessing::{held_by, require_meant_inputs};
use super::reach;
use super::walk::each;
use crate::error::{Error, Place, Result, ensure};
use crate::tensor::{self, Scope, Tensor, Tensors, refill};

pub(super) fn call<In: Tensors, Out: Tensors>(
    cell: &dyn Field,
    input: &In,
    forward: &dyn Fn(&In) -> Result<Out>,
) -> Result<Out> {
    let inputs = tensor::list(input);
    let is_real = !inputs.is_empty() && !inputs.iter().any(Tensor::is_symbolic) && !Scope::is_symbolic();
    let forward = |input: &In| {
        let output = forward(input)?;
        ensure!(
            !(is_real && tensor::list(&output).iter().any(Tensor::is_symbolic)),
            Symbolic,
            "its input is real but its output is symbolic; if it keeps a tensor between calls, store it inside `if_real`"
        );
        Ok(output)
    };
    let mut output = None;
    enter(cell, &inputs, &mut |watch| {
        require_meant_inputs(&|| held_by(cell).into_iter().map(|it| it.1).collect(), &inputs)?;
        output = Some(match watch {
            None => forward(input)?,
            Some(watch) => {
                let result = forward(&refill(input, &watch.before(inputs.clone())?))?;
                refill(&result, &watch.after(tensor::list(&result))?)
            }
        });
        Ok(())
    })?;
    Ok(output.expect("a call that succeeds has an output"))
}

fn enter(
    cell: &dyn Field,
    inputs: &[Tensor],
    run: &mut dyn FnMut(Option<&Watch<'_>>) -> Result<()>,
) -> Result<()> {
    let callee = Callee::next(cell);
    let (result, failed) = callee.during(|| {
        let mut run =
            || tensor::in_cell(|| reach::during(&|| ids_in(cell), &mut || Watch::during(callee, run)));
        if inputs.iter().any(Tensor::is_symbolic) { Scope::symbolic(run) } else { run() }
    });
    result.map_err(|error| locate(error, cell, inputs, failed))
}

/// Runs a trainer's loss as if it were a call of `model`: any other trainable weight in it would never be trained.
pub(crate) fn in_loss_of<T>(model: &dyn Field, loss: impl FnOnce() -> Result<T>) -> Result<T> {
    reach::in_loss(&|| ids_in(model), loss)
}

/// Of the parameters and modes.
fn ids_in(model: &dyn Field) -> Vec<u64> {
    let mut ids = Vec::new();
    each(model, &mut |view| match view {
        View::Param(param) => ids.push(param.slot().id()),
        View::Mode(mode) => ids.push(mode.id()),
        _ => {}
    });
    ids
}

/// Names `cell` in a new error, or puts the path from `cell` to the part that failed before an old one's.
fn locate(mut error: Error, cell: &dyn Field, inputs: &[Tensor], failed: Option<Callee>) -> Error {
    match error.place_mut() {
        Some(place) => {
            // A temporary copy, such as a slice, is no part of the model, and paths inside it mean nothing.
            let inner = failed
                .and_then(|failed| Paths::of(cell).find(failed, "").map(|(it, _)| join(it, &place.path)));
            place.path = inner.unwrap_or_default();
        }
        place => {
            *place = Some(Place {
                path: String::new(),
                name: heading(cell).map(|it| it.name).unwrap_or_default(),
                cell: describe_briefly(cell),
                inputs: tensor::describe(inputs),
            })
        }
    }
    error
}
