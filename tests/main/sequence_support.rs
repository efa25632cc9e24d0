//! Comparisons that the tests of sequence layers share.

use layers_core::prelude::*;

use crate::common::as_f64;

#[track_caller]
pub fn assert_close(actual: &Tensor, expected: &Tensor, tolerance: f64) {
    assert_eq!(actual.shape(), expected.shape());
    for (index, (a, b)) in as_f64(actual).into_iter().zip(as_f64(expected)).enumerate() {
        assert!((a - b).abs() <= tolerance * b.abs().max(1.0), "element {index} is {a}, not {b}");
    }
}
