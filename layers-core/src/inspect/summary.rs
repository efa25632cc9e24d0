//! What a summary holds.

use std::collections::HashMap;

use serde::Serialize;

use super::cost::multiply_adds;
use crate::module::describe::describe_briefly;
use crate::module::field::{Field, View};
use crate::module::path::{join, with_parents};
use crate::module::walk::{unwrapped, weights};
use crate::module::{Trace, branches, fingerprint, in_variant};
use crate::shape::{Condition, Dim, Shape};
use crate::tensor::Tensor;

/// The result of [`Inspect::summary`](super::Inspect::summary). `Display` prints it as a table that fits a screen,
/// with as many levels as there is room for. `{:#}` prints all of it.
///
/// With serde, a known size is a number and an unknown one is its formula as text.
///
/// - A row's figures include the cells inside it. A tied parameter counts at its first path.
/// - A run of blocks with one `fingerprint` and the same figures is one row, `× 6`, whose figures are for one block.
/// - Multiply-adds are those of linear layers, convolutions, attention, recurrent layers and matrix products. LoRA
///   counts as merged, and a recurrent layer with a projection or lengths as the wider plain one that computes it.
/// - A condition is what the call assumed of the unknown sizes.
#[derive(Clone, Debug, Serialize)]
pub struct Summary {
    pub(super) inputs: Vec<Shape>,
    pub(super) rows: Vec<SummaryRow>,
    pub(super) parameters: usize,
    pub(super) trainable_parameters: usize,
    pub(super) weight_bytes: usize,
    pub(super) multiply_adds: Dim,
    pub(super) conditions: Vec<(String, Condition)>,
    /// Whether the user has chosen which rows to see.
    #[serde(skip)]
    pub(super) has_depth: bool,
}

/// One cell of a [`Summary`], or a run of equal ones. Its figures include the cells inside it.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct SummaryRow {
    pub(super) path: String,
    pub(super) depth: usize,
    pub(super) cell: String,
    #[serde(skip)]
    pub(super) is_built_in: bool,
    pub(super) repeats: usize,
    pub(super) outputs: Vec<Shape>,
    pub(super) parameters: usize,
    pub(super) trainable_parameters: usize,
    /// Elements of parameters that are counted at an earlier path.
    pub(super) tied_parameters: usize,
    pub(super) multiply_adds: Dim,
}

impl Summary {
    /// Keeps the rows down to `depth` levels inside the model, and prints them all. The figures do not change.
    #[must_use]
    pub fn depth(mut self, depth: usize) -> Self {
        self.rows.retain(|row| row.depth <= depth);
        Self { has_depth: true, ..self }
    }

    /// The model, then each cell before those inside it.
    pub fn rows(&self) -> &[SummaryRow] {
        &self.rows
    }

    /// The elements of all parameters, with tied ones counted once.
    pub fn parameter_count(&self) -> usize {
        self.parameters
    }

    /// Those of [`parameter_count`](Self::parameter_count) that are not frozen.
    pub fn trainable_parameter_count(&self) -> usize {
        self.trainable_parameters
    }

    /// The memory that the parameters and buffers take once filled.
    pub fn weight_bytes(&self) -> usize {
        self.weight_bytes
    }

    /// The multiply-adds of one call: those of linear layers, convolutions, attention and matrix products.
    pub fn multiply_adds(&self) -> Dim {
        self.multiply_adds
    }

    /// What the unknown sizes must satisfy, each with the path of the first cell that needs it.
    pub fn conditions(&self) -> impl ExactSizeIterator<Item = (&str, Condition)> {
        self.conditions.iter().map(|(path, condition)| (path.as_str(), *condition))
    }

