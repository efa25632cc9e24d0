//! A graph on its way to a plan, and the means to rewrite one.
//!
//! All of it is symbolic. A rewrite that changes a weight only adds the steps that would compute the new one.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use crate::device::{Activation, ConvOptions, Program};
use crate::error::Result;
use crate::shape::Dim;
use crate::sorting::Order;
use crate::tensor::{Node, Op, Scope, Tensor, op, record};

#[derive(Clone, Debug)]
pub(super) enum Work {
    Op(Op),
    /// The inputs are `x`, a constant weight and bias, and perhaps a residual.
    Product(Product),
    Chain(Arc<Program>),
    /// Checks that its input's indices are below the one size of its output, which nothing reads.
    Range,
}

/// A linear layer, or with options a convolution.
#[derive(Clone, Debug)]
pub(super) struct Product {
    pub(super) conv: Option<ConvOptions>,
    pub(super) activation: Option<Activation>,
}

#[derive(Clone)]
pub(super) struct Step {
    /// Of the operations that it does, as the user called them.
    pub(super) names: Vec<&'static str>,
    pub(super) work: Work,
    /// Symbolic, but for single numbers.
    pub(super) inputs: Vec<Tensor>,
    pub(super) output: Tensor,
    /// The position in the trace of the node that it stands for.
    pub(super) node: usize,
}

/// What two steps or two runs of steps share if they compute the same from their inputs.
#[derive(Default, PartialEq, Eq, Hash)]
pub(super) struct Key {
    pub(super) text: String,
    /// Apart from the text, in which all anonymous sizes look alike.
    pub(super) sizes: Vec<Dim>,
}

pub(super) fn id(tensor: &Tensor) -> u64 {
    tensor.symbol().unwrap_or(0)
}

impl Step {
    pub(super) fn of(Node { name, op, inputs, output }: Node, node: usize) -> Self {
        Self { names: vec![name], work: Work::Op(op), inputs, output, node }
    }

    pub(super) fn op(&self) -> Option<&Op> {
        if let Work::Op(op) = &self.work { Some(op) } else { None }
    }

    /// Whether equal inputs give equal outputs, as far as can be known.
    pub(super) fn is_pure(&self) -> bool {
        !matches!(self.op(), Some(Op::Random(_) | Op::Custom(_) | Op::Counted(_)))
    }

    /// Whether it is needed even if nothing reads its result: it checks indices, or finds a size.
    fn has_effect(&self) -> bool {
        matches!(self.work, Work::Range | Work::Op(Op::Counted(_)))
    }

    pub(super) fn is_view(&self) -> bool {
        matches!(
            self.op(),
            Some(Op::Reshape(_) | Op::Permute(_) | Op::Expand(_) | Op::Slice(_) | Op::Detach(_))
        )
    }

    /// The size that its operation holds, which may be unknown.
    pub(super) fn held_size(&self) -> Option<Dim> {
        match self.op()? {
            Op::Slice(op::Slice { start: size, .. }) | Op::Size(op::Size(size)) => Some(*size),
            _ => None,
        }
    }

    /// Adds this to `key`, with each symbolic input as its `number`. An impure step equals no other.
    pub(super) fn describe(&self, key: &mut Key, number: &mut dyn FnMut(&Tensor) -> u64) {
        let unique = (!self.is_pure()).then(|| id(&self.output));
        key.text += &format!("{:?} {unique:?} {} {}", self.work, self.output.dtype(), self.output.ndims());
        key.sizes.extend(self.output.shape().iter().chain(&self.held_size()));
        for input in &self.inputs {
            key.text += &match input.raw("a plan").and_then(|raw| raw.with_bytes(<[u8]>::to_vec)) {
                Ok(bytes) => format!(" {bytes:?}"),
                Err(_) => format!(" #{}", number(input)),
            };
            key.text += &format!(" {} {}", input.dtype(), input.ndims());
            key.sizes.extend(input.shape().iter());
        }
        key.text.push(';');
    }
}

/// The tensors that are known before any call.
#[derive(Clone, Default)]
pub(super) struct Constants {
    pub(super) ids: HashSet<u64>,
    /// Those that several steps read.
    pub(super) shared: HashSet<u64>,
    /// Those that are kept in fewer bits, which packing would undo.
    pub(super) compact: HashSet<u64>,
    /// Whether a product's weight may take in what scales its result.
    pub(super) may_scale: bool,
}

