//! One step of a plan, and running it.

use std::sync::Arc;

use smallvec::SmallVec;

use crate::device::cpu::{self, Prepared};
use crate::device::{Activation, DType, Device, Program, Raw};
use crate::error::{Error, Result, err};
use crate::shape::{Bindings, Shape};
use crate::tensor::{Op, Tensor, op};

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
    /// Its operation, if the size of its result depends on the data.
    pub(super) fn counted(&self) -> Option<op::Counted> {
        if let Kernel::Op(Op::Counted(counted)) = self.kernel { Some(counted) } else { None }
    }

    /// The result of one that has only constant inputs.
    pub(super) fn fold(&self) -> Result<Tensor> {
        as_constant(&self.run(&[], &self.result.0, &Bindings::new())?)
    }

    pub(super) fn run(&self, slots: &[Option<Tensor>], shape: &Shape, bindings: &Bindings) -> Result<Tensor> {
        self.run_on(
            &self.inputs.iter().map(|it| it.among(slots)).collect::<SmallVec<[_; 4]>>(),
            shape,
            bindings,
        )
    }

    pub(super) fn run_on(&self, inputs: &[&Tensor], shape: &Shape, bindings: &Bindings) -> Result<Tensor> {
        let computed = |compute: &dyn Fn(&[&Raw], &[usize]) -> Raw| {
            let raws = inputs.iter().map(|it| it.data(self.name)).collect::<Result<SmallVec<[_; 4]>>>()?;
            let sizes = shape.get_dynamic(bindings)?;
            Device::Cpu.guard(|| Ok(Tensor::from_raw(compute(&raws, &sizes))))
        };
        let result = match &self.kernel {
            Kernel::Range => inputs[0].expect_range("a plan", "index", shape[0]).map(|()| inputs[0].clone()),
            Kernel::Op(op) => bound(op, bindings)
                .and_then(|op| Tensor::run(self.name, op, inputs, (shape.clone(), self.result.1))),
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

/// The values alone. The packed forms that a model's own calls have made stay with the model.
pub(super) fn as_constant(tensor: &Tensor) -> Result<Tensor> {
    match tensor.compact() {
        Some(compact) => Ok(Tensor::from_compact(compact.clone())),
        None => Ok(Tensor::from_raw(tensor.raw("a plan")?.into_weight())),
    }
}

pub(super) fn in_cell(error: Error, path: &str) -> Error {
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
    pub(super) fn among<'a>(&'a self, slots: &'a [Option<Tensor>]) -> &'a Tensor {
        match self {
            Self::Constant(value) => value,
            Self::Slot(slot) => slots[*slot].as_ref().expect("a result is kept until its last reading"),
        }
    }
}
