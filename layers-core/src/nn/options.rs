//! Handling a layer's options and optional parameters.

use serde::Serialize;

use crate::error::{ensure, err};
use crate::module::field::Shown;
use crate::module::text::to_text;
use crate::{Init, LazySize, Param, Result, Shape, Tensor};

/// The values of a parameter that a layer may lack.
pub(crate) fn tensor_of(param: &Option<Param>) -> Result<Option<Tensor>> {
    param.as_ref().map(Param::tensor).transpose()
}

/// The parameter that a setter leaves: none unless it is `wanted`, and `old` if that has the shape.
pub(crate) fn kept_or_new<const N: usize, S: Into<Shape>>(
    old: Option<Param>,
    wanted: bool,
    sizes: [&LazySize; N],
    make: impl Fn([usize; N]) -> (S, Init) + Send + Sync + 'static,
) -> Option<Param> {
    let shape = make(sizes.map(LazySize::or_zero)).0.into();
    wanted.then(|| old.filter(|old| old.shape() == shape).unwrap_or_else(|| Param::lazy(sizes, make)))
}

/// The same, for one whose axes are `sizes`, which no setter changes.
pub(crate) fn kept_or_of(old: Option<Param>, wanted: bool, sizes: &[LazySize], init: Init) -> Option<Param> {
    wanted.then(|| old.unwrap_or_else(|| Param::of_sizes(sizes, init)))
}

/// An option in a layer's text, unless it is at its default.
pub(crate) fn unless<T: Serialize>(default: T, value: T) -> Option<Shown<'static>> {
    Some(to_text(&value)).filter(|text| *text != to_text(&default)).map(Shown::Text)
}

/// Puts `new` in the place of a layer's parameter `name`.
pub(crate) fn replace(name: &str, old: Option<&mut Param>, new: Param) -> Result<()> {
    let old =
        old.ok_or_else(|| err!(Value, "this layer was built without a `{name}`, so it cannot be given one"))?;
    ensure!(
        old.slot().is_built() && new.slot().is_built(),
        Value,
        "a `{name}` cannot be replaced while it or the new one awaits a lazy size; `build` first, or give the layer its sizes"
    );
    ensure!(
        old.shape() == new.shape(),
        Shape,
        "this layer's `{name}` is {}, but the new one is {}",
        old.shape(),
        new.shape()
    );
    *old = new;
    Ok(())
}
