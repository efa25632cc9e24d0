//! Reading and writing at positions, in the format that the tensor has.

use layers_kernels::typed::{self, Fold, Map, Tap, Taps};

use super::resample::{remap, resample};
use super::{Dense, Format};
use crate::device::{DType, Device, Raw};

pub(in crate::device) fn select(x: &Raw, axis: usize, positions: &Raw) -> Raw {
    if x.strides()[axis] == 0 {
        return x.slice(axis, 0, positions.numel(), 0);
    }
    let listed = Dense::row_major(positions.clone());
    remap(x, &[(axis, Map::Table(listed.positions()))], 0.0)
}

pub(in crate::device) fn select_add(x: &Raw, axis: usize, positions: &Raw, size: usize) -> Raw {
    // Putting the terms in order pays only if each has a few elements.
    if x.numel() < 8 * positions.numel() {
        let mut along = vec![1; x.rank()];
        along[axis] = positions.numel();
        let (x, positions) = (x.wide(), positions.reshape(&along).expand(x.sizes()));
        return scatter(
            &x.number(0.0).expand(&x.format().with(axis, size).sizes),
            axis,
            &positions,
            &x,
            Some(Fold::Sum),
        );
    }
    let listed = Dense::row_major(positions.clone());
    let tap = |(from, &to): (usize, &i64)| Tap { to: to as usize, from, weight: 1.0 };
    resample(x, &[(axis, Taps::new(listed.positions().iter().enumerate().map(tap).collect(), size))])
}

/// An order of the axes for both, which leaves the larger where it is.
fn shared_format(x: &Raw, positions: &Raw) -> Format {
    let bytes = |it: &Raw| if it.repeats() { 0 } else { it.numel() * it.dtype.size_in_bytes() };
    Format::new(x.sizes(), if bytes(x) > bytes(positions) { x } else { positions }.format().order)
}

pub(in crate::device) fn gather(x: &Raw, axis: usize, positions: &Raw) -> Raw {
    let from = shared_format(x, positions);
    let to = from.with(axis, positions.sizes[axis]);
    let (source, positions) = (from.arrange(x.clone()), to.arrange(positions.clone()));
    to.of(x.dtype, typed::gather(source.along(&from, axis), positions.positions()))
}

pub(in crate::device) fn scatter(
    x: &Raw,
    axis: usize,
    positions: &Raw,
    values: &Raw,
    fold: Option<Fold>,
) -> Raw {
    let to = shared_format(x, positions);
    let from = to.with(axis, positions.sizes[axis]);
    let ([positions, values], mut target) =
        ([positions, values].map(|it| from.arrange(it.clone())), to.copy_of(x));
    typed::scatter(
        target.bytes_in(&to),
        x.sizes[axis],
        positions.positions(),
        values.along(&from, axis),
        fold,
    );
    target
}

pub(in crate::device) fn list_true(mask: &Raw, count: usize) -> Raw {
    Format::row_major(&[count])
        .of(DType::I64, typed::list_true(Dense::row_major(mask.clone()).bytes(), count))
}

pub(in crate::device) fn search_sorted(sorted: &Raw, values: &Raw, right: bool) -> Raw {
    let (format, listed) = (Format::row_major(sorted.sizes()), Dense::row_major(values.clone()));
    let rows = format.arrange(sorted.clone());
    let found = typed::search_sorted(rows.along(&format, sorted.rank() - 1), listed.bytes(), right);
    Format::row_major(values.sizes()).of(DType::I64, found)
}

impl Raw {
    /// Whether these `i64`s are on the CPU, and all in `0..size`.
    pub(crate) fn is_surely_within(&self, size: usize) -> bool {
        self.device() == Device::Cpu && self.numel() > 0 && {
            let distinct = self.unrepeated(|_| true);
            typed::are_within(distinct.format().arrange(distinct).positions(), size)
        }
    }
}
