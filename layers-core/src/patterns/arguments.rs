//! What the macros take as a tensor, and as a size.

use crate::error::Result;
use crate::module::{Buffer, Param};
use crate::shape::Dim;
use crate::tensor::Tensor;

/// A tensor, a weight, or a reference to one.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a tensor",
    label = "expected a `Tensor`, a `Param`, a `Buffer` or a reference to one",
    note = "unwrap a `Result` with `?` first"
)]
pub trait AsTensor {
    /// The values.
    fn to_tensor(&self) -> Result<Tensor>;
}

impl AsTensor for Tensor {
    fn to_tensor(&self) -> Result<Tensor> {
        Ok(self.clone())
    }
}

impl AsTensor for Param {
    fn to_tensor(&self) -> Result<Tensor> {
        self.tensor()
    }
}

impl AsTensor for Buffer {
    fn to_tensor(&self) -> Result<Tensor> {
        self.tensor()
    }
}

#[diagnostic::do_not_recommend]
impl<T: AsTensor> AsTensor for &T {
    fn to_tensor(&self) -> Result<Tensor> {
        T::to_tensor(self)
    }
}

#[diagnostic::do_not_recommend]
impl<T: AsTensor> AsTensor for &mut T {
    fn to_tensor(&self) -> Result<Tensor> {
        T::to_tensor(self)
    }
}

/// `Into<Dim>` under a message of its own.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a size or a position",
    label = "expected a `usize`, an `isize`, an `i32`, an `i64` or a `Dim`",
    note = "to pick by a tensor of positions, use `index_select`"
)]
pub trait AsSize {
    /// The size.
    fn into_dim(self) -> Dim;
}

#[diagnostic::do_not_recommend]
impl<T: Into<Dim>> AsSize for T {
    fn into_dim(self) -> Dim {
        self.into()
    }
}
