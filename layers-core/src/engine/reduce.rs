//! Operations that collapse axes, which they keep with size 1.

use burn_backend::IntDType;

use super::burn::*;
use super::{Binary, Comparison, Raw, by_kind, fast};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Reduce {
    Sum,
    Mean,
    Max,
    Min,
}

impl Raw {
    /// Takes numbers, and for `Mean` floats. The tensor has elements.
    pub(crate) fn reduce(&self, op: Reduce, axes: &[usize]) -> Self {
        if let Some(y) = fast::reduce(self, op, axes) {
            return y;
        }
        if axes.len() > 1 && axes.len() == self.rank() {
            return self.reshape(&[self.numel()]).reduce(op, &[0]).with_rank(axes.len());
        }
        // Over an axis of size 1 there is nothing to do, and Burn's sum may misread the other axes' strides.
        let sizes = self.sizes();
        let axes: Vec<usize> = axes.iter().copied().filter(|&axis| sizes[axis] > 1).collect();
        if axes.is_empty() {
            return self.clone();
        }
        let dtype = self.dtype();
        let extreme = matches!(op, Reduce::Max | Reduce::Min);
        let x = if extreme { self.detach() } else { self.clone() };
        let result = axes.iter().fold(x.arranged_for_sums(), |x, &axis| match op {
            _ if x.is_long(sizes[axis]) => x.reduce_in_stages(op, axis),
            Reduce::Sum => by_kind!(dtype, float_sum_dim, int_sum_dim, (x.tensor, axis)).into(),
            Reduce::Mean => B::float_mean_dim(x.tensor, axis).into(),
            Reduce::Max => by_kind!(dtype, float_max_dim, int_max_dim, (x.tensor, axis)).into(),
            Reduce::Min => by_kind!(dtype, float_min_dim, int_min_dim, (x.tensor, axis)).into(),
        });
        if !extreme {
            return result;
        }
        // Equal extremes share the gradient, as in PyTorch's `amax`.
        let extremes = result.clone();
        Self::with_backward(&[self], result, move |gradient, _| {
            let hits = x.compare(Comparison::Equal, &extremes).cast(dtype);
            let share = gradient.binary(Binary::Div, &hits.reduce(Reduce::Sum, &axes));
            vec![Some(hits.binary(Binary::Mul, &share))]
        })
    }

    /// Sums this gradient over the axes along which an input of `sizes` was broadcast.
    pub(super) fn sum_to(self, sizes: &[usize]) -> Self {
        let all = self.sizes();
        let added = all.len() - sizes.len();
        let spread = |&axis: &usize| all[axis] > 1 && (axis < added || sizes[axis - added] == 1);
        let axes: Vec<usize> = (0..all.len()).filter(spread).collect();
        if axes.is_empty() { self } else { self.reduce(Reduce::Sum, &axes) }
    }

    /// The position of the first largest or smallest float or `i64` along `axis`.
    pub(crate) fn arg_extreme(&self, axis: usize, largest: bool) -> Self {
        if self.is_long(self.sizes()[axis]) {
            return self.arg_extreme_in_stages(axis, largest);
        }
        let x = self.detach().arranged_for_sums().tensor;
        match (self.dtype().is_float(), largest) {
            (true, true) => B::float_argmax(x, axis, IntDType::I64),
            (true, false) => B::float_argmin(x, axis, IntDType::I64),
            (false, true) => B::int_argmax(x, axis),
            (false, false) => B::int_argmin(x, axis),
        }
        .into()
    }

    /// The running sum of numbers along `axis`.
    pub(crate) fn cumsum(&self, axis: usize) -> Self {
        if self.is_long(self.sizes()[axis]) {
            return self.cumsum_in_pieces(axis);
        }
        by_kind!(self.dtype(), float_cumsum, int_cumsum, (self.burn(), axis)).into()
    }
}
