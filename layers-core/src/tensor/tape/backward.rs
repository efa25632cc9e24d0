//! The backward pass.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::{Links, Node, Recording, Rule, Step, Tape};
use crate::device::{DType, Reduce};
use crate::error::Result;
use crate::tensor::{Tensor, autocast};

/// A recording that has ended.
pub(crate) struct Record {
    pub(super) tape: Arc<Tape>,
    pub(super) nodes: Vec<Node>,
    pub(super) leaves: HashMap<u64, usize>,
}

/// Is called after each step of a backward pass, perhaps with a weight's id and its gradient.
pub(crate) type Observer<'a> = &'a mut dyn FnMut(Option<(u64, Tensor)>) -> Result<()>;

/// The gradients that a backward pass left at the leaves.
pub(crate) struct Found<'a> {
    record: &'a Record,
    sums: Vec<Sum>,
}

impl Record {
    /// Whether `tensor` was part of the recording.
    pub(in crate::tensor) fn holds(&self, tensor: &Tensor) -> bool {
        tensor.node_in(&self.tape).is_some()
    }

    /// The ids of the weights that were read, and for each a tensor that stands for it in the open recordings.
    pub(in crate::tensor) fn weights(&self) -> (Vec<u64>, Vec<Tensor>) {
        let stand_in = |(&weight, &leaf): (&u64, &usize)| {
            let Node { shape, dtype, device, .. } = &self.nodes[leaf];
            (weight, Recording::read(weight, Tensor::from_symbol(weight, shape.clone(), *dtype, *device)))
        };
        self.leaves.iter().map(stand_in).unzip()
    }

    /// Passes back the gradient that each of some tensors is given. Unless it is to run `again`, which needs a deep
    /// recording, it frees what each operation saved as it goes.
    pub(crate) fn backward(
        &mut self,
        seeds: impl IntoIterator<Item = (Tensor, Tensor)>,
        again: bool,
    ) -> Result<Found<'_>> {
        self.backward_observed(seeds, again, None)
    }

    /// The same, with an `observer` that takes each weight's gradient as soon as that is whole.
    pub(crate) fn backward_observed(
        &mut self,
        seeds: impl IntoIterator<Item = (Tensor, Tensor)>,
        again: bool,
        mut observer: Option<Observer<'_>>,
    ) -> Result<Found<'_>> {
        let observed = self.leaves.iter().filter(|_| observer.is_some());
        let weights: HashMap<usize, u64> = observed.map(|(&weight, &node)| (node, weight)).collect();
        let mut sums: Vec<Sum> = std::iter::repeat_with(Sum::default).take(self.nodes.len()).collect();
        for (output, gradient) in seeds {
            let Some(node) = output.node_in(&self.tape) else { continue };
            let node = node.map_err(|gap| gap.error())?;
            sums[node].add(gradient.unmarked(), &self.nodes[node])?;
        }
        for index in (0..self.nodes.len()).rev() {
            let mut step = std::mem::take(&mut self.nodes[index].step);
            let line = self.nodes[index].line;
            // What a surrounding recording notes of this step belongs to the forward call too.
            let _line = line.enter();
            // Each step has the precision of its forward call, through the types that it saved.
            autocast(DType::F32, || self.pass_on(index, &mut step, &mut sums, again))
                .map_err(|error| error.in_backward_of(line))?;
            if again {
                self.nodes[index].step = step;
            }
            if let Some(observer) = &mut observer {
                // All that read a weight came after its leaf.
                let gradient =
                    weights.get(&index).map(|_| sums[index].take(&self.nodes[index])).transpose()?;
                observer(weights.get(&index).copied().zip(gradient.flatten()))?;
            }
        }
        Ok(Found { record: self, sums })
    }

    fn pass_on(&self, index: usize, step: &mut Step, sums: &mut [Sum], again: bool) -> Result<()> {
        match step {
            Step::Stays => {}
            Step::Rules(rules) => {
                let mut gradient = sums[index].take(&self.nodes[index])?;
                let mut rules = if again { rules.clone() } else { std::mem::take(rules) };
                // A weight's rule goes before its input's, which frees that input sooner. The last owns the gradient.
                while let Some((parent, rule)) = rules.pop() {
                    let Some(own) = (if rules.is_empty() { gradient.take() } else { gradient.clone() })
                    else {
                        break;
                    };
                    let (sum, node) = (&mut sums[parent], &self.nodes[parent]);
                    match rule {
                        Rule::Same => sum.add(own, node),
                        Rule::Zero => sum.add(node.zeros(None)?, node),
                        Rule::Part { axis, start } => sum.add_part(own, axis, start, node),
                        Rule::Map(map) => sum.add(map(own)?, node),
                    }?;
                }
            }
            Step::Joint { parents, outputs, pull } => {
                let given = (index..index + *outputs).map(|output| sums[output].take(&self.nodes[output]));
                let given = given.collect::<Result<Vec<_>>>()?;
                if given.iter().any(Option::is_some) {
                    for (parent, gradient) in
                        parents.iter().zip(pull(given)?).filter_map(|(it, found)| it.zip(found))
                    {
                        sums[parent].add(gradient, &self.nodes[parent])?;
                    }
                }
            }
        }
        Ok(())
    }
}

