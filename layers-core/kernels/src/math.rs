//! Elementary functions of a vector, to within a few units in the last place. All pass NaN on.

use super::simd::Vector;

/// `coefficients[0] + coefficients[1] * x + ...`
#[inline(always)]
fn polynomial<V: Vector, const N: usize>(x: V, coefficients: [f32; N]) -> V {
    let mut sum = V::splat(coefficients[N - 1]);
    for power in (0..N - 1).rev() {
        sum = sum.mul_add(x, V::splat(coefficients[power]));
    }
    sum
}

/// `e^x` for `x <= 0`. A result too small for a normal float is zero, since denormals are slow.
#[inline(always)]
pub(super) fn decay<V: Vector>(x: V) -> V {
    // Adding this rounds to an integer, and leaves its biased exponent in the low bits.
    const ROUND: f32 = 12_582_912.0 + 127.0;
    // ln 2 in two parts, the first so short that its product with the integer is exact.
    const LN_2: [f32; 2] = [355.0 / 512.0, -2.121_944_4e-4];
    let biased = x.mul_add(V::splat(std::f32::consts::LOG2_E), V::splat(ROUND));
    let power = biased - V::splat(ROUND);
    let rest = power.mul_add(V::splat(-LN_2[1]), power.mul_add(V::splat(-LN_2[0]), x));
    let series =
        polynomial(rest, [1.0, 1.0, 0.499_999_94, 0.166_665_21, 0.041_668_39, 0.008_368_71, 0.001_381_46]);
    V::select(x.less(V::splat(-86.0)), V::zero(), series * biased.low_bits_as_exponent())
}

#[inline(always)]
pub(super) fn sigmoid<V: Vector>(x: V) -> V {
    let (one, small) = (V::splat(1.0), decay(V::zero() - x.abs()));
    V::select(x.less(V::zero()), small, one) / (one + small)
}

#[inline(always)]
pub(super) fn tanh<V: Vector>(x: V) -> V {
    let (one, small) = (V::splat(1.0), decay(x.abs() * V::splat(-2.0)));
    let far = V::select(x.less(V::zero()), small - one, one - small) / (one + small);
    // Near zero `1 - small` cancels, so the Taylor series takes over.
    let near = x * polynomial(x * x, [1.0, -1.0 / 3.0, 2.0 / 15.0, -17.0 / 315.0, 62.0 / 2835.0]);
    V::select(x.abs().less(V::splat(0.25)), near, far)
}

/// The distribution function and the density of the standard normal distribution.
#[inline(always)]
pub(super) fn normal<V: Vector>(x: V) -> (V, V) {
    let one = V::splat(1.0);
    let bell = decay(x * x * V::splat(-0.5));
    // The tail over the bell curve is smooth in `t`. The coefficients are a least-squares fit.
    let t = one / x.abs().mul_add(V::splat(0.28), one);
    let tail = bell
        * t
        * polynomial(
            t,
            [0.116_926_63, 0.065_021_51, 0.274_896_68, -0.244_172_42, 0.394_143_7, -0.106_816_07],
        );
    (V::select(x.less(V::zero()), tail, one - tail), bell * V::splat(0.398_942_3))
}
