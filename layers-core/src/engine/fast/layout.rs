//! Reshaping, slicing and summing, without undoing the strides that other kernels chose.

use super::floats::{Floats, Format, List};
use crate::engine::{Binary, Raw, Reduce};
use layers_kernels::{copy, reduce};

pub(in crate::engine) fn reshape(x: &Raw, sizes: &[usize]) -> Option<Raw> {
    let y = reshaped(&Floats::of(x)?, if sizes.is_empty() { &[1] } else { sizes }).raw();
    // A gradient is given the sizes of its input anyway.
    Some(Raw::with_backward(&[x], y, |gradient, _| vec![Some(gradient)]))
}

/// A view if the strides allow one, and else a copy.
pub(super) fn reshaped(x: &Floats, sizes: &[usize]) -> Floats {
    match view_strides(x, sizes) {
        Some(strides) => x.view(sizes, &strides, 0),
        None => x.clone().row_major().floats().view(sizes, &Format::row_major(sizes).strides(), 0),
    }
}

fn view_strides(x: &Floats, sizes: &[usize]) -> Option<List> {
    let mut old = x.sizes().iter().zip(x.strides()).rev().filter(|&(&size, _)| size > 1);
    // A run of evenly spaced elements that the new axes are cut from, the innermost first.
    let (mut left, mut stride, mut strides) = (1, 0, List::from(sizes));
    for (axis, &size) in sizes.iter().enumerate().rev() {
        while left % size != 0 {
            let (&more, next) = old.next()?;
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

pub(in crate::engine) fn slice(
    x: &Raw,
    axis: usize,
    start: usize,
    length: usize,
    step: usize,
) -> Option<Raw> {
    let whole = Floats::of(x).filter(|_| step == 1)?;
    let (format, strides, mut sizes) = (whole.format(), whole.strides(), List::from(whole.sizes()));
    sizes[axis] = length;
    let y = whole.view(&sizes, &strides, start * strides[axis]).raw();
    Some(Raw::with_backward(&[x], y, move |gradient, _| {
        let (part, unit) = (Format { sizes, ..format.clone() }.gradient(gradient), format.strides()[axis]);
        let after = format.sizes[axis] - start - length;
        let parts = [(None, start * unit), (Some(&*part), length * unit), (None, after * unit)];
        vec![Some(format.raw(copy::join(part.len() / (length * unit), &parts)))]
    }))
}

/// Joins the parts in the format of the first, outside any graph.
pub(in crate::engine) fn cat(parts: &[Raw], axis: usize) -> Option<Raw> {
    let parts: Vec<Floats> =
        parts.iter().filter(|part| part.numel() > 0).map(Floats::of).collect::<Option<_>>()?;
    let mut format = parts.first()?.format();
    let (order, unit) = (format.order.clone(), format.strides()[axis]);
    let rows = parts[0].numel() / (format.sizes[axis] * unit);
    format.sizes[axis] = parts.iter().map(|part| part.sizes()[axis]).sum();
    let arrange = |part: &Floats| part.clone().arranged(&Format::new(part.sizes(), order.iter().copied()));
    let parts: Vec<_> = parts.iter().map(arrange).collect();
    let parts: Vec<_> = parts.iter().map(|part| (Some(&**part), part.len() / rows)).collect();
    Some(format.raw(copy::join(rows, &parts)))
}

/// Sums and means over axes that are neighbours in memory.
pub(in crate::engine) fn reduce(x: &Raw, op: Reduce, axes: &[usize]) -> Option<Raw> {
    let floats = Floats::of(x).filter(|_| matches!(op, Reduce::Sum | Reduce::Mean))?;
    let format = floats.format();
    let long: List = format.order.iter().copied().filter(|&axis| format.sizes[axis] > 1).collect();
    let (first, last) =
        (long.iter().position(|it| axes.contains(it))?, long.iter().rposition(|it| axes.contains(it))?);
    if !long[first..=last].iter().all(|axis| axes.contains(axis)) {
        return None;
    }
    let count = |axes: &[usize]| axes.iter().map(|&axis| format.sizes[axis]).product::<usize>();
    let (terms, mut kept) = (count(&long[first..=last]), format.clone());
    axes.iter().for_each(|&axis| kept.sizes[axis] = 1);
    let sums = kept.raw(reduce::middle_sums(&floats.arranged(&format), terms, count(&long[last + 1..])));
    let scaled =
        move |x: Raw| if op == Reduce::Mean { x.binary_scalar(Binary::Div, terms as f64) } else { x };
    Some(Raw::with_backward(&[x], scaled(sums), move |gradient, _| {
        vec![Some(scaled(gradient).expand(&format.sizes))]
    }))
}

/// The sizes that two tensors broadcast to.
pub(super) fn broadcast_sizes(a: &[usize], b: &[usize]) -> List {
    let (mut sizes, shorter) = if a.len() < b.len() { (List::from(b), a) } else { (List::from(a), b) };
    sizes.iter_mut().rev().zip(shorter.iter().rev()).for_each(|(size, &other)| *size = other.max(*size));
    sizes
}
