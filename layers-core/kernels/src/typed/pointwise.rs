//! What each step of a [`Program`](super::Program) does to a block.

use bytemuck::{Pod, Zeroable, cast_slice, cast_slice_mut};

use super::program::Step;
use super::{Kind, Number, computed_as, moved_as};
use crate::elementwise::{self, Activation};
use crate::halves;
use crate::real::{self, Real, select};
use crate::simd::{Vector, vectorized};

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
    Atan,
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

/// In `Max` and `Min`, NaN wins. `Div` of integers rounds toward zero, and `Rem` has the sign of the dividend.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Binary {
    Add,
    Sub,
    Mul,
    Div,
    Rem,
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

/// A block is made of groups of so many elements, so that no loop needs code for a remainder.
pub(super) const GROUP: usize = 64;

/// A block, or if it `is_uniform` one group that stands for all of them.
#[derive(Clone, Copy)]
pub(super) struct Operand<'a> {
    pub(super) kind: Kind,
    pub(super) bytes: &'a [u8],
    pub(super) is_uniform: bool,
}

impl<'a> Operand<'a> {
    /// Its first `count` groups.
    #[inline(always)]
    fn groups<T: Pod>(&self, count: usize) -> impl Iterator<Item = &'a [T; GROUP]> {
        let (groups, step) = (cast_slice(self.bytes).as_chunks().0, usize::from(!self.is_uniform));
        assert!(count.saturating_sub(1) * step < groups.len(), "a block has whole groups");
        // SAFETY: the last index is in bounds, as asserted.
        (0..count).map(move |index| unsafe { groups.get_unchecked(index * step) })
    }
}

/// Sets each element of `$out` to `$value`, in which each `$x` is the matching element of its operand.
macro_rules! assign {
    ($out:ident, |$($x:ident: $type:ty),*| $value:expr) => {{
        let groups = cast_slice_mut($out).as_chunks_mut::<GROUP>().0;
        $(let mut $x = $x.groups::<$type>(groups.len());)*
        for out in groups {
            $(let Some($x) = $x.next() else { break };)*
            for at in 0..GROUP {
                $(let $x = $x[at];)*
                out[at] = $value;
            }
        }
    }};
}

/// Computes a block of `kind`. A step with one operand has it whole, or has one group to compute.
pub(super) fn apply(step: &Step, [a, b, c, d]: &[Operand; 4], kind: Kind, out: &mut [u8]) {
    let count = out.len() / kind.size();
    match *step {
        Step::Input(_) | Step::Constant(_) => unreachable!("it has no operands"),
        Step::Convert(_) if a.kind.is_half() => halves::widen(a.kind, a.bytes, cast_slice_mut(out)),
        Step::Convert(_) if kind.is_half() => halves::narrow(kind, &cast_slice(a.bytes)[..count], out),
        Step::Convert(_) => convert(a, kind, out),
        Step::Activation(activation, _) => {
            elementwise::activate(activation, Some(cast_slice(a.bytes)), cast_slice_mut(out))
        }
        Step::Unary(op, _) => match (kind, op.activation()) {
            (Kind::F32, Some(it)) => {
                elementwise::activate(it, Some(cast_slice(a.bytes)), cast_slice_mut(out))
            }
            (Kind::F32 | Kind::F64, _) => of_floats(op, a, out),
            (Kind::F16 | Kind::BF16, _) => of_sign_bits(op, a, out),
            (Kind::I64, _) => of_integers::<i64>(op, a, out),
            _ => of_integers::<u8>(op, a, out),
        },
        Step::Binary(Binary::Pow, _) if matches!(kind, Kind::F32 | Kind::F64) => power(a, b, out),
        Step::Binary(Binary::Rem, _) if matches!(kind, Kind::F32 | Kind::F64) => remainder(a, b, out),
        Step::Binary(op @ (Binary::Div | Binary::Rem | Binary::Pow), _) if kind == Kind::I64 => {
            slow::<i64>(op, a, b, out)
        }
        Step::Binary(op @ (Binary::Div | Binary::Rem | Binary::Pow), _) if kind.size() == 1 => {
            slow::<u8>(op, a, b, out)
        }
        Step::Binary(op, _) => arithmetic(op, a, b, out),
        Step::Compare(op, _) => compare(op, a, b, out),
        Step::Choose(_) => choose(a, b, c, out),
        Step::Pick(op, _) => pick(op, [a, b, c, d], out),
    }
}

