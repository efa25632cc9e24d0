//! Elementary functions of `f32` and `f64`, to within two units in the last place. All pass NaN on.
//!
//! They have no branches, so a plain loop over them is vectorised inside `vectorized!`, whose `V` says here only whether
//! the processor can multiply and add in one step.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI, FRAC_2_SQRT_PI, LOG2_E, SQRT_2};
use std::ops::{Add, Div, Mul, Neg, Sub};

use bytemuck::Pod;

use super::simd::Vector;

pub(super) trait Real:
    Pod
    + Send
    + Sync
    + PartialOrd
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
    + Neg<Output = Self>
{
    const IS_DOUBLE: bool = size_of::<Self>() == 8;
    /// Adding this rounds to an integer, and leaves it in the low bits.
    const ROUND: f64;
    const SMALLEST_NORMAL: f64;

    fn of(value: f64) -> Self;
    fn double(self) -> f64;
    fn fused(self, factor: Self, term: Self) -> Self;
    fn abs(self) -> Self;
    fn copysign(self, sign: Self) -> Self;
    fn sqrt(self) -> Self;
    fn floor(self) -> Self;
    fn ceil(self) -> Self;
    fn round(self) -> Self;
    /// Two to the power of this whole number, which is in the range of exponents.
    fn power_of_two(self) -> Self;
    /// A positive normal number as a factor from `√½` to `√2`, and a power of two.
    fn split(self) -> (Self, Self);
}

macro_rules! reals {
    ($($float:ident $bits:ident),*) => {$(
        impl Real for $float {
            const ROUND: f64 = (3_u64 << ($float::MANTISSA_DIGITS - 2)) as f64;
            const SMALLEST_NORMAL: f64 = $float::MIN_POSITIVE as f64;

            #[inline(always)]
            fn of(value: f64) -> Self { value as Self }
            #[inline(always)]
            fn double(self) -> f64 { self as f64 }
            #[inline(always)]
            fn fused(self, factor: Self, term: Self) -> Self { self.mul_add(factor, term) }
            #[inline(always)]
            fn abs(self) -> Self { self.abs() }
            #[inline(always)]
            fn copysign(self, sign: Self) -> Self { self.copysign(sign) }
            #[inline(always)]
            fn sqrt(self) -> Self { self.sqrt() }
            #[inline(always)]
            fn floor(self) -> Self { self.floor() }
            #[inline(always)]
            fn ceil(self) -> Self { self.ceil() }
            #[inline(always)]
            fn round(self) -> Self { self.round_ties_even() }
            #[inline(always)]
            fn power_of_two(self) -> Self {
                let biased = self + Self::of(Self::ROUND + f64::from(Self::MAX_EXP - 1));
                Self::from_bits(biased.to_bits() << (Self::MANTISSA_DIGITS - 1))
            }
            #[inline(always)]
            fn split(self) -> (Self, Self) {
                let (shift, least) = (Self::MANTISSA_DIGITS - 1, Self::of(FRAC_1_SQRT_2).to_bits());
                let moved = self.to_bits().wrapping_add(Self::of(1.0).to_bits() - least);
                let biased = Self::from_bits(Self::of(Self::ROUND).to_bits() | moved >> shift);
                let factor = Self::from_bits((moved & ((1 as $bits) << shift) - 1) + least);
                (factor, biased - Self::of(Self::ROUND + f64::from(Self::MAX_EXP - 1)))
            }
        }
    )*};
}
reals!(f32 u32, f64 u64);

/// The first in single precision, and the second in double.
#[inline(always)]
fn by_precision<T: Real, U>(single: U, double: U) -> U {
    if T::IS_DOUBLE { double } else { single }
}

#[inline(always)]
pub(super) fn select<T>(condition: bool, yes: T, no: T) -> T {
    std::hint::select_unpredictable(condition, yes, no)
}

#[inline(always)]
pub(super) fn mul_add<V: Vector, T: Real>(x: T, factor: T, term: T) -> T {
    if V::FUSES { x.fused(factor, term) } else { x * factor + term }
}

#[inline(always)]
fn within<T: Real>(x: T, low: f64, high: f64) -> T {
    let x = select(x < T::of(low), T::of(low), x);
    select(x > T::of(high), T::of(high), x)
}

/// The whole number nearest to `x * factor`, which must be small.
#[inline(always)]
fn nearest<V: Vector, T: Real>(x: T, factor: f64) -> T {
    mul_add::<V, T>(x, T::of(factor), T::of(T::ROUND)) - T::of(T::ROUND)
}

