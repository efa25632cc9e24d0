//! How a tensor depends on the batch that is being scored.
//!
//! A score is one number, which does not show whether it is a sum, a mean over samples or a mean over tokens. So a
//! batch's tensors are marked, what is computed from them inherits the mark, and a reduction over the samples starts
//! a [`Formula`]. No value ever depends on this: it only tells how the scores of several batches combine.

use std::collections::HashSet;
use std::sync::Arc;

use super::formula::{Formula, TermKind, is_in_cell, is_length_unread, is_multiple};
use super::of_one::OfOne;
use super::per_sample::PerSample;
use super::{Op, Tensor, op};
use crate::device::{Binary, Device, Reduce, Unary};
use crate::shape::Dim;

#[derive(Clone)]
pub(super) enum Origin {
    /// From weights and constants alone.
    Other,
    /// The same, for one number that an operation gave, with the product of the plain numbers that scaled it.
    Scaled(f64),
    Samples(PerSample),
    /// From one sample of a batch that is a list.
    OfOne(OfOne),
    /// From some samples of a batch of so many, in a way that has no formula.
    Mixed(usize),
    /// The same, with a sum for each class. A mean of those is none over the samples, though there are as many.
    ByClass(usize),
    /// The same, where each sample's part is known to depend on the others.
    Tied(usize),
    /// A formula for each element: one score, or a stack of them.
    Pooled(Arc<[Formula]>),
}

impl Origin {
    /// That of the `output` of `op`.
    fn after(op: &Op, inputs: &[&Tensor], output: &Tensor) -> Self {
        if inputs.iter().all(|input| input.0.origin.is_apart()) {
            return match (op, inputs) {
                _ if output.ndims() > 0 || output.is_symbolic() => Self::Other,
                (Op::Cast(_) | Op::Unary(Unary::Neg), [input]) => input.0.origin.clone(),
                (Op::Binary(Binary::Mul), [a, b]) => Self::Scaled(a.coefficient() * b.coefficient()),
                (Op::Binary(Binary::Div), [a, b]) => Self::Scaled(a.coefficient() / b.coefficient()),
                _ => Self::Scaled(1.0),
            };
        }
        if let Some(length) =
            samples_added_by_class(op, inputs, output).or_else(|| samples_contracted(op, inputs, output))
        {
            return Self::ByClass(length);
        }
        let of_one = inputs.iter().find_map(|it| it.of_one());
        if let Some(origin) = of_one.and_then(|it| it.after(op, inputs, output)) {
            return origin;
        }
        // A mean of what has been summed over the samples already is none over them, whatever its count.
        let is_open = |it: &&Self| it.lacks_formula() || matches!(it, Self::Samples(it) if it.axis.is_some());
        let length =
            || inputs.iter().map(|it| &it.0.origin).filter(is_open).map(Self::length).max().unwrap_or(0);
        let is_tied = || {
            let has_samples = inputs.iter().any(|it| it.per_sample().is_some_and(|it| it.axis.is_some()));
            inputs.iter().any(|it| match &it.0.origin {
                Self::Samples(samples) => samples.is_coupled,
                origin @ Self::Pooled(_) => has_samples && !origin.lacks_formula(),
                origin => matches!(origin, Self::Tied(_)),
            })
        };
        let marked = inputs.iter().enumerate().filter_map(|(at, input)| Some((at, input.per_sample()?)));
        // In a list, a constant for each class is taken for samples if there are as many. It has fewer axes than they do.
        let doubt = |&(at, it): &(usize, &PerSample)| {
            let may_be_constant = it.is_by_hand && inputs[at].ndims() < output.ndims();
            (it.axis.is_none(), it.is_by_hand, may_be_constant)
        };
        let is_by_class =
            output.element_count() > 1 && inputs.iter().any(|it| matches!(it.0.origin, Self::ByClass(_)));
        match marked.min_by_key(doubt) {
            Some((at, samples)) => samples.after(op, inputs, at, output),
            // What has no formula, but is divided by the number of samples, is a mean over them.
            None if inputs.iter().any(|it| it.0.origin.lacks_formula())
                && output.element_count() == 1
                && !is_tied()
                && divisor(op, inputs, length()).is_some_and(|it| is_multiple(it, length() as f64)) =>
            {
                let mean = Formula { counts: [length(), 0], ..Formula::term(TermKind::Averaged, output) };
                Some(Self::Pooled([mean].into()))
            }
            None if is_by_class => None,
            None => Formula::after(op, inputs, output).map(|formulas| Self::Pooled(formulas.into())),
        }
        .unwrap_or_else(|| match is_by_class {
            _ if is_tied() => Self::Tied(length()),
            true => Self::ByClass(length()),
            // All of it was reduced over the samples already.
            _ if length() == 0 && output.element_count() > 1 => Self::ByClass(0),
            _ => Self::Mixed(length()),
        })
    }

