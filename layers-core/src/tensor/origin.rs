//! How a tensor depends on the batch that is being scored.
//!
//! A score is one number, which does not show whether it is a sum, a mean over samples or a mean over tokens. So a
//! batch's tensors are marked, what is computed from them inherits the mark, and a reduction over the samples starts
//! a [`Formula`]. No value ever depends on this: it only tells how the scores of several batches combine.

use std::sync::Arc;

use super::formula::Formula;
use super::per_sample::PerSample;
use super::{Op, Tensor};
use crate::device::Device;

#[derive(Clone)]
pub(super) enum Origin {
    /// From weights and constants alone.
    Other,
    Samples(PerSample),
    /// From several samples, in a way that has no formula.
    Mixed,
    /// A formula for each element: one score, or a stack of them.
    Pooled(Arc<[Formula]>),
}

impl Origin {
    /// That of the `output` of `op`.
    fn after(op: &Op, inputs: &[&Tensor], output: &Tensor) -> Self {
        if inputs.iter().all(|input| matches!(input.0.origin, Self::Other)) {
            return Self::Other;
        }
        // What has been summed over the samples is, beside single ones, just another operand.
        let marked = inputs.iter().enumerate().filter_map(|(at, input)| Some((at, input.per_sample()?)));
        match marked.min_by_key(|(_, samples)| samples.axis.is_none()) {
            Some((at, samples)) => samples.after(op, inputs, at, output),
            None => Formula::after(op, inputs, output).map(|formulas| Self::Pooled(formulas.into())),
        }
        .unwrap_or(Self::Mixed)
    }

    pub(super) fn detached(&self) -> Self {
        match self {
            Self::Pooled(formulas) => Self::Pooled(formulas.iter().map(Formula::detached).collect()),
            other => other.clone(),
        }
    }
}

impl Tensor {
    /// Marks the first axis as that of a batch's samples.
    #[must_use]
    pub(crate) fn as_samples(&self) -> Self {
        match self.0.shape.first().and_then(|it| it.get_static()) {
            Some(length @ 1..) => self.clone().with_origin(Origin::Samples(PerSample::new(length))),
            _ => self.clone(),
        }
    }

    /// For labels, which are a batch's even where nothing has marked them.
    #[must_use]
    pub(crate) fn presumed_samples(&self) -> Self {
        if matches!(self.0.origin, Origin::Other) { self.as_samples() } else { self.clone() }
    }

    /// Says that the numbers by which this was scaled are constants, and not the size of the batch.
    #[must_use]
    pub(crate) fn scaled_by_constants(self) -> Self {
        self.with_samples(|it| it.scaling = None)
    }

    /// How this one number follows from sums over its batch, if that is known.
    pub(crate) fn formula(&self) -> Option<&Formula> {
        if let Origin::Pooled(formulas) = &self.0.origin
            && let [only] = &formulas[..]
        {
            Some(only)
        } else {
            None
        }
    }

    #[must_use]
    pub(super) fn with_origin(mut self, origin: Origin) -> Self {
        if !(self.is_symbolic() || matches!((&self.0.origin, &origin), (Origin::Other, Origin::Other))) {
            Arc::make_mut(&mut self.0).origin = origin;
        }
        self
    }

    /// Gives this the origin that `op` of `inputs` has.
    #[must_use]
    pub(super) fn originating_in(self, op: &Op, inputs: &[&Self]) -> Self {
        let origin = Origin::after(op, inputs, &self);
        self.with_origin(origin)
    }

    /// For `self` as `input` with a new `axis`. In a batch of one, sizes do not tell that from the samples' axis.
    #[must_use]
    pub(super) fn unsqueezed_from(self, input: &Self, axis: usize) -> Self {
        let before = input.per_sample().and_then(|it| it.axis);
        self.with_samples(|it| it.axis = before.map(|before| before + usize::from(axis <= before)))
    }

    fn with_samples(self, change: impl FnOnce(&mut PerSample)) -> Self {
        let Some(mut samples) = self.per_sample().cloned() else { return self };
        change(&mut samples);
        self.with_origin(Origin::Samples(samples))
    }

    pub(super) fn per_sample(&self) -> Option<&PerSample> {
        if let Origin::Samples(samples) = &self.0.origin { Some(samples) } else { None }
    }

    /// These values, with neither a gradient nor an origin.
    pub(super) fn bare(&self) -> Self {
        self.raw("reading").map_or_else(|_| self.clone(), Self::from_raw)
    }

    /// This with no origin, for use inside an operation or its gradient.
    pub(super) fn unmarked(&self) -> Self {
        self.clone().with_origin(Origin::Other)
    }

    /// For a derivative, whose first axes are those of `other` and hold the same samples.
    #[must_use]
    pub(super) fn in_place_of(self, other: &Self) -> Self {
        let origin = match &other.0.origin {
            Origin::Samples(samples) if samples.axis.is_some() => Origin::Samples(samples.clone()),
            Origin::Other => Origin::Other,
            _ => Origin::Mixed,
        };
        self.with_origin(origin).scaled_by_constants()
    }

    pub(super) fn element_count(&self) -> usize {
        self.0.shape.numel().get_static().unwrap_or(0)
    }

    /// The value of an operand such as the 2 of `x / 2`.
    pub(super) fn plain_number(&self) -> Option<f64> {
        let is_plain =
            self.ndims() == 0 && self.device() == Device::Cpu && matches!(self.0.origin, Origin::Other);
        (is_plain && !self.has_gradient()).then(|| self.item().ok()).flatten()
    }
}
