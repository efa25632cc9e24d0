//! How a tensor depends on the batch that is being scored.
//!
//! A score is one number, which does not show whether it is a sum, a mean over samples or a mean over tokens. So a
//! batch's tensors are marked, what is computed from them inherits the mark, and a reduction over the samples starts
//! a [`Formula`]. No value ever depends on this: it only tells how the scores of several batches combine.

use std::sync::Arc;

use super::formula::Formula;
use super::{Data, Op, Tensor};
use crate::engine::{Binary, Device, Reduce};

#[derive(Clone)]
pub(super) enum Origin {
    /// From weights and constants alone.
    Other,
    /// Each element belongs to one of so many samples.
    Samples(usize),
    /// From several samples, in a way that has no formula.
    Mixed,
    Pooled(Arc<Formula>),
}

impl Origin {
    /// That of the `output` of `op`.
    pub(super) fn after(op: &Op, inputs: &[&Tensor], output: &Tensor) -> Self {
        if inputs.iter().all(|input| matches!(input.0.origin, Self::Other)) {
            return Self::Other;
        }
        let Some(length) = inputs.iter().find_map(|input| input.sample_count()) else {
            return Formula::after(op, inputs, output).map_or(Self::Mixed, Self::pooled);
        };
        let size = |input: usize, axis: usize| inputs[input].0.shape[axis].get_static().unwrap_or(0);
        let may_hold_samples = |size: usize| size.is_multiple_of(length);
        let keeps_samples = || output.0.shape.iter().filter_map(|it| it.get_static()).any(may_hold_samples);
        // `(losses / n).sum(..)` is a mean. A half is more often a constant.
        let is_per_sample = |factor: f64| length != 2 && (factor * length as f64 - 1.0).abs() < 1e-3;
        let is_mixed = match op {
            Op::Mse => return Self::pooled(Formula::mean(output, inputs[0].element_count())),
            Op::Reduce { op, axes, .. }
                if output.element_count() == 1 && axes.first().is_none_or(|_| axes.contains(&0)) =>
            {
                let count = inputs[0].element_count();
                return match op {
                    Reduce::Sum => Self::pooled(Formula::sum(output, [length, count])),
                    Reduce::Mean => Self::pooled(Formula::mean(output, count)),
                    Reduce::Max | Reduce::Min => Self::Mixed,
                };
            }
            Op::Reduce { axes, .. } => axes.iter().any(|&axis| match axis {
                0 => may_hold_samples(size(0, 0)),
                _ => size(0, axis) == length && !keeps_samples(),
            }),
            Op::Softmax { axis: 0, .. } => may_hold_samples(size(0, 0)),
            Op::Slice { axis: 0, .. } => !keeps_samples(),
            Op::Matmul => {
                inputs[1].sample_count().is_some() && inputs[1].ndims() == 2 && size(1, 0) == length
            }
            Op::Binary(Binary::Div) if inputs[1].plain_number().is_some_and(|it| is_per_sample(1.0 / it)) => {
                true
            }
            Op::Binary(Binary::Mul)
                if length > 1 && inputs.iter().filter_map(|it| it.plain_number()).any(is_per_sample) =>
            {
                true
            }
            _ => inputs.iter().any(|it| it.formula().is_some_and(|formula| formula.degree != 0.0)),
        };
        if is_mixed { Self::Mixed } else { Self::Samples(length) }
    }

    pub(super) fn detached(&self) -> Self {
        match self {
            Self::Pooled(formula) => Self::pooled(formula.detached()),
            other => other.clone(),
        }
    }

    fn pooled(formula: Formula) -> Self {
        Self::Pooled(Arc::new(formula))
    }
}

impl Tensor {
    /// Marks the first axis as that of a batch's samples.
    #[must_use]
    pub(crate) fn as_samples(&self) -> Self {
        match self.0.shape.first().and_then(|it| it.get_static()) {
            Some(length @ 1..) => self.clone().with_origin(Origin::Samples(length)),
            _ => self.clone(),
        }
    }

    /// For labels, which are a batch's even where nothing has marked them.
    #[must_use]
    pub(crate) fn presumed_samples(&self) -> Self {
        if matches!(self.0.origin, Origin::Other) { self.as_samples() } else { self.clone() }
    }

    /// How this one number follows from sums over its batch, if that is known.
    pub(crate) fn formula(&self) -> Option<&Arc<Formula>> {
        if let Origin::Pooled(formula) = &self.0.origin { Some(formula) } else { None }
    }

    #[must_use]
    pub(super) fn with_origin(mut self, origin: Origin) -> Self {
        if !(self.is_symbolic() || matches!((&self.0.origin, &origin), (Origin::Other, Origin::Other))) {
            Arc::make_mut(&mut self.0).origin = origin;
        }
        self
    }

    /// Gives this the origin that `op` of `inputs` would have, for a result that was computed in another way.
    #[must_use]
    pub(super) fn originating_in(self, op: &Op, inputs: &[&Self]) -> Self {
        let origin = Origin::after(op, inputs, &self);
        self.with_origin(origin)
    }

    fn sample_count(&self) -> Option<usize> {
        if let Origin::Samples(length) = self.0.origin { Some(length) } else { None }
    }

    pub(super) fn element_count(&self) -> usize {
        self.0.shape.numel().get_static().unwrap_or(0)
    }

    pub(super) fn has_gradient(&self) -> bool {
        matches!(&self.0.data, Data::Real { tape: Some(tape), .. } if tape.strong_count() > 0)
    }

    /// The value of an operand such as the 2 of `x / 2`.
    pub(super) fn plain_number(&self) -> Option<f64> {
        let is_plain =
            self.ndims() == 0 && self.device() == Device::Cpu && matches!(self.0.origin, Origin::Other);
        (is_plain && !self.has_gradient()).then(|| self.item().ok()).flatten()
    }
}
