//! The record of a symbolic call.

use std::cell::RefCell;

use super::{Scope, Tensor};
use crate::engine::{Binary, Comparison, ConvOptions, PoolOptions, Reduce, Unary};
use crate::shape::{COMPARED, Condition, Dim};

thread_local! {
    static GRAPH: RefCell<Option<Graph>> = const { RefCell::new(None) };
}

/// The operations of a symbolic call, in order.
#[derive(Default)]
pub(crate) struct Graph {
    pub(crate) nodes: Vec<Node>,
    /// Each with the position of the node that came next.
    pub(crate) conditions: Vec<(usize, Condition)>,
    pub(crate) ranges: Vec<IndexRange>,
    /// A plain value that the call read, which changes with the data of its input.
    pub(crate) read_data: Option<&'static str>,
    /// What the call does besides computing its outputs from its inputs, which a graph cannot express.
    pub(crate) training_effect: Option<&'static str>,
}

/// Symbolic indices that were taken to be in `0..count`.
pub(crate) struct IndexRange {
    /// The position of the node that came next.
    pub(crate) next_node: usize,
    pub(crate) indices: Tensor,
    pub(crate) count: Dim,
}

/// One operation. A real input is a constant; a symbolic one is a weight, an input of the model or
/// the output of an earlier node.
pub(crate) struct Node {
    /// The operation as the user called it, for messages and diagrams.
    pub(crate) name: &'static str,
    pub(crate) op: Op,
    pub(crate) inputs: Vec<Tensor>,
    pub(crate) output: Tensor,
}

/// What a node computes, beyond what the shape and dtype of its output tell. Axes are not negative.
#[derive(Clone, Debug)]
pub(crate) enum Op {
    Full(f64),
    Arange,
    /// An unknown size, as an `i64` with no axes.
    Size(Dim),
    Random(super::Distribution),
    /// A user's [`Operation`](super::Operation).
    Custom,
    Cast,
    Unary(Unary),
    /// Both inputs have the output's dtype.
    Binary(Binary),
    Compare(Comparison),
    /// The larger or smaller of two inputs of the output's dtype, broadcast.
    Extreme {
        largest: bool,
    },
    /// The inputs are the mask, the value where it holds and the value elsewhere.
    Where,
    Reshape,
    Expand,
    Permute(Vec<usize>),
    Flip(Vec<usize>),
    Slice {
        axis: usize,
        start: Dim,
        step: usize,
    },
    Cat {
        axis: usize,
    },
    IndexSelect {
        axis: usize,
    },
    Gather {
        axis: usize,
    },
    /// The inputs are the target, the indices and values of their shape, which is the target's off `axis`.
    Scatter {
        axis: usize,
        add: bool,
    },
    Cumsum {
        axis: usize,
    },
    /// The positions of as many extremes as the output holds, in order, with the first of equal ones first.
    ArgTopK {
        axis: usize,
        largest: bool,
    },
    Reduce {
        op: Reduce,
        axes: Vec<usize>,
        keepdim: bool,
    },
    ArgExtreme {
        axis: usize,
        largest: bool,
    },
    Softmax {
        axis: usize,
        log: bool,
    },
    /// Over the last axis. The inputs are `x`, the weight and perhaps a bias. RMS norm is not `centred`.
    LayerNorm {
        eps: f64,
        centred: bool,
    },
    /// The inputs are the queries, keys and values, each `[batch, heads, time, width]`, and unless `causal`
    /// perhaps an additive mask of four axes that hides no whole row. With `causal`, query `i` sees the keys
    /// `0..=i`.
    Attention {
        causal: bool,
        scale: f64,
    },
    /// One layer. The inputs are `x` as `[batch, time, features]`, the state as `[states, directions, batch,
    /// hidden]`, and for each direction `weight_ih`, `weight_hh`, and perhaps `bias_ih` and `bias_hh`. The
    /// output is `[batch, time + states, directions * hidden]`: that of each step, then the final state.
    Recurrent(crate::engine::Recurrence),
    Matmul,
    /// The inputs are `x`, the weight and perhaps a bias.
    Linear,
    /// The inputs are `x`, the weight and perhaps a bias.
    Conv(ConvOptions),
    /// The inputs are those of `Conv`. Each output padding is less than its stride.
    ConvTranspose {
        options: ConvOptions,
        output_padding: Vec<usize>,
    },
    MaxPool(PoolOptions),
    AvgPool {
        options: PoolOptions,
        count_include_pad: bool,
    },
    /// The inputs are `x`, the weight, the bias, and unless the batch's own are used, the mean and variance.
    BatchNorm {
        eps: f64,
    },
    /// The loss of each row.
    CrossEntropy,
    Mse,
}

/// Runs `run` and records the symbolic operations that it does on this thread.
pub(crate) fn record<T>(run: impl FnOnce() -> T) -> (T, Graph) {
    let run = || {
        let result = run();
        Graph::edit(|_| ());
        result
    };
    let (result, graph) = Scope::replacing(&COMPARED, Some(Vec::new()), || {
        Scope::replacing(&GRAPH, Some(Graph::default()), run)
    })
    .0;
    (result, graph.unwrap_or_default())
}

impl Graph {
    /// The number of nodes recorded so far.
    pub(crate) fn position() -> usize {
        GRAPH.with_borrow(|graph| graph.as_ref().map_or(0, |graph| graph.nodes.len()))
    }

    pub(super) fn add_node(name: &'static str, op: Op, inputs: &[&Tensor], output: &Tensor) {
        Self::edit(|graph| {
            let inputs = inputs.iter().copied().cloned().collect();
            graph.nodes.push(Node { name, op, inputs, output: output.clone() });
        });
    }

    pub(crate) fn note_training_effect(effect: &'static str) {
        GRAPH
            .with_borrow_mut(|graph| graph.iter_mut().for_each(|graph| graph.training_effect = Some(effect)));
    }

    pub(crate) fn note_read_data(what: &'static str) {
        Self::edit(|graph| graph.read_data = Some(what));
    }

    pub(super) fn add_range(indices: &Tensor, count: Dim) {
        Self::edit(|graph| {
            if !graph.ranges.iter().any(|it| it.indices.symbol() == indices.symbol() && it.count.is(count)) {
                graph.ranges.push(IndexRange {
                    next_node: graph.nodes.len(),
                    indices: indices.clone(),
                    count,
                });
            }
        });
    }

    /// Runs operations whose indices are in range by construction, so that nothing need check them.
    pub(super) fn surely_in_range<T>(run: impl FnOnce() -> T) -> T {
        let mut before = 0;
        Self::edit(|graph| before = graph.ranges.len());
        let result = run();
        Self::edit(|graph| graph.ranges.truncate(before));
        result
    }

    pub(super) fn add_condition(condition: Condition) {
        Self::edit(|graph| graph.assume(condition));
    }

    /// Changes the graph that is being recorded, if any, once it has what comparisons of sizes have assumed.
    fn edit(change: impl FnOnce(&mut Self)) {
        GRAPH.with_borrow_mut(|graph| {
            let Some(graph) = graph else { return };
            let compared = COMPARED.replace(Some(Vec::new()));
            compared.into_iter().flatten().for_each(|condition| graph.assume(condition));
            change(graph);
        });
    }

    /// Of conditions that imply one another, keeps the strongest.
    fn assume(&mut self, condition: Condition) {
        let condition = condition.simplified();
        if !self.conditions.iter().any(|(_, known)| known.implies(&condition)) {
            self.conditions.retain(|(_, known)| !condition.implies(known));
            self.conditions.push((self.nodes.len(), condition));
        }
    }
}
