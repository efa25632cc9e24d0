//! The functions for which Burn's own are not exact enough, as the bodies of kernels.
//!
//! Vulkan bounds only the absolute error of most, that of the sine only within one turn, and that of a quotient only
//! for a divisor under 2¹²⁶. CUDA's library is exact, but Burn does not call it for `expm1`, `log1p` and `erf`, and takes
//! the sigmoid in `f32`. Those take `f64` too, and the others only `f32`.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, FRAC_PI_2, FRAC_PI_4, TAU};

use burn_cubecl::cubecl::{self, prelude::*};

/// The coefficients of a power series, from the lowest.
#[derive(Clone, Copy)]
pub(super) struct Series {
    terms: usize,
    coefficient: fn(usize) -> f64,
}

fn factorial(n: usize) -> f64 {
    (1..=n).map(|factor| factor as f64).product()
}

/// Enough terms for `f32`, or for `f64`.
fn series(is_double: bool, [single, double]: [usize; 2], coefficient: fn(usize) -> f64) -> Series {
    Series { terms: if is_double { double } else { single }, coefficient }
}

#[cube]
fn sum<F: Float>(x: F, #[comptime] series: Series) -> F {
    let mut total = F::new(0.0_f32);
    #[unroll]
    for step in 0..series.terms {
        total = total * x + F::cast_from(comptime![(series.coefficient)(series.terms - 1 - step)]);
    }
    total
}

#[cube]
pub(super) fn expm1<F: Float>(x: F, #[comptime] is_double: bool) -> F {
    let near_zero = x * sum::<F>(x, comptime![series(is_double, [11, 18], |n| factorial(n + 1).recip())]);
    select(x.abs() < F::new(1.0_f32), near_zero, x.exp() - F::new(1.0_f32))
}

/// The logarithm of `whole`, which is `1 + excess`.
#[cube]
fn logarithm<F: Float>(whole: F, excess: F, #[comptime] is_double: bool) -> F {
    let ratio = excess / (excess + F::new(2.0_f32));
    let near_one =
        sum::<F>(ratio * ratio, comptime![series(is_double, [8, 17], |n| 2.0 / (2 * n + 1) as f64)]);
    select(whole >= F::new(0.5_f32) && whole <= F::new(2.0_f32), ratio * near_one, whole.ln())
}

#[cube]
pub(super) fn log1p<F: Float>(x: F, #[comptime] is_double: bool) -> F {
    logarithm::<F>(x + F::new(1.0_f32), x, is_double)
}

#[cube]
pub(super) fn log(x: f32) -> f32 {
    logarithm::<f32>(x, x - 1.0, false)
}

/// Burn's own is off by up to 1.5e-7, which is small enough where the result is near enough to 1.
#[cube]
pub(super) fn erf<F: Float>(x: F, #[comptime] is_double: bool) -> F {
    let terms = comptime![series(is_double, [11, 110], |n| {
        FRAC_2_SQRT_PI / (1..=n).map(|factor| factor as f64 + 0.5).product::<f64>()
    })];
    let (square, one) = (x * x, F::new(1.0_f32));
    let summed = clamp(x * (-square).exp() * sum::<F>(square, terms), -one, one);
    select(x.abs() < F::new(comptime![if is_double { 6.0_f32 } else { 1.0 }]), summed, x.erf())
}

#[cube]
pub(super) fn sigmoid<F: Float>(x: F, #[comptime] is_double: bool) -> F {
    F::new(1.0_f32) / (F::new(2.0_f32) + expm1::<F>(-x, is_double))
}

/// Halving first keeps the largest floats finite.
#[cube]
pub(super) fn gelu<F: Float>(x: F, #[comptime] is_double: bool) -> F {
    x * F::new(0.5_f32) * (erf::<F>(x * F::cast_from(FRAC_1_SQRT_2), is_double) + F::new(1.0_f32))
}

/// The coefficients of its odd powers, from the third.
const TANH: [f64; 5] = [-1.0 / 3.0, 2.0 / 15.0, -17.0 / 315.0, 62.0 / 2835.0, -1382.0 / 155_925.0];

#[cube]
pub(super) fn tanh(x: f32) -> f32 {
    let excess = expm1::<f32>(x.abs() * 2.0, false);
    let elsewhere = with_sign_of(x, select(x.abs() > 10.0, 1.0, excess / (excess + 2.0)));
    // The quotient rounds several times, and this hardly more than once.
    let near_zero = x + x * x * x * sum::<f32>(x * x, comptime![series(false, [TANH.len(); 2], |n| TANH[n])]);
    select(x.abs() < 0.35, near_zero, elsewhere)
}

#[cube]
pub(super) fn atan(x: f32) -> f32 {
    let is_steep = x.abs() > 1.0;
    let slope = select(is_steep, 1.0 / x.abs(), x.abs());
    let half = slope / ((slope * slope + 1.0).sqrt() + 1.0);
    let angle =
        half * sum::<f32>(-half * half, comptime![series(false, [9; 2], |n| 2.0 / (2 * n + 1) as f64)]);
    with_sign_of(x, select(is_steep, f32::cast_from(FRAC_PI_2) - angle, angle))
}

