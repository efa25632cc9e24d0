//! The record of a symbolic call.

use std::collections::HashSet;

use super::{Op, Tensor};
use crate::context::{Key, Part};
use crate::error::{Error, ErrorKind, Result};
use crate::shape::{COMPARED, Condition, Dim, WAS_UNANSWERED};

const GRAPH: Part<Option<Graph>> = Part::new(Key::Graph);

/// The operations of a symbolic call, in order.
#[derive(Default)]
pub(crate) struct Graph {
    pub(crate) nodes: Vec<Node>,
    /// Each with the position of the node that came next.
    pub(crate) conditions: Vec<(usize, Condition)>,
    pub(crate) ranges: Vec<IndexRange>,
    /// What the call does that its operations do not show, with the mend.
    hidden_step: Option<(ErrorKind, &'static str)>,
    /// Whether a cell asked for its mode, and was told to train.
    pub(crate) has_read_training_mode: bool,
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

/// Runs `run` and records the symbolic operations that it does on this thread.
pub(crate) fn record<T>(run: impl FnOnce() -> T) -> (T, Graph) {
    #[inline(never)]
    fn compiled_once(run: &mut dyn FnMut()) -> Graph {
        let run = || {
            if WAS_UNANSWERED.during(false, run).1 {
                Graph::note_hidden_step(
                    ErrorKind::Symbolic,
                    "`forward` asks `get_static()` of an unknown size, so the graph would lack whatever a call does with the \
                     number; compute with the `Dim`, as in `t.min(1024)`, put checks in `x.if_real(|x| ..)?`, or make the size known",
                );
            }
            Graph::edit(|_| ());
        };
        COMPARED
            .during(Some(Vec::new()), || GRAPH.during(Some(Graph::default()), run))
            .0
            .1
            .unwrap_or_default()
    }
    let (mut run, mut result) = (Some(run), None);
    let graph = compiled_once(&mut || result = run.take().map(|run| run()));
    (result.expect("it has run"), graph)
}

impl Graph {
    /// The ids of the tensors that `outputs` are computed from, and of those that give a size.
    pub(crate) fn needed_for(&self, outputs: &[Tensor]) -> HashSet<u64> {
        let mut needed: HashSet<u64> = outputs.iter().filter_map(Tensor::symbol).collect();
        needed.extend(
            self.nodes
                .iter()
                .filter(|it| matches!(it.op, Op::Counted(_)))
                .filter_map(|it| it.output.symbol()),
        );
        for node in self.nodes.iter().rev() {
            if node.output.symbol().is_some_and(|id| needed.contains(&id)) {
                needed.extend(node.inputs.iter().filter_map(Tensor::symbol));
            }
        }
        needed
    }

    /// The number of nodes recorded so far.
    pub(crate) fn position() -> usize {
        GRAPH.with(|graph| graph.as_ref().map_or(0, |graph| graph.nodes.len()))
    }

    pub(super) fn add_node(name: &'static str, op: Op, inputs: &[&Tensor], output: &Tensor) {
        Self::edit(|graph| {
            let inputs = inputs.iter().copied().cloned().collect();
            graph.nodes.push(Node { name, op, inputs, output: output.clone() });
        });
    }

    /// Notes that running these operations again would not do what a real call does.
    pub(crate) fn note_hidden_step(kind: ErrorKind, reason: &'static str) {
        GRAPH.with(|graph| {
            graph.iter_mut().for_each(|it| it.hidden_step = it.hidden_step.or(Some((kind, reason))))
        });
    }

    /// Whether `size` is a number of elements that were picked by their values, which may well be 0.
    pub(super) fn has_counted(size: Dim) -> bool {
        let is_count = |it: &Node| matches!(it.op, Op::Counted(_)) && it.output.numel().is(size);
        GRAPH.with(|graph| graph.iter().flat_map(|it| &it.nodes).any(is_count))
    }

    /// Fails unless a plan or an exported graph can stand for the call.
    pub(crate) fn require_complete(&self) -> Result<()> {
        self.hidden_step.map_or(Ok(()), |(kind, reason)| Err(Error::new(kind, reason)))
    }

    pub(crate) fn note_training_mode() {
        GRAPH.with(|graph| graph.iter_mut().for_each(|graph| graph.has_read_training_mode = true));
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
        GRAPH.with(|graph| {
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
