//! The one path by which an operation, once checked, is computed or recorded.

use super::device::common_device;
use super::{Graph, Op, Polarity, Scope, Tensor, check_memory, fresh_id};
use crate::engine::{DType, Device, Raw};
use crate::error::{Result, ensure};
use crate::shape::Shape;

impl Tensor {
    /// Finishes the operation `name`, whose rule gave `shape` and `dtype`.
    ///
    /// With a symbolic input or an unknown size, it records `op`. Otherwise `compute` gets the inputs'
    /// data and the output's sizes; its result is reshaped to those. It is not called for an output
    /// with no elements.
    pub(crate) fn run(
        name: &'static str,
        op: Op,
        inputs: &[&Self],
        (shape, dtype): (Shape, DType),
        compute: impl FnOnce(&[Raw], &[usize]) -> Result<Raw>,
    ) -> Result<Self> {
        let mut compute = Some(compute);
        // Through `dyn`, so that the body is compiled once and not for each operation.
        Self::run_dyn(name, op, inputs, shape, dtype, &mut |raws, sizes| {
            compute.take().expect("called once")(raws, sizes)
        })
    }

    fn run_dyn(
        name: &'static str,
        op: Op,
        inputs: &[&Self],
        shape: Shape,
        dtype: DType,
        compute: &mut Compute<'_>,
    ) -> Result<Self> {
        inputs.iter().try_for_each(|input| input.0.shape.validate())?;
        shape.validate().map_err(|error| error.context(name))?;
        let device = common_device(name, inputs, dtype)?;
        let polarity = Polarity::after(&op, inputs);

        // In a symbolic call, what is made from a shape alone could be as large as a weight.
        let symbolic =
            if inputs.is_empty() { Scope::is_symbolic() } else { inputs.iter().any(|it| it.is_symbolic()) };
        let Some(sizes) = shape.known().filter(|_| !symbolic) else {
            let output = Self::from_symbol(fresh_id(), shape, dtype, device).with_polarity(polarity);
            Graph::add_node(name, op, inputs, &output);
            return Ok(output);
        };

        check_memory(&shape, dtype)?;
        ensure!(!(dtype.is_float() && inputs.iter().any(|input| input.is_recorded_elsewhere())), Gradient, name =>
            "got a tensor from a `value_and_grad` on another thread or around this one, whose gradient would be lost; \
             keep the work in that closure, or `detach` the tensor");
        let raws = inputs.iter().map(|input| input.raw(name)).collect::<Result<Vec<_>>>()?;
        let mut finish = |raws: &[Raw]| match sizes.contains(&0) {
            true => Ok(Self::constant(raws, &sizes, 0.0, dtype)),
            false => Ok(compute(raws, &sizes)?.reshape(&sizes)),
        };
        let raw = match device {
            Device::Cpu => finish(&raws)?,
            _ => Raw::compute_on(device, &raws, (&sizes, dtype), &mut finish).map_err(|error| {
                if error.to_string().starts_with(name) { error } else { error.context(name) }
            })?,
        };
        debug_assert_eq!(raw.dtype(), dtype, "the rule of {name} disagrees with the engine");
        Ok(Self::from_raw(raw, shape).with_polarity(polarity).originating_in(&op, inputs))
    }

    /// An output that `inputs` do not affect, because it or they are empty. They get zero gradients.
    pub(crate) fn constant(inputs: &[Raw], sizes: &[usize], value: f64, dtype: DType) -> Raw {
        let output = Raw::full(sizes, value, dtype, inputs.first().map_or(Device::Cpu, Raw::device));
        if dtype.is_float() {
            Raw::with_backward(&inputs.iter().collect::<Vec<_>>(), output, |_, _| vec![])
        } else {
            output
        }
    }
}

type Compute<'a> = dyn FnMut(&[Raw], &[usize]) -> Result<Raw> + 'a;
