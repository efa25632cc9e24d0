//! A symbolic call, recorded with the cells that made each operation.

use std::cell::RefCell;
use std::collections::HashSet;
use std::ops::Range;

use super::field::{Field, View};
use super::walk::walk;
use super::{Call, Forward, Observer, observe};
use crate::error::{Result, ensure};
use crate::tensor::{self, Graph, Scope, Tensor, Tensors, fresh_id};

pub(crate) struct Trace {
    pub(crate) graph: Graph,
    /// In the order in which they began, so a caller comes before what it called.
    pub(crate) calls: Vec<TracedCall>,
    /// New symbolic tensors, one for each in the input that was given.
    pub(crate) inputs: Vec<Tensor>,
    pub(crate) outputs: Vec<Tensor>,
}

pub(crate) struct TracedCall {
    pub(crate) path: String,
    /// A position in [`Trace::calls`].
    pub(crate) caller: Option<usize>,
    /// The positions in the graph of the nodes made during the call.
    pub(crate) nodes: Range<usize>,
    pub(crate) outputs: Vec<Tensor>,
}

impl Trace {
    /// Calls `model` on symbolic tensors of the shapes and dtypes in `input`, which may be real.
    pub(crate) fn of<In: Tensors, Out: Tensors>(
        model: &(impl Forward<In, Out> + ?Sized),
        input: &In,
    ) -> Result<Self> {
        Ok(Self::with_output(model, input)?.0)
    }

    pub(crate) fn with_output<In: Tensors, Out: Tensors>(
        model: &(impl Forward<In, Out> + ?Sized),
        input: &In,
    ) -> Result<(Self, Out)> {
        let input =
            input.map_tensors(&mut |it| Tensor::from_symbol(fresh_id(), it.shape(), it.dtype(), it.device()));
        let recorder = Recorder::default();
        let call = || Scope::symbolic(|| model.call(&input));
        let (output, graph) = tensor::record(|| observe(model.as_field(), &recorder, call));
        let output = output?;
        let (inputs, outputs) = (tensor::list(&input), tensor::list(&output));
        Ok((Self { graph, calls: recorder.calls.take(), inputs, outputs }, output))
    }

    /// Refuses a `model` whose next call would read what this one has computed from its input.
    pub(crate) fn require_stateless<In: Tensors, Out: Tensors>(
        &self,
        model: &(impl Forward<In, Out> + ?Sized),
        input: &In,
    ) -> Result<()> {
        // A failure has no graph to look at, and is the next real call's to report.
        let next = may_keep_tensors(model.as_field()).then(|| Self::of(model, input).ok()).flatten();
        next.map_or(Ok(()), |next| self.require_unread_by(&next))
    }

    fn require_unread_by(&self, next: &Self) -> Result<()> {
        let mut own: HashSet<u64> = self.inputs.iter().filter_map(Tensor::symbol).collect();
        let is_among = |it: &Tensor, ids: &HashSet<u64>| it.symbol().is_some_and(|id| ids.contains(&id));
        for node in &self.graph.nodes {
            let is_of_input = node.inputs.iter().any(|it| is_among(it, &own));
            own.extend(node.output.symbol().filter(|_| is_of_input));
        }
        let mut read = next.graph.nodes.iter().flat_map(|it| &it.inputs).chain(&next.outputs);
        ensure!(
            !read.any(|it| is_among(it, &own)),
            Value,
            "`forward` keeps a tensor in a skipped field for its next call, and neither a plan nor an ONNX model keeps state; \
             take it as an input and give it back, as with a `KvCache`"
        );
        Ok(())
    }

    /// For each node, the position in [`calls`](Self::calls) of the innermost call that made it.
    pub(crate) fn owners(&self) -> Vec<Option<usize>> {
        let mut owners = vec![None; self.graph.nodes.len()];
        for (position, call) in self.calls.iter().enumerate() {
            owners[call.nodes.clone()].fill(Some(position));
        }
        owners
    }

    /// For each node, the path of the innermost cell that made it.
    pub(crate) fn paths(&self) -> Vec<&str> {
        self.owners()
            .into_iter()
            .map(|owner| owner.map_or("", |owner| self.calls[owner].path.as_str()))
            .collect()
    }
}

#[derive(Default)]
struct Recorder {
    calls: RefCell<Vec<TracedCall>>,
    running: RefCell<Vec<usize>>,
}

impl Observer for Recorder {
    fn before(&self, call: &Call<'_>, _: &mut [Tensor]) -> Result<()> {
        let (mut calls, mut running, start) =
            (self.calls.borrow_mut(), self.running.borrow_mut(), Graph::position());
        // A cell may have caught the error of a call, which then never ended.
        running.truncate(call.depth);
        calls.push(TracedCall {
            path: call.path.to_owned(),
            caller: running.last().copied(),
            nodes: start..start,
            outputs: Vec::new(),
        });
        running.push(calls.len() - 1);
        Ok(())
    }

    fn after(&self, call: &Call<'_>, outputs: &mut [Tensor]) -> Result<()> {
        let traced = &mut self.calls.borrow_mut()[self.running.borrow()[call.depth]];
        (traced.nodes.end, traced.outputs) = (Graph::position(), outputs.to_vec());
        Ok(())
    }
}

/// Whether one of the user's cells skips a field whose type is not all of the standard library's.
fn may_keep_tensors(model: &dyn Field) -> bool {
    let is_foreign =
        |path: &str| path.split_once("::").is_some_and(|(from, _)| !["core", "alloc", "std"].contains(&from));
    let mut found = false;
    walk(model, &mut |_, field, view| {
        if matches!(view, View::Cell(cell) if cell.info.origin().is_some()) {
            field.field_skipped(&mut |it| {
                found |= it.type_name.split(['<', ' ', '(', '[', '&']).any(is_foreign)
            });
        }
    });
    found
}
