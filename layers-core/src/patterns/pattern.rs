//! Running a pattern: split the groups on the left, remove axes, and lay out those on the right.

use super::arguments::AsTensor;
use super::contract::contract;
use super::labelled::{Labelled, Reduction};
use super::sizes::{Input, Sizes};
use super::term::{List, Part, Term, flattened, per_axis};
use crate::error::Result;
use crate::shape::Dim;
use crate::tensor::Tensor;

/// A pattern that its macro has checked.
pub struct Pattern {
    /// The macro's.
    pub name: &'static str,
    /// As it was written.
    pub text: &'static str,
    /// The name or the number of each axis.
    pub axes: &'static [&'static str],
    /// The terms of each tensor.
    pub inputs: &'static [&'static [Term]],
    /// The terms of the result.
    pub output: &'static [Term],
}

/// From the inputs and the axes of the result, one tensor that has no others.
type Combine<'a> = &'a dyn for<'s> Fn(Vec<Labelled<'s>>, &[usize]) -> Result<Labelled<'s>>;

#[located]
impl Pattern {
    /// `einsum!`, and so `rearrange!` and `repeat!`, which have one tensor and nothing to sum.
    pub fn evaluate(&self, tensors: &[&dyn AsTensor], given: &[(usize, Dim)]) -> Result<Tensor> {
        self.run(tensors, given, &contract)
    }

    /// `reduce!`.
    pub fn reduce(
        &self,
        tensors: &[&dyn AsTensor],
        given: &[(usize, Dim)],
        how: Reduction<'_>,
    ) -> Result<Tensor> {
        self.run(tensors, given, &|inputs, output| inputs[0].reduced(|axis| output.contains(&axis), how))
    }

    fn run(&self, tensors: &[&dyn AsTensor], given: &[(usize, Dim)], combine: Combine<'_>) -> Result<Tensor> {
        let tensors = tensors.iter().map(|it| it.to_tensor()).collect::<Result<Vec<_>>>()?;
        let inputs: Vec<Input> = self.inputs.iter().copied().zip(tensors.iter().map(Tensor::shape)).collect();
        let mut solver = Sizes::new(self.axes);
        let outcome = solver.solve(&inputs, given).and_then(|sizes| {
            let label = |(tensor, input)| labelled(tensor, input, &solver, &sizes);
            let labelled = tensors.into_iter().zip(&inputs).map(label).collect::<Result<_>>()?;
            let (rest, order) = (solver.rest(), flattened(self.output, &solver.rest()));
            let result = combine(labelled, &order)?;
            let size = |part| match part {
                Part::Axis(axis) => sizes[axis],
                Part::Group(parts) => result.shape_of(&flattened(parts, &rest)).numel(),
            };
            result.repeated(&order, per_axis(self.output, &rest).map(size).collect())
        });
        outcome.map_err(|error| {
            let shapes: Vec<String> = inputs.iter().map(|(_, shape)| shape.to_string()).collect();
            let filled = solver.fill_in(self.text).map(|it| format!(", as {it:?}")).unwrap_or_default();
            error.context(format_args!("{}({:?}) of {}{filled}", self.name, self.text, shapes.join(" and ")))
        })
    }
}

/// One input with each of its axes once, and without those that it has only to be broadcast along.
fn labelled<'a>(tensor: Tensor, input: &Input, solver: &Sizes, sizes: &'a [Dim]) -> Result<Labelled<'a>> {
    let (rest, mut own) = (solver.rest_of(input), List::<(usize, Dim)>::new());
    for (part, &size) in per_axis(input.0, &rest).zip(input.1.iter()) {
        match part {
            Part::Axis(axis) => own.push((axis, size)),
            Part::Group(parts) => own.extend(flattened(parts, &rest).into_iter().map(|it| (it, sizes[it]))),
        }
    }
    // Sizes of 1 broadcast between tensors, but not along a diagonal.
    for (position, &(axis, size)) in own.iter().enumerate() {
        if let Some(&(_, earlier)) = own[..position].iter().find(|it| it.0 == axis) {
            solver.require_equal(axis, earlier, size)?;
        }
    }
    own.retain(|(axis, size)| !size.is(1) || sizes[*axis].is(1));
    Labelled { tensor, axes: own.iter().map(|it| it.0).collect(), sizes }.diagonal()
}
