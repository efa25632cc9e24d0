//! Scaled dot-product attention.

use super::{Binary, Comparison, Raw, fast};

impl Raw {
    /// `softmax(self · keyᵀ * scale + mask) · value`, for views `[batch, heads, time, width]` that all have
    /// elements. The width of `value` may differ.
    ///
    /// `mask` is `[batch, heads, queries, keys]`, where any size may be 1, and no row of it is all `-inf`.
    /// With `causal` there is no mask, and query `i` sees the keys `0..=i`.
    pub(crate) fn attention(
        &self,
        key: &Self,
        value: &Self,
        mask: Option<&Self>,
        causal: bool,
        scale: f64,
    ) -> Self {
        if let Some(y) = fast::attention([self, key, value], mask, causal, scale) {
            return y;
        }
        let wide = self.dtype().for_sums();
        let mut scores =
            self.cast(wide).binary_scalar(Binary::Mul, scale).matmul(&key.cast(wide).transpose(2, 3));
        let future = causal.then(|| scores.future_mask());
        if let Some(mask) = mask.or(future.as_ref()) {
            scores = scores.binary(Binary::Add, &mask.cast(wide));
        }
        scores.softmax(3).matmul(&value.cast(wide)).cast(self.dtype())
    }

    /// `[queries, keys]` for these scores: `-inf` above the diagonal, and 0 elsewhere.
    fn future_mask(&self) -> Self {
        let sizes = &self.sizes()[2..];
        let positions = |sizes: [usize; 2]| {
            Self::from_vec((0_i64..).take(sizes[0] * sizes[1]).collect(), &sizes).upload(self.device())
        };
        let [hidden, seen] =
            [f64::NEG_INFINITY, 0.0].map(|value| Self::full(&[], value, self.dtype(), self.device()));
        let is_future = positions([1, sizes[1]]).compare(Comparison::Greater, &positions([sizes[0], 1]));
        is_future.choose(&hidden, &seen, sizes)
    }
}