/// `coefficients[0] + coefficients[1] * x + ...`
#[inline(always)]
fn polynomial<V: Vector, T: Real>(x: T, coefficients: &[f64]) -> T {
    let mut power = coefficients.len() - 1;
    let mut sum = T::of(coefficients[power]);
    while power > 0 {
        power -= 1;
        sum = mul_add::<V, T>(sum, x, T::of(coefficients[power]));
    }
    sum
}

/// A table of `$value` for each `$n` below `$len`. In it, `factorial` counts in floats.
macro_rules! series {
    ($len:literal, |$n:ident| $value:expr) => {
        &const {
            let (mut table, mut $n) = ([0.0; $len], 0);
            while $n < $len {
                table[$n] = $value;
                $n += 1;
            }
            table
        }
    };
}

const fn factorial(n: usize) -> f64 {
    if n == 0 { 1.0 } else { n as f64 * factorial(n - 1) }
}

const fn alternating(n: usize) -> f64 {
    if n.is_multiple_of(2) { 1.0 } else { -1.0 }
}

/// `digits` times two to the power of minus `places`.
const fn fraction(digits: u64, places: u32) -> f64 {
    digits as f64 / (1_u128 << places) as f64
}

/// `ln 2` in two parts, the first so short that its product with an exponent is exact.
#[inline(always)]
fn ln_2<T: Real>() -> [T; 2] {
    let single = const { [fraction(0xB172, 16), fraction(0x17F7_D1CF, 48)] };
    let double = const { [fraction(0xB172_17F7, 32), fraction(0xD1CF_79AB_C9E3_B398, 96)] };
    let [high, low] = by_precision::<T, _>(single, double);
    [T::of(high), T::of(low)]
}

/// `e^x` as `(1 + excess) * 2^power`: the excess, then the power.
#[inline(always)]
fn exponential<V: Vector, T: Real>(x: T, terms: usize) -> (T, T) {
    let (power, [high, low]) = (nearest::<V, T>(x, LOG2_E), ln_2::<T>());
    // The first part is exact, and joins the sum last, so that the rounding of `rest` hardly shows.
    let (exact, small) = (mul_add::<V, T>(power, -high, x), power * -low);
    let rest = exact + small;
    let series = polynomial::<V, T>(rest, &series!(12, |n| 1.0 / factorial(n + 2))[..terms]);
    (exact + mul_add::<V, T>(rest * rest, series, small), power)
}

#[inline(always)]
pub(super) fn exp<V: Vector, T: Real>(x: T) -> T {
    let (low, high, terms) = by_precision::<T, _>((-104.0, 89.0, 6), (-746.0, 710.0, 12));
    // Underflowing by a product would be slow on some processors, and masked scores are often infinite.
    let vanishes = x < T::of(low);
    let x = select(vanishes, T::of(0.0), select(x > T::of(high), T::of(high), x));
    let (excess, power) = exponential::<V, T>(x, terms);
    // In two steps, since the power alone may be out of range where the result is not.
    let half = nearest::<V, T>(power, 0.5);
    let first = half.power_of_two();
    select(vanishes, T::of(0.0), mul_add::<V, T>(excess, first, first) * (power - half).power_of_two())
}

/// `e^x` for `x <= 0`, in fewer steps. A result too small for a normal float is zero.
#[inline(always)]
pub(super) fn decay<V: Vector>(x: f64) -> f64 {
    let (power, [high, low]) = (nearest::<V, f64>(x, LOG2_E), ln_2::<f64>());
    let rest = mul_add::<V, f64>(power, -low, mul_add::<V, f64>(power, -high, x));
    let series = polynomial::<V, f64>(rest, series!(14, |n| 1.0 / factorial(n)));
    select(x < -708.0, 0.0, series * power.power_of_two())
}

/// `e^x - 1`.
#[inline(always)]
pub(super) fn expm1<V: Vector, T: Real>(x: T) -> T {
    let (high, terms) = by_precision::<T, _>((89.0, 6), (710.0, 12));
    let (excess, power) = exponential::<V, T>(within(x, -40.0, high), terms);
    let half = nearest::<V, T>(power, 0.5);
    let first = (power - half).power_of_two();
    mul_add::<V, T>(excess, first, first - (-half).power_of_two()) * half.power_of_two()
}

#[inline(always)]
pub(super) fn sigmoid<V: Vector, T: Real>(x: T) -> T {
    let small = exp::<V, T>(-x.abs());
    select(x < T::of(0.0), small, T::of(1.0)) / (T::of(1.0) + small)
}

