//! Running a plan: checking the inputs, working out its sizes, and doing its steps in planned memory.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use indexmap::IndexMap;
use parking_lot::Mutex;
use smallvec::SmallVec;

use crate::device::cpu::{self, Arena, Layout, Prepared};
use crate::device::{Activation, DType, Device, Program, Raw};
use crate::error::{Error, Result, ensure, err};
use crate::shape::{Bindings, Condition, Dim, Shape};
use crate::tensor::{Op, Scope, Tensor, describe, op};

/// How many sets of input sizes a plan remembers its layout for.
const REMEMBERED: usize = 256;

#[derive(Clone)]
pub(super) enum Source {
    Constant(Tensor),
    /// Among the inputs, followed by the results of the actions.
    Slot(usize),
}

pub(super) enum Kernel {
    Op(Op),
    /// The inputs are `x`, the bias and perhaps a residual.
    Product(Arc<Prepared>, Option<Activation>),
    Chain(Arc<Program>),
    Range,
}

pub(super) struct Action {
    pub(super) name: &'static str,
    pub(super) path: Arc<str>,
    pub(super) kernel: Kernel,
    pub(super) inputs: Vec<Source>,
    pub(super) result: (Shape, DType),
}

impl Action {
    /// The result of one that has only constant inputs.
    pub(super) fn fold(&self) -> Result<Tensor> {
        let result = self.run(&[], &self.result.0, &Bindings::new())?;
        Ok(Tensor::from_raw(result.raw(self.name)?.into_weight()))
    }

    fn run(&self, slots: &[Option<Tensor>], shape: &Shape, bindings: &Bindings) -> Result<Tensor> {
        let inputs: SmallVec<[&Tensor; 4]> = self.inputs.iter().map(|it| it.among(slots)).collect();
        let computed = |compute: &dyn Fn(&[&Raw], &[usize]) -> Raw| {
            let raws = inputs.iter().map(|it| it.raw(self.name)).collect::<Result<SmallVec<[_; 4]>>>()?;
            let (raws, sizes) = (SmallVec::<[_; 4]>::from_iter(&raws), shape.get_dynamic(bindings)?);
            Device::Cpu.guard(|| Ok(Tensor::from_raw(compute(&raws, &sizes))))
        };
        let result = match &self.kernel {
            Kernel::Range => inputs[0].expect_range("a plan", "index", shape[0]).map(|()| inputs[0].clone()),
            Kernel::Op(op) => bound(op, bindings)
                .and_then(|op| Tensor::run(self.name, op, &inputs, (shape.clone(), self.result.1))),
            _ if shape.numel().is(0) => Tensor::filled(shape.clone(), 0.0, self.result.1),
            Kernel::Chain(program) => computed(&|x, sizes| cpu::run(program, x, sizes).swap_remove(0)),
            Kernel::Product(..) if inputs[0].numel().is(0) => Err(
                err!(Shape, self.name => "cannot make {shape} from its empty input {}", inputs[0].shape()),
            ),
            Kernel::Product(weight, activation) => {
                computed(&|x, sizes| weight.apply([x[0], x[1]], (x.get(2).copied(), *activation), sizes))
            }
        };
        result.map_err(|error| in_cell(error, &self.path))
    }
}

fn in_cell(error: Error, path: &str) -> Error {
    if path.is_empty() { error } else { error.context(path) }
}

fn bound(op: &Op, bindings: &Bindings) -> Result<Op> {
    Ok(match op {
        Op::Slice(slice) => op::Slice { start: slice.start.get_dynamic(bindings)?.into(), ..*slice }.into(),
        Op::Size(op::Size(size)) => op::Full(size.evaluate(bindings)? as f64).into(),
        other => other.clone(),
    })
}

impl Source {
    fn among<'a>(&'a self, slots: &'a [Option<Tensor>]) -> &'a Tensor {
        match self {
            Self::Constant(value) => value,
            Self::Slot(slot) => slots[*slot].as_ref().expect("a result is kept until its last reading"),
        }
    }
}

pub(super) struct Plan {
    /// Symbolic.
    pub(super) inputs: Vec<Tensor>,
    /// Each with the path of the cell that needs it.
    pub(super) conditions: Vec<(Arc<str>, Condition)>,
    actions: Vec<Action>,
    outputs: Vec<Source>,
    /// For each slot, the action that reads it last.
    last_reads: Vec<usize>,
    /// By the sizes of all the inputs.
    sized: Mutex<IndexMap<Vec<usize>, Arc<Sized>>>,
    /// One for each call that has run beside others.
    arenas: Mutex<Vec<Arena>>,
}

/// What follows from the sizes of the inputs.
struct Sized {
    bindings: Bindings,
    /// Of each action's result.
    shapes: Vec<Shape>,
    /// Measured by the first call.
    layout: Mutex<Option<Arc<Layout>>>,
}

