//! What follows a product while its results are still in registers or in the nearest cache.

use super::elementwise::{self, Activation};
use super::simd::{Vector, vectorized};

/// A residual is added, and then an activation is applied.
#[derive(Clone, Copy, Default)]
pub struct Finish<'a> {
    /// Laid out as the result is.
    pub residual: Option<&'a [f32]>,
    pub activation: Option<Activation>,
}

impl Finish<'_> {
    pub(super) fn is_nothing(&self) -> bool {
        self.residual.is_none() && self.activation.is_none()
    }

    /// The range that the activation keeps values within. It is everything if the activation is a [curve](Self::curve).
    #[inline(always)]
    pub(super) fn bounds(&self) -> [f32; 2] {
        match self.activation {
            Some(Activation::Relu) => [0.0, f32::INFINITY],
            Some(Activation::Hardtanh(low, high)) => [low, high],
            _ => [f32::NEG_INFINITY, f32::INFINITY],
        }
    }

    /// The activation, if it does more than bound values. That would take too many registers beside a product's sums.
    #[inline(always)]
    pub(super) fn curve(&self) -> Option<Activation> {
        self.activation.filter(|it| !matches!(it, Activation::Relu | Activation::Hardtanh(..)))
    }

    /// All but the curve, for the vector of the result that starts at `at`.
    #[inline(always)]
    pub(super) fn bounded<V: Vector>(&self, value: V, at: usize, bounds: [f32; 2]) -> V {
        let value = if let Some(residual) = self.residual { value + V::load(residual, at) } else { value };
        within(value, bounds)
    }

    /// The curve alone.
    #[inline(always)]
    pub(super) fn bend(&self, values: &mut [f32]) {
        if let Some(curve) = self.curve() {
            elementwise::activate(curve, None, values);
        }
    }
}

/// NaN stays.
#[inline(always)]
pub(super) fn within<V: Vector>(value: V, [low, high]: [f32; 2]) -> V {
    let (low, high) = (V::splat(low), V::splat(high));
    let value = V::select(value.less(low), low, value);
    V::select(high.less(value), high, value)
}

vectorized!(
    /// All of it, for the `values` of the result that start at `first`.
    pub(super) fn apply<V>(finish: &Finish, first: usize, values: &mut [f32]) {
        let bounds = finish.bounds();
        for at in V::starts(values.len()) {
            finish.bounded(V::load(values, at), first + at, bounds).store(values, at);
        }
        finish.bend(values);
    }
);
