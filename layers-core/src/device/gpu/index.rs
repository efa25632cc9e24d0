//! Reading and writing at positions.

use burn_backend::tensor::IndexingUpdateOp;

use super::burn::*;
use super::{by_kind, pieces};
use crate::device::{DType, Fold, Raw};

pub(in crate::device) fn select(x: &Raw, axis: usize, positions: &Raw) -> Raw {
    if x.dtype == DType::Bool {
        // Burn's own selection and gathering give bytes.
        return select(&x.cast(DType::U8), axis, positions).cast(DType::Bool);
    }
    x.similar(by_kind!(x.dtype, float_select, int_select, (x.burn(), axis, positions.burn())))
}

pub(in crate::device) fn select_add(x: &Raw, axis: usize, positions: &Raw, size: usize) -> Raw {
    let mut sizes = x.sizes.clone();
    sizes[axis] = size;
    let zeros = Raw::full(&sizes, 0.0, x.dtype, x.device()).burn();
    x.similar(pieces(positions.numel()).fold(zeros, |sums, (start, length)| {
        let (positions, terms) = (positions.slice(0, start, length, 1), x.slice(axis, start, length, 1));
        B::float_select_assign(sums, axis, positions.burn(), terms.burn(), IndexingUpdateOp::Add)
    }))
}

pub(in crate::device) fn gather(x: &Raw, axis: usize, positions: &Raw) -> Raw {
    if x.dtype == DType::Bool {
        return gather(&x.cast(DType::U8), axis, positions).cast(DType::Bool);
    }
    x.similar(by_kind!(x.dtype, float_gather, int_gather, (axis, x.burn(), positions.burn())))
}

pub(in crate::device) fn scatter(
    x: &Raw,
    axis: usize,
    positions: &Raw,
    values: &Raw,
    sum: Option<Fold>,
) -> Raw {
    let update = if sum.is_some() { IndexingUpdateOp::Add } else { IndexingUpdateOp::Assign };
    x.similar(pieces(positions.sizes[axis]).fold(x.burn(), |target, (start, length)| {
        let [positions, values] = [positions, values].map(|it| it.slice(axis, start, length, 1).burn());
        by_kind!(x.dtype, float_scatter, int_scatter, (axis, target, positions, values, update))
    }))
}
