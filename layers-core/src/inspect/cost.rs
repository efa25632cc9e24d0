//! The arithmetic in one operation.

use crate::shape::{Dim, Shape};
use crate::tensor::{Node, Op};

/// Only products of matrices count, as is usual: the rest is small beside them.
pub(super) fn multiply_adds(node: &Node) -> Dim {
    let outputs = node.output.shape().numel();
    let input = |position: usize| node.inputs[position].shape();
    let last = |shape: Shape| shape[shape.ndims() - 1];
    match node.op {
        Op::Linear(_) | Op::Matmul(_) => outputs * last(input(0)),
        Op::Conv(_) => outputs * input(1).with(0, 1).numel(),
        Op::ConvTranspose(_) => input(0).numel() * input(1).with(0, 1).numel(),
        Op::Attention(_) => (input(0).numel() + outputs) * input(1)[2],
        Op::Recurrent(_) => {
            let matrices = node.inputs[2..].iter().filter(|weight| weight.ndims() == 2);
            input(0).with(2, matrices.fold(Dim::from(0), |sum, weight| sum + weight.numel())).numel()
        }
        _ => 0.into(),
    }
}
