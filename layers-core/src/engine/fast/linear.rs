//! Matrix products.

use std::sync::Arc;

use super::floats::{Dense, Floats, Format, List};
use super::layout::broadcast_sizes;
use super::{affordable, cache, present};
use crate::engine::Raw;
use crate::engine::raw::WeightCache;
use layers_kernels::gemm::{self, Addend, Matrix, Output, Packed, Right};
use layers_kernels::{Axis, reduce};

pub(in crate::engine) fn linear(x: &Raw, weight: &Raw, bias: Option<&Raw>) -> Option<Raw> {
    times_matrix(x, weight, true, bias)
}

/// The rows of `x`, over all its leading axes, times one matrix or its transpose.
fn times_matrix(x: &Raw, weight: &Raw, transposed: bool, bias: Option<&Raw>) -> Option<Raw> {
    let (rows, factor) =
        (Floats::of(x)?, Factor { floats: Floats::of(weight)?, cache: weight.cache.clone() });
    let &[.., depth] = rows.sizes() else { return None };
    affordable((rows.numel() / depth).saturating_mul(factor.floats.numel()))?;
    let rows = super::layout::reshaped(&rows, &[rows.numel() / depth, depth]);
    let y = factor.apply(&matrix(&rows, 0), transposed, Dense::optional(bias)?.as_deref());
    Some(Raw::with_backward(&present([Some(x), Some(weight), bias]), y, move |gradient, needs| {
        let gradient = Floats::gradient(gradient).row_major();
        let (inputs, slopes) = (matrix(&rows, 0), matrix(gradient.floats(), 0));
        let (left, right) = if transposed { (slopes, inputs) } else { (inputs, slopes) };
        vec![
            needs[0].then(|| factor.apply(&slopes, !transposed, None)),
            needs[1].then(|| product(&left.transposed(), Right::Plain(&right), right.sizes()[1], None)),
            (needs.get(2) == Some(&true)).then(|| {
                let width = slopes.sizes()[1];
                Format::row_major(&[width]).raw(reduce::column_sums(&gradient, width))
            }),
        ]
    }))
}

/// The right operand of a product, which may be a weight.
struct Factor {
    floats: Floats,
    cache: Option<Arc<WeightCache>>,
}

impl Factor {
    fn apply(&self, left: &Matrix, transposed: bool, bias: Option<&[f32]>) -> Raw {
        let plain = if transposed { matrix(&self.floats, 0).transposed() } else { matrix(&self.floats, 0) };
        let packed = cache::reused(self.cache.as_deref(), transposed, || Packed::new(&plain));
        let right = packed.as_ref().map_or(Right::Plain(&plain), |packed| Right::Packed(packed.panels()));
        product(left, right, plain.sizes()[1], bias)
    }
}

fn product(left: &Matrix, right: Right, cols: usize, bias: Option<&[f32]>) -> Raw {
    let rows = left.sizes()[0];
    let mut out = layers_kernels::Buffer::new(rows * cols);
    gemm::multiply(left, right, Addend::bias(bias), Output::row_major(&mut out, rows, cols));
    Format::row_major(&[rows, cols]).raw(out)
}

/// The last two axes, starting `skip` floats into the storage.
fn matrix(floats: &Floats, skip: usize) -> Matrix<'_> {
    let (sizes, strides) = (floats.sizes(), floats.strides());
    let [rows, cols] = [2, 1].map(|back| Axis::new(sizes[sizes.len() - back], strides[sizes.len() - back]));
    Matrix::new(floats.storage(), rows.shifted(skip), cols)
}

pub(in crate::engine) fn matmul(left: &Raw, right: &Raw) -> Option<Raw> {
    let (a, b) = (Floats::of(left)?, Floats::of(right)?);
    let ([a_batch @ .., rows, depth], [b_batch @ .., _, cols]) = (a.sizes(), b.sizes()) else { return None };
    let batch = broadcast_sizes(a_batch, b_batch);
    let sizes = |rows, cols| [&batch[..], &[rows, cols]].concat();
    if b_batch.iter().all(|&size| size == 1) {
        return Some(times_matrix(left, right, false, None)?.reshape(&sizes(*rows, *cols)));
    }
    affordable(sizes(*rows, *cols).iter().product::<usize>().saturating_mul(*depth))?;
    let spread = [a.broadcast(&sizes(*rows, *depth)), b.broadcast(&sizes(*depth, *cols))];
    let strides: [List; 2] = spread.each_ref().map(Floats::strides);
    let mut starts = vec![[0, 0]];
    for (axis, &size) in batch.iter().enumerate() {
        let along = |[a, b]: [usize; 2]| (0..size).map(move |at| (at, [a, b]));
        let moved =
            |(at, start): (usize, [usize; 2])| [0, 1].map(|side| start[side] + at * strides[side][axis]);
        starts = starts.into_iter().flat_map(along).map(moved).collect();
    }
    let pairs: Vec<_> =
        starts.into_iter().map(|start| [0, 1].map(|side| matrix(&spread[side], start[side]))).collect();
    let y = Format::row_major(&sizes(*rows, *cols)).raw(gemm::multiply_each(&pairs));
    Some(Raw::with_backward(&[left, right], y, move |gradient, needs| {
        let transposed =
            |floats: &Floats| floats.raw().transpose(floats.sizes().len() - 2, floats.sizes().len() - 1);
        vec![
            needs[0].then(|| Raw::sum_to(gradient.matmul(&transposed(&b)), a.sizes())),
            needs[1].then(|| Raw::sum_to(transposed(&a).matmul(&gradient), b.sizes())),
        ]
    }))
}
