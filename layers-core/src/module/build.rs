//! Settling all the lazy sizes of a model.

use super::describe::describe_briefly;
use super::field::{Field, View};
use super::lazy::{LazySize, not_built, settling};
use super::walk::{own_sizes, sizes, slot_in, walk};
use crate::error::{Result, err};
use crate::tensor::{Scope, Tensor, Tensors, fresh_id};

/// Runs `call` on symbolic tensors like those of `input`. If it fails, no size has changed.
pub(super) fn build<In: Tensors>(
    model: &dyn Field,
    input: &In,
    call: &dyn Fn(&In) -> Result<()>,
) -> Result<()> {
    let input =
        input.map_tensors(&mut |it| Tensor::from_symbol(fresh_id(), it.shape(), it.dtype(), it.device()));
    all_or_none(|| Scope::symbolic(|| call(&input)).and_then(|()| require_reached(model)))
}

/// Runs a real first call of `model`. It fills weights, so a failure cannot take their sizes back.
pub(crate) fn building<T>(model: &dyn Field, call: impl FnOnce() -> Result<T>) -> Result<T> {
    let output = settling(call).0?;
    require_reached(model).map(|()| output)
}

/// Every size in `model`, for [`with_sizes`].
pub(crate) fn sizes_of(model: &dyn Field) -> Vec<usize> {
    sizes(model).into_iter().map(LazySize::or_zero).collect()
}

/// Gives `model` the sizes that one like it had, and keeps them if `check` then succeeds.
pub(crate) fn with_sizes(
    model: &dyn Field,
    saved: &[usize],
    check: impl FnOnce() -> Result<()>,
) -> Result<()> {
    all_or_none(|| {
        sizes(model).into_iter().zip(saved).for_each(|(size, &saved)| size.settle(saved));
        require_built(model).and_then(|()| check())
    })
}

fn all_or_none(run: impl FnOnce() -> Result<()>) -> Result<()> {
    let (result, settled) = settling(run);
    result.inspect_err(|_| settled.iter().for_each(LazySize::forget))
}

pub(crate) fn require_built(model: &dyn Field) -> Result<()> {
    first_unbuilt(model).map_or(Ok(()), |part| Err(not_built().context(part)))
}

fn require_reached(model: &dyn Field) -> Result<()> {
    first_unbuilt(model).map_or(Ok(()), |part| {
        Err(err!(
            Value,
            "{part} has a lazy size that stays unknown, since this call does not reach it, or its `forward` calls \
             no `infer`; give it its size, or `build` that part first"
        ))
    })
}

/// The path and the text of the first part with an unknown size.
fn first_unbuilt(model: &dyn Field) -> Option<String> {
    let mut found = None;
    walk(model, &mut |path, field, view| {
        let is_unbuilt = match view {
            _ if found.is_some() => false,
            View::Cell(cell) => own_sizes(cell).iter().any(|size| size.get().is_none()),
            _ => slot_in(view).is_some_and(|slot| !slot.is_built()),
        };
        if is_unbuilt {
            let place = if path.is_empty() { String::new() } else { format!("{path}: ") };
            found = Some(place + &describe_briefly(field));
        }
    });
    found
}
