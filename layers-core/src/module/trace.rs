//! A symbolic call, recorded with the cells that made each operation.

use std::cell::RefCell;
use std::ops::Range;

use super::{Call, Forward, Observer, observe};
use crate::error::Result;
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
