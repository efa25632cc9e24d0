//! Reading and writing at positions, in the format that the tensor has.

use layers_kernels::typed;

use super::Dense;
use crate::device::{DType, Raw};

pub(in crate::device) fn select(x: &Raw, axis: usize, positions: &Raw) -> Raw {
    let (format, listed) = (x.format(), Dense::row_major(positions.clone()));
    let picked = typed::select(format.arrange(x.clone()).along(&format, axis), listed.positions());
    format.with(axis, positions.numel()).of(x.dtype, picked)
}

pub(in crate::device) fn select_add(x: &Raw, axis: usize, positions: &Raw, size: usize) -> Raw {
    let (format, listed) = (x.format(), Dense::row_major(positions.clone()));
    let sums = typed::select_add(format.arrange(x.clone()).along(&format, axis), listed.positions(), size);
    format.with(axis, size).of(x.dtype, sums)
}

pub(in crate::device) fn gather(x: &Raw, axis: usize, positions: &Raw) -> Raw {
    let from = x.format();
    let to = from.with(axis, positions.sizes[axis]);
    let (source, positions) = (from.arrange(x.clone()), to.arrange(positions.clone()));
    to.of(x.dtype, typed::gather(source.along(&from, axis), positions.positions()))
}

pub(in crate::device) fn scatter(x: &Raw, axis: usize, positions: &Raw, values: &Raw, add: bool) -> Raw {
    // All of a long axis may go to one place, and that sum has no blocks.
    if add && x.dtype == DType::F32 && values.sizes[axis] > 256 {
        return scatter(&x.cast(DType::F64), axis, positions, &values.cast(DType::F64), add).cast(x.dtype);
    }
    let to = x.format();
    let [positions, values] = [positions, values].map(|it| to.with(axis, it.sizes[axis]).arrange(it.clone()));
    let target = to.arrange(x.clone());
    to.of(x.dtype, typed::scatter(target.along(&to, axis), positions.positions(), values.bytes(), add))
}
