//! Functions of each element. Every input has the `sizes` of the result, which is row-major.

use bytemuck::{Pod, Zeroable, cast_slice, cast_slice_mut};

use super::map::map;
use super::{Kind, Number, View, computed_as};
use crate::Buffer;
use crate::elementwise::{self, Activation};

/// Integers have `Neg`, `Abs` and `Relu` alone.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Unary {
    Neg,
    Abs,
    Exp,
    Expm1,
    Log,
    Log1p,
    Floor,
    Ceil,
    Round,
    Sqrt,
    Sin,
    Cos,
    Erf,
    Tanh,
    Sigmoid,
    Relu,
    Gelu,
}

impl Unary {
    /// The same function as a tuned one, if it is.
    pub fn activation(self) -> Option<Activation> {
        match self {
            Self::Relu => Some(Activation::Relu),
            Self::Gelu => Some(Activation::Gelu),
            Self::Sigmoid => Some(Activation::Sigmoid),
            Self::Tanh => Some(Activation::Tanh),
            _ => None,
        }
    }
}

/// In `Max` and `Min`, NaN wins.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Binary {
    Add,
    Sub,
    Mul,
    Div,
    Pow,
    Max,
    Min,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Comparison {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}

#[inline(always)]
fn each<A: Pod, B: Pod>(x: &[u8], out: &mut [u8], function: impl Fn(A) -> B) {
    cast_slice_mut(out).iter_mut().zip(cast_slice(x)).for_each(|(out, &x)| *out = function(x));
}

#[inline(always)]
fn pairs<A: Pod, B: Pod>([a, b]: [&[u8]; 2], out: &mut [u8], function: impl Fn(A, A) -> B) {
    let inputs = cast_slice(a).iter().zip(cast_slice(b));
    cast_slice_mut(out).iter_mut().zip(inputs).for_each(|(out, (&a, &b))| *out = function(a, b));
}

pub fn unary(op: Unary, sizes: &[usize], x: View) -> Buffer {
    macro_rules! of_floats {
        ($T:ident, $x:ident, $out:ident) => {
            match op {
                Unary::Neg => each($x, $out, |x: $T| -x),
                Unary::Abs => each($x, $out, $T::abs),
                Unary::Exp => each($x, $out, $T::exp),
                Unary::Expm1 => each($x, $out, $T::exp_m1),
                Unary::Log => each($x, $out, $T::ln),
                Unary::Log1p => each($x, $out, $T::ln_1p),
                Unary::Floor => each($x, $out, $T::floor),
                Unary::Ceil => each($x, $out, $T::ceil),
                Unary::Round => each($x, $out, $T::round_ties_even),
                Unary::Sqrt => each($x, $out, $T::sqrt),
                Unary::Sin => each($x, $out, $T::sin),
                Unary::Cos => each($x, $out, $T::cos),
                Unary::Erf => each($x, $out, libm::Libm::<$T>::erf),
                Unary::Tanh => each($x, $out, $T::tanh),
                Unary::Sigmoid => each($x, $out, |x: $T| 1.0 / (1.0 + (-x).exp())),
                Unary::Relu => each($x, $out, |x: $T| x.larger(0.0)),
                Unary::Gelu => each($x, $out, |x: $T| {
                    x * 0.5 * libm::Libm::<$T>::erfc(-x * std::$T::consts::FRAC_1_SQRT_2)
                }),
            }
        };
    }
    fn of_integers<T: Number>(op: Unary, x: &[u8], out: &mut [u8]) {
        let zero = T::zeroed();
        match op {
            Unary::Neg => each(x, out, |x| zero.minus(x)),
            Unary::Abs => each(x, out, |x| if x < zero { zero.minus(x) } else { x }),
            Unary::Relu => each(x, out, |x| zero.larger(x)),
            _ => panic!("{op:?} is for floats"),
        }
    }
    let cost = if matches!(op, Unary::Neg | Unary::Abs | Unary::Relu) { 1 } else { 8 };
    map(sizes, [x], (x.kind, cost), &|[block], out| match (x.kind, op.activation()) {
        (Kind::I64, _) => of_integers::<i64>(op, block, out),
        (Kind::U8 | Kind::Bool, _) => of_integers::<u8>(op, block, out),
        (Kind::F64, _) => of_floats!(f64, block, out),
        (_, Some(activation)) => elementwise::activate(activation, cast_slice(block), cast_slice_mut(out)),
        (_, None) => of_floats!(f32, block, out),
    })
}