    /// Whether no batch has a part in it.
    pub(super) fn is_apart(&self) -> bool {
        matches!(self, Self::Other | Self::Scaled(_))
    }

    pub(super) fn is_mixture(&self) -> bool {
        matches!(self, Self::OfOne(_) | Self::Mixed(_) | Self::ByClass(_) | Self::Tied(_))
    }

    pub(super) fn lacks_formula(&self) -> bool {
        match self {
            Self::Pooled(formulas) => formulas.iter().any(Formula::has_averaged_term),
            origin => origin.is_mixture(),
        }
    }

    /// The number of samples in the batch, or 0 where that is not known.
    pub(super) fn length(&self) -> usize {
        match self {
            Self::Other | Self::Scaled(_) => 0,
            Self::Samples(samples) => samples.length,
            Self::OfOne(sample) => sample.length,
            Self::Mixed(length) | Self::ByClass(length) | Self::Tied(length) => *length,
            Self::Pooled(formulas) => formulas.first().map_or(0, |it| it.counts[0]),
        }
    }

    pub(super) fn detached(&self) -> Self {
        match self {
            Self::Pooled(formulas) => Self::Pooled(formulas.iter().map(Formula::detached).collect()),
            other => other.clone(),
        }
    }
}

/// The length of the batch, if `op` adds several of its samples into one place of an axis that would pass for theirs. In a cell that is
/// how the edges of a graph reach its nodes.
fn samples_added_by_class(op: &Op, inputs: &[&Tensor], output: &Tensor) -> Option<usize> {
    let (Op::Scatter(op::Scatter { axis, fold: Some(_) }) | Op::SelectAdd(op::SelectAdd { axis })) = op
    else {
        return None;
    };
    let (places, length) = (inputs[1], inputs[1].per_sample().filter(|it| !it.is_selection)?.length);
    let is_of_samples =
        places.element_count() == length && (places.ndims() == 1 || places.0.shape[*axis].is(length));
    if !is_of_samples || !output.0.shape[*axis].get_static()?.is_multiple_of(length) || is_in_cell() {
        return None;
    }
    let distinct: HashSet<i64> = places.bare().to_vec().ok()?.into_iter().collect();
    (distinct.len() < length).then_some(length)
}

/// The same for a product that sums over the samples of both sides, as a Gram matrix does. No axis of it is theirs, whatever its size.
fn samples_contracted(op: &Op, inputs: &[&Tensor], output: &Tensor) -> Option<usize> {
    let (Op::Matmul(_), [left, right]) = (op, inputs) else { return None };
    let (own, other) = (left.per_sample()?, right.per_sample()?);
    let is_summed = own.axis? + 1 == left.ndims() && other.axis? + 2 == right.ndims();
    (is_summed && output.element_count() > 1 && !is_in_cell()).then_some(own.length)
}

/// The plain number that `op` divides by, if any, in a batch of `length` samples.
fn divisor(op: &Op, inputs: &[&Tensor], length: usize) -> Option<f64> {
    match op {
        Op::Reduction(op::Reduction { op: Reduce::Mean, .. }) | Op::Mse(_) => {
            // The elements of a few rows that were picked may be a multiple of the length too, if the rows are wide.
            let mut sizes = inputs[0].0.shape.iter().filter_map(|it| it.get_static()).enumerate();
            let has_samples =
                sizes.any(|(axis, size)| size == length || (axis == 0 && size.is_multiple_of(length)));
            let has_samples = has_samples && !matches!(inputs[0].0.origin, Origin::ByClass(_));
            has_samples.then(|| inputs[0].element_count() as f64)
        }
        Op::Binary(Binary::Div) => inputs[1].plain_number(),
        Op::Binary(Binary::Mul) => inputs.iter().find_map(|it| it.plain_number()).map(f64::recip),
        _ => None,
    }
}

