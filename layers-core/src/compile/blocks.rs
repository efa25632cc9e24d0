//! Cutting a graph into parts, so that blocks that repeat are planned once.
//!
//! Blocks are equal if their recorded steps are. Their cells' types and texts say nothing, since those do not show closures.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ops::Range;

use indexmap::IndexMap;

use super::flow::{Constants, Flow, Key, Step, id};
use crate::error::Result;
use crate::module::TracedCall;
use crate::sorting::Order;
use crate::tensor::{Op, Tensor, fresh_id};

/// A run of planned steps.
pub(super) struct Part {
    pub(super) steps: Vec<Step>,
    /// That of its cell, if it is a block.
    pub(super) path: Option<String>,
    /// The earlier part whose plan it has.
    pub(super) repeats: Option<usize>,
}

/// Has `optimise` plan each part of `flow` that is unlike all before it.
pub(super) fn plan(
    flow: &mut Flow,
    calls: &[TracedCall],
    optimise: fn(&mut Flow) -> Result<()>,
) -> Result<Vec<Part>> {
    let mut last_reads: HashMap<u64, usize> = HashMap::new();
    for (at, step) in flow.steps.iter().enumerate() {
        last_reads.extend(step.inputs.iter().map(|it| (id(it), at)));
    }
    last_reads.extend(flow.outputs.iter().map(|it| (id(it), usize::MAX)));
    let (mut parts, mut known) = (Vec::<Part>::new(), HashMap::<Key, (usize, usize, Vec<Tensor>)>::new());
    for (range, path) in cuts(flow, calls) {
        let steps = &flow.steps[range.clone()];
        let is_output = |it: &Tensor| last_reads.get(&id(it)).is_some_and(|&at| at >= range.end);
        let (mut key, tensors) = outline(steps, &flow.constants);
        key.text.extend(steps.iter().map(|it| if is_output(&it.output) { 'o' } else { '-' }));
        let part = match known.entry(key) {
            Entry::Occupied(first) => {
                let (first, first_node, old) = first.get();
                let mut copies = renamed(&parts[*first].steps, old.iter().map(id).zip(tensors).collect());
                copies.iter_mut().for_each(|it| it.node = it.node - first_node + steps[0].node);
                Part { steps: copies, path, repeats: Some(*first) }
            }
            Entry::Vacant(new) => {
                let outputs = steps.iter().map(|it| it.output.clone()).filter(is_output).collect();
                let among = |ids: &std::collections::HashSet<u64>| {
                    tensors.iter().map(id).filter(|it| ids.contains(it)).collect()
                };
                let constants = Constants {
                    ids: among(&flow.constants.ids),
                    shared: among(&flow.constants.shared),
                    compact: among(&flow.constants.compact),
                    ..flow.constants
                };
                let mut own = Flow { steps: steps.to_vec(), outputs, constants };
                optimise(&mut own)?;
                new.insert((parts.len(), steps[0].node, tensors));
                Part { steps: own.steps, path, repeats: None }
            }
        };
        part.steps.iter().for_each(|step| flow.constants.follow(step));
        parts.push(part);
    }
    Ok(parts)
}

/// The key of some steps, and all their tensors in the order in which they appear.
fn outline(steps: &[Step], constants: &Constants) -> (Key, Vec<Tensor>) {
    let (mut key, mut tensors) = (Key::default(), IndexMap::new());
    let mut number = |tensor: &Tensor| {
        let position = tensors.insert_full(id(tensor), tensor.clone()).0 as u64;
        let traits = [&constants.ids, &constants.shared, &constants.compact];
        traits.iter().fold(position, |number, ids| 2 * number + u64::from(ids.contains(&id(tensor))))
    };
    for step in steps {
        step.describe(&mut key, &mut number);
        number(&step.output);
    }
    (key, tensors.into_values().collect())
}

/// `steps` on other tensors. Those that have no `replacements` get new ones.
fn renamed(steps: &[Step], mut replacements: HashMap<u64, Tensor>) -> Vec<Step> {
    let mut rename = |old: &Tensor| {
        let new = || Tensor::from_symbol(fresh_id(), old.shape(), old.dtype(), old.device());
        if old.is_symbolic() { replacements.entry(id(old)).or_insert_with(new).clone() } else { old.clone() }
    };
    let copy = |step: &Step| Step {
        inputs: step.inputs.iter().map(&mut rename).collect(),
        output: rename(&step.output),
        ..step.clone()
    };
    steps.iter().map(copy).collect()
}

/// The outermost calls that repeat, with their paths, and what lies between them.
fn cuts(flow: &Flow, calls: &[TracedCall]) -> Vec<(Range<usize>, Option<String>)> {
    let steps = &flow.steps;
    let position = |node| steps.partition_point(|it| it.node < node);
    let is_heavy = |step: &&Step| {
        matches!(step.op(), Some(Op::Linear(_) | Op::Conv(_) | Op::Matmul(_) | Op::Attention(_)))
    };
    let mut alike: HashMap<Key, Vec<(Range<usize>, &str)>> = HashMap::new();
    for call in calls {
        let range = position(call.nodes.start)..position(call.nodes.end);
        // A single layer is no block, as it has yet to be fused with its neighbours.
        if steps[range.clone()].iter().filter(is_heavy).nth(1).is_some() {
            let found = alike.entry(outline(&steps[range.clone()], &flow.constants).0).or_default();
            if found.last().is_none_or(|it| it.0 != range) {
                found.push((range, &call.path));
            }
        }
    }
    let mut blocks: Vec<_> = alike.into_values().filter(|it| it.len() > 1).flatten().collect();
    blocks.order_by_key(|(range, _)| (range.start, usize::MAX - range.end));
    blocks.dedup_by(|inner, outer| inner.0.start < outer.0.end);
    let (mut cuts, mut done) = (Vec::new(), 0);
    for (at, (range, path)) in blocks.iter().enumerate() {
        // A residual or an activation after the call goes with it, to be fused.
        let after = &steps[range.end..blocks.get(at + 1).map_or(steps.len(), |it| it.0.start)];
        let follows = |it: &&Step| {
            matches!(it.op(), Some(Op::Binary(_) | Op::Unary(_) | Op::Curve(_) | Op::BatchNorm(_)))
        };
        let end = range.end + after.iter().take_while(follows).count();
        cuts.extend([(done..range.start, None), (range.start..end, Some((*path).to_owned()))]);
        done = end;
    }
    cuts.push((done..steps.len(), None));
    cuts.retain(|(range, _)| !range.is_empty());
    cuts
}
