//! Gradients: marking leaves, the backward pass, and operations with a backward pass of our own.

use std::cell::RefCell;
use std::collections::HashSet;
use std::fmt;

use burn_autodiff::NodeId;
use burn_autodiff::checkpoint::base::Checkpointer;
use burn_autodiff::checkpoint::strategy::NoCheckpointing;
use burn_autodiff::grads::Gradients;
use burn_autodiff::ops::{Backward, NodeGuard, Ops};
use burn_backend::{AutodiffBackend, Backend};
use burn_dispatch::{
    BackendTensor, DispatchAutodiffContext, DispatchTensor, DispatchTensorKind, GradientCheckpointingStrategy,
};
use burn_flex::{Flex, FlexTensor};

use super::burn::*;
use super::{Binary, DType, Device, Raw};
use crate::error::Result;

thread_local! {
    /// The inner nodes that a [`Step`] has given a gradient to in the current backward pass.
    static REACHED: RefCell<HashSet<NodeId>> = RefCell::default();
}

/// A backend that [`B`] dispatches to.
trait Dispatched: Backend {
    fn wrap(tensor: BackendTensor<Self>) -> DispatchTensorKind;
}

impl Dispatched for Flex {
    fn wrap(tensor: BackendTensor<Self>) -> DispatchTensorKind {
        DispatchTensorKind::Flex(tensor)
    }
}

#[cfg(gpu)]
impl Dispatched for burn_dispatch::backends::Cube {
    fn wrap(tensor: BackendTensor<Self>) -> DispatchTensorKind {
        DispatchTensorKind::Cube(tensor)
    }
}

/// Evaluates `$body` with the `BackendTensor` in `$kind`, which is not the wrapper for a graph.
macro_rules! on_backend {
    ($kind:expr, |$tensor:ident| $body:expr) => {
        match $kind {
            DispatchTensorKind::Flex($tensor) => $body,
            #[cfg(gpu)]
            DispatchTensorKind::Cube($tensor) => $body,
            _ => unreachable!("no `Device` names another backend"),
        }
    };
}

impl Raw {
    /// Whether a gradient can flow from this back to a leaf.
    pub(crate) fn is_tracked(&self) -> bool {
        on_backend!(self.backend(), |tensor| matches!(tensor, BackendTensor::Autodiff(it) if it.is_tracked()))
    }

    /// The same values as a new leaf, whose gradient [`gradients`] can find.
    pub(crate) fn track(&self) -> Self {
        let tensor = B::float_set_require_grad(B::from_inner(self.detach().tensor), true);
        Self { tensor, cache: self.cache.clone(), mirror: None }
    }

    /// The same values, outside any graph.
    pub(crate) fn detach(&self) -> Self {
        let tensor = match self.tensor.kind {
            DispatchTensorKind::Autodiff(_) => B::inner(self.burn()),
            _ => DispatchTensor { autodiff: DispatchAutodiffContext::Disabled, ..self.burn() },
        };
        Self { tensor, cache: self.cache.clone(), mirror: self.mirror.clone() }
    }

    /// Makes `output`, which was computed outside the graph, a function of `inputs`.
    ///
    /// `backward` takes the output's gradient and whether each input needs one, and gives each input's
    /// gradient, where `None` means zero. It must hold and use detached tensors only.
    pub(crate) fn with_backward(
        inputs: &[&Self],
        output: Self,
        backward: impl FnOnce(Self, &[bool]) -> Vec<Option<Self>> + Send + 'static,
    ) -> Self {
        if inputs.iter().any(|input| input.is_tracked()) {
            attach(inputs, &output, Box::new(backward))
        } else {
            output
        }
    }

    /// This tracked tensor's place in the graph.
    fn node(&self) -> NodeGuard {
        on_backend!(self.backend(), |tensor| tensor.as_autodiff().node())
    }

    /// The CPU storage and layout of a float tensor, outside any graph.
    pub(super) fn as_flex(&self) -> Option<&FlexTensor> {
        match self.backend() {
            DispatchTensorKind::Flex(BackendTensor::Float(tensor)) => Some(tensor),
            DispatchTensorKind::Flex(BackendTensor::Autodiff(tensor)) => Some(tensor.primitive()),
            _ => None,
        }
    }

    pub(super) fn from_flex(tensor: FlexTensor) -> Self {
        Self::from_float::<Flex>(tensor)
    }

    fn from_float<D: Dispatched>(tensor: D::FloatTensorPrimitive) -> Self {
        let kind = D::wrap(BackendTensor::Float(tensor));
        DispatchTensor { kind, autodiff: DispatchAutodiffContext::Disabled }.into()
    }
}

/// The gradient of `loss` with respect to each leaf, or `None` for a leaf that it does not depend on.
///
/// This frees the graph, which Burn does only in a backward pass: so a failed computation comes here
/// too, without a loss.
pub(crate) fn gradients(loss: Option<Raw>, leaves: &[Raw]) -> Result<Vec<Option<Raw>>> {
    let gpu = loss.iter().chain(leaves).map(Raw::device).find(|&device| device != Device::Cpu);
    gpu.unwrap_or_default().guard(|| Ok(backward_pass(loss, leaves)))
}