impl Tensor {
    /// Marks the first axis as that of a batch's samples.
    #[must_use]
    pub(crate) fn as_samples(&self) -> Self {
        match self.0.shape.first().and_then(|it| it.get_static()) {
            Some(length @ 1..) => {
                self.clone().with_origin(Origin::Samples(PerSample::new(length))).made_by_batch()
            }
            _ => self.clone(),
        }
    }

    /// For labels, which are a batch's even where nothing has marked them.
    #[must_use]
    pub(crate) fn presumed_samples(&self) -> Self {
        if self.0.origin.is_apart() { self.as_samples() } else { self.clone() }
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

    /// For `self` as `input` with its axes from `first` to `last` merged, which sizes do not tell in a batch of one either.
    #[must_use]
    pub(super) fn flattened_from(self, input: &Self, first: usize, last: usize) -> Self {
        let Some(before) = input.per_sample().filter(|it| it.length == 1).and_then(|it| it.axis) else {
            return self;
        };
        let after = if before > last { before - (last - first) } else { before.min(first) };
        let outer =
            input.0.shape.iter().take(before).skip(after).filter_map(|it| it.get_static()).product::<usize>();
        let outer = if before > last { 1 } else { outer } * input.per_sample().map_or(1, |it| it.outer);
        self.with_samples(|it| (it.axis, it.outer) = (Some(after), outer))
    }

    /// The same for a reshape to `asked`, as of each channel's pixels to `[channels, -1]`. While the loss has not read the batch's length,
    /// only a `-1` can hold that.
    #[must_use]
    pub(super) fn reshaped_from(self, input: &Self, asked: &[Dim]) -> Self {
        let Some(samples @ &PerSample { length: 1, axis: Some(before @ 1..), .. }) = input.per_sample()
        else {
            return self;
        };
        let is_kept = |axis: usize| asked.get(axis).is_some_and(|it| it.is(input.0.shape[axis]));
        // With one axis after it, this is as likely the tokens of a loop that knows its batch to be one.
        let holds_them = input.ndims() > before + 2
            && asked.get(before).is_some_and(|it| it.is_wildcard())
            && (0..before).all(is_kept);
        match holds_them && is_length_unread() {
            true => self.with_samples(|it| (it.axis, it.outer) = (Some(before), samples.outer)),
            false => self,
        }
    }

    /// For a stack. That of one score in a batch of one is a loop over the samples, whose mean does not add up.
    #[must_use]
    pub(super) fn stacked(self) -> Self {
        let is_loop = self.formula().is_some_and(|it| it.counts[0] == 1);
        if is_loop { self.with_origin(Origin::Mixed(1)) } else { self }
    }

    pub(super) fn with_samples(self, change: impl FnOnce(&mut PerSample)) -> Self {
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

    /// For a derivative or a plan's output, whose first axes are those of `other` and hold the same samples.
    #[must_use]
    pub(crate) fn in_place_of(self, other: &Self) -> Self {
        let origin = match &other.0.origin {
            Origin::Samples(samples) if samples.axis.is_some() => Origin::Samples(samples.unfollowed()),
            origin if origin.is_apart() => Origin::Other,
            origin @ Origin::OfOne(_) => origin.clone(),
            origin => Origin::Mixed(origin.length()),
        };
        self.with_origin(origin).scaled_by_constants()
    }

    pub(super) fn element_count(&self) -> usize {
        self.0.shape.numel().get_static().unwrap_or(0)
    }

    /// The 0.1 of `penalty * 0.1`, and a plain number itself.
    pub(super) fn coefficient(&self) -> f64 {
        if let Origin::Scaled(factor) = self.0.origin { factor } else { self.plain_number().unwrap_or(1.0) }
    }

    /// The value of an operand such as the 2 of `x / 2`.
    pub(super) fn plain_number(&self) -> Option<f64> {
        let is_plain = self.ndims() == 0 && self.device() == Device::Cpu && self.0.origin.is_apart();
        (is_plain && !self.has_gradient()).then(|| self.item().ok()).flatten()
    }
}