impl Constants {
    pub(super) fn has(&self, tensor: &Tensor) -> bool {
        !tensor.is_symbolic() || self.ids.contains(&id(tensor))
    }

    /// Adds the output of `step`, if that is constant.
    pub(super) fn follow(&mut self, step: &Step) {
        let is_sized = step.output.shape().iter().chain(&step.held_size()).all(|it| it.constant().is_some());
        if is_sized && step.is_pure() && step.inputs.iter().all(|it| self.has(it)) {
            self.ids.insert(id(&step.output));
            if matches!(step.op(), Some(Op::Slice(_))) && self.compact.contains(&id(&step.inputs[0])) {
                self.compact.insert(id(&step.output));
            }
        }
    }
}

pub(super) struct Flow {
    pub(super) steps: Vec<Step>,
    pub(super) outputs: Vec<Tensor>,
    pub(super) constants: Constants,
}

impl Flow {
    /// Drops the steps that no output needs.
    pub(super) fn prune(&mut self) {
        let mut needed: HashSet<u64> = self.outputs.iter().map(id).collect();
        self.steps.reverse();
        self.steps.retain(|step| {
            let is_needed = step.has_effect() || needed.contains(&id(&step.output));
            needed.extend(step.inputs.iter().filter(|_| is_needed).map(id));
            is_needed
        });
        self.steps.reverse();
    }

    /// How often each tensor is read, by a step or as an output.
    pub(super) fn uses(&self) -> HashMap<u64, usize> {
        let mut uses = HashMap::new();
        for tensor in self.steps.iter().flat_map(|step| &step.inputs).chain(&self.outputs) {
            *uses.entry(id(tensor)).or_default() += 1;
        }
        uses
    }

    /// Offers `rule` each step that is not constant, in order. It may give another with the same output. Constant steps
    /// end up first, so that a step can use any of them.
    pub(super) fn rewrite(
        &mut self,
        rule: &mut dyn FnMut(&mut Rewriter, &Step) -> Result<Option<Step>>,
    ) -> Result<()> {
        let (uses, constants) = (self.uses(), std::mem::take(&mut self.constants));
        let mut rewriter = Rewriter { steps: Vec::new(), makers: HashMap::new(), uses, constants };
        for step in std::mem::take(&mut self.steps) {
            let other = if rewriter.constants.has(&step.output) { None } else { rule(&mut rewriter, &step)? };
            rewriter.add(other.unwrap_or(step));
        }
        (self.steps, self.constants) = (rewriter.steps, rewriter.constants);
        self.steps.order_by_key(|step| !self.constants.has(&step.output));
        self.prune();
        Ok(())
    }
}

/// The steps so far. One that a replacement no longer reads is dropped afterwards.
pub(super) struct Rewriter {
    steps: Vec<Step>,
    makers: HashMap<u64, usize>,
    uses: HashMap<u64, usize>,
    pub(super) constants: Constants,
}

impl Rewriter {
    pub(super) fn add(&mut self, step: Step) {
        self.constants.follow(&step);
        self.makers.insert(id(&step.output), self.steps.len());
        self.steps.push(step);
    }

    pub(super) fn maker(&self, tensor: &Tensor) -> Option<&Step> {
        self.makers.get(&id(tensor)).map(|&at| &self.steps[at])
    }

    /// The step that makes `tensor` anew in each call, if that is read only once.
    pub(super) fn private_maker(&self, tensor: &Tensor) -> Option<&Step> {
        self.maker(tensor)
            .filter(|_| self.uses.get(&id(tensor)).is_none_or(|&it| it == 1) && !self.constants.has(tensor))
    }

    /// Adds the steps of ordinary tensor code, on behalf of `step`.
    pub(super) fn compose<T>(&mut self, step: &Step, code: impl FnOnce() -> Result<T>) -> Result<T> {
        let (result, steps) = recorded(step, code)?;
        steps.into_iter().for_each(|it| self.add(it));
        Ok(result)
    }
}

pub(super) fn recorded<T>(step: &Step, code: impl FnOnce() -> Result<T>) -> Result<(T, Vec<Step>)> {
    let (result, graph) = record(|| Scope::symbolic(code));
    Ok((result?, graph.nodes.into_iter().map(|node| Step::of(node, step.node)).collect()))
}

/// `step`, with its output taken from `source`, which has the same elements.
pub(super) fn taken_from(source: Tensor, step: &Step) -> Step {
    Step { work: Work::Op(op::Reshape.into()), inputs: vec![source], ..step.clone() }
}
