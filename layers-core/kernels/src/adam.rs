//! One step of Adam, in place.

use super::axis::check_len;
use super::simd::vectorized;
use super::threads;

/// The constants of one step.
#[derive(Clone, Copy, Debug)]
pub struct Adam {
    /// One minus each beta: how far the moments move towards this gradient.
    pub rates: [f32; 2],
    /// The learning rate over the bias correction of the first moment.
    pub step_size: f32,
    /// The reciprocal of the root of the bias correction of the second moment.
    pub deviation_scale: f32,
    pub eps: f32,
    /// What decoupled weight decay multiplies the weights by.
    pub shrink: f32,
}

impl Adam {
    pub fn update(&self, weights: &mut [f32], grad: &[f32], mean: &mut [f32], square: &mut [f32]) {
        check_len("gradient", grad, weights.len());
        check_len("first moment", &*mean, weights.len());
        check_len("second moment", &*square, weights.len());
        let size = threads::share(weights.len(), 4).next_multiple_of(16);
        let parts = weights
            .chunks_mut(size)
            .zip(grad.chunks(size))
            .zip(mean.chunks_mut(size).zip(square.chunks_mut(size)));
        threads::for_each(parts, |((weights, grad), (mean, square))| {
            update(*self, weights, grad, mean, square)
        });
    }
}

/// The moments of a weight that gets no gradient decay into denormals, which are slow on many processors.
/// This is far enough above them that no product in the update is one.
#[inline(always)]
fn flushed(moment: f32) -> f32 {
    if moment.abs() < 1e-33 { 0.0 } else { moment }
}

vectorized!(
    fn update<V>(adam: Adam, weights: &mut [f32], grad: &[f32], mean: &mut [f32], square: &mut [f32]) {
        // Flushing must not show in the step, as it would with a tiny `eps`.
        let flush = adam.eps >= 1e-9;
        for ((weight, &grad), (mean, square)) in weights.iter_mut().zip(grad).zip(mean.iter_mut().zip(square))
        {
            let first = *mean + adam.rates[0] * (grad - *mean);
            let second = *square * (1.0 - adam.rates[1]) + adam.rates[1] * grad * grad;
            (*mean, *square) = if flush { (flushed(first), flushed(second)) } else { (first, second) };
            let deviation = second.sqrt() * adam.deviation_scale + adam.eps;
            *weight = *weight * adam.shrink - adam.step_size * (first / deviation);
        }
    }
);
