//! The functions for which a shader's own are not exact enough. Each takes and gives `f32` or `f64`.
//!
//! Vulkan bounds their absolute error only, and that of the sine only within one turn.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, FRAC_PI_2, LOG2_E, TAU};

use super::burn::*;
use crate::device::{Binary, Comparison, DType, Raw, Unary};

pub(super) fn expm1(x: &Raw) -> Raw {
    let plain = x.unary(Unary::Exp).binary_scalar(Binary::Sub, 1.0);
    near_zero(x, &series(x, x, &[1., 2., 6., 24., 120., 720., 5040., 40320.]), &plain)
}

pub(super) fn log1p(x: &Raw) -> Raw {
    corrected(x, B::float_log1p(x.burn()), || series(x, x, &[1., -2., 3., -4., 5., -6.]))
}

pub(super) fn tanh(x: &Raw) -> Raw {
    corrected(x, B::float_tanh(x.burn()), || odd_series(x, &[1., -3., 7.5]))
}

pub(super) fn erf(x: &Raw) -> Raw {
    corrected(x, B::float_erf(x.burn()), || odd_series(x, &[1., -3., 10.].map(|it| it / FRAC_2_SQRT_PI)))
}

/// Halving first keeps the largest floats finite.
pub(super) fn gelu(x: &Raw) -> Raw {
    let twice_the_share = x
        .similar(B::float_erf(x.binary_scalar(Binary::Mul, FRAC_1_SQRT_2).burn()))
        .binary_scalar(Binary::Add, 1.0);
    x.binary_scalar(Binary::Mul, 0.5).binary(Binary::Mul, &twice_the_share)
}

pub(super) fn atan(x: &Raw) -> Raw {
    if x.dtype == DType::F64 {
        return x.similar(B::float_atan(x.burn()));
    }
    let (one, size) = (x.number(1.0), x.unary(Unary::Abs));
    let is_steep = size.compare(Comparison::Greater, &one);
    let halved = |slope: Raw| {
        let secant = slope.binary(Binary::Mul, &slope).binary(Binary::Add, &one).unary(Unary::Sqrt);
        slope.binary(Binary::Div, &secant.binary(Binary::Add, &one))
    };
    // A quarter of an angle of at most 45°.
    let quarter = halved(halved(is_steep.choose(&one.binary(Binary::Div, x), x)));
    let angle = odd_series(&quarter, &[1., -3., 5., -7., 9.].map(|it| it / 4.0));
    let right = x.compare(Comparison::Less, &one).choose(&x.number(-FRAC_PI_2), &x.number(FRAC_PI_2));
    is_steep.choose(&right.binary(Binary::Sub, &angle), &angle)
}

/// The angle from -π to π that has the sine and the cosine of `x`.
pub(super) fn within_a_turn(x: &Raw) -> Raw {
    /// `2^192 / 2π`, from the lowest word.
    const TURNS: [u64; 4] = [0x36d8_a566_4f10_e410, 0x7f09_d5f4_7d4d_3770, 0x28be_60db_9391_054a, 0];
    /// How many bits after the leading one make an `f32` whole, even if its exponent is misjudged by 1.
    const BITS: i32 = 25;
    if x.dtype == DType::F64 {
        return x.clone();
    }
    let size = x.unary(Unary::Abs);
    let exponent = size.unary(Unary::Log).binary_scalar(Binary::Mul, LOG2_E).cast(DType::I64);
    let exponent = exponent.binary_scalar(Binary::Max, 0.0).binary_scalar(Binary::Min, 127.0);
    let by_exponent =
        |table: Raw| table.upload(x.device()).select(0, &exponent.reshape(&[x.numel()])).reshape(x.sizes());
    // `x` is a whole number of units. A unit's share of a turn has 64 bits, so whole turns overflow and vanish.
    let units = by_exponent(Raw::collect((0..).map(|exponent| 2_f32.powi(BITS - exponent)), &[128]));
    let share = |exponent: i32| {
        let bit = (128 + BITS - exponent) as usize;
        ((u128::from(TURNS[bit / 64 + 1]) << 64 | u128::from(TURNS[bit / 64])) >> (bit % 64)) as i64
    };
    let shares = by_exponent(Raw::collect((0..).map(share), &[128]));
    let turn = x.binary(Binary::Mul, &units).cast(DType::I64).binary(Binary::Mul, &shares);
    let angle = turn.cast(x.dtype).binary_scalar(Binary::Mul, TAU / 2_f64.powi(64));
    // What is not finite becomes NaN.
    let angle = angle.binary(Binary::Add, &x.binary(Binary::Sub, &x.binary_scalar(Binary::Mul, 1.0)));
    size.compare(Comparison::Less, &x.number(3.0)).choose(x, &angle)
}

/// Only CUDA has `f64`, for which these series are too short and its own functions are exact.
fn corrected(x: &Raw, plain: burn_cubecl::tensor::CubeTensor, series: impl FnOnce() -> Raw) -> Raw {
    if x.dtype == DType::F64 { x.similar(plain) } else { near_zero(x, &series(), &x.similar(plain)) }
}

fn near_zero(x: &Raw, near: &Raw, elsewhere: &Raw) -> Raw {
    x.unary(Unary::Abs).compare(Comparison::Less, &x.number(0.05)).choose(near, elsewhere)
}

/// `x / a + x * step / b + x * step² / c + ..` for these `divisors`.
fn series(x: &Raw, step: &Raw, divisors: &[f64]) -> Raw {
    let terms = divisors.iter().rev().map(|it| x.number(it.recip()));
    let sum = terms.reduce(|rest, term| rest.binary(Binary::Mul, step).binary(Binary::Add, &term));
    sum.expect("a series has terms").binary(Binary::Mul, x)
}

fn odd_series(x: &Raw, divisors: &[f64]) -> Raw {
    series(x, &x.binary(Binary::Mul, x), divisors)
}
