//! Functions of each element.

use burn_backend::{FloatDType, IntDType, Scalar};
use burn_cubecl::tensor::CubeTensor;

use super::burn::*;
use super::layout::with_rank;
use super::memory::MASKS;
use super::{by_kind, functions, stored_as};
use crate::device::raw::broadcast_sizes;
use crate::device::{Binary, Comparison, DType, List, Raw, Unary};

pub(in crate::device) fn cast(x: &Raw, to: DType) -> Raw {
    let (float, int) = (|| FloatDType::from(stored_as(to)), || IntDType::from(stored_as(to)));
    let tensor = match (x.dtype, to) {
        (DType::Bool, DType::I64 | DType::U8) => B::bool_into_int(x.burn(), int()),
        (DType::Bool, _) => B::bool_into_float(x.burn(), float()),
        (_, DType::Bool) => return x.compare(Comparison::NotEqual, &x.number(0.0)),
        (DType::I64 | DType::U8, DType::I64 | DType::U8) => B::int_cast(x.burn(), int()),
        (DType::I64 | DType::U8, _) => B::int_into_float(x.burn(), float()),
        // The CPU's conversion stops at the ends of the range.
        (_, DType::U8) => {
            B::float_into_int(B::float_clamp(x.burn(), Scalar::Float(0.0), Scalar::Float(255.0)), int())
        }
        (_, DType::I64) => B::float_into_int(x.burn(), int()),
        _ => B::float_cast(x.burn(), float()),
    };
    x.made(tensor, to, x.sizes())
}

pub(in crate::device) fn unary(input: &Raw, op: Unary) -> Raw {
    let (x, dtype) = (input.burn(), input.dtype);
    let widened = |function: fn(&Raw) -> Raw| function(&input.wide()).cast(dtype).burn();
    let tensor = match op {
        // Bytes are unsigned words, which a shader cannot negate.
        Unary::Neg if dtype == DType::U8 => return input.number(0.0).binary(Binary::Sub, input),
        Unary::Abs if dtype == DType::U8 => x,
        Unary::Neg => by_kind!(dtype, float_neg, int_neg, (x)),
        Unary::Abs => by_kind!(dtype, float_abs, int_abs, (x)),
        Unary::Exp => B::float_exp(x),
        Unary::Expm1 => widened(functions::expm1),
        Unary::Log => B::float_log(x),
        Unary::Log1p => widened(functions::log1p),
        Unary::Floor => B::float_floor(x),
        Unary::Ceil => B::float_ceil(x),
        Unary::Round => B::float_round(x),
        Unary::Sqrt => B::float_sqrt(x),
        Unary::Sin => widened(|x| x.similar(B::float_sin(functions::within_a_turn(x).burn()))),
        Unary::Cos => widened(|x| x.similar(B::float_cos(functions::within_a_turn(x).burn()))),
        Unary::Atan => widened(functions::atan),
        Unary::Erf => widened(functions::erf),
        Unary::Tanh => widened(functions::tanh),
        Unary::Sigmoid => B::sigmoid(x),
        Unary::Relu if dtype.is_float() => B::relu(x),
        Unary::Relu => B::int_clamp_min(x, Scalar::Int(0)),
        Unary::Gelu => widened(functions::gelu),
    };
    input.made(tensor, dtype, input.sizes())
}

/// Burn broadcasts only between equal ranks.
fn aligned(left: &Raw, right: &Raw) -> (CubeTensor, CubeTensor, List) {
    let sizes = broadcast_sizes([left.sizes(), right.sizes()]);
    (with_rank(left, sizes.len()).burn(), with_rank(right, sizes.len()).burn(), sizes)
}

pub(in crate::device) fn binary(left: &Raw, op: Binary, right: &Raw) -> Raw {
    let ((a, b, sizes), dtype) = (aligned(left, right), left.dtype);
    let tensor = match op {
        Binary::Add => by_kind!(dtype, float_add, int_add, (a, b)),
        Binary::Sub => by_kind!(dtype, float_sub, int_sub, (a, b)),
        Binary::Mul => by_kind!(dtype, float_mul, int_mul, (a, b)),
        Binary::Div => by_kind!(dtype, float_div, int_div, (a, b)),
        Binary::Rem => {
            return left.binary(Binary::Sub, &left.binary(Binary::Div, right).binary(Binary::Mul, right));
        }
        Binary::Pow => return corrected_power(left, right, &left.made(B::float_powf(a, b), dtype, &sizes)),
        Binary::Max | Binary::Min => {
            let loses = if op == Binary::Max { Comparison::Less } else { Comparison::Greater };
            let winner = left.compare(loses, right).choose(right, left);
            return right.compare(Comparison::NotEqual, right).choose(right, &winner);
        }
    };
    left.made(tensor, dtype, &sizes)
}

/// Burn makes every power of 0 or NaN be 0, and its squares are not exact.
fn corrected_power(base: &Raw, exponent: &Raw, plain: &Raw) -> Raw {
    let [zero, one, two, infinity] = [0.0, 1.0, 2.0, f64::INFINITY].map(|value| base.number(value));
    let of_zero = exponent.compare(Comparison::Less, &zero).choose(&infinity, plain);
    let power = base.compare(Comparison::Equal, &zero).choose(&of_zero, plain);
    let sum = base.unary(Unary::Abs).binary(Binary::Add, &exponent.unary(Unary::Abs));
    let power = sum.compare(Comparison::NotEqual, &sum).choose(&sum, &power);
    let power = exponent.compare(Comparison::Equal, &two).choose(&base.binary(Binary::Mul, base), &power);
    let power = base.compare(Comparison::Equal, &one).choose(&one, &power);
    exponent.compare(Comparison::Equal, &zero).choose(&one, &power)
}

pub(in crate::device) fn compare(left: &Raw, op: Comparison, right: &Raw) -> Raw {
    let ((a, b, sizes), dtype) = (aligned(left, right), left.dtype);
    let tensor = match op {
        Comparison::Equal => by_kind!(dtype, float_equal, int_equal, (a, b, MASKS)),
        // In a shader, `!=` may be false for NaN.
        Comparison::NotEqual => B::bool_not(by_kind!(dtype, float_equal, int_equal, (a, b, MASKS))),
        Comparison::Less => by_kind!(dtype, float_lower, int_lower, (a, b, MASKS)),
        Comparison::LessOrEqual => by_kind!(dtype, float_lower_equal, int_lower_equal, (a, b, MASKS)),
        Comparison::Greater => by_kind!(dtype, float_greater, int_greater, (a, b, MASKS)),
        Comparison::GreaterOrEqual => by_kind!(dtype, float_greater_equal, int_greater_equal, (a, b, MASKS)),
    };
    left.made(tensor, DType::Bool, &sizes)
}

pub(in crate::device) fn choose(mask: &Raw, yes: &Raw, no: &Raw) -> Raw {
    let sizes = broadcast_sizes([mask, yes, no].map(Raw::sizes));
    let [mask, first, second] = [mask, yes, no].map(|it| it.expand(&sizes).burn());
    let tensor =
        by_kind!(yes.dtype, float_mask_where, int_mask_where, bool_mask_where, (second, mask, first));
    yes.made(tensor, yes.dtype, &sizes)
}