#[inline(always)]
pub(super) fn tanh<V: Vector, T: Real>(x: T) -> T {
    let twice = select(x.abs() > T::of(20.0), T::of(40.0), x.abs() + x.abs());
    let (excess, power) = exponential::<V, T>(twice, by_precision::<T, _>(6, 12));
    let scale = power.power_of_two();
    let grown = mul_add::<V, T>(excess, scale, scale - T::of(1.0));
    (grown / (grown + T::of(2.0))).copysign(x)
}

/// `log(x * 2^shift) + correction`, for a positive normal `x`.
#[inline(always)]
fn logarithm<V: Vector, T: Real>(x: T, shift: T, correction: T, terms: usize) -> T {
    let ((factor, power), [high, low]) = (x.split(), ln_2::<T>());
    let (excess, power) = (factor - T::of(1.0), power + shift);
    // The logarithm of the factor is `2 * atanh(ratio)`, and `2 * ratio` is `excess - ratio * excess`.
    let ratio = excess / (excess + T::of(2.0));
    let square = ratio * ratio;
    let series = polynomial::<V, T>(square, &series!(10, |n| 2.0 / (2 * n + 3) as f64)[..terms]);
    let small = mul_add::<V, T>(ratio, square * series - excess, mul_add::<V, T>(power, low, correction));
    mul_add::<V, T>(power, high, excess + small)
}

/// `found` where `x` is positive and finite, and elsewhere the logarithm of `x`.
#[inline(always)]
fn or_edge<T: Real>(x: T, found: T) -> T {
    let edge = select(x == T::of(0.0), T::of(f64::NEG_INFINITY), select(x < T::of(0.0), T::of(f64::NAN), x));
    select((x > T::of(0.0)) & (x < T::of(f64::INFINITY)), found, edge)
}

#[inline(always)]
pub(super) fn log<V: Vector, T: Real>(x: T) -> T {
    let is_tiny = x < T::of(T::SMALLEST_NORMAL);
    let normal = x * select(is_tiny, T::of((1_u64 << 54) as f64), T::of(1.0));
    let shift = select(is_tiny, T::of(-54.0), T::of(0.0));
    or_edge(x, logarithm::<V, T>(normal, shift, T::of(-0.0), by_precision::<T, _>(4, 10)))
}

/// `log(1 + x)`.
#[inline(always)]
pub(super) fn log1p<V: Vector, T: Real>(x: T) -> T {
    let sum = x + T::of(1.0);
    let lost = (x - (sum - T::of(1.0))) / sum;
    or_edge(sum, logarithm::<V, T>(sum, T::of(-0.0), lost, by_precision::<T, _>(4, 10)))
}

/// Computed in double precision, so that whole results are exact.
#[inline(always)]
pub(super) fn pow<V: Vector>(base: f32, exponent: f32) -> f32 {
    let size = f64::from(base.abs());
    let scaled = or_edge(size, logarithm::<V, f64>(size, -0.0, -0.0, 6)) * f64::from(exponent);
    let (excess, power) = exponential::<V, f64>(within(scaled, -110.0, 90.0), 8);
    let size = ((excess + 1.0) * power.power_of_two()) as f32;
    let is_whole = exponent.floor() == exponent;
    let is_odd = is_whole & ((exponent * 0.5).floor() != exponent * 0.5);
    let has_none = (base < 0.0) & (base > f32::NEG_INFINITY) & !is_whole;
    let is_one = (exponent == 0.0) | (base == 1.0) | ((base == -1.0) & (exponent.abs() == f32::INFINITY));
    select(is_one, 1.0, select(has_none, f32::NAN, select(is_odd, size.copysign(base), size)))
}

/// The largest angle that [`sin`] takes.
pub(super) const LARGEST_ANGLE: f64 = 1e6;

