//! Operations along axes, in the format that the tensor has.

use layers_kernels::typed::{self, Along, Fold, Summand};

use super::Format;
use crate::device::{Binary, Comparison, DType, List, Raw, Statistic, Unary};

/// Halves give `f32`.
pub(in crate::device) fn fold(x: &Raw, op: Fold, axes: &[usize]) -> Raw {
    fold_terms(x, op, axes, None)
}

/// The centres of a `summand` broadcast to the result, and are equal wherever `x` repeats.
fn fold_terms(x: &Raw, op: Fold, axes: &[usize], summand: Option<(Summand, &Raw)>) -> Raw {
    if x.repeats() {
        let (distinct, mut sizes) = (x.unrepeated(|_| true), x.sizes.clone());
        let copies: usize =
            axes.iter().map(|&it| std::mem::replace(&mut sizes[it], 1) / distinct.sizes[it]).product();
        let folded = fold_terms(&distinct, op, axes, summand);
        let total = match op {
            Fold::Sum if copies > 1 => folded.binary_scalar(Binary::Mul, copies as f64),
            Fold::Product if copies > 1 => folded.binary_scalar(Binary::Pow, copies as f64),
            _ => folded,
        };
        return total.expand(&sizes);
    }
    // Axes that are neighbours in memory are folded together, the innermost first.
    let format = x.format();
    let long = format.order.iter().copied().rev().filter(|&axis| format.sizes[axis] > 1);
    let run: List =
        long.skip_while(|axis| !axes.contains(axis)).take_while(|axis| axes.contains(axis)).collect();
    if run.is_empty() && summand.is_none() {
        return x.wide();
    }
    let (dense, size) = (format.arrange(x.clone()), run.iter().map(|&axis| format.sizes[axis]).product());
    let inner = run.first().map_or(x.numel(), |&axis| format.inner(axis));
    let along = Along { kind: x.dtype.kind(), bytes: dense.bytes(), size, inner };
    let kept = run.iter().fold(format, |kept, &axis| kept.with(axis, 1));
    let folded = match summand {
        Some((summand, centres)) => {
            typed::sum_about(summand, along, kept.arrange(centres.expand(&kept.sizes)).bytes())
        }
        None => typed::fold(op, along),
    };
    fold(&kept.of(x.dtype.for_sums(), folded), op, axes)
}

/// Of floats that have elements. It keeps `axes` with size 1, and halves give `f32`.
pub(crate) fn statistic(x: &Raw, statistic: Statistic, axes: &[usize]) -> Raw {
    let (distinct, zero) = (x.unrepeated(|_| true), Raw::full(&[], 0.0, x.dtype.for_sums(), x.device()));
    let count = |x: &Raw| axes.iter().map(|&axis| x.sizes[axis]).product::<usize>();
    let sum = |summand, centres: &Raw| fold_terms(x, Fold::Sum, axes, Some((summand, centres)));
    let variance = |correction: usize| {
        let mean = fold(&distinct, Fold::Sum, axes).binary_scalar(Binary::Div, count(&distinct) as f64);
        let mut squares = sum(Summand::Square, &mean);
        // The rounding of its mean would give a constant a spread, which a guard against 0 then misses.
        let rounding = mean.binary(Binary::Mul, &mean).binary_scalar(Binary::Mul, 1e-8 * count(x) as f64);
        if squares.compare(Comparison::Less, &rounding).to_vec::<bool>().is_ok_and(|it| it.contains(&true)) {
            let [least, most] = [Fold::Min, Fold::Max].map(|end| fold(&distinct, end, axes));
            let is_constant = least.compare(Comparison::Equal, &most);
            squares = sum(Summand::Square, &is_constant.choose(&least, &mean));
        }
        squares.binary_scalar(Binary::Div, count(x).saturating_sub(correction) as f64)
    };
    match statistic {
        Statistic::Length => sum(Summand::Square, &zero).unary(Unary::Sqrt),
        Statistic::Variance(correction) => variance(correction),
        Statistic::Deviation(correction) => variance(correction).unary(Unary::Sqrt),
        Statistic::LogSumExp => {
            let largest = fold(&distinct, Fold::Max, axes);
            let is_finite = largest.unary(Unary::Abs).compare(Comparison::Less, &zero.number(f64::INFINITY));
            let shift = is_finite.choose(&largest, &zero);
            sum(Summand::Exp, &shift).unary(Unary::Log).binary(Binary::Add, &shift)
        }
    }
}

/// Has `kernel` make a result with `size` on `axis`, once for each lane that is no copy of another.
fn by_lanes(
    x: &Raw,
    (axis, size): (usize, usize),
    format: fn(&Raw, usize) -> Format,
    dtype: DType,
    kernel: &dyn Fn(Along) -> layers_kernels::Buffer,
) -> Raw {
    let (distinct, mut sizes) = (x.unrepeated(|other| other != axis), x.sizes.clone());
    let format = format(&distinct, axis);
    sizes[axis] = size;
    format.with(axis, size).of(dtype, kernel(format.arrange(distinct).along(&format, axis))).expand(&sizes)
}

pub(in crate::device) fn arg_extreme(x: &Raw, axis: usize, largest: bool) -> Raw {
    by_lanes(x, (axis, 1), |x, _| x.format(), DType::I64, &|x| typed::arg_extreme(x, largest))
}

pub(in crate::device) fn cumsum(x: &Raw, axis: usize) -> Raw {
    by_lanes(x, (axis, x.sizes[axis]), |x, _| x.format(), x.dtype, &typed::cumulative_sum)
}

pub(in crate::device) fn running_product(x: &Raw, terms: Option<Raw>, axis: usize) -> Raw {
    let format = x.format();
    let (factors, terms) = (format.arrange(x.clone()), terms.map(|it| format.arrange(it)));
    format.of(
        x.dtype,
        typed::running_product(factors.along(&format, axis), terms.as_ref().map(|it| it.bytes())),
    )
}

pub(in crate::device) fn arg_top_k(x: &Raw, axis: usize, k: usize, largest: bool) -> Raw {
    let format = |x: &Raw, axis| Format::with_innermost(x.sizes(), axis);
    by_lanes(x, (axis, k), format, DType::I64, &|x| typed::arg_top_k(x, k, largest))
}
