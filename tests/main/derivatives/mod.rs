//! Derivatives of any order, on any thread, and with recomputation.

mod case;
mod custom;
mod functions;
mod layers;
mod models;
mod operations;
mod recompute;
mod recompute_structure;
mod threads;

use layers_core::prelude::*;
pub use models::Force;

use crate::sequence_support::assert_close;

type Function = fn(&Tensor) -> Result<Tensor>;

fn vector(values: &[f64]) -> Tensor {
    Tensor::from_vec(values.to_vec(), [values.len()]).unwrap()
}

#[track_caller]
fn assert_same_gradients(found: &Gradients, expected: &Gradients) {
    assert!(!expected.is_empty() && found.iter().map(|it| it.0).eq(expected.iter().map(|it| it.0)));
    expected.iter().for_each(|(path, gradient)| assert_close(&found[path], gradient, 1e-5));
}