/// The sine of `x` plus so many quarter turns.
#[inline(always)]
pub(super) fn sin<V: Vector, T: Real>(x: T, quarters: f64) -> T {
    // A quarter turn in three parts, of which two have exact products with the count.
    const QUARTER: [f64; 3] = [
        fraction(0x1_921F_B544, 32),
        fraction(0x42D1_8469, 64),
        fraction(0x898C_C517_01B8_39A2, 64) * fraction(1, 64),
    ];
    let count = nearest::<V, T>(x, FRAC_2_PI);
    let mut rest = x.double();
    for part in &QUARTER[..by_precision::<T, _>(2, 3)] {
        rest = mul_add::<V, f64>(count.double(), -part, rest);
    }
    let (rest, terms) = (T::of(rest), by_precision::<T, _>(5, 9));
    let square = rest * rest;
    let sines = polynomial::<V, T>(square, &series!(9, |n| -alternating(n) / factorial(2 * n + 3))[..terms]);
    let cosines =
        polynomial::<V, T>(square, &series!(9, |n| -alternating(n) / factorial(2 * n + 2))[..terms]);
    let (sine, cosine) =
        (mul_add::<V, T>(rest * square, sines, rest), mul_add::<V, T>(square, cosines, T::of(1.0)));
    // From -2 to 2.
    let quadrant = count + T::of(quarters) - nearest::<V, T>(count + T::of(quarters), 0.25) * T::of(4.0);
    let size = select(quadrant.abs() == T::of(1.0), cosine, sine);
    select((quadrant < T::of(0.0)) | (quadrant > T::of(1.0)), -size, size)
}

#[inline(always)]
pub(super) fn atan<V: Vector, T: Real>(x: T) -> T {
    // The nearest of three angles, an eighth of a turn apart, is taken away.
    let (size, one) = (x.abs(), T::of(1.0));
    let (is_steep, is_flat) = (size > T::of(SQRT_2 + 1.0), size < T::of(SQRT_2 - 1.0));
    let eighths = select(is_steep, T::of(2.0), select(is_flat, T::of(0.0), one));
    let rest = select(is_steep, -one, select(is_flat, size, size - one))
        / select(is_steep, size, select(is_flat, one, size + one));
    let terms = &series!(20, |n| -alternating(n) / (2 * n + 3) as f64)[..by_precision::<T, _>(9, 20)];
    let [high, low] = const { [fraction(0x1_921F_B544, 33), fraction(0x42D1_8469_898C_C517, 97)] };
    let low = eighths * T::of(low + (high - T::of(high).double()));
    let small = mul_add::<V, T>(rest * rest * rest, polynomial::<V, T>(rest * rest, terms), low);
    (mul_add::<V, T>(eighths, T::of(high), rest) + small).copysign(x)
}

/// `1 - erf(x)`, for `x >= 0`.
#[inline(always)]
fn erfc<V: Vector, T: Real>(x: T) -> T {
    // Chebyshev fits of `erfc(x) * e^(x²) * (x + centre)`, as polynomials in `(x - centre) / (x + centre)`.
    #[rustfmt::skip]
    const SINGLE: &[f64] = &[
        1.021_582_755, -0.687_160_865, 0.279_469_184, -0.036_436_984, -0.021_481_572, 0.006_445_222, 0.002_979_030,
        -0.000_764_926, -0.000_467_034,
    ];
    #[rustfmt::skip]
    const DOUBLE: &[f64] = &[
        1.0740069070883398, -0.8833944531698824, 0.5902283571040831, -0.31046726190069396, 0.1195277612882283,
        -0.02682723462066803, -0.0012124166452256253, 0.0030340619471894005, -0.0005483095170666786,
        -0.000276777415115837, 0.00010756052074567876, 3.0396044980787458e-5, -1.7467351714932773e-5,
        -4.742552914508181e-6, 2.758912994833923e-6, 9.852903308078803e-7, -4.004763804150826e-7,
        -2.1593353053488373e-7, 4.2057547471072414e-8, 3.7023863025042324e-8, -1.1861455595689898e-9,
        -2.918153016812885e-9,
    ];
    let (centre, fit) = by_precision::<T, _>((2.0, SINGLE), (3.0, DOUBLE));
    let x = select(x > T::of(30.0), T::of(30.0), x);
    let inverse = T::of(1.0) / (x + T::of(centre));
    exp::<V, T>(-x * x) * inverse * polynomial::<V, T>((x - T::of(centre)) * inverse, fit)
}

#[inline(always)]
pub(super) fn erf<V: Vector, T: Real>(x: T) -> T {
    let series = series!(15, |n| FRAC_2_SQRT_PI * alternating(n) / (factorial(n) * (2 * n + 1) as f64));
    let near = x * polynomial::<V, T>(x * x, &series[..by_precision::<T, _>(8, 15)]);
    select(x.abs() < T::of(0.75), near, (T::of(1.0) - erfc::<V, T>(x.abs())).copysign(x))
}

/// The distribution function of the standard normal distribution.
#[inline(always)]
pub(super) fn normal<V: Vector, T: Real>(x: T) -> T {
    let tail = erfc::<V, T>(x.abs() * T::of(FRAC_1_SQRT_2)) * T::of(0.5);
    select(x < T::of(0.0), tail, T::of(1.0) - tail)
}