/// Each is `None` if none of the seeds depends on it.
impl Found<'_> {
    pub(crate) fn of_weight(&mut self, weight: u64) -> Result<Option<Tensor>> {
        self.take(self.record.leaves.get(&weight).copied())
    }

    pub(in crate::tensor) fn of_leaf(&mut self, leaf: &Tensor) -> Result<Option<Tensor>> {
        self.take(leaf.node_in(&self.record.tape).and_then(Result::ok))
    }

    fn take(&mut self, node: Option<usize>) -> Result<Option<Tensor>> {
        node.map_or(Ok(None), |node| self.sums[node].take(&self.record.nodes[node]))
    }
}

/// One node's gradient so far.
#[derive(Default)]
struct Sum {
    /// In half precision, only if it has had a single term.
    total: Option<Tensor>,
    /// Gradients of slices along `axis` that do not overlap, by their starts.
    parts: BTreeMap<usize, Tensor>,
    axis: usize,
}

impl Sum {
    fn add(&mut self, term: Tensor, node: &Node) -> Result<()> {
        let term = node.fitted(term)?;
        let Some(total) = self.total.take() else {
            self.total = Some(term);
            return Ok(());
        };
        let [total, term] = [total, term].map(|it| it.to_dtype(node.dtype.for_sums()));
        let (total, term) = (total?, term?);
        let is_plain = !total.is_symbolic() && !term.is_symbolic() && Links::of(&[&total, &term]).is_empty();
        self.total = Some(match is_plain {
            true => Tensor::from_raw(node.device.guard(|| Ok(total.into_raw()?.plus(&term.into_raw()?)))?),
            false => (total + term)?,
        });
        Ok(())
    }

    fn add_part(&mut self, part: Tensor, axis: usize, start: usize, node: &Node) -> Result<()> {
        let end = |start: usize, part: &Tensor| start + part.0.shape[axis].get_static().unwrap_or(0);
        let before = self.parts.range(..end(start, &part)).next_back();
        if axis != self.axis || before.is_some_and(|(&other, part)| end(other, part) > start) {
            self.join_parts(node)?;
        }
        self.axis = axis;
        self.parts.insert(start, part);
        Ok(())
    }

    fn join_parts(&mut self, node: &Node) -> Result<()> {
        if self.parts.is_empty() {
            return Ok(());
        }
        let (axis, mut pieces, mut end) = (self.axis, Vec::new(), 0);
        let parts = std::mem::take(&mut self.parts).into_iter().map(|(start, part)| (start, Some(part)));
        for (start, part) in parts.chain([(node.shape[axis].size()?, None)]) {
            if start > end {
                pieces.push(node.zeros(Some((axis, start - end)))?);
            }
            end = start + part.as_ref().map_or(Ok(0), |part| part.0.shape[axis].size())?;
            pieces.extend(part);
        }
        self.add(Tensor::cat(&pieces, axis.cast_signed())?, node)
    }

    fn take(&mut self, node: &Node) -> Result<Option<Tensor>> {
        self.join_parts(node)?;
        self.total.take().map(|total| total.to_dtype(node.dtype)).transpose()
    }
}

impl Node {
    /// Zeros that take no memory, of this shape or with another size on one axis.
    fn zeros(&self, resized: Option<(usize, usize)>) -> Result<Tensor> {
        let shape = resized.map_or_else(|| self.shape.clone(), |(axis, size)| self.shape.with(axis, size));
        Tensor::filled([0; 0].into(), 0.0, self.dtype)?.to_device(self.device)?.expand(shape)
    }

    /// A gradient in this shape and on this device, summed over the axes along which this was broadcast.
    fn fitted(&self, mut gradient: Tensor) -> Result<Tensor> {
        if !gradient.0.shape.is(&self.shape) {
            if !gradient.numel().is(self.shape.numel()) {
                let added = gradient.ndims() - self.shape.ndims();
                let spread =
                    (0..gradient.ndims()).filter(|&axis| axis < added || self.shape[axis - added].is(1));
                gradient = gradient.reduced("sum", Reduce::Sum, spread.collect(), true)?;
            }
            gradient = gradient.reshaped("reshape", self.shape.clone())?;
        }
        if gradient.device() == self.device { Ok(gradient) } else { gradient.to_device(self.device) }
    }
}
