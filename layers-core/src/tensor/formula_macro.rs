//! [`formula!`](crate::formula!), and what it expands to.
//!
//! A macro sees no types, so method lookup tells a `Result` from a value and a number from a tensor: it prefers a
//! method that takes `self` to one that borrows, and an inherent method to a trait's. One trait with an associated
//! type would not do, since it could not be resolved for a number such as `0.5`, whose type is settled last.

#![allow(missing_docs, reason = "only generated code names these items")]

use std::marker::PhantomData;

use super::elementwise::binary;
use super::operand::Value;
use super::operand::sealed::Sealed;
use super::{Operand, Tensor};
use crate::device::{Binary, DType};
use crate::error::{Result, bail};
use crate::shape::Dim;

/// Arithmetic as it is written on paper: one `Result` for a whole expression, in which tensors are borrowed.
///
/// ```
/// # use layers_core::prelude::*;
/// let (x, gain, fc) = (Tensor::ones([2])?, Param::new([2], Init::constant(3.0)), Linear::new(2, 2));
/// assert_eq!(formula!(gain * x + (1 - x) / 2)?.to_vec::<f32>()?, [3.0; 2]);
/// assert_eq!(formula!((x + x.apply(&fc).relu()).sum(..) * 0)?.item::<f32>()?, 0.0);
/// # Ok::<(), Error>(())
/// ```
///
/// - `+ - * /`, unary minus and parentheses combine [`Operand`]s and numbers of any type, from left to right. The
///   first error ends the formula, and is its value. A `?` that you write leaves your function, as it does anywhere.
/// - A method, a field or an index after a call or a parenthesis applies to the value in its `Result`. `Result`'s own
///   methods, such as `map_err` and `unwrap`, apply to the `Result`.
/// - `/` never rounds, so `1 / 2` is 0.5. Arithmetic of numbers alone gives an `f64`, as in `(2 * PI).sqrt()`.
/// - The arguments of a call, a cast, and anything in braces are ordinary Rust.
#[macro_export]
macro_rules! formula {
    ($($formula:tt)*) => { $crate::__private::formula_macro!($crate $($formula)*) };
}

/// A part of a formula, which stands for a `K`.
pub struct Term<K>(Value, PhantomData<K>);

/// `Tensor`, or `f64` for arithmetic of numbers alone.
pub trait Kind: Sized {
    /// The kind of arithmetic between this and an `Other`.
    type With<Other: Kind>: Kind;
    const IS_NUMBER: bool;

    fn from_value(value: Value) -> Result<Self>;
}

impl Kind for Tensor {
    type With<Other: Kind> = Self;
    const IS_NUMBER: bool = false;

    fn from_value(value: Value) -> Result<Self> {
        value.to_tensor(value.promote(&value))
    }
}

impl Kind for f64 {
    type With<Other: Kind> = Other;
    const IS_NUMBER: bool = true;

    fn from_value(value: Value) -> Result<Self> {
        match value {
            Value::Float(number) => Ok(number),
            Value::Int(number) => Ok(number as Self),
            Value::Size(size) => Ok(size.size()? as Self),
            Value::Tensor(_) => {
                bail!(Symbolic, "formula!" => "needs a number here, but computes it from an unknown size")
            }
        }
    }
}

macro_rules! arithmetic {
    ($($method:ident $name:literal $op:ident $whole:expr, $symbol:tt;)*) => {$(
        #[located]
        pub fn $method<R: Kind>(self, right: Result<Term<R>>) -> Result<Term<K::With<R>>> {
            let sides = [(self.0, K::IS_NUMBER), (right?.0, R::IS_NUMBER)];
            term(as_if_known(Binary::$op, sides, &|left, right| combine($name, Binary::$op, $whole, |a, b| a $symbol b, left, right)))
        }
    )*};
}

#[located]
impl<K: Kind> Term<K> {
    arithmetic! {
        plus "add" Add i64::checked_add, +;
        minus "sub" Sub i64::checked_sub, -;
        times "mul" Mul i64::checked_mul, *;
        over "div" Div |_, _| None, /;
    }

    pub fn negated(self) -> Result<Self> {
        match self.0 {
            Value::Tensor(tensor) => term((-tensor).value()),
            number => {
                term(combine("neg", Binary::Mul, i64::checked_mul, |a, b| a * b, number, Value::Int(-1)))
            }
        }
    }

    pub fn finish(self) -> Result<K> {
        K::from_value(self.0)
    }
}

