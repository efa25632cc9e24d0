//! Softmax along rows, and what is built on it.

use super::axis::{check_len, whole_rows};
use super::simd::{Vector, vectorized};
use super::{Buffer, math, reduce, threads};

/// A row costs about as much as this many cheap passes over it.
const COST: usize = 6;

/// The largest of a row. NaN may be ignored, since it reaches the sum anyway.
#[inline(always)]
pub(super) fn largest<V: Vector>(row: &[f32]) -> f32 {
    let mut largest = V::splat(f32::NEG_INFINITY);
    for at in V::starts(row.len()) {
        largest = largest.max(V::load_or(row, at, f32::NEG_INFINITY));
    }
    largest.largest()
}

/// Replaces each `x` of a row by `e^((x - largest) * scale)`, and returns their sum.
#[inline(always)]
pub(super) fn exponentiate<V: Vector>(row: &mut [f32], largest: f32, scale: f32) -> f32 {
    let mut total = 0.0;
    for block in V::blocks(row.len()) {
        let mut sum = V::zero();
        for at in block {
            let value =
                math::decay((V::load_or(row, at, f32::NEG_INFINITY) - V::splat(largest)) * V::splat(scale));
            value.store(row, at);
            sum = sum + value;
        }
        total += f64::from(sum.sum());
    }
    total as f32
}

#[inline(always)]
pub(super) fn rescale<V: Vector>(row: &mut [f32], factor: f32) {
    for at in V::starts(row.len()) {
        (V::load(row, at) * V::splat(factor)).store(row, at);
    }
}

/// Turns the gradient of a row of probabilities into `scale` times that of its logits.
#[inline(always)]
pub(super) fn pull_back<V: Vector>(probabilities: &[f32], grad: &mut [f32], scale: f32) {
    let mut total = 0.0;
    for block in V::blocks(grad.len()) {
        let mut sum = V::zero();
        for at in block {
            sum = V::load(probabilities, at).mul_add(V::load(grad, at), sum);
        }
        total += f64::from(sum.sum());
    }
    let mean = V::splat(total as f32);
    for at in V::starts(grad.len()) {
        ((V::load(grad, at) - mean) * V::load(probabilities, at) * V::splat(scale)).store(grad, at);
    }
}

/// The softmax of each row, or its logarithm.
pub fn forward(x: &[f32], width: usize, log: bool) -> Buffer {
    whole_rows(x, width);
    let mut y = Buffer::new(x.len());
    threads::for_rows(&mut y, width, COST, &|first, y| forward_rows(&x[first * width..], width, log, y));
    y
}

vectorized!(
    fn forward_rows<V>(x: &[f32], width: usize, log: bool, y: &mut [f32]) {
        for (x, y) in x.chunks_exact(width).zip(y.chunks_exact_mut(width)) {
            y.copy_from_slice(x);
            let largest = largest::<V>(x);
            let sum = exponentiate::<V>(y, largest, 1.0);
            if log {
                let log_sum = V::splat(sum.ln());
                for at in V::starts(width) {
                    (V::load(x, at) - V::splat(largest) - log_sum).store(y, at);
                }
            } else {
                rescale::<V>(y, 1.0 / sum);
            }
        }
    }
);

/// Turns the gradient of `y`, the result of [`forward`], into that of its input.
pub fn backward(y: &[f32], width: usize, log: bool, grad: &mut [f32]) {
    whole_rows(y, width);
    check_len("gradient", &*grad, y.len());
    threads::for_rows(grad, width, COST, &|first, grad| backward_rows(&y[first * width..], width, log, grad));
}

vectorized!(
    fn backward_rows<V>(y: &[f32], width: usize, log: bool, grad: &mut [f32]) {
        for (y, grad) in y.chunks_exact(width).zip(grad.chunks_exact_mut(width)) {
            if !log {
                pull_back::<V>(y, grad, 1.0);
                continue;
            }
            let total = V::splat(reduce::row_sum::<V>(grad));
            for at in V::starts(width) {
                (V::load(grad, at) - math::decay(V::load(y, at)) * total).store(grad, at);
            }
        }
    }
);

/// The gradient of the logits, given their log-softmax, of the sum of `-weight * log_softmax[class]` over
/// the rows. `picks` has the class and the weight of each row.
pub fn cross_entropy_gradient(log_softmax: &[f32], width: usize, picks: &[(usize, f32)]) -> Buffer {
    let rows = whole_rows(log_softmax, width);
    assert!(picks.len() == rows, "expected {rows} picks, but got {}", picks.len());
    assert!(picks.iter().all(|&(class, _)| class < width), "a class is not below {width}");
    let mut grad = Buffer::new(log_softmax.len());
    threads::for_rows(&mut grad, width, COST, &|first, grad| {
        for (row, &(class, weight)) in grad.chunks_exact_mut(width).zip(&picks[first..]) {
            row.fill(0.0);
            row[class] = -weight;
        }
        backward_rows(&log_softmax[first * width..], width, true, grad);
    });
    grad
}
