//! Views and joins, which do not undo the strides that kernels chose.

use layers_kernels::typed;

use super::{Dense, Format};
use crate::device::{List, Raw};
use crate::sorting::Order;

/// A view if the strides allow one, and else a copy.
pub(in crate::device) fn reshape(x: &Raw, sizes: &[usize]) -> Raw {
    let copied =
        || Dense::row_major(x.clone()).0.restrided(sizes.into(), Format::row_major(sizes).strides(), 0);
    let strides = if x.numel() == 0 { None } else { view_strides(x, sizes) };
    strides.map_or_else(copied, |strides| x.restrided(sizes.into(), strides, 0))
}

fn view_strides(x: &Raw, sizes: &[usize]) -> Option<List> {
    let mut old = x.sizes.iter().zip(x.strides()).rev().filter(|&(&size, _)| size > 1);
    // A run of evenly spaced elements that the new axes are cut from, the innermost first.
    let (mut left, mut stride, mut strides) = (1, 0, List::from(sizes));
    for (axis, &size) in sizes.iter().enumerate().rev() {
        while left % size != 0 {
            let (&more, &next) = old.next()?;
            if left == 1 {
                stride = next;
            } else if next != left * stride {
                return None;
            }
            left *= more;
        }
        strides[axis] = stride;
        (left, stride) = (left / size, stride * size);
    }
    Some(strides)
}

pub(in crate::device) fn expand(x: &Raw, sizes: &[usize]) -> Raw {
    let strides = std::iter::repeat_n(0, sizes.len() - x.rank()).chain(x.strides().iter().copied());
    x.restrided(sizes.into(), strides.collect(), 0)
}

pub(in crate::device) fn permute(x: &Raw, axes: &[usize]) -> Raw {
    let [sizes, strides] = [x.sizes(), x.strides()].map(|old| axes.iter().map(|&axis| old[axis]).collect());
    x.restrided(sizes, strides, 0)
}

pub(in crate::device) fn slice(x: &Raw, axis: usize, start: usize, length: usize, step: usize) -> Raw {
    let (mut sizes, mut strides) = (x.sizes.clone(), List::from(x.strides()));
    (sizes[axis], strides[axis]) = (length, strides[axis] * step);
    x.restrided(sizes, strides, start * x.strides()[axis])
}

/// In the format of the first part that has one of its own.
pub(in crate::device) fn cat(first: &Raw, rest: &[&Raw], axis: usize) -> Raw {
    let parts = || std::iter::once(first).chain(rest.iter().copied());
    let mut format = parts().find(|part| !part.repeats()).unwrap_or(first).format();
    // The parts of a stack do not say where its axis lies.
    if format.sizes[axis] == 1 && !format.order.is_sorted() {
        format.order.order_by_key(|&it| it != axis);
    }
    let format = format.with(axis, parts().map(|part| part.sizes[axis]).sum());
    let strides: Vec<List> = parts().map(|part| format.ordered(part.strides())).collect();
    let views: Vec<_> =
        parts().zip(&strides).map(|(part, strides)| (part.sizes[axis], part.view(strides))).collect();
    let place = format.order.iter().take_while(|&&it| it != axis).count();
    format.of(first.dtype, typed::join(&format.ordered(&format.sizes), place, &views))
}

/// As [`cat`] of two parts that have elements, in time that does not depend on `old` if that came from here.
pub(crate) fn append(old: &Raw, new: &Raw, axis: usize) -> Raw {
    let format = Format::new(old.sizes(), [axis].into_iter().chain((0..old.rank()).filter(|&it| it != axis)));
    let more = format.with(axis, new.sizes[axis]).arrange(new.clone());
    old.grown(&format, more.bytes(), &format.with(axis, old.sizes[axis] + new.sizes[axis]))
}
