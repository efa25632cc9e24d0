//! From a trace to a plan: the order of the rewrites, and then the weights.

use std::collections::HashMap;
use std::sync::Arc;

use super::action::{Action, Kernel, Source, as_constant};
use super::blocks::{self, Part};
use super::flow::{Constants, Flow, Key, Step, Work, id};
use super::listing::Listing;
use super::plan::Plan;
use super::{attention, chains, products};
use crate::device::cpu::Prepared;
use crate::device::{ConvOptions, DType, Device};
use crate::error::{Result, ensure, err};
use crate::module::Trace;
use crate::module::field::Field;
use crate::module::walk::weights;
use crate::shape::{Bindings, Shape};
use crate::sorting::Order;
use crate::tensor::{Tensor, fresh_id};

fn optimise(flow: &mut Flow) -> Result<()> {
    flow.rewrite(&mut attention::recognise)?;
    flow.rewrite(&mut products::fold)?;
    products::merge_siblings(flow)?;
    flow.rewrite(&mut products::rejoin)?;
    flow.rewrite(&mut products::finish)?;
    chains::join(flow);
    Ok(())
}

/// `None` if it `may_scale` weights, and then has one that is not finite. Its infinities would cancel to NaN, where a result
/// that is scaled afterwards is only infinite.
pub(super) fn plan(model: &dyn Field, mut trace: Trace, may_scale: bool) -> Result<Option<(Plan, Listing)>> {
    let paths: Vec<Arc<str>> = trace.paths().into_iter().chain([""]).map(Arc::from).collect();
    let (mut flow, values) = flow_of(model, &mut trace)?;
    flow.constants.may_scale = may_scale;
    let mut parts = blocks::plan(&mut flow, &trace.calls, optimise)?;
    share_equal_steps(&mut parts, &mut flow.outputs);
    flow.steps = parts.iter().flat_map(|part| part.steps.clone()).collect();

    let slots = trace.inputs.iter().enumerate().map(|(at, it)| (id(it), Source::Slot(at)));
    let sources = slots.chain(values.into_iter().map(|(id, value)| (id, Source::Constant(value)))).collect();
    let mut builder = Builder { sources, reads_left: flow.uses(), prepared: HashMap::new(), is_finite: true };
    let (mut actions, mut listing) = (Vec::new(), Listing::default());
    for part in &parts {
        let first = actions.len();
        for step in &part.steps {
            let action = builder.action(step, &paths[step.node])?;
            let source = match flow.constants.has(&step.output) {
                true => Source::Constant(action.fold()?),
                false => {
                    actions.push(action);
                    Source::Slot(trace.inputs.len() + actions.len() - 1)
                }
            };
            builder.sources.insert(id(&step.output), source);
        }
        listing.add(part, &flow.constants, &actions[first..]);
    }
    let outputs = flow.outputs.iter().map(|it| builder.read(it)).collect::<Result<_>>()?;
    let conditions =
        trace.graph.conditions.iter().map(|&(node, it)| (Arc::clone(&paths[node]), it)).collect();
    Ok((builder.is_finite || !may_scale)
        .then(|| (Plan::new(trace.inputs, conditions, actions, outputs), listing)))
}

/// The steps that the outputs need, and the value of each weight and constant that they read.
fn flow_of(model: &dyn Field, trace: &mut Trace) -> Result<(Flow, HashMap<u64, Tensor>)> {
    let mut values = HashMap::new();
    let mut steps: Vec<Step> = Vec::new();
    for range in &trace.graph.ranges {
        let output = Tensor::from_symbol(fresh_id(), [range.count].into(), DType::Bool, Device::Cpu);
        steps.push(Step {
            names: Vec::new(),
            work: Work::Range,
            inputs: vec![range.indices.clone()],
            output,
            node: range.next_node,
        });
    }
    steps.extend(
        std::mem::take(&mut trace.graph.nodes).into_iter().enumerate().map(|(at, node)| Step::of(node, at)),
    );
    steps.order_by_key(|step| step.node);
    let mut flow = Flow { steps, outputs: trace.outputs.clone(), constants: Constants::default() };
    flow.prune();

    let mut stand_ins: HashMap<usize, (Tensor, Tensor)> = HashMap::new();
    for tensor in flow.steps.iter_mut().flat_map(|step| &mut step.inputs).chain(&mut flow.outputs) {
        ensure!(
            tensor.device() == Device::Cpu,
            Device,
            "a plan runs on the cpu, but a tensor of {} is on {}; call the model itself, or move it with `set_device`",
            tensor.shape(),
            tensor.device()
        );
        if !tensor.is_symbolic() && !tensor.numel().is(1) {
            let stand_in = || {
                (Tensor::from_symbol(fresh_id(), tensor.shape(), tensor.dtype(), Device::Cpu), tensor.clone())
            };
            *tensor = stand_ins.entry(tensor.identity()).or_insert_with(stand_in).0.clone();
        }
    }
    values.extend(stand_ins.into_values().map(|(stand_in, value)| (id(&stand_in), value)));
    let uses = flow.uses();
    for weight in weights(model).iter().filter(|it| uses.contains_key(&it.slot.id())) {
        values.insert(weight.slot.id(), weight.slot.values()?);
    }
    for (id, value) in &mut values {
        *value = as_constant(value)?;
        flow.constants.compact.extend(value.compact().map(|_| *id));
    }
    flow.constants.ids.extend(values.keys());
    flow.steps.iter().for_each(|step| flow.constants.follow(step));
    flow.constants
        .shared
        .extend(flow.constants.ids.iter().filter(|id| uses.get(id).is_some_and(|&it| it > 1)));
    Ok((flow, values))
}