fn backward_pass(loss: Option<Raw>, leaves: &[Raw]) -> Vec<Option<Raw>> {
    let found: Vec<Option<Raw>> = match loss.filter(Raw::is_tracked) {
        Some(loss) => {
            let outer = REACHED.take();
            let mut gradients = B::backward(loss.tensor);
            REACHED.set(outer);
            leaves
                .iter()
                .map(|leaf| B::grad_remove(&leaf.tensor, &mut gradients).map(|it| Raw::from(it).detach()))
                .collect()
        }
        None => vec![None; leaves.len()],
    };
    let unreached = leaves.iter().zip(&found).filter(|(_, gradient)| gradient.is_none());
    let unreached: Vec<_> = unreached.map(|(leaf, _)| leaf).filter(|leaf| leaf.is_tracked()).collect();
    if !unreached.is_empty() {
        let sink = Raw::full(&[], 0.0, DType::F32, Device::Cpu);
        B::backward(node_after(&unreached, &sink, Step(None)).tensor);
    }
    found
}

type BackwardFn = Box<dyn FnOnce(Raw, &[bool]) -> Vec<Option<Raw>> + Send>;

/// An input that needs a gradient.
struct Target {
    id: NodeId,
    sizes: Vec<usize>,
    dtype: DType,
    device: Device,
}

/// One node of Burn's graph. An empty one only orders its parents before its child.
struct Step(Option<(BackwardFn, Vec<Option<Target>>)>);

/// Burn fixes the number of a node's parents in its type. Fewer are repeated, and more are chained.
const PARENTS: usize = 4;

fn attach(inputs: &[&Raw], output: &Raw, backward: BackwardFn) -> Raw {
    let target = |input: &&Raw| {
        input.is_tracked().then(|| Target {
            id: input.node().id(),
            sizes: input.sizes(),
            dtype: input.dtype(),
            device: input.device(),
        })
    };
    let step = Step(Some((backward, inputs.iter().map(target).collect())));
    let tracked: Vec<_> = inputs.iter().copied().filter(|input| input.is_tracked()).collect();
    node_after(&tracked, output, step)
}

fn node_after(parents: &[&Raw], output: &Raw, step: Step) -> Raw {
    if parents.len() > PARENTS {
        let joins: Vec<_> =
            parents.chunks(PARENTS).map(|chunk| node_after(chunk, output, Step(None))).collect();
        return node_after(&joins.iter().collect::<Vec<_>>(), output, step);
    }
    fn link<D: Dispatched>(
        parents: [NodeGuard; PARENTS],
        output: BackendTensor<D>,
        step: Step,
    ) -> DispatchTensorKind {
        let node = Backward::<D, PARENTS>::prepare::<NoCheckpointing>(step, parents).compute_bound();
        D::wrap(BackendTensor::Autodiff(node.stateless(output.float())))
    }
    let guards = std::array::from_fn(|i| parents[i % parents.len()].node());
    let tensor = on_backend!(output.detach().tensor.kind, |output| link(guards, output, step));
    let autodiff = DispatchAutodiffContext::Enabled(GradientCheckpointingStrategy::Disabled);
    DispatchTensor { kind: DispatchTensorKind::Autodiff(Box::new(tensor)), autodiff }.into()
}

impl<D: Dispatched> Backward<D, PARENTS> for Step {
    type State = ();

    fn backward(self, ops: Ops<(), PARENTS>, gradients: &mut Gradients, _: &mut Checkpointer) {
        fn register<D: Backend>(gradients: &mut Gradients, id: NodeId, gradient: BackendTensor<D>) {
            gradients.register::<D>(id, gradient.float());
        }
        let Some((backward, targets)) = self.0 else { return };
        let needs: Vec<bool> = targets.iter().map(Option::is_some).collect();
        let output = Raw::from_float::<D>(gradients.consume::<D>(&ops.node));
        let mut results = backward(output, &needs).into_iter();
        for target in targets {
            let (Some(Target { id, sizes, dtype, device }), result) = (target, results.next().flatten())
            else {
                continue;
            };
            // Burn panics at a node that was given no gradient.
            let gradient =
                result.map_or_else(|| Raw::full(&sizes, 0.0, dtype, device), |it| it.reshape(&sizes));
            // Burn would add up a node's gradients itself, but on one thread and slowly unless row-major.
            let inner = ops
                .parents
                .iter()
                .flatten()
                .find(|node| node.id == id && node.order > 0 && device == Device::Cpu);
            let gradient = match inner.filter(|_| !REACHED.with_borrow_mut(|reached| reached.insert(id))) {
                Some(node) => gradient.binary(Binary::Add, &Raw::from_flex(gradients.consume::<Flex>(node))),
                None => gradient,
            };
            on_backend!(gradient.detach().tensor.kind, |gradient| register(gradients, id, gradient));
        }
    }
}

impl fmt::Debug for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Step")
    }
}
