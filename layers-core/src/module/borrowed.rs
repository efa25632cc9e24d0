//! From the borrowed arguments of a `#[forward]` method to the input that `Forward` takes.

use crate::tensor::{Tensor, Tensors};

/// A copy that shares its tensors' data, of a type that need not be `Clone`.
pub fn owned<T: Tensors>(value: &T) -> T {
    value.map_tensors(&mut Tensor::clone)
}

/// The same, of each item.
pub fn owned_list<T: Tensors>(values: &[T]) -> Vec<T> {
    values.iter().map(owned).collect()
}
