//! The flow of data through a model, as boxes and arrows.

use std::collections::HashMap;
use std::fmt;

use super::drawing::{Drawing, Item, Kind};
use crate::module::describe::describe_briefly;
use crate::module::field::Field;
use crate::module::path::below;
use crate::module::walk::walk;
use crate::module::{Trace, in_variant};
use crate::tensor::Tensor;

/// The result of [`Inspect::diagram`](super::Inspect::diagram).
///
/// A cell that calls no other is a box. One that does is a frame around those and around its own
/// operations. Each arrow shows the shape that flows along it.
pub struct Diagram {
    trace: Trace,
    /// The name of the cell at each path.
    names: HashMap<String, String>,
    max_depth: usize,
}

impl Diagram {
    pub(super) fn new(model: &dyn Field, trace: Trace) -> Self {
        let mut names: HashMap<String, String> =
            trace.calls.iter().map(|call| (call.path.clone(), String::new())).collect();
        walk(model, &mut |path, cell, _| {
            if let Some(name) = names.get_mut(path).filter(|name| name.is_empty()) {
                name.extend(describe_briefly(in_variant(cell)).split('(').next());
            }
        });
        Self { trace, names, max_depth: usize::MAX }
    }

    /// Draws each cell that is `depth` calls inside the model as one box. At 1, those that the model calls itself.
    #[must_use]
    pub fn max_depth(self, depth: usize) -> Self {
        Self { max_depth: depth, ..self }
    }

    /// A Mermaid flowchart, which GitHub shows in a `mermaid` code block.
    pub fn to_mermaid(&self) -> String {
        self.draw().to_mermaid()
    }

    /// A Graphviz graph: `dot -Tsvg model.dot > model.svg`.
    pub fn to_dot(&self) -> String {
        self.draw().to_dot()
    }

    fn draw(&self) -> Drawing {
        let Trace { graph, inputs, outputs, .. } = &self.trace;
        let mut drawing = Drawing::default();
        // The item that made each tensor that depends on the input or on a cell. Constants have none.
        let mut makers = HashMap::new();
        let end = |role: &str, position: usize, all: &[Tensor]| {
            let label = if all.len() == 1 { role.to_owned() } else { format!("{role} {position}") };
            Item { kind: Kind::End, label, frame: None }
        };
        for (position, input) in inputs.iter().enumerate() {
            makers.insert(input.symbol(), drawing.add(end("input", position, inputs)));
        }

        let items = self.draw_cells(&mut drawing);
        for (node, owner) in graph.nodes.iter().zip(self.trace.owners()) {
            let sources: Vec<_> =
                node.inputs.iter().filter_map(|input| Some((*makers.get(&input.symbol())?, input))).collect();
            let item = match owner.and_then(|owner| items[owner]) {
                Some(cell) if drawing.items[cell].kind == Kind::Cell => cell,
                _ if sources.is_empty() => continue,
                frame => drawing.add(Item { kind: Kind::Operation, label: node.name.to_owned(), frame }),
            };
            sources.into_iter().for_each(|(source, tensor)| drawing.connect(source, item, tensor));
            makers.insert(node.output.symbol(), item);
        }

        for (position, output) in outputs.iter().enumerate() {
            let item = drawing.add(end("output", position, outputs));
            makers
                .get(&output.symbol())
                .into_iter()
                .for_each(|&source| drawing.connect(source, item, output));
        }
        drawing
    }

    /// Adds a box or a frame for the calls that do anything, and gives the one that each call is drawn in.
    fn draw_cells(&self, drawing: &mut Drawing) -> Vec<Option<usize>> {
        let calls = &self.trace.calls;
        let mut calls_others = vec![false; calls.len()];
        calls.iter().filter_map(|call| call.caller).for_each(|caller| calls_others[caller] = true);

        let (mut items, mut depths): (Vec<Option<usize>>, Vec<usize>) = (Vec::new(), Vec::new());
        for (call, calls_others) in calls.iter().zip(calls_others) {
            let depth = call.caller.map_or(0, |caller| depths[caller] + 1);
            let frame = call.caller.and_then(|caller| items[caller]);
            // The model itself needs no frame, and its own operations are worth showing.
            let is_hidden =
                call.nodes.is_empty() || depth > self.max_depth || (depth == 0 && self.max_depth > 0);
            items.push(if is_hidden {
                frame
            } else {
                let key = call
                    .caller
                    .and_then(|caller| below(&call.path, &calls[caller].path))
                    .unwrap_or(&call.path);
                let label =
                    format!("{key}{}{}", if key.is_empty() { "" } else { ": " }, self.names[&call.path]);
                let kind = if calls_others && depth < self.max_depth { Kind::Frame } else { Kind::Cell };
                Some(drawing.add(Item { kind, label, frame }))
            });
            depths.push(depth);
        }
        items
    }
}

impl fmt::Debug for Diagram {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.to_mermaid())
    }
}