fn term<K>(value: Result<Value>) -> Result<Term<K>> {
    Ok(Term(value?, PhantomData))
}

/// A number that is computed from an unknown size is a tensor. This gives it the precision of a known one, and no say in a
/// real tensor's dtype. Each side comes with whether it is a number.
fn as_if_known(
    op: Binary,
    sides: [(Value, bool); 2],
    combine: &dyn Fn(Value, Value) -> Result<Value>,
) -> Result<Value> {
    let [(a, is_a_number), (b, is_b_number)] = sides;
    let is_unknown = |it: &Value| matches!(it, Value::Tensor(_) | Value::Size(_));
    let is_float = |it: &Value| it.promote(it).is_float();
    let cast = |it: &Value, dtype| it.to_tensor(dtype).map(Value::Tensor);
    let beside = |tensor: &Value| tensor.promote(&Value::Float(0.0));
    match (is_a_number, is_b_number) {
        (true, true)
            if (is_unknown(&a) || is_unknown(&b)) && (op == Binary::Div || is_float(&a) || is_float(&b)) =>
        {
            combine(cast(&a, DType::F64)?, cast(&b, DType::F64)?)
        }
        (true, false) if is_unknown(&a) && is_float(&a) => {
            let dtype = beside(&b);
            cast(&combine(cast(&a, dtype.for_sums())?, b)?, dtype)
        }
        (false, true) if is_unknown(&b) && is_float(&b) => {
            let dtype = beside(&a);
            cast(&combine(a, cast(&b, dtype.for_sums())?)?, dtype)
        }
        _ => combine(a, b),
    }
}

/// Two numbers give a number, which keeps its precision and has no say in a tensor's dtype.
fn combine(
    name: &'static str,
    op: Binary,
    whole: fn(i64, i64) -> Option<i64>,
    float: fn(f64, f64) -> f64,
    left: Value,
    right: Value,
) -> Result<Value> {
    if let (&Value::Int(a), &Value::Int(b)) = (&left, &right)
        && let Some(number) = whole(a, b)
    {
        return Ok(Value::Int(number));
    }
    match (&left, &right) {
        (Value::Int(_) | Value::Float(_), Value::Int(_) | Value::Float(_)) => {
            Ok(Value::Float(float(f64::from_value(left)?, f64::from_value(right)?)))
        }
        _ => binary(name, op, &left, &right).value(),
    }
}

/// A variable that holds a `Result` is moved, since an error cannot be copied.
pub trait Moved: Sized {
    fn __in_formula(self) -> Self {
        self
    }
}

impl<T> Moved for Result<T> {}

/// Any other is borrowed.
pub trait Borrowed {
    fn __in_formula(&self) -> &Self {
        self
    }
}

impl<T: ?Sized> Borrowed for T {}

/// A value that the user's code gives.
pub struct Given<T>(pub T);

#[located]
impl<N: Number> Given<N> {
    pub fn __term(self) -> Result<Term<f64>> {
        term(self.0.number())
    }
}

#[located]
impl<T> Given<Result<T>> {
    pub fn __result(self) -> Result<T> {
        self.0
    }
}

/// For what the inherent methods of [`Given`] do not take.
pub trait Otherwise<T> {
    fn __term(self) -> Result<Term<Tensor>>
    where
        T: Operand;

    fn __result(self) -> Result<T>;
}

#[located]
impl<T> Otherwise<T> for Given<T> {
    fn __term(self) -> Result<Term<Tensor>>
    where
        T: Operand,
    {
        term(self.0.value())
    }

    fn __result(self) -> Result<T> {
        Ok(self.0)
    }
}

pub trait Number {
    fn number(self) -> Result<Value>;
}

macro_rules! numbers {
    ($($type:ty),* => |$number:ident| $value:expr) => {$(
        impl Number for $type {
            fn number(self) -> Result<Value> {
                let $number = self;
                $value
            }
        }
    )*};
}

numbers!(f32, f64, i64, usize, Dim => |number| number.value());
numbers!(u8, u16, u32, i8, i16, i32 => |number| i64::from(number).value());
numbers!(u64, isize => |number| i64::try_from(number).map_or((number as f64).value(), Sealed::value));

impl<N: Number + Copy> Number for &N {
    fn number(self) -> Result<Value> {
        N::number(*self)
    }
}

impl<N: Number> Number for Result<N> {
    fn number(self) -> Result<Value> {
        self?.number()
    }
}