#[cube]
pub(super) fn sin(x: f32) -> f32 {
    negated_if(is_negative(x), turned_sine(x.abs(), 0))
}

#[cube]
pub(super) fn cos(x: f32) -> f32 {
    turned_sine(x.abs(), 1)
}

/// The sine of `size` and so many quarters of a turn more.
#[cube]
fn turned_sine(size: f32, more: u32) -> f32 {
    // `size` is a whole number of units. A unit's share of a turn has 64 bits, so whole turns overflow and vanish.
    let bits = u32::reinterpret(size);
    let (units, place) = (u64::cast_from((bits & 0x7f_ffff) | 0x80_0000), 278 - clamp(bits >> 23, 126, 254));
    // Near a multiple of π, little is left but what the share's next 24 bits add.
    let turn = units * turns_from(place) + ((units * (turns_from(place - 24) & 0xff_ffff)) >> 24);
    let is_small = size < f32::cast_from(FRAC_PI_4);
    let quarters = select(is_small, 0, u32::cast_from((turn + 0x2000_0000_0000_0000) >> 62)) + more;
    let rest = f32::cast_from(i64::reinterpret(turn << 2)) * f32::cast_from(comptime![TAU / 2_f64.powi(66)]);
    let angle = select(is_small, size, rest);
    let step = -angle * angle;
    let sine = angle * sum::<f32>(step, comptime![series(false, [5; 2], |n| factorial(2 * n + 1).recip())]);
    let cosine = sum::<f32>(step, comptime![series(false, [6; 2], |n| factorial(2 * n).recip())]);
    let value = negated_if(quarters & 2 != 0, select(quarters & 1 == 0, sine, cosine));
    select(bits >= INFINITY, nan_like(size), value)
}

/// The 64 bits of 2¹⁹² / 2π that are left when so many of the lowest are dropped.
#[cube]
fn turns_from(dropped: u32) -> u64 {
    let (low, middle, high) =
        (0x36d8_a566_4f10_e410_u64, 0x7f09_d5f4_7d4d_3770_u64, 0x28be_60db_9391_054a_u64);
    let first = select(dropped < 64, low, select(dropped < 128, middle, high));
    let second = select(dropped < 64, middle, select(dropped < 128, high, 0));
    let shift = u64::cast_from(dropped & 63);
    (first >> shift) | ((second << 1) << (63 - shift))
}

#[cube]
pub(super) fn divide(dividend: f32, divisor: f32) -> f32 {
    let scale = select(divisor.abs() > 8e37, 0.25, 1.0);
    (dividend * scale) / (divisor * scale)
}

/// With the special cases of C's `pow`.
#[cube]
pub(super) fn power(base: f32, exponent: f32) -> f32 {
    let (size, is_whole) = (base.abs(), exponent.floor() == exponent);
    let is_odd = is_whole && (exponent * 0.5).floor() != exponent * 0.5;
    let is_infinite = magnitude(base) == INFINITY;
    let extreme = f32::reinterpret(select((size > 1.0) == (exponent > 0.0), INFINITY, 0));
    let is_extreme = size == 0.0 || is_infinite || magnitude(exponent) == INFINITY;
    let value = select(size == 1.0, 1.0, select(is_extreme, extreme, (log(size) * exponent).exp()));
    let is_product = is_whole && exponent > 0.0 && exponent < 32.0;
    let value = select(is_product, small_power(size, u32::cast_from(exponent)), value);
    let has_nan = magnitude(base) > INFINITY || magnitude(exponent) > INFINITY;
    let is_undefined = has_nan || (base < 0.0 && !is_infinite && !is_whole);
    let value = select(is_undefined, nan_like(base), negated_if(is_odd && is_negative(base), value));
    select(magnitude(exponent) == 0 || u32::reinterpret(base) == ONE, 1.0, value)
}

/// For an exponent under 32. A result that an `f32` can hold is exact.
#[cube]
fn small_power(base: f32, exponent: u32) -> f32 {
    let (mut product, mut factor) = (1.0_f32, base);
    #[unroll]
    for bit in 0..5_u32 {
        product = select((exponent >> bit) & 1 == 1, product * factor, product);
        factor *= factor;
    }
    product
}

// A shader may assume that every float is finite, so what is not is told and made by its bits.
const INFINITY: u32 = f32::INFINITY.to_bits();
const ONE: u32 = 1_f32.to_bits();
const NAN: u32 = f32::NAN.to_bits();
const SIGN: u32 = 1 << 31;

#[cube]
fn magnitude(x: f32) -> u32 {
    u32::reinterpret(x) & !SIGN
}

#[cube]
fn is_negative(x: f32) -> bool {
    u32::reinterpret(x) >= SIGN
}

#[cube]
fn negated_if(condition: bool, x: f32) -> f32 {
    f32::reinterpret(u32::reinterpret(x) ^ select(condition, SIGN, 0))
}

#[cube]
fn with_sign_of(x: f32, size: f32) -> f32 {
    select(magnitude(x) > INFINITY, x, negated_if(is_negative(x), size))
}

/// A shader may have no constant that is NaN.
#[cube]
fn nan_like(x: f32) -> f32 {
    f32::reinterpret(u32::reinterpret(x) | NAN)
}
