//! Following a batch's samples through the operations on them, until they are reduced to a few numbers.

use super::formula::{Formula, MAX_STACKED, TermKind, undivided};
use super::origin::Origin;
use super::{Op, Tensor, op};
use crate::device::{Binary, Reduce, Unary};

#[derive(Clone)]
pub(super) struct PerSample {
    /// The number of samples.
    pub(super) length: usize,
    /// Where they lie, perhaps merged with other axes. `None` once each element is a sum over them.
    pub(super) axis: Option<usize>,
    /// The size of what that axis has merged before them, as the time is in time-major tokens.
    pub(super) outer: usize,
    /// The last number by which all elements were multiplied or divided, if only linear operations have followed.
    /// `(losses / n).sum(..)` is then the same as `losses.sum(..) / n`.
    pub(super) scaling: Option<(Binary, Tensor)>,
    /// A mean over the batch by which all elements were divided, as in `mask / mask.mean(..)`, if only linear operations
    /// have followed.
    normaliser: Option<Tensor>,
    /// Whether each sample's values also depend on the others, as after subtracting the batch's mean.
    pub(super) is_coupled: bool,
    /// Whether a mask has chosen among their elements, so that there may be any number.
    pub(super) is_selection: bool,
    /// Whether they are known to be samples that were collated, and not the rows of one.
    pub(super) is_stacked: bool,
    /// Whether they are only taken for samples, since the user's numbers had as many rows.
    pub(super) is_by_hand: bool,
    /// The size of a full batch, if these rows are more, as the nodes of its graphs are.
    pub(super) packs: Option<usize>,
}

impl PerSample {
    pub(super) fn new(length: usize) -> Self {
        Self {
            length,
            axis: Some(0),
            outer: 1,
            scaling: None,
            normaliser: None,
            is_coupled: false,
            is_selection: false,
            is_stacked: false,
            is_by_hand: false,
            packs: None,
        }
    }

    /// That of a `whole` with a part for each sample along `axis`. All may have had one `scaling`.
    pub(super) fn joined(length: usize, whole: &Tensor, axis: usize, scaling: Option<(Binary, f64)>) -> Self {
        Self {
            axis: Some(axis),
            is_selection: !whole.0.shape[axis].is(length),
            scaling: scaling.map(|(op, number)| (op, Tensor::scalar(number))),
            ..Self::new(length)
        }
    }

    /// That of any function of these samples.
    pub(super) fn unfollowed(&self) -> Self {
        Self { normaliser: None, is_coupled: self.is_coupled || self.normaliser.is_some(), ..self.clone() }
    }

