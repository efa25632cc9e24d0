//! Running a plan: checking the inputs, working out its sizes, and doing its steps in planned memory.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;

use indexmap::IndexMap;
use parking_lot::Mutex;

use super::action::{Action, Kernel, Source, in_cell};
use super::samples;
use crate::device::cpu::{Arena, Layout};
use crate::device::{Compact, Device};
use crate::error::{Result, ensure, err};
use crate::shape::{Bindings, Condition, Dim, Shape};
use crate::tensor::{Scope, Tensor, describe};

/// How many sets of input sizes a plan remembers its layout for.
const REMEMBERED: usize = 256;

type Slots = [Option<Tensor>];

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
    sized: Mutex<IndexMap<Vec<usize>, Arc<Sizing>>>,
    /// One for each call that has run beside others.
    arenas: Mutex<Vec<Arena>>,
}

/// What follows from the sizes of the inputs.
struct Sizing {
    bindings: Bindings,
    /// Of each action's result, until one depends on the data.
    shapes: Vec<Shape>,
    /// The runs of actions that go a sample at a time.
    stretches: Vec<Range<usize>>,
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
        if self.actions.iter().any(|it| it.counted().is_some()) {
            return Scope::real(|| self.run_by_data(inputs, sized.bindings.clone()));
        }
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

    fn slots_for(&self, inputs: &[Tensor]) -> Result<Vec<Option<Tensor>>> {
        let mut slots = vec![None; self.last_reads.len()];
        for (slot, input) in slots.iter_mut().zip(inputs) {
            *slot = Some(Tensor::from_raw(input.raw("a plan")?));
        }
        Ok(slots)
    }

    /// Where sizes depend on the data, they are worked out on the way, and memory cannot be planned.
    fn run_by_data(&self, inputs: &[Tensor], bindings: Bindings) -> Result<Vec<Tensor>> {
        let (mut slots, bindings) = (self.slots_for(inputs)?, RefCell::new(bindings));
        self.advance(&mut slots, 0..self.actions.len(), &|at, slots| {
            let action = &self.actions[at];
            let Some(counted) = action.counted() else {
                let bindings = bindings.borrow();
                return action.run(slots, &action.result.0.get_dynamic(&bindings)?[..].into(), &bindings);
            };
            let result = counted.of(action.name, action.inputs[0].among(slots))?;
            bindings.replace(bindings.take().with(action.result.0[0], result.numel().size()?)?);
            self.check_conditions(&bindings.borrow(), &|| {
                format!("`{}` found {}", action.name, result.numel())
            })?;
            Ok(result)
        })?;
        Ok(self.outputs.iter().map(|it| it.among(&slots).clone()).collect())
    }

    /// One on a size that the data has yet to give waits for it.
    fn check_conditions(&self, bindings: &Bindings, misfit: &dyn Fn() -> String) -> Result<()> {
        let can_wait = self
            .actions
            .iter()
            .filter(|it| it.counted().is_some())
            .any(|it| it.result.0.get_dynamic(bindings).is_err());
        for (path, condition) in &self.conditions {
            if !condition.holds(bindings).or_else(|error| if can_wait { Ok(true) } else { Err(error) })? {
                let place = if path.is_empty() { "it".to_owned() } else { format!("the layer `{path}`") };
                return Err(err!(Shape, "{}: {place} needs {condition}", misfit()));
            }
        }
        Ok(())
    }

    fn run(&self, inputs: &[Tensor], sized: &Sizing) -> Result<Vec<Tensor>> {
        let mut slots = self.slots_for(inputs)?;
        let whole = |at: usize, slots: &[_]| self.actions[at].run(slots, &sized.shapes[at], &sized.bindings);
        let mut done = 0;
        for stretch in &sized.stretches {
            self.advance(&mut slots, done..stretch.start, &whole)?;
            let of_sample = |sample| {
                let part = |at: usize, slots: &[_]| {
                    samples::run(&self.actions[at], slots, &sized.shapes[at], sample)
                };
                let mut own = slots.clone();
                self.advance(&mut own, stretch.clone(), &part).map(|()| own)
            };
            let parts = samples::map(sized.shapes[stretch.start][0].size()?, &of_sample)?;
            let made = self.inputs.len() + stretch.start..self.inputs.len() + stretch.end;
            let joined = |slot: usize| match Vec::from_iter(parts.iter().flat_map(|it| &it[slot])) {
                all if made.contains(&slot) && !all.is_empty() => Tensor::cat(&all, 0).map(Some),
                all => Ok(all.first().copied().cloned()),
            };
            (slots, done) = ((0..slots.len()).map(joined).collect::<Result<_>>()?, stretch.end);
        }
        self.advance(&mut slots, done..self.actions.len(), &whole)?;
        Ok(self.outputs.iter().map(|it| it.among(&slots).clone()).collect())
    }

    /// Has `run` do some actions, and keeps each result until its last reading.
    fn advance(
        &self,
        slots: &mut Slots,
        actions: Range<usize>,
        run: &dyn Fn(usize, &Slots) -> Result<Tensor>,
    ) -> Result<()> {
        for at in actions {
            let own = self.inputs.len() + at;
            slots[own] = Some(run(at, slots)?).filter(|_| self.last_reads[own] > at);
            for source in &self.actions[at].inputs {
                if let Source::Slot(slot) = *source
                    && self.last_reads[slot] == at
                {
                    slots[slot] = None;
                }
            }
        }
        Ok(())
    }

    fn sized_for(&self, inputs: &[Tensor]) -> Result<Arc<Sizing>> {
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
            let advice = match all.known() {
                Some(_) => {
                    "to take any size on an axis, compile with a name for it, as in `shape![\"n\", 64]`"
                }
                None => "a number must be met, and axes of one name must be equal",
            };
            err!(Shape, "{}", misfit()).advising(advice.to_owned())
        })?;
        self.check_conditions(&bindings, &misfit)?;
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
            .take_while(|it| it.counted().is_none())
            .map(|it| shape_of(it).map_err(|error| in_cell(error, &it.path).context(misfit())));
        let shapes: Vec<Shape> = shapes.collect::<Result<_>>()?;
        let stretches = samples::stretches(&self.actions[..shapes.len()], &shapes);
        let (sized, mut remembered) =
            (Arc::new(Sizing { bindings, shapes, stretches, layout: Mutex::default() }), self.sized.lock());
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
                let (dtype, sizes) = value
                    .compact()
                    .map_or((value.dtype(), value.sizes().unwrap_or_default()), Compact::stored_as);
                held += sizes.iter().product::<usize>() * dtype.size_in_bytes();
            }
        }
        let arena =
            self.sized.lock().values().filter_map(|it| it.layout.lock().as_ref().map(|it| it.bytes())).max();
        [held, arena.unwrap_or(0)]
    }
}
