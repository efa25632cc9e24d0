//! Following one sample of a batch that is a list, until the loss closure joins it with the others.

use super::formula::{Formula, TermKind, may_be_typed};
use super::origin::Origin;
use super::per_sample::PerSample;
use super::{Op, Tensor, op};
use crate::device::{Binary, Reduce, Unary};

#[derive(Clone, Copy)]
pub(super) struct OfOne {
    /// The number of samples, which is over 1.
    pub(super) length: usize,
    index: usize,
    /// Whether it has been added up, and only weighted since.
    is_sum: bool,
    /// The last plain number that it was multiplied or divided by, if only linear operations have followed.
    scaling: Option<(Binary, f64)>,
}

impl OfOne {
    pub(super) fn new(length: usize, index: usize) -> Self {
        Self { length, index, is_sum: false, scaling: None }
    }

    /// The origin of the `output` of `op`, of whose `inputs` this describes one. `None` is for a mixture.
    pub(super) fn after(self, op: &Op, inputs: &[&Tensor], output: &Tensor) -> Option<Origin> {
        let is_own = |it: &&Tensor| match &it.0.origin {
            Origin::OfOne(sample) => sample.index == self.index,
            Origin::Samples(samples) => samples.is_by_hand,
            origin => origin.is_apart(),
        };
        if inputs.iter().all(is_own) {
            return Some(Origin::OfOne(self.continued(op, inputs)));
        }
        match (op, inputs) {
            (Op::Cat(op::Cat { axis }), _) => self.joined(*axis, inputs, output),
            (Op::Binary(Binary::Add), [a, b]) if output.element_count() == 1 => {
                let kind = self.addend(a).filter(|&it| Some(it) == self.addend(b))?;
                let total = Formula { counts: [self.length; 2], ..Formula::term(kind, output) };
                Some(Origin::Pooled([total].into()))
            }
            _ => None,
        }
    }

    fn continued(self, op: &Op, inputs: &[&Tensor]) -> Self {
        let plain = || inputs.iter().find_map(|it| it.plain_number());
        let (is_sum, scaling) = match op {
            Op::Reduction(op::Reduction { op: Reduce::Sum, .. }) => (true, self.scaling),
            Op::Reshape(_) | Op::Cast(_) | Op::Unary(Unary::Neg) => return self,
            // A total that starts at 0.
            Op::Binary(Binary::Add) if plain() == Some(0.0) => return self,
            Op::Binary(Binary::Add | Binary::Sub) => (
                inputs.iter().all(|it| it.of_one().is_some_and(|it| it.is_sum && it.scaling.is_none())),
                None,
            ),
            Op::Binary(Binary::Div) if inputs[1].plain_number().is_none() => (false, None),
            Op::Binary(op @ (Binary::Mul | Binary::Div)) if plain().is_some() => {
                (self.is_sum, plain().map(|it| (*op, it)))
            }
            _ => (false, None),
        };
        Self { is_sum, scaling, ..self }
    }

    /// The origin of the `output` that has the samples' `parts` along `axis`.
    fn joined(self, axis: usize, parts: &[&Tensor], output: &Tensor) -> Option<Origin> {
        let parts: Vec<_> = parts.iter().map(|it| it.of_one()).collect::<Option<_>>()?;
        // A number that differs between the samples is each one's own, and no count of the batch.
        let scaling = self.scaling.filter(|_| parts.iter().all(|it| it.scaling == self.scaling));
        Some(Origin::Samples(PerSample::joined(self.length, output, axis, scaling)))
    }

    /// What a total of numbers like `part` is. One of means has no kind: as a list of one, it would look like a mean.
    fn addend(self, part: &Tensor) -> Option<TermKind> {
        match part.of_one() {
            Some(Self { scaling: Some((op, number)), is_sum, .. }) => {
                let divisor = if op == Binary::Div { number } else { number.recip() };
                // Half a sum of squares is no share of a batch of two.
                let is_constant = op == Binary::Mul && is_sum && may_be_typed(number);
                ((divisor / self.length as f64 - 1.0).abs() < 1e-6 && !is_constant)
                    .then_some(TermKind::Averaged)
            }
            Some(Self { is_sum, .. }) => is_sum.then_some(TermKind::Total),
            None => part.formula()?.only_kind(),
        }
    }
}

impl Tensor {
    pub(super) fn of_one(&self) -> Option<OfOne> {
        if let Origin::OfOne(sample) = self.0.origin { Some(sample) } else { None }
    }

    /// Whether this is of one sample of a listed batch, and has not been joined with the others.
    pub(crate) fn is_unassembled(&self) -> bool {
        self.of_one().is_some()
    }

    /// Says that the numbers by which this was scaled are constants, and not the size of the batch.
    #[must_use]
    pub(crate) fn scaled_by_constants(self) -> Self {
        match self.of_one() {
            Some(sample) => self.with_origin(Origin::OfOne(OfOne { scaling: None, ..sample })),
            None => self.with_samples(|it| it.scaling = None),
        }
    }
}