    /// The origin of the `output` of `op`, of whose `inputs` this describes the one `at`. `None` is for a mixture.
    pub(super) fn after(&self, op: &Op, inputs: &[&Tensor], at: usize, output: &Tensor) -> Option<Origin> {
        let (input, count) = (inputs[at], output.element_count());
        let reduction = match op {
            Op::Mse(_) => Some(Reduce::Mean),
            Op::Reduction(op::Reduction { op, axes, .. }) => {
                (input.ndims() == 0 || self.axis.is_some_and(|it| axes.contains(&it))).then_some(*op)
            }
            _ => None,
        };
        let others = || inputs.iter().enumerate().filter(|(index, _)| *index != at).map(|(_, it)| *it);
        let is_of_batch = |it: &Tensor| match &it.0.origin {
            Origin::Samples(samples) => samples.is_coupled || samples.axis.is_none(),
            origin => matches!(origin, Origin::Pooled(_) | Origin::Tied(_)),
        };
        let is_normalising = matches!(op, Op::Binary(Binary::Div))
            && inputs[1]
                .formula()
                .is_some_and(|it| it.degree == 0.0 && !it.is_inexact && !it.has_averaged_term());
        let (normaliser, has_lost_one) = normaliser_after(op, inputs, is_normalising, output);
        if let Some(reduction) = reduction {
            // Only a sum takes its scaling out again.
            let is_scaled = reduction != Reduce::Sum && is_of_a_sum(&self.scaling);
            let is_coupled = has_lost_one || is_scaled || inputs.iter().any(|it| is_of_batch(it));
            return Self { axis: None, normaliser, is_coupled, ..self.clone() }
                .reduced(reduction, input, output);
        }
        let is_linear = matches!(
            op,
            Op::Reshape(_)
                | Op::Permute(_)
                | Op::Slice(_)
                | Op::Unary(Unary::Neg)
                | Op::Reduction(op::Reduction { op: Reduce::Sum, .. })
        ) || matches!(op, Op::Cast(_) if output.dtype().is_float())
            || matches!(op, Op::Reduction(op::Reduction { op: Reduce::Mean, .. }) if self.axis.is_none());
        let scaling = match (op, inputs) {
            (Op::Binary(op @ (Binary::Mul | Binary::Div)), [_, _]) if *op == Binary::Mul || at == 0 => {
                let other = inputs[1 - at];
                let is_count = *op == Binary::Div && is_extensive(other);
                let is_plain = other.ndims() == 0 && other.0.origin.is_apart() && !other.has_gradient();
                let of_other =
                    other.per_sample().and_then(|it| it.scaling.clone()).filter(|_| *op == Binary::Mul);
                match &self.scaling {
                    _ if is_count => Some((*op, other.clone())),
                    _ if *op == Binary::Mul
                        && self.axis == Some(0)
                        && other.ndims() == output.ndims()
                        && other.is_shares_of(self.length) =>
                    {
                        Some((Binary::Div, Tensor::scalar(self.length as f64)))
                    }
                    _ if is_extensive(other) || (self.axis.is_none() && !is_plain) => return None,
                    Some(_) if of_other.is_some() => None,
                    // A weight after a divisor does not undo that.
                    Some((Binary::Div, _)) if *op == Binary::Mul => self.scaling.clone(),
                    Some((Binary::Div, first)) if is_plain && first.formula().is_none() => {
                        Some((*op, (first.to_dtype(other.dtype()).ok()? * other).ok()?))
                    }
                    _ if is_plain => Some((*op, other.clone())),
                    _ => self.scaling.clone().or(of_other),
                }
            }
            _ if is_linear => self.scaling.clone(),
            _ if self.axis.is_none() || others().any(is_extensive) => return None,
            (Op::Where(_), _) => self.scaling.clone(),
            _ => None,
        };
        // A sum that all samples are divided by stays apart from them for as long as it is their scaling.
        let is_coupled = self.is_coupled
            || (is_of_a_sum(&self.scaling) && !is_of_a_sum(&scaling))
            || has_lost_one
            || self.is_ranked_by(op, input)
            || (!is_normalising && others().any(|it| is_of_batch(it) && !is_extensive(it)))
            || matches!(op, Op::Softmax(op::Softmax { axis, .. }) | Op::Cumsum(op::Cumsum { axis }) | Op::Cumprod(op::Cumprod { axis }) if Some(*axis) == self.axis);
        let is_selection = matches!(op, Op::Counted(op::Counted::Trues))
            || inputs.iter().any(|it| it.per_sample().is_some_and(|it| it.is_selection));
        let mut samples = Self { scaling, normaliser, is_coupled, is_selection, ..*self };
        if let Some(axis) = self.axis {
            let (axis, outer) = samples.place_after(op, input, at, output, axis)?;
            (samples.axis, samples.outer) = (Some(axis), outer);
            samples.is_stacked &= output.0.shape.get(axis).is_some_and(|it| it.is(self.length));
        }
        if samples.axis.is_none() && count <= MAX_STACKED {
            return samples.reduced(Reduce::Sum, input, output);
        }
        Some(Origin::Samples(samples))
    }

    /// Whether `op` ranks the samples' values among each other. Sorting by whole numbers, such as lengths or experts, only
    /// moves them.
    fn is_ranked_by(&self, op: &Op, input: &Tensor) -> bool {
        matches!(op, Op::ArgTopK(op::ArgTopK { axis, .. }) if Some(*axis) == self.axis)
            && input.dtype().is_float()
    }

    /// The origin of an `output` that has reduced the samples of `input`.
    fn reduced(self, op: Reduce, input: &Tensor, output: &Tensor) -> Option<Origin> {
        let count = output.element_count();
        let each = input.element_count().checked_div(count)?;
        let formula = match op {
            Reduce::Sum if count > MAX_STACKED => return Some(Origin::Samples(self)),
            Reduce::Mean if count > MAX_STACKED => {
                let scaling = Some((Binary::Div, Tensor::from_vec(vec![each as f64], [0; 0]).ok()?));
                return Some(Origin::Samples(Self { scaling, ..self }));
            }
            Reduce::Product => return None,
            _ if count > MAX_STACKED => return Some(Origin::Samples(Self { is_coupled: true, ..self })),
            Reduce::Sum => self.total(output, each)?,
            Reduce::Mean => {
                let mut mean = Formula::mean(output, each);
                mean.terms[1].is_read = self.is_selection;
                mean
            }
            Reduce::Max => Formula::term(TermKind::Largest, output),
            Reduce::Min => Formula::term(TermKind::Smallest, output),
        };
        let formula = match self.normaliser.as_ref().filter(|_| !self.is_coupled) {
            Some(normaliser) => formula.normalised_by(normaliser)?,
            None => formula,
        };
        let is_inexact = formula.is_inexact || self.is_coupled;
        let formula = Formula { is_inexact, counts: [self.length, each], ..formula };
        Some(Origin::Pooled(
            std::iter::repeat_n(formula, count).enumerate().map(|(at, it)| it.at(at)).collect(),
        ))
    }

    /// The formula of `sum`, each of whose elements adds up `count` numbers.
    fn total(&self, sum: &Tensor, count: usize) -> Option<Formula> {
        let counts = [self.length, count];
        match &self.scaling {
            Some((Binary::Div, divisor)) => {
                Some(Formula::sum(&undivided(sum, divisor).ok()?, sum.has_gradient(), counts).over(divisor))
            }
            Some((_, factor)) => Some(Formula::sum(sum, sum.has_gradient(), counts).including(factor)),
            None => Some(Formula::sum(sum, sum.has_gradient(), counts)),
        }
    }