vectorized!(
    fn convert<V>(x: &Operand, to: Kind, out: &mut [u8]) {
        computed_as!(x.kind, From => match to {
            Kind::Bool => assign!(out, |x: From| u8::from(x != From::zeroed())),
            _ => computed_as!(to, To => assign!(out, |x: From| x as To)),
        })
    }
);

vectorized!(
    fn of_floats<V>(op: Unary, x: &Operand, out: &mut [u8]) {
        #[inline(always)]
        fn apply<V: Vector, T: Real>(op: Unary, x: &Operand, out: &mut [u8]) {
            match op {
                Unary::Neg => assign!(out, |x: T| -x),
                Unary::Abs => assign!(out, |x: T| x.abs()),
                Unary::Exp => assign!(out, |x: T| real::exp::<V, T>(x)),
                Unary::Expm1 => assign!(out, |x: T| real::expm1::<V, T>(x)),
                Unary::Log => assign!(out, |x: T| real::log::<V, T>(x)),
                Unary::Log1p => assign!(out, |x: T| real::log1p::<V, T>(x)),
                Unary::Floor => assign!(out, |x: T| x.floor()),
                Unary::Ceil => assign!(out, |x: T| x.ceil()),
                Unary::Round => assign!(out, |x: T| x.round()),
                Unary::Sqrt => assign!(out, |x: T| x.sqrt()),
                Unary::Atan => assign!(out, |x: T| real::atan::<V, T>(x)),
                Unary::Erf => assign!(out, |x: T| real::erf::<V, T>(x)),
                Unary::Sin | Unary::Cos => {
                    let quarters = if op == Unary::Cos { 1.0 } else { 0.0 };
                    assign!(out, |x: T| real::sin::<V, T>(x, quarters));
                    let (angles, mut any_far) = (cast_slice::<_, T>(&x.bytes[..out.len()]), false);
                    for angle in angles {
                        any_far |= angle.abs() > T::of(real::LARGEST_ANGLE);
                    }
                    if any_far {
                        of_far_angles(op, angles, cast_slice_mut(out));
                    }
                }
                _ if !T::IS_DOUBLE => unreachable!("it is an activation"),
                Unary::Tanh => assign!(out, |x: T| real::tanh::<V, T>(x)),
                Unary::Sigmoid => assign!(out, |x: T| real::sigmoid::<V, T>(x)),
                Unary::Relu => assign!(out, |x: T| select(x < T::of(0.0), T::of(0.0), x)),
                Unary::Gelu => assign!(out, |x: T| x * real::normal::<V, T>(x)),
            }
        }
        if x.kind == Kind::F64 { apply::<V, f64>(op, x, out) } else { apply::<V, f32>(op, x, out) }
    }
);

#[inline(never)]
fn of_far_angles<T: Real>(op: Unary, angles: &[T], out: &mut [T]) {
    for (out, angle) in out.iter_mut().zip(angles).filter(|(_, it)| it.abs() > T::of(real::LARGEST_ANGLE)) {
        *out = T::of(if op == Unary::Cos { angle.double().cos() } else { angle.double().sin() });
    }
}

vectorized!(
    fn of_sign_bits<V>(op: Unary, x: &Operand, out: &mut [u8]) {
        let (kept, flipped) = if op == Unary::Neg { (0xFFFF, 0x8000) } else { (0x7FFF, 0) };
        assign!(out, |x: u16| x & kept ^ flipped);
    }
);

fn of_integers<T: Number>(op: Unary, x: &Operand, out: &mut [u8]) {
    let zero = T::zeroed();
    match op {
        Unary::Neg => assign!(out, |x: T| zero.minus(x)),
        Unary::Abs => assign!(out, |x: T| select(x < zero, zero.minus(x), x)),
        _ => assign!(out, |x: T| zero.larger(x)),
    }
}

vectorized!(
    fn arithmetic<V>(op: Binary, a: &Operand, b: &Operand, out: &mut [u8]) {
        computed_as!(a.kind, T => match op {
            Binary::Add => assign!(out, |a: T, b: T| a.plus(b)),
            Binary::Sub => assign!(out, |a: T, b: T| a.minus(b)),
            Binary::Mul => assign!(out, |a: T, b: T| a.times(b)),
            Binary::Max => assign!(out, |a: T, b: T| a.larger(b)),
            Binary::Min => assign!(out, |a: T, b: T| a.smaller(b)),
            Binary::Div if a.kind == Kind::F32 => assign!(out, |a: f32, b: f32| a / b),
            _ => assign!(out, |a: f64, b: f64| a / b),
        })
    }
);