    pub(super) fn new(model: &dyn Field, trace: &Trace) -> Self {
        let (mut figures, mut weight_bytes) = (HashMap::<&str, Figures>::new(), 0_usize);
        let weights = weights(model);
        for weight in &weights {
            let count = weight.slot.numel();
            if !weight.is_alias {
                weight_bytes = weight_bytes.saturating_add(weight.slot.bytes());
            }
            for path in with_parents(&weight.path).filter(|_| weight.is_param) {
                let Figures { trainable, frozen, tied, .. } = figures.entry(path).or_default();
                let sum = match (weight.is_alias, weight.slot.is_frozen()) {
                    (true, _) => tied,
                    (false, true) => frozen,
                    (false, false) => trainable,
                };
                *sum = sum.saturating_add(count);
            }
        }
        let costs = multiply_adds(&trace.graph.nodes, weights.iter().map(|it| it.slot.id()).collect());
        for (cost, owner) in costs.zip(trace.paths()) {
            with_parents(owner).for_each(|path| figures.entry(path).or_default().multiply_adds.push(cost));
        }
        for call in trace.calls.iter().rev() {
            figures.entry(&call.path).or_default().outputs = call.outputs.iter().map(Tensor::shape).collect();
        }
        figures.entry("").or_default().outputs = trace.outputs.iter().map(Tensor::shape).collect();

        let rows = rows(model, "", 0, &figures);
        let SummaryRow { parameters, trainable_parameters, multiply_adds, .. } = rows[0];
        let paths = trace.paths();
        let place = |&(next_node, condition): &(usize, Condition)| {
            (paths.get(next_node).copied().unwrap_or_default().to_owned(), condition)
        };
        let (inputs, conditions) = (
            trace.inputs.iter().map(Tensor::shape).collect(),
            trace.graph.conditions.iter().map(place).collect(),
        );
        Self {
            inputs,
            rows,
            parameters,
            trainable_parameters,
            weight_bytes,
            multiply_adds,
            conditions,
            has_depth: false,
        }
    }
}

impl SummaryRow {
    /// The path, which for a run is that of its first cell.
    pub fn path(&self) -> &str {
        &self.path
    }

    /// The cell's `cell_init_args`, without the fields that have rows of their own.
    pub fn cell(&self) -> &str {
        &self.cell
    }

    /// The number of equal cells in the run. The other figures, and the rows inside, are for one of them.
    pub fn repeats(&self) -> usize {
        self.repeats
    }

    /// The shapes that the cell's first call gave. A cell that was not called has none.
    pub fn outputs(&self) -> &[Shape] {
        &self.outputs
    }

    /// The elements of its parameters, apart from those tied to an earlier one.
    pub fn parameter_count(&self) -> usize {
        self.parameters
    }

    /// Those of [`parameter_count`](Self::parameter_count) that are not frozen.
    pub fn trainable_parameter_count(&self) -> usize {
        self.trainable_parameters
    }

    /// The multiply-adds of all its calls.
    pub fn multiply_adds(&self) -> Dim {
        self.multiply_adds
    }
}

#[derive(Clone, Default)]
struct Figures {
    trainable: usize,
    frozen: usize,
    tied: usize,
    multiply_adds: Vec<Dim>,
    outputs: Vec<Shape>,
}

/// The row of `cell`, then the rows inside it.
fn rows(cell: &dyn Field, path: &str, depth: usize, figures: &HashMap<&str, Figures>) -> Vec<SummaryRow> {
    let cell = in_variant(cell);
    let Figures { trainable, frozen, tied, multiply_adds, outputs } =
        figures.get(path).cloned().unwrap_or_default();
    let mut all = vec![SummaryRow {
        path: path.to_owned(),
        depth,
        cell: describe_briefly(cell),
        is_built_in: matches!(unwrapped(cell).field_view(), View::Cell(it) if it.info.origin().is_none()),
        repeats: 1,
        outputs,
        parameters: trainable.saturating_add(frozen),
        trainable_parameters: trainable,
        tied_parameters: tied,
        multiply_adds: multiply_adds.into_iter().fold(0.into(), |sum, cost| sum + cost),
    }];

    let is_list = matches!(unwrapped(cell).field_view(), View::List(_));
    // The position in `all` of the last run's first row, and its fingerprint.
    let mut run: Option<(usize, u64)> = None;
    for (key, child) in branches(cell) {
        let block = rows(child, &join(path, &key), depth + 1, figures);
        // Single layers with names of their own, such as `query` and `key`, say more apart.
        let may_fold = is_list || block.len() > 1 || key.parse::<usize>().is_ok();
        let hash = fingerprint(child);
        match run {
            Some((first, previous))
                if may_fold && previous == hash && same_figures(&all[first..], &block) =>
            {
                all[first].repeats += 1
            }
            _ => {
                run = may_fold.then_some((all.len(), hash));
                all.extend(block);
            }
        }
    }
    all
}

fn same_figures(run: &[SummaryRow], block: &[SummaryRow]) -> bool {
    let figures =
        |row: &SummaryRow| (row.outputs.clone(), row.parameters, row.trainable_parameters, row.multiply_adds);
    run.iter().map(figures).eq(block.iter().map(figures))
}
