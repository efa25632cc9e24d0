//! Functions of each element.

use burn_backend::{FloatDType, IntDType, Scalar};
use burn_cubecl::tensor::CubeTensor;

use super::burn::*;
use super::kernel::Function;
use super::layout::with_rank;
use super::memory::MASKS;
use super::{by_kind, stored_as};
use crate::device::raw::broadcast_sizes;
use crate::device::{Binary, Comparison, DType, Device, List, Raw, Unary};

pub(in crate::device) fn cast(x: &Raw, to: DType) -> Raw {
    let (float, int) = (|| FloatDType::from(stored_as(to)), || IntDType::from(stored_as(to)));
    let tensor = match (x.dtype, to) {
        (DType::Bool, DType::I64 | DType::U8) => B::bool_into_int(x.burn(), int()),
        (DType::Bool, _) => B::bool_into_float(x.burn(), float()),
        (_, DType::Bool) => return x.compare(Comparison::NotEqual, &x.number(0.0)),
        (DType::I64 | DType::U8, DType::I64 | DType::U8) => B::int_cast(x.burn(), int()),
        (DType::I64 | DType::U8, _) => B::int_into_float(x.burn(), float()),
        (_, DType::I64 | DType::U8) => return truncated(&x.wide(), to),
        _ => B::float_cast(x.burn(), float()),
    };
    x.made(tensor, to, x.sizes())
}

/// As on the CPU, NaN becomes 0, and the conversion stops at the ends of the range.
fn truncated(x: &Raw, to: DType) -> Raw {
    let (least, most) = if to == DType::U8 { (0.0, 255.0) } else { (i64::MIN as f64, i64::MAX as f64) };
    let plain = x.made(B::float_into_int(x.burn(), stored_as(to).into()), to, x.sizes());
    let whole = x.compare(Comparison::Equal, x).choose(&plain, &plain.number(0.0));
    [(Comparison::LessOrEqual, least), (Comparison::GreaterOrEqual, most)]
        .into_iter()
        .fold(whole, |whole, (past, end)| x.compare(past, &x.number(end)).choose(&plain.number(end), &whole))
}

pub(in crate::device) fn unary(input: &Raw, op: Unary) -> Raw {
    let (x, dtype) = (input.burn(), input.dtype);
    let in_shader = matches!(input.device(), Device::Wgpu(_));
    let ours = |function: Function| function.of(&[input]).burn();
    let tensor = match op {
        // In half precision, a shader rounds each step of it.
        Unary::Exp if dtype != dtype.for_sums() => {
            return input.wide().unary(op).cast(dtype);
        }
        // Bytes are unsigned words, which a shader cannot negate.
        Unary::Neg if dtype == DType::U8 => return input.number(0.0).binary(Binary::Sub, input),
        Unary::Abs if dtype == DType::U8 => x,
        Unary::Neg => by_kind!(dtype, float_neg, int_neg, (x)),
        Unary::Abs => by_kind!(dtype, float_abs, int_abs, (x)),
        Unary::Exp => B::float_exp(x),
        Unary::Expm1 => ours(Function::Expm1),
        Unary::Log1p => ours(Function::Log1p),
        Unary::Erf => ours(Function::Erf),
        Unary::Gelu => ours(Function::Gelu),
        Unary::Sigmoid => ours(Function::Sigmoid),
        Unary::Log if in_shader => ours(Function::Log),
        Unary::Sin if in_shader => ours(Function::Sin),
        Unary::Cos if in_shader => ours(Function::Cos),
        Unary::Atan if in_shader => ours(Function::Atan),
        Unary::Tanh if in_shader => ours(Function::Tanh),
        Unary::Log => B::float_log(x),
        Unary::Sin => B::float_sin(x),
        Unary::Cos => B::float_cos(x),
        Unary::Atan => B::float_atan(x),
        Unary::Tanh => B::float_tanh(x),
        Unary::Floor => B::float_floor(x),
        Unary::Ceil => B::float_ceil(x),
        Unary::Round => B::float_round(x),
        Unary::Sqrt => B::float_sqrt(x),
        Unary::Relu if dtype.is_float() => B::relu(x),
        Unary::Relu => B::int_clamp_min(x, Scalar::Int(0)),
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
    let in_shader = dtype.is_float() && matches!(left.device(), Device::Wgpu(_));
    let ours = |function: Function| function.of(&[&left.expand(&sizes), &right.expand(&sizes)]).burn();
    let tensor = match op {
        Binary::Div if in_shader => ours(Function::Divide),
        Binary::Pow if in_shader => ours(Function::Power),
        Binary::Add => by_kind!(dtype, float_add, int_add, (a, b)),
        Binary::Sub => by_kind!(dtype, float_sub, int_sub, (a, b)),
        Binary::Mul => by_kind!(dtype, float_mul, int_mul, (a, b)),
        Binary::Div => by_kind!(dtype, float_div, int_div, (a, b)),
        Binary::Rem => {
            return left.binary(Binary::Sub, &left.binary(Binary::Div, right).binary(Binary::Mul, right));
        }
        Binary::Pow => B::float_powf(a, b),
        Binary::Max | Binary::Min => {
            let loses = if op == Binary::Max { Comparison::Less } else { Comparison::Greater };
            let winner = left.compare(loses, right).choose(right, left);
            return right.compare(Comparison::NotEqual, right).choose(right, &winner);
        }
    };
    left.made(tensor, dtype, &sizes)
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
