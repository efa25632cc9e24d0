//! Operations along axes, in the format that the tensor has.

use layers_kernels::typed::{self, Along, Fold};

use crate::device::{DType, List, Raw};

/// Axes that are neighbours in memory are folded together, the innermost first. None of `axes` has size 1.
pub(in crate::device) fn fold(x: &Raw, op: Fold, axes: &[usize]) -> Raw {
    let format = x.format();
    let long = format.order.iter().copied().rev().filter(|&axis| format.sizes[axis] > 1);
    let run: List =
        long.skip_while(|axis| !axes.contains(axis)).take_while(|axis| axes.contains(axis)).collect();
    let Some(&innermost) = run.first() else { return x.clone() };
    let (size, dense) = (run.iter().map(|&axis| format.sizes[axis]).product(), format.arrange(x.clone()));
    let folded = typed::fold(op, Along { size, ..dense.along(&format, innermost) });
    fold(&run.iter().fold(format, |kept, &axis| kept.with(axis, 1)).of(x.dtype, folded), op, axes)
}

pub(in crate::device) fn arg_extreme(x: &Raw, axis: usize, largest: bool) -> Raw {
    let format = x.format();
    let positions = typed::arg_extreme(format.arrange(x.clone()).along(&format, axis), largest);
    format.with(axis, 1).of(DType::I64, positions)
}

pub(in crate::device) fn cumsum(x: &Raw, axis: usize) -> Raw {
    let format = x.format();
    format.of(x.dtype, typed::cumulative_sum(format.arrange(x.clone()).along(&format, axis)))
}
