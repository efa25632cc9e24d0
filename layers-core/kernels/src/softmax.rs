//! Softmax along rows.

use super::Buffer;
use super::floats::{Floats, FloatsMut, Pass, Piece, in_precision};
use super::lanes::{Float, Lanes, lanewise, sums};
use super::real::Real;

/// A row costs about as much as this many cheap passes over it.
pub(super) const COST: usize = 6;

/// The largest of a row. NaN may be ignored, since it reaches the sum anyway.
#[inline(always)]
pub(super) fn largest<L: Lanes>(row: &[L::Element]) -> L::Element {
    let mut largest = L::of(f64::NEG_INFINITY);
    for at in L::starts(row.len()) {
        largest = largest.max(L::load_or(row, at, Real::of(f64::NEG_INFINITY)));
    }
    largest.largest()
}

/// The floats from `at` on, less `largest`. Lanes beyond the row are so low that their exponentials vanish.
#[inline(always)]
fn lowered<L: Lanes>(row: &[L::Element], at: usize, largest: L::Element) -> L {
    L::load_or(row, at, Real::of(f64::NEG_INFINITY)) - L::splat(largest)
}

/// Replaces each `x` of a row by `e^((x - largest) * scale)`, and returns their sum.
#[inline(always)]
pub(super) fn exponentiate<L: Lanes>(
    row: &mut [L::Element],
    largest: L::Element,
    scale: L::Element,
) -> L::Element {
    let [sum] = sums!(L, row.len(), |at| {
        let value = (lowered::<L>(row, at, largest) * L::splat(scale)).decay();
        value.store(row, at);
        [value]
    });
    Real::of(sum)
}

/// The largest of a row, and the logarithm of the sum of `e^(x - largest)`.
#[inline(always)]
pub(super) fn log_sum<L: Lanes>(row: &[L::Element]) -> [L::Element; 2] {
    let largest = largest::<L>(row);
    let [sum] = sums!(L, row.len(), |at| [lowered::<L>(row, at, largest).decay()]);
    [largest, Real::of(sum.ln())]
}

#[inline(always)]
pub(super) fn rescale<L: Lanes>(row: &mut [L::Element], factor: L::Element) {
    for at in L::starts(row.len()) {
        (L::load(row, at) * L::splat(factor)).store(row, at);
    }
}

/// Turns the gradient of a row of probabilities into `scale` times that of its logits.
#[inline(always)]
pub(super) fn pull_back<L: Lanes>(probabilities: &[L::Element], grad: &mut [L::Element], scale: L::Element) {
    let [mean] = sums!(L, grad.len(), |at| [L::load(probabilities, at) * L::load(grad, at)]);
    for at in L::starts(grad.len()) {
        ((L::load(grad, at) - L::of(mean)) * L::load(probabilities, at) * L::splat(scale)).store(grad, at);
    }
}

/// The softmax of each row, or its logarithm.
#[derive(Clone, Copy)]
pub struct Softmax {
    pub width: usize,
    pub log: bool,
}

impl Softmax {
    pub fn forward(self, x: Floats) -> Buffer {
        fn run<T: Float>(softmax: Softmax, x: Floats) -> Buffer {
            Pass::by_rows(x, softmax.width, COST)
                .write::<T>(&|piece| forward_rows(softmax, piece.x, piece.out))
        }
        x.rows(self.width);
        in_precision!(x.kind, run(self, x))
    }

    /// Turns the gradient of the output into that of the input. `kept` is the output, or with `is_input` the input,
    /// which suits halves, whose output has been rounded.
    pub fn backward(self, kept: Floats, is_input: bool, grad: FloatsMut) {
        fn run<T: Float>(softmax: Softmax, kept: Floats, is_input: bool, grad: FloatsMut) {
            Pass::by_rows(kept, softmax.width, COST).update::<T>(grad, &|Piece { x, out, .. }| {
                let mut y = vec![T::of(0.0); if is_input { x.len() } else { 0 }];
                forward_rows(softmax, x, &mut y);
                backward_rows(softmax, if is_input { &y } else { x }, out);
            });
        }
        kept.rows(self.width);
        in_precision!(kept.kind, run(self, kept, is_input, grad));
    }
}

lanewise!(
    fn forward_rows<T, L>(softmax: Softmax, x: &[T], y: &mut [T]) {
        for (x, y) in x.chunks_exact(softmax.width).zip(y.chunks_exact_mut(softmax.width)) {
            if softmax.log {
                let [largest, log_sum] = log_sum::<L>(x);
                for at in L::starts(x.len()) {
                    (L::load(x, at) - L::splat(largest) - L::splat(log_sum)).store(y, at);
                }
                continue;
            }
            let largest = largest::<L>(x);
            let [sum] = sums!(L, x.len(), |at| {
                let value = lowered::<L>(x, at, largest).decay();
                value.store(y, at);
                [value]
            });
            rescale::<L>(y, T::of(1.0 / sum));
        }
    }
);

lanewise!(
    fn backward_rows<T, L>(softmax: Softmax, y: &[T], grad: &mut [T]) {
        for (y, grad) in y.chunks_exact(softmax.width).zip(grad.chunks_exact_mut(softmax.width)) {
            if !softmax.log {
                pull_back::<L>(y, grad, T::of(1.0));
                continue;
            }
            let [total] = sums!(L, grad.len(), |at| [L::load(grad, at)]);
            for at in L::starts(grad.len()) {
                (L::load(grad, at) - L::load(y, at).decay() * L::of(total)).store(grad, at);
            }
        }
    }
);
