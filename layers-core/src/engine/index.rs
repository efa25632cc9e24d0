//! Operations that take `i64` positions, all of which are in range.

use burn_backend::tensor::IndexingUpdateOp;

use super::burn::*;
use super::{DType, Raw, by_kind};

impl Raw {
    /// `indices` has one axis.
    pub(crate) fn index_select(&self, axis: usize, indices: &Self) -> Self {
        if self.dtype() == DType::Bool {
            // Burn's own selection and gathering give bytes.
            return self.cast(DType::U8).index_select(axis, indices).cast(DType::Bool);
        }
        if self.is_long(indices.numel()) && self.is_tracked() {
            return indices.pick_in_pieces(0, axis, |indices| self.index_select(axis, indices));
        }
        by_kind!(self.dtype(), float_select, int_select, (self.burn(), axis, indices.burn())).into()
    }

    /// `indices` has this tensor's sizes on every other axis.
    pub(crate) fn gather(&self, axis: usize, indices: &Self) -> Self {
        if self.dtype() == DType::Bool {
            return self.cast(DType::U8).gather(axis, indices).cast(DType::Bool);
        }
        if self.is_long(indices.sizes()[axis]) && self.is_tracked() {
            return indices.pick_in_pieces(axis, axis, |indices| self.gather(axis, indices));
        }
        by_kind!(self.dtype(), float_gather, int_gather, (axis, self.burn(), indices.burn())).into()
    }

    /// Writes or adds numbers at `indices`, which have their sizes, and this tensor's on every other axis.
    pub(crate) fn scatter(&self, axis: usize, indices: &Self, values: &Self, add: bool) -> Self {
        if self.is_long(indices.sizes()[axis]) {
            return self.scatter_in_pieces(axis, indices, values, add);
        }
        let update = if add { IndexingUpdateOp::Add } else { IndexingUpdateOp::Assign };
        let (target, source, indices) = (self.detach().tensor, values.detach().tensor, indices.detach());
        let output = by_kind!(
            self.dtype(),
            float_scatter,
            int_scatter,
            (axis, target, indices.burn(), source, update)
        );
        Self::with_backward(&[self, values], output.into(), move |gradient, _| {
            let written = gradient.gather(axis, &indices);
            let kept =
                if add { gradient } else { gradient.scatter(axis, &indices, &written.full_like(0.0), false) };
            vec![Some(kept), Some(written)]
        })
    }
}
