//! Handling a layer's optional parameters.

use crate::error::{ensure, err};
use crate::{Init, Param, Result, Shape, Tensor};

/// The values of a parameter that a layer may lack.
pub(crate) fn tensor_of(param: &Option<Param>) -> Result<Option<Tensor>> {
    param.as_ref().map(Param::tensor).transpose()
}

/// The parameter that a setter leaves: none unless it is `wanted`, and `old` if that has the shape.
pub(super) fn kept_or_new(
    old: Option<Param>,
    wanted: bool,
    shape: impl Into<Shape>,
    init: Init,
) -> Option<Param> {
    let shape = shape.into();
    wanted.then(|| old.filter(|old| old.shape() == shape).unwrap_or_else(|| Param::new(shape, init)))
}

/// Puts `new` in the place of a layer's parameter `name`.
pub(crate) fn replace(name: &str, old: Option<&mut Param>, new: Param) -> Result<()> {
    let old =
        old.ok_or_else(|| err!(Value, "this layer was built without a `{name}`, so it cannot be given one"))?;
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
