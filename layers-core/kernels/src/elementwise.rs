//! Activations and their gradients, element by element.

use bytemuck::{cast_slice, cast_slice_mut};

use super::floats::{Floats, FloatsMut, Pass};
use super::real::Real;
use super::simd::vectorized;
use super::typed::Kind;
use super::{Buffer, math, threads};

/// Tasks start on a cache line.
const LINE: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Activation {
    Relu,
    /// With the slope below zero.
    LeakyRelu(f32),
    /// With the lower and the upper bound.
    Hardtanh(f32, f32),
    Gelu,
    GeluTanh,
    Silu,
    Sigmoid,
    Tanh,
}

impl Activation {
    /// Here and below, the floats are `f32` or halves.
    pub fn forward(self, x: Floats) -> Buffer {
        Pass::by_rows(x, 1, self.cost()).write(&|piece| activate(self, Some(piece.x), piece.out))
    }

    /// Whether [`Self::backward`] is given the output of the forward pass, and not its input.
    pub fn remembers_output(self) -> bool {
        matches!(self, Self::Relu | Self::Sigmoid | Self::Tanh)
    }

    /// Whether the slope is constant between the kinks, so that there is no second derivative to find.
    pub fn is_piecewise_linear(self) -> bool {
        matches!(self, Self::Relu | Self::LeakyRelu(_) | Self::Hardtanh(..))
    }

    /// Turns the gradient of the output into that of the input.
    pub fn backward(self, remembered: Floats, grad: FloatsMut) {
        Pass::by_rows(remembered, 1, self.cost())
            .update(grad, &|piece| differentiate(self, piece.x, piece.out));
    }

    fn cost(self) -> usize {
        if self.is_piecewise_linear() { 1 } else { 4 }
    }
}

/// Twice the argument of `tanh` in the approximate GELU is `x * (LINEAR + CUBIC * x * x)`.
const LINEAR: f32 = 1.595_769_2;
const CUBIC: f32 = LINEAR * 0.044_715;

/// Sets each vector of `$out` to `$value`, in which `$x` is the matching vector of `$input`.
macro_rules! assign {
    ($out:ident, $input:ident, |$x:ident $(, $old:ident)?| $value:expr) => {
        for at in V::starts($out.len()) {
            let $x = V::load(&Option::from($input).unwrap_or(&*$out)[..$out.len()], at);
            $(let $old = V::load($out, at);)?
            $value.store($out, at);
        }
    };
}

vectorized!(
    /// With no `input`, it works in place.
    pub(super) fn activate<V>(activation: Activation, input: Option<&[f32]>, out: &mut [f32]) {
        let (zero, linear, cubic) = (V::zero(), V::splat(LINEAR), V::splat(CUBIC));
        match activation {
            Activation::Relu => assign!(out, input, |x| V::select(x.less(zero), zero, x)),
            Activation::LeakyRelu(slope) => {
                assign!(out, input, |x| V::select(zero.less(x), x, x * V::splat(slope)))
            }
            Activation::Hardtanh(low, high) => assign!(out, input, |x| {
                let (low, high) = (V::splat(low), V::splat(high));
                V::select(x.less(low), low, V::select(high.less(x), high, x))
            }),
            Activation::Gelu => assign!(out, input, |x| x * math::normal(x).0),
            Activation::GeluTanh => {
                assign!(out, input, |x| x * math::sigmoid(x * (x * x).mul_add(cubic, linear)))
            }
            Activation::Silu => assign!(out, input, |x| x * math::sigmoid(x)),
            Activation::Sigmoid => assign!(out, input, |x| math::sigmoid(x)),
            Activation::Tanh => assign!(out, input, |x| math::tanh(x)),
        }
    }
);

vectorized!(
    fn differentiate<V>(activation: Activation, remembered: &[f32], out: &mut [f32]) {
        let (zero, one, linear, cubic) = (V::zero(), V::splat(1.0), V::splat(LINEAR), V::splat(CUBIC));
        match activation {
            Activation::Relu => assign!(out, remembered, |y, grad| {
                // Adding zero keeps the compiler from making this a masked store, which is slow on AMD.
                V::select(y.equal(zero), zero, grad + zero)
            }),
            Activation::LeakyRelu(slope) => {
                assign!(out, remembered, |x, grad| grad * V::select(zero.less(x), one, V::splat(slope)));
            }
            Activation::Hardtanh(low, high) => assign!(out, remembered, |x, grad| {
                V::select(V::splat(low).less(x), V::select(x.less(V::splat(high)), grad + zero, zero), zero)
            }),
            Activation::Gelu => assign!(out, remembered, |x, grad| {
                let (below, density) = math::normal(x);
                grad * x.mul_add(density, below)
            }),
            Activation::GeluTanh => assign!(out, remembered, |x, grad| {
                let gate = math::sigmoid(x * (x * x).mul_add(cubic, linear));
                let slope = (x * x).mul_add(V::splat(3.0 * CUBIC), linear);
                grad * (gate * (one - gate) * x).mul_add(slope, gate)
            }),
            Activation::Silu => assign!(out, remembered, |x, grad| {
                let gate = math::sigmoid(x);
                grad * gate * x.mul_add(one - gate, one)
            }),
            Activation::Sigmoid => assign!(out, remembered, |y, grad| grad * y * (one - y)),
            Activation::Tanh => assign!(out, remembered, |y, grad| grad * (one - y * y)),
        }
    }
);

/// Sets `sums` to `keep * sums + share * terms`. Both are `f32`, or both are `f64`.
pub fn blend(kind: Kind, sums: &mut [u8], terms: &[u8], factors: [f64; 2]) {
    assert_eq!(sums.len(), terms.len());
    assert!(matches!(kind, Kind::F32 | Kind::F64), "{kind:?} cannot be blended");
    threads::for_rows(cast_slice_mut::<_, f32>(sums), LINE, 1, &|first, sums| {
        let terms = &cast_slice::<_, f32>(terms)[first * LINE..][..sums.len()];
        blend_part(kind, cast_slice_mut(sums), cast_slice(terms), factors);
    });
}

vectorized!(
    fn blend_part<V>(kind: Kind, sums: &mut [u8], terms: &[u8], factors: [f64; 2]) {
        #[inline(always)]
        fn apply<T: Real>(sums: &mut [T], terms: &[T], [keep, share]: [f64; 2]) {
            for (sum, &term) in sums.iter_mut().zip(terms) {
                *sum = *sum * T::of(keep) + term * T::of(share);
            }
        }
        match kind {
            Kind::F64 => apply::<f64>(cast_slice_mut(sums), cast_slice(terms), factors),
            _ => apply::<f32>(cast_slice_mut(sums), cast_slice(terms), factors),
        }
    }
);
