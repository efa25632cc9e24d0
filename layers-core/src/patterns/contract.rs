//! The sum of products of an `einsum!`, two tensors at a time.

use super::labelled::Labelled;
use super::order::{estimate, next_pair};
use super::term::List;
use crate::device::DType;
use crate::error::{Result, ensure};
use crate::shape::Shape;
use crate::sorting::Order;

/// A matrix with fewer rows or columns than this leaves much of a kernel's tile empty.
const NARROW: f64 = 16.0;

/// Multiplies `tensors`, of which there is at least one, and sums over each axis that is not in `output`.
pub(super) fn contract<'a>(mut tensors: Vec<Labelled<'a>>, output: &[usize]) -> Result<Labelled<'a>> {
    let dtype = tensors[0].tensor.dtype();
    for other in tensors[1..].iter().map(|it| it.tensor.dtype()) {
        ensure!(
            other == dtype && (dtype.is_float() || dtype == DType::I64),
            DType,
            "it multiplies floats or i64 of one type, but got {dtype} and {other}; convert with `to_dtype`"
        );
    }
    let is_needed =
        |others: &[Labelled<'_>], axis| output.contains(&axis) || others.iter().any(|it| it.has(axis));
    for position in 0..tensors.len() {
        let alone = tensors.remove(position).summed(|axis| is_needed(&tensors, axis))?;
        tensors.insert(position, alone);
    }
    while tensors.len() > 1 {
        let [first, second] = next_pair(&tensors, output)?;
        let (b, a) = (tensors.remove(second), tensors.remove(first));
        let summed = a.axes_where(|axis| !is_needed(&tensors, axis));
        let has_own_axes = a.axes.iter().chain(&b.axes).any(|&axis| a.has(axis) != b.has(axis));
        let multiply = if has_own_axes && !summed.is_empty() { matrix_product } else { elementwise_product };
        tensors.insert(first, multiply([&a, &b], &summed, output)?);
    }
    Ok(tensors.remove(0))
}

/// Where `axis` is in the result. A product that has its axes in that order needs no copy later.
fn rank(axis: usize, output: &[usize]) -> usize {
    output.iter().position(|&it| it == axis).unwrap_or(output.len())
}

/// The axes of either tensor that are `wanted`, in the order of the result.
fn union([a, b]: [&Labelled<'_>; 2], output: &[usize], wanted: impl Fn(usize) -> bool) -> List {
    let mut axes = a.axes_where(&wanted);
    axes.extend(b.axes_where(|axis| wanted(axis) && !a.has(axis)));
    axes.order_by_key(|&axis| rank(axis, output));
    axes
}

/// For outer products and dot products, whose matrices would have a side of 1.
fn elementwise_product<'a>(
    pair: [&Labelled<'a>; 2],
    summed: &[usize],
    output: &[usize],
) -> Result<Labelled<'a>> {
    let (axes, dtype) = (union(pair, output, |_| true), pair[0].tensor.dtype());
    // As in a matrix product, half precision is rounded once, after the sum.
    let working = if summed.is_empty() { dtype } else { dtype.for_sums() };
    let [a, b] = pair.map(|it| it.arranged(&axes, it.broadcast_sizes(&axes).collect())?.to_dtype(working));
    let product = Labelled { tensor: (a? * b?)?, axes, sizes: pair[0].sizes };
    let sum = product.summed(|axis| !summed.contains(&axis))?;
    Ok(Labelled { tensor: sum.tensor.to_dtype(dtype)?, ..sum })
}

/// `[batch.., rows, summed]` by `[batch.., summed, columns]`.
fn matrix_product<'a>(pair: [&Labelled<'a>; 2], summed: &[usize], output: &[usize]) -> Result<Labelled<'a>> {
    let ([a, b], sizes) = (pair, pair[0].sizes);
    // If the two have the summed axes in different orders, it is the smaller that is copied.
    let is_smaller = estimate(a.axes.iter().copied(), sizes) < estimate(b.axes.iter().copied(), sizes);
    let summed = if is_smaller { b } else { a }.axes_where(|axis| summed.contains(&axis));
    let mut sides = [(a, matrix_side(a, b, &summed)), (b, matrix_side(b, a, &summed))];
    if let [Some(&of_a), Some(&of_b)] = sides.each_ref().map(|(_, axes)| axes.first())
        && rank(of_b, output) < rank(of_a, output)
    {
        sides.reverse();
    }
    let [(left, rows), (right, columns)] = sides;
    let batch = union(pair, output, |axis| ![&rows, &columns, &summed].iter().any(|it| it.contains(&axis)));
    let matrices = |of: &Labelled<'_>, sides: [&[usize]; 2]| {
        let shape: Shape =
            of.broadcast_sizes(&batch).chain(sides.map(|it| of.shape_of(it).numel())).collect();
        of.arranged(&[&batch, sides[0], sides[1]].concat(), shape)
    };
    let left = matrices(left, [&rows, &summed])?;
    // A weight of `[out, in]` keeps its packed form only if it is not transposed first.
    let tensor = if left.dtype().is_float() && right.axes[..] == [&columns[..], &summed].concat() {
        left.linear(&matrices(right, [&columns, &summed])?, None)?
    } else {
        left.matmul(&matrices(right, [&summed, &columns])?)?
    };
    Ok(Labelled { tensor, axes: batch.into_iter().chain(rows).chain(columns).collect(), sizes })
}

/// The axes of `of` that become the rows or the columns of its matrices.
///
/// Those are all that `other` lacks. But merging axes that lie apart takes a copy, as of `n` and `h w` in `n c h w`.
/// So the last adjacent ones serve alone, and the rest join the batch, unless the matrices would then be narrow, or
/// the gradient of `other`, which has the whole batch before it is summed, larger than both `of` and the product.
fn matrix_side(of: &Labelled<'_>, other: &Labelled<'_>, summed: &[usize]) -> List {
    let count = |axes: &[usize]| estimate(axes.iter().copied(), of.sizes);
    let adjacent = of.axes.rsplit(|&axis| other.has(axis)).find(|run| !run.is_empty()).unwrap_or_default();
    let least = count(summed).min(count(&other.axes_where(|axis| !of.has(axis)))).max(NARROW);
    if count(adjacent) >= least { adjacent.into() } else { of.axes_where(|axis| !other.has(axis)) }
}