    /// Where `op` puts the samples that `input` has on `axis`, unless it mixes them: their new axis, and its `outer`.
    fn place_after(
        &self,
        op: &Op,
        input: &Tensor,
        at: usize,
        output: &Tensor,
        axis: usize,
    ) -> Option<(usize, usize)> {
        let size = |tensor: &Tensor, axis: usize| {
            tensor.0.shape.get(axis).and_then(|it| it.get_static()).unwrap_or(1)
        };
        let broadcast = || (axis + output.ndims()).checked_sub(input.ndims());
        let before = |tensor: &Tensor, axis: usize| (0..axis).map(|it| size(tensor, it)).product::<usize>();
        let found = match op {
            _ if input.ndims() == 0 => 0,
            Op::Binary(_)
            | Op::Comparison(_)
            | Op::Where(_)
            | Op::Pointwise(_)
            | Op::Elementary(_)
            | Op::Expand(_) => broadcast()?,
            Op::Permute(op::Permute(order)) => order.iter().position(|&from| from == axis)?,
            Op::Reshape(_) => {
                let (outer, mut passed) = (before(input, axis) * self.outer, 1);
                let holds_them = |to: &usize| {
                    let is_only_one = passed == outer && (size(input, axis) == 1 || self.length == 1);
                    passed *= size(output, *to);
                    is_only_one || passed > outer
                };
                let to = (0..output.ndims()).find(holds_them).unwrap_or(0);
                // One sample that has lost its axis is merged with the one before, as time-major tokens are.
                let is_alone = size(input, axis) == self.outer;
                to.saturating_sub(usize::from(is_alone && outer > 1 && size(output, to) > 1))
            }
            Op::Reduction(op::Reduction { axes, keepdim: false, .. }) => {
                axis - axes.iter().filter(|&&it| it < axis).count()
            }
            Op::ArgExtreme(op::ArgExtreme { axis: along, .. }) if *along == axis => return None,
            Op::ArgExtreme(op::ArgExtreme { axis: along, .. }) => axis - usize::from(*along < axis),
            Op::IndexSelect(op::IndexSelect { axis: along }) if at == 1 => along + axis,
            Op::IndexSelect(op::IndexSelect { axis: along }) if *along < axis => broadcast()?,
            // The left side loses its last axis, and the right side the one before.
            Op::Matmul(_) | Op::Linear(_) if axis + 1 + at == input.ndims() => return None,
            Op::Matmul(_) => broadcast()?,
            _ => axis,
        };
        let outer = match op {
            Op::Reshape(_) => {
                (before(input, axis) * self.outer).checked_div(before(output, found)).unwrap_or(1)
            }
            _ if size(output, found) == size(input, axis) => self.outer,
            _ => 1,
        };
        // Rows that were picked or cut out are no longer the whole batch.
        (self.is_selection || size(output, found).is_multiple_of(self.length))
            .then_some((found, outer.max(1)))
    }
}

/// Whether `number` changes with the number of samples.
fn is_extensive(number: &Tensor) -> bool {
    number.formula().is_some_and(|formula| formula.degree != 0.0)
}

fn is_of_a_sum(scaling: &Option<(Binary, Tensor)>) -> bool {
    scaling.as_ref().is_some_and(|(_, it)| is_extensive(it))
}

/// The [`PerSample::normaliser`] of the `output` of `op`, and whether one of its `inputs` had one that no longer stands apart.
fn normaliser_after(
    op: &Op,
    inputs: &[&Tensor],
    is_normalising: bool,
    output: &Tensor,
) -> (Option<Tensor>, bool) {
    let is_linear_in = |at: usize| match op {
        Op::Binary(Binary::Div) => at == 0,
        Op::Cast(_) => output.dtype().is_float(),
        Op::Reduction(op::Reduction { op, .. }) => matches!(op, Reduce::Sum | Reduce::Mean),
        Op::Binary(Binary::Mul) | Op::Unary(Unary::Neg) => true,
        Op::Where(_) => at > 0 && inputs[3 - at].plain_number() == Some(0.0),
        _ => matches!(op, Op::Reshape(_) | Op::Permute(_) | Op::Slice(_) | Op::Expand(_)),
    };
    // A divisor does not decide where the NaNs are.
    if matches!((op, inputs), (Op::Comparison(_), [a, b]) if a.is(b)) {
        return (None, false);
    }
    let earlier =
        inputs.iter().enumerate().filter_map(|(at, it)| Some((at, it.per_sample()?.normaliser.as_ref()?)));
    let mut all = earlier.chain(is_normalising.then(|| (0, inputs[1])));
    match (all.next(), all.next()) {
        (Some((at, only)), None) if is_linear_in(at) => (Some(only.clone()), false),
        (first, _) => (None, first.is_some()),
    }
}
