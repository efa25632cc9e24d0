//! The arithmetic in one operation.

use std::collections::HashSet;

use crate::shape::{Dim, Shape};
use crate::tensor::{Node, Op, Tensor};

/// Those of each node. A product of two `weights`, given by their ids, only prepares a weight, as with LoRA.
pub(super) fn multiply_adds(nodes: &[Node], mut weights: HashSet<u64>) -> impl Iterator<Item = Dim> {
    nodes.iter().map(move |node| {
        let is_weight = |it: &Tensor| it.symbol().is_none_or(|id| weights.contains(&id));
        let is_of_weights = !node.inputs.is_empty() && node.inputs.iter().all(is_weight);
        weights.extend(node.output.symbol().filter(|_| is_of_weights));
        let prepares = is_of_weights && matches!(node.op, Op::Matmul(_)) && node.output.ndims() == 2;
        if prepares { 0.into() } else { of_node(node) }
    })
}

/// Only products of matrices count, as is usual: the rest is small beside them.
fn of_node(node: &Node) -> Dim {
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