/// Drops each step that computes what an earlier one has: a mask that every layer makes, or a tied layer's weights.
fn share_equal_steps(parts: &mut [Part], outputs: &mut [Tensor]) {
    let (mut known, mut replaced) = (HashMap::<Key, Tensor>::new(), HashMap::<u64, Tensor>::new());
    let replace = |tensors: &mut [Tensor], replaced: &HashMap<u64, Tensor>| {
        tensors.iter_mut().for_each(|it| *it = replaced.get(&id(it)).unwrap_or(it).clone());
    };
    for part in parts {
        part.steps.retain_mut(|step| {
            replace(&mut step.inputs, &replaced);
            let mut key = Key::default();
            step.describe(&mut key, &mut id);
            let first = known.entry(key).or_insert_with(|| step.output.clone());
            first.is(&step.output) || replaced.insert(id(&step.output), first.clone()).is_some()
        });
    }
    replace(outputs, &replaced);
}

struct Builder {
    sources: HashMap<u64, Source>,
    reads_left: HashMap<u64, usize>,
    /// By the weight, and a convolution's options.
    prepared: HashMap<(u64, String), Arc<Prepared>>,
    /// Whether all those weights are.
    is_finite: bool,
}

impl Builder {
    /// A constant is let go at its last reading, so that a weight is gone once it is folded or packed.
    fn read(&mut self, tensor: &Tensor) -> Result<Source> {
        let Some(id) = tensor.symbol() else {
            return Ok(Source::Constant(as_constant(tensor)?));
        };
        let left = self.reads_left.entry(id).and_modify(|it| *it -= 1).or_default();
        let source = if *left == 0 { self.sources.remove(&id) } else { self.sources.get(&id).cloned() };
        source.ok_or_else(|| err!(Value,
            "it uses a tensor of {} that is not an input, a weight of the model or computed from those on this thread; a \
             layer or weight that a closure or a skipped field holds must be a field instead", tensor.shape()))
    }

    fn action(&mut self, step: &Step, path: &Arc<str>) -> Result<Action> {
        let mut inputs = step.inputs.iter().map(|it| self.read(it)).collect::<Result<Vec<_>>>()?;
        let kernel = match &step.work {
            Work::Op(op) => Kernel::Op(op.clone()),
            Work::Chain(program) => Kernel::Chain(Arc::clone(program)),
            Work::Range => Kernel::Range,
            Work::Product(product) => {
                let Source::Constant(weight) = inputs.remove(1) else {
                    unreachable!("a product's weight is constant")
                };
                self.is_finite &= weight.isfinite()?.all(..)?.item::<bool>()?;
                let key = (id(&step.inputs[1]), format!("{:?}", product.conv));
                let known = self.prepared.get(&key).filter(|_| step.inputs[1].is_symbolic()).cloned();
                let prepared = known.map_or_else(|| prepare(&weight, product.conv.as_ref(), step), Ok)?;
                self.prepared.insert(key, Arc::clone(&prepared));
                Kernel::Product(prepared, product.activation)
            }
        };
        let name = step.names.first().copied().unwrap_or("a plan");
        Ok(Action {
            name,
            path: Arc::clone(path),
            kernel,
            inputs,
            result: (step.output.shape(), step.output.dtype()),
        })
    }
}

fn prepare(weight: &Tensor, conv: Option<&ConvOptions>, step: &Step) -> Result<Arc<Prepared>> {
    // Where sizes are unknown, the method is that for one small image.
    let likely = |shape: Shape| -> Vec<usize> {
        let size = |(axis, size): (usize, &crate::Dim)| {
            size.get_dynamic(&Bindings::new()).unwrap_or(if axis == 0 { 1 } else { 14 })
        };
        shape.iter().enumerate().map(size).map(|it| it.max(1)).collect()
    };
    let (weight, mut wide, narrow) =
        (weight.raw("a plan")?, likely(step.inputs[0].shape()), likely(step.output.shape()));
    if let Some(options) = conv {
        wide[1] = weight.sizes()[1] * options.groups;
    }
    let prepare =
        || conv.map_or_else(|| Prepared::linear(&weight), |it| Prepared::conv(&weight, it, [&wide, &narrow]));
    Device::Cpu.guard(|| Ok(Arc::new(prepare())))
}
