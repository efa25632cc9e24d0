//! Operations along axes.

use burn_backend::IntDType;
use layers_kernels::typed::Fold;

use super::burn::*;
use super::{LONGEST, by_kind, pieces};
use crate::device::{Binary, Comparison, DType, Raw, Reduce};

/// Burn's reductions give wrong answers for a tensor whose other axes are permuted in memory.
fn arranged(x: &Raw) -> Raw {
    x.reshape(&[x.numel()]).reshape(x.sizes())
}

pub(in crate::device) fn fold(x: &Raw, op: Fold, axes: &[usize]) -> Raw {
    if axes.len() > 1 && axes.len() == x.rank() {
        return fold(&x.reshape(&[x.numel()]), op, &[0]).reshape(&vec![1; axes.len()]);
    }
    axes.iter().fold(arranged(x), |x, &axis| match op {
        _ if x.sizes[axis] > LONGEST => in_stages(&x, op, axis),
        Fold::Sum => x.similar(by_kind!(x.dtype, float_sum_dim, int_sum_dim, (x.burn(), axis))),
        Fold::Product => x.similar(by_kind!(x.dtype, float_prod_dim, int_prod_dim, (x.burn(), axis))),
        Fold::Max => x.similar(by_kind!(x.dtype, float_max_dim, int_max_dim, (x.burn(), axis))),
        Fold::Min => x.similar(by_kind!(x.dtype, float_min_dim, int_min_dim, (x.burn(), axis))),
    })
}

fn in_stages(x: &Raw, op: Fold, axis: usize) -> Raw {
    const ROWS: usize = 256;
    let mut sizes = x.sizes.clone();
    let (length, inner) = (std::mem::replace(&mut sizes[axis], 1), sizes[axis..].iter().product::<usize>());
    let (outer, columns) = (x.numel() / (length * inner), length / ROWS);
    let x = x.reshape(&[outer, length, inner]);
    let table = x.slice(1, 0, ROWS * columns, 1).reshape(&[outer, ROWS, columns * inner]);
    let mut parts = vec![fold(&table, op, &[1]).reshape(&[outer, columns, inner])];
    if length % ROWS > 0 {
        parts.push(x.slice(1, ROWS * columns, length % ROWS, 1));
    }
    fold(&Raw::cat(&parts, 1), op, &[1]).reshape(&sizes)
}

pub(in crate::device) fn arg_extreme(x: &Raw, axis: usize, largest: bool) -> Raw {
    if x.sizes[axis] > LONGEST {
        return first_extreme(x, axis, largest);
    }
    let (tensor, mut sizes) = (arranged(x).burn(), x.sizes.clone());
    sizes[axis] = 1;
    let positions = match (x.dtype.is_float(), largest) {
        (true, true) => B::float_argmax(tensor, axis, IntDType::I64),
        (true, false) => B::float_argmin(tensor, axis, IntDType::I64),
        (false, true) => B::int_argmax(tensor, axis),
        (false, false) => B::int_argmin(tensor, axis),
    };
    x.made(positions, DType::I64, &sizes)
}

/// The same from plain reductions, which can take a long axis.
fn first_extreme(x: &Raw, axis: usize, largest: bool) -> Raw {
    let mut along = vec![1; x.rank()];
    along[axis] = x.sizes[axis];
    let positions = Raw::from_vec((0_i64..).take(along[axis]).collect(), &along).upload(x.device());
    let beyond = positions.number(along[axis] as f64);
    let first = |mask: Raw| mask.choose(&positions, &beyond).reduce(Reduce::Min, &[axis]);
    let extreme = x.reduce(if largest { Reduce::Max } else { Reduce::Min }, &[axis]);
    let (found, nan) =
        (first(x.compare(Comparison::Equal, &extreme)), first(x.compare(Comparison::NotEqual, x)));
    nan.compare(Comparison::Less, &beyond).choose(&nan, &found)
}

pub(in crate::device) fn cumsum(x: &Raw, axis: usize) -> Raw {
    let mut parts: Vec<Raw> = Vec::new();
    for (start, length) in pieces(x.sizes[axis]) {
        let piece = x.slice(axis, start, length, 1).burn();
        let sums = x.similar(by_kind!(x.dtype, float_cumsum, int_cumsum, (piece, axis)));
        let before = parts.last().map(|part| part.slice(axis, LONGEST - 1, 1, 1));
        parts.push(before.map_or_else(|| sums.clone(), |before| sums.binary(Binary::Add, &before)));
    }
    Raw::cat(&parts, axis)
}
