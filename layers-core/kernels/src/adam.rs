//! One step of Adam, in place.

use bytemuck::{cast_slice, cast_slice_mut};

use super::real::{Real, select};
use super::simd::vectorized;
use super::threads;
use super::typed::Kind;

/// The constants of one step.
#[derive(Clone, Copy, Debug)]
pub struct Adam {
    /// One minus each beta: how far the moments move towards this gradient.
    pub rates: [f64; 2],
    /// The learning rate over the bias correction of the first moment.
    pub step_size: f64,
    /// The reciprocal of the root of the bias correction of the second moment.
    pub deviation_scale: f64,
    pub eps: f64,
    /// What decoupled weight decay multiplies the weights by.
    pub shrink: f64,
}

impl Adam {
    /// For `f32` or `f64`.
    pub fn update(&self, kind: Kind, grad: &[u8], [weights, mean, square]: [&mut [u8]; 3]) {
        assert!(matches!(kind, Kind::F32 | Kind::F64), "halves were widened");
        assert!(
            [grad, mean, square].iter().all(|it| it.len() == weights.len()),
            "each weight has a gradient and moments"
        );
        let size = threads::share(weights.len(), 1).next_multiple_of(64);
        let parts = weights
            .chunks_mut(size)
            .zip(grad.chunks(size))
            .zip(mean.chunks_mut(size).zip(square.chunks_mut(size)));
        threads::for_each(parts, |((weights, grad), (mean, square))| {
            update(*self, kind, weights, grad, mean, square)
        });
    }

    #[inline(always)]
    fn apply<T: Real>(self, weights: &mut [u8], grad: &[u8], mean: &mut [u8], square: &mut [u8]) {
        let [first_rate, second_rate] = self.rates.map(T::of);
        let [step_size, deviation_scale, eps, shrink] =
            [self.step_size, self.deviation_scale, self.eps, self.shrink].map(T::of);
        // The moments of a weight that gets no gradient decay into denormals, which are slow on many processors.
        // This is far enough above them that no product in the update is one. With a tiny `eps` it would show.
        let least = T::of(if self.eps < 1e-9 {
            0.0
        } else if T::IS_DOUBLE {
            1e-290
        } else {
            1e-33
        });
        let flushed = |moment: T| select(moment.abs() < least, T::of(0.0), moment);
        let moments = cast_slice_mut::<_, T>(mean).iter_mut().zip(cast_slice_mut::<_, T>(square));
        for ((weight, &grad), (mean, square)) in
            cast_slice_mut::<_, T>(weights).iter_mut().zip(cast_slice::<_, T>(grad)).zip(moments)
        {
            let first = *mean + first_rate * (grad - *mean);
            let second = *square * (T::of(1.0) - second_rate) + second_rate * grad * grad;
            (*mean, *square) = (flushed(first), flushed(second));
            *weight = *weight * shrink - step_size * (first / (second.sqrt() * deviation_scale + eps));
        }
    }
}

vectorized!(
    fn update<V>(
        adam: Adam,
        kind: Kind,
        weights: &mut [u8],
        grad: &[u8],
        mean: &mut [u8],
        square: &mut [u8],
    ) {
        match kind {
            Kind::F64 => adam.apply::<f64>(weights, grad, mean, square),
            _ => adam.apply::<f32>(weights, grad, mean, square),
        }
    }
);