impl Plan {
    pub(super) fn new(
        inputs: Vec<Tensor>,
        conditions: Vec<(Arc<str>, Condition)>,
        actions: Vec<Action>,
        outputs: Vec<Source>,
    ) -> Self {
        let mut last_reads = vec![0; inputs.len() + actions.len()];
        let reads =
            actions.iter().enumerate().flat_map(|(at, action)| action.inputs.iter().map(move |it| (at, it)));
        for (at, source) in reads.chain(outputs.iter().map(|it| (usize::MAX, it))) {
            if let Source::Slot(slot) = source {
                last_reads[*slot] = at;
            }
        }
        Self {
            inputs,
            conditions,
            actions,
            outputs,
            last_reads,
            sized: Mutex::default(),
            arenas: Mutex::default(),
        }
    }

    /// `inputs` are real, and as many as the plan's.
    pub(super) fn call(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let sized = self.sized_for(inputs)?;
        let run = || Scope::real(|| self.run(inputs, &sized));
        let Some(layout) = sized.layout.lock().clone() else {
            let (outputs, layout) = Layout::measure(run);
            *sized.layout.lock() = outputs.is_ok().then(|| Arc::new(layout));
            return outputs;
        };
        let mut arena = self.arenas.lock().pop().unwrap_or_default();
        let (outputs, has_followed) = Device::Cpu.guard(|| Ok(arena.lend(&layout, run)))?;
        if !has_followed {
            *sized.layout.lock() = None;
        }
        self.arenas.lock().push(arena);
        outputs
    }

    fn run(&self, inputs: &[Tensor], sized: &Sized) -> Result<Vec<Tensor>> {
        let mut slots = Vec::with_capacity(self.last_reads.len());
        for input in inputs {
            slots.push(Some(Tensor::from_raw(input.raw("a plan")?)));
        }
        for (at, (action, shape)) in self.actions.iter().zip(&sized.shapes).enumerate() {
            let result = action.run(&slots, shape, &sized.bindings)?;
            slots.push(Some(result).filter(|_| self.last_reads[slots.len()] > at));
            for source in &action.inputs {
                if let Source::Slot(slot) = *source
                    && self.last_reads[slot] == at
                {
                    slots[slot] = None;
                }
            }
        }
        Ok(self.outputs.iter().map(|it| it.among(&slots).clone()).collect())
    }

    fn sized_for(&self, inputs: &[Tensor]) -> Result<Arc<Sized>> {
        let misfit =
            || format!("the plan is for {}, but the input is {}", describe(&self.inputs), describe(inputs));
        let mut sizes = Vec::new();
        for (own, given) in self.inputs.iter().zip(inputs) {
            ensure!(own.ndims() == given.ndims(), Shape, "{}", misfit());
            ensure!(
                own.dtype() == given.dtype(),
                DType,
                "the plan is for {} where the input has {}; convert it with `to_dtype(DType::{:?})`, or compile for that type",
                own.dtype(),
                given.dtype(),
                own.dtype()
            );
            sizes.extend(given.sizes()?);
        }
        if let Some(known) = self.sized.lock().get(&sizes) {
            return Ok(Arc::clone(known));
        }
        let all: Shape = self.inputs.iter().flat_map(|it| it.shape().to_vec()).collect();
        let bindings = all.bind(&sizes).map_err(|_| {
            let advice = "to take any size on an axis, compile with a name for it, as in `shape![\"n\", 64]`; axes of one name must be equal";
            err!(Shape, "{}", misfit()).advising(advice.to_owned())
        })?;
        for (path, condition) in &self.conditions {
            if !condition.holds(&bindings)? {
                let needs = in_cell(err!(Shape, "it needs {condition}"), path);
                return Err(needs.context(misfit()));
            }
        }
        let mut known: HashMap<Dim, Dim> = HashMap::new();
        let mut shape_of = |action: &Action| {
            let size = |size: &Dim| match known.get(size) {
                Some(&value) => Ok(value),
                None => size.get_dynamic(&bindings).map(|value| *known.entry(*size).or_insert(value.into())),
            };
            let shape = action.result.0.iter().map(size).collect::<Result<Shape>>()?;
            shape.validate().map(|()| shape)
        };
        let shapes = self
            .actions
            .iter()
            .map(|it| shape_of(it).map_err(|error| in_cell(error, &it.path).context(misfit())));
        let shapes = shapes.collect::<Result<_>>()?;
        let (sized, mut remembered) =
            (Arc::new(Sized { bindings, shapes, layout: Mutex::default() }), self.sized.lock());
        if remembered.len() >= REMEMBERED {
            remembered.shift_remove_index(0);
        }
        remembered.insert(sizes, Arc::clone(&sized));
        Ok(sized)
    }

    /// The bytes of the weights and constants that it holds, and of the largest arena that a call has needed.
    pub(super) fn bytes(&self) -> [usize; 2] {
        let (mut seen, mut held) = (HashSet::new(), 0);
        for action in &self.actions {
            if let Kernel::Product(weight, _) = &action.kernel {
                held += if seen.insert(Arc::as_ptr(weight).addr()) { weight.bytes() } else { 0 };
            }
        }
        for source in self.actions.iter().flat_map(|it| &it.inputs).chain(&self.outputs) {
            if let Source::Constant(value) = source
                && seen.insert(value.identity())
            {
                held += value.numel().get_static().unwrap_or(0) * value.dtype().size_in_bytes();
            }
        }
        let arena =
            self.sized.lock().values().filter_map(|it| it.layout.lock().as_ref().map(|it| it.bytes())).max();
        [held, arena.unwrap_or(0)]
    }
}