/// What no processor does on vectors.
#[inline(never)]
fn slow<T: Number>(op: Binary, a: &Operand, b: &Operand, out: &mut [u8]) {
    let function = match op {
        Binary::Div => T::over,
        Binary::Rem => T::left_over,
        _ => T::power,
    };
    assign!(out, |a: T, b: T| function(a, b));
}

vectorized!(
    fn remainder<V>(a: &Operand, b: &Operand, out: &mut [u8]) {
        #[inline(always)]
        fn run<V: Vector, T: Real + Number>(a: &Operand, b: &Operand, out: &mut [u8]) {
            // A fused step is exact if the quotient is right, or too large by one because it was rounded.
            let mut is_exact = V::FUSES;
            assign!(out, |a: T, b: T| {
                let (size, divisor) = (a.abs(), b.abs());
                let quotient = (size / divisor).floor();
                is_exact &= (quotient < T::of(T::ROUND)) & (divisor < T::of(f64::INFINITY));
                let rest = real::mul_add::<V, T>(-quotient, divisor, size);
                select(rest < T::of(0.0), rest + divisor, rest).copysign(a)
            });
            if !is_exact {
                slow::<T>(Binary::Rem, a, b, out);
            }
        }
        if a.kind == Kind::F64 { run::<V, f64>(a, b, out) } else { run::<V, f32>(a, b, out) }
    }
);

vectorized!(
    fn power<V>(x: &Operand, exponent: &Operand, out: &mut [u8]) {
        /// Whether the exponent is one number that has a shorter way.
        #[inline(always)]
        fn is_common<T: Real>(x: &Operand, exponent: &Operand, out: &mut [u8]) -> bool {
            match cast_slice::<_, T>(exponent.bytes)[0].double() {
                _ if !exponent.is_uniform => return false,
                1.0 => assign!(out, |x: T| x),
                2.0 => assign!(out, |x: T| x * x),
                3.0 => assign!(out, |x: T| x * x * x),
                0.5 => assign!(out, |x: T| x.sqrt()),
                -0.5 => assign!(out, |x: T| T::of(1.0) / x.sqrt()),
                -1.0 => assign!(out, |x: T| T::of(1.0) / x),
                -2.0 => assign!(out, |x: T| T::of(1.0) / (x * x)),
                _ => return false,
            }
            true
        }
        if x.kind == Kind::F32 && !is_common::<f32>(x, exponent, out) {
            assign!(out, |x: f32, exponent: f32| real::pow::<V>(x, exponent));
        } else if x.kind == Kind::F64 && !is_common::<f64>(x, exponent, out) {
            slow::<f64>(Binary::Pow, x, exponent, out);
        }
    }
);

vectorized!(
    fn compare<V>(op: Comparison, a: &Operand, b: &Operand, out: &mut [u8]) {
        computed_as!(a.kind, T => match op {
            Comparison::Less => assign!(out, |a: T, b: T| u8::from(a < b)),
            Comparison::LessOrEqual => assign!(out, |a: T, b: T| u8::from(a <= b)),
            Comparison::Equal => assign!(out, |a: T, b: T| u8::from(a == b)),
            Comparison::NotEqual => assign!(out, |a: T, b: T| u8::from(a != b)),
            Comparison::Greater | Comparison::GreaterOrEqual => unreachable!("a program swaps their sides"),
        })
    }
);

vectorized!(
    fn choose<V>(mask: &Operand, yes: &Operand, no: &Operand, out: &mut [u8]) {
        moved_as!(yes.kind, T => assign!(out, |mask: u8, yes: T, no: T| select(mask != 0, yes, no)))
    }
);

vectorized!(
    fn pick<V>(op: Comparison, operands: [&Operand; 4], out: &mut [u8]) {
        #[inline(always)]
        fn run<T: Real>(op: Comparison, [a, b, yes, no]: [&Operand; 4], out: &mut [u8]) {
            match op {
                Comparison::Less => assign!(out, |a: T, b: T, yes: T, no: T| select(a < b, yes, no)),
                Comparison::LessOrEqual => assign!(out, |a: T, b: T, yes: T, no: T| select(a <= b, yes, no)),
                _ => assign!(out, |a: T, b: T, yes: T, no: T| select(a == b, yes, no)),
            }
        }
        if operands[0].kind == Kind::F64 {
            run::<f64>(op, operands, out)
        } else {
            run::<f32>(op, operands, out)
        }
    }
);