pub fn binary(op: Binary, sizes: &[usize], inputs: [View; 2]) -> Buffer {
    #[inline(always)]
    fn apply<T: Number>(op: Binary, blocks: [&[u8]; 2], out: &mut [u8]) {
        match op {
            Binary::Add => pairs(blocks, out, T::plus),
            Binary::Sub => pairs(blocks, out, T::minus),
            Binary::Mul => pairs(blocks, out, T::times),
            Binary::Div => pairs(blocks, out, T::over),
            Binary::Pow => pairs(blocks, out, T::power),
            Binary::Max => pairs(blocks, out, T::larger),
            Binary::Min => pairs(blocks, out, T::smaller),
        }
    }
    crate::simd::vectorized!(
        fn of_floats<V>(op: Binary, blocks: [&[u8]; 2], out: &mut [u8]) {
            apply::<f32>(op, blocks, out)
        }
    );
    let kind = common_kind(inputs);
    map(sizes, inputs, (kind, if op == Binary::Pow { 8 } else { 1 }), &|blocks, out| match kind {
        Kind::F32 | Kind::F16 | Kind::BF16 => of_floats(op, blocks, out),
        Kind::F64 => apply::<f64>(op, blocks, out),
        Kind::I64 => apply::<i64>(op, blocks, out),
        Kind::U8 | Kind::Bool => apply::<u8>(op, blocks, out),
    })
}

pub fn compare(op: Comparison, sizes: &[usize], inputs: [View; 2]) -> Buffer {
    fn apply<T: Number>(op: Comparison, [a, b]: [&[u8]; 2], out: &mut [u8]) {
        match op {
            Comparison::Equal => pairs([a, b], out, |a: T, b| u8::from(a == b)),
            Comparison::NotEqual => pairs([a, b], out, |a: T, b| u8::from(a != b)),
            Comparison::Less => pairs([a, b], out, |a: T, b| u8::from(a < b)),
            Comparison::LessOrEqual => pairs([a, b], out, |a: T, b| u8::from(a <= b)),
            Comparison::Greater => apply::<T>(Comparison::Less, [b, a], out),
            Comparison::GreaterOrEqual => apply::<T>(Comparison::LessOrEqual, [b, a], out),
        }
    }
    let kind = common_kind(inputs);
    map(sizes, inputs, (Kind::Bool, 1), &|blocks, out| computed_as!(kind, T => apply::<T>(op, blocks, out)))
}

/// The first of `values` where `mask` holds, and the second elsewhere.
pub fn choose(sizes: &[usize], mask: View, values: [View; 2]) -> Buffer {
    let kind = common_kind(values);
    assert_eq!(mask.kind, Kind::Bool);
    map(sizes, [mask, values[0], values[1]], (kind, 1), &|[mask, yes, no], out| {
        computed_as!(kind, T => {
            let inputs = mask.iter().zip(cast_slice::<_, T>(yes).iter().zip(cast_slice(no)));
            for (out, (&holds, (&yes, &no))) in cast_slice_mut(out).iter_mut().zip(inputs) {
                *out = std::hint::select_unpredictable(holds != 0, yes, no);
            }
        })
    })
}

/// Converts as Rust's `as` does: integers wrap, and floats that become integers stop at the ends of the range.
pub fn convert(sizes: &[usize], x: View, to: Kind) -> Buffer {
    map(sizes, [x], (to, 1), &|[block], out| {
        computed_as!(x.kind, From => match to {
            Kind::Bool => each(block, out, |x: From| u8::from(x != From::zeroed())),
            _ => computed_as!(to, To => each(block, out, |x: From| x as To)),
        })
    })
}

fn common_kind([a, b]: [View; 2]) -> Kind {
    assert_eq!(a.kind, b.kind, "both operands have one type");
    a.kind
}
