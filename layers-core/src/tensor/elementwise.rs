//! Arithmetic, comparisons and functions of each element.

use std::ops::{Add, Div, Mul, Neg, Sub};

use super::operand::sealed::Sealed;
use super::operand::{Operand, Value};
use super::rule::broadcast;
use super::{Op, Tensor};
use crate::engine::{Activation, Binary, Comparison, DType, Unary};
use crate::error::{Result, ensure, err};
use crate::shape::Shape;

macro_rules! functions {
    ($($(#[$doc:meta])* $name:ident $op:ident;)*) => {$(
        $(#[$doc])*
        pub fn $name(&self) -> Result<Self> {
            self.unary(stringify!($name), Unary::$op)
        }
    )*};
}

macro_rules! comparisons {
    ($($name:ident $op:ident $symbol:literal;)*) => {$(
        #[doc = concat!("The mask of `self ", $symbol, " other`, broadcast.")]
        pub fn $name(&self, other: impl Operand) -> Result<Self> {
            compare(stringify!($name), Comparison::$op, &self.value(), &other.value())
        }
    )*};
}

impl Tensor {
    functions! {
        /// The absolute value.
        abs Abs;
        /// `e` to the power of each element.
        exp Exp;
        /// The natural logarithm.
        log Log;
        /// `log(1 + x)`, exact near 0.
        log1p Log1p;
        /// The nearest whole number below.
        floor Floor;
        /// The nearest whole number above.
        ceil Ceil;
        /// The nearest whole number, or the even one of two.
        round Round;
        /// The square root.
        sqrt Sqrt;
        /// The sine.
        sin Sin;
        /// The cosine.
        cos Cos;
        /// The error function.
        erf Erf;
        /// The hyperbolic tangent.
        tanh Tanh;
        /// `1 / (1 + exp(-x))`.
        sigmoid Sigmoid;
        /// `max(x, 0)`.
        relu Relu;
        /// `x * Φ(x)`, where `Φ` is the standard normal distribution function.
        gelu Gelu;
    }

    comparisons! {
        eq Equal "==";
        ne NotEqual "!=";
        lt Less "<";
        le LessOrEqual "<=";
        gt Greater ">";
        ge GreaterOrEqual ">=";
    }

    /// `x * sigmoid(x)`.
    pub fn silu(&self) -> Result<Self> {
        self.fused(Activation::Silu, || self * self.sigmoid()?)
    }

    /// `x * x`.
    pub fn square(&self) -> Result<Self> {
        self * self
    }

    /// `1 / x`.
    pub fn reciprocal(&self) -> Result<Self> {
        1.0 / self
    }

    /// `1 / sqrt(x)`.
    pub fn rsqrt(&self) -> Result<Self> {
        self.sqrt()?.reciprocal()
    }

    /// Each element to the power of `exponent`, as floats.
    pub fn pow(&self, exponent: impl Operand) -> Result<Self> {
        binary("pow", Binary::Pow, &self.value(), &exponent.value())
    }

    /// `yes` where this `bool` mask is true and `no` elsewhere, all broadcast: `torch.where`.
    #[doc(alias = "where")]
    pub fn where_cond(&self, yes: impl Operand, no: impl Operand) -> Result<Self> {
        self.choose(yes.value(), no.value())
    }

    fn choose(&self, yes: Value, no: Value) -> Result<Self> {
        const NAME: &str = "where_cond";
        ensure!(self.dtype() == DType::Bool, DType, NAME => "expects a bool mask, but got {}", self.dtype());
        let dtype = yes.promote(&no);
        let (yes, no) = (yes.stored_as(NAME, dtype)?, no.stored_as(NAME, dtype)?);
        let shape = common_shape(NAME, &self.shape(), &common_shape(NAME, &yes.shape(), &no.shape())?)?;
        Self::run(NAME, Op::Where, &[self, &yes, &no], (shape, dtype), |x, sizes| {
            Ok(x[0].choose(&x[1], &x[2], sizes))
        })
    }

    fn unary(&self, name: &'static str, op: Unary) -> Result<Self> {
        if matches!(op, Unary::Floor | Unary::Ceil | Unary::Round) && !self.dtype().is_float() {
            return Ok(self.clone());
        }
        let x = if matches!(op, Unary::Neg | Unary::Abs | Unary::Relu) {
            ensure!(self.dtype() != DType::Bool, DType, name => "expects numbers, but its input is bool");
            self.clone()
        } else {
            self.to_dtype(float_for(self.dtype()))?
        };
        Self::run(name, Op::Unary(op), &[&x], (x.shape(), x.dtype()), |x, _| Ok(x[0].unary(op)))
    }
}

fn float_for(dtype: DType) -> DType {
    if dtype.is_float() { dtype } else { DType::F32 }
}

pub(super) fn common_shape(name: &'static str, a: &Shape, b: &Shape) -> Result<Shape> {
    broadcast(
        a,
        b,
        || err!(Shape, name => "cannot broadcast {a} with {b}: from the last axis, sizes must be equal or 1"),
    )
}

fn binary(name: &'static str, op: Binary, left: &Value, right: &Value) -> Result<Tensor> {
    let dtype = match (op, left.promote(right)) {
        (Binary::Div | Binary::Pow, dtype) => float_for(dtype),
        (Binary::Sub, DType::Bool) => {
            return Err(err!(DType, name => "expects numbers, but both sides are bool"));
        }
        (_, DType::Bool) => {
            let number = Value::Tensor(left.to_tensor(DType::U8)?);
            return binary(name, op, &number, right)?.to_dtype(DType::Bool);
        }
        (_, dtype) => dtype,
    };
    let is_number = |value: &Value| !matches!(value, Value::Tensor(_));
    if matches!(dtype, DType::F16 | DType::BF16) && (is_number(left) || is_number(right)) {
        // The number keeps its precision and range, as in PyTorch: `x * 1e-9` is not `x * 0`.
        let wide = |value: &Value| match value {
            Value::Tensor(tensor) => tensor.to_dtype(DType::F32).map(Value::Tensor),
            number => Ok(number.clone()),
        };
        return binary(name, op, &wide(left)?, &wide(right)?)?.to_dtype(dtype);
    }
    let (a, b) = (left.to_tensor(dtype)?, right.to_tensor(dtype)?);
    let shape = common_shape(name, &a.shape(), &b.shape())?;
    Tensor::run(name, Op::Binary(op), &[&a, &b], (shape, dtype), |x, _| {
        Ok(match *right {
            Value::Float(number) => x[0].binary_scalar(op, number),
            Value::Int(number) if dtype.is_float() => x[0].binary_scalar(op, number as f64),
            _ => x[0].binary(op, &x[1]),
        })
    })
}

fn compare(name: &'static str, op: Comparison, left: &Value, right: &Value) -> Result<Tensor> {
    // Integers are widened, so that `bytes.lt(300)` does not wrap.
    let dtype = Some(left.promote(right)).filter(|dtype| dtype.is_float()).unwrap_or(DType::I64);
    let (a, b) = (left.to_tensor(dtype)?, right.to_tensor(dtype)?);
    let shape = common_shape(name, &a.shape(), &b.shape())?;
    Tensor::run(name, Op::Compare(op), &[&a, &b], (shape, DType::Bool), |x, _| Ok(x[0].compare(op, &x[1])))
}

macro_rules! operators {
    ($($trait:ident $method:ident),*) => {$(
        operators!(@one $trait $method, Tensor);
        operators!(@one $trait $method, &Tensor);
    )*};
    (@one $trait:ident $method:ident, $tensor:ty) => {
        /// Broadcasts, and promotes dtypes as PyTorch does.
        impl<T: Operand> $trait<T> for $tensor {
            type Output = Result<Tensor>;
            fn $method(self, other: T) -> Result<Tensor> {
                binary(stringify!($method), Binary::$trait, &self.value(), &other.value())
            }
        }

        // For one type of number only, or the type of `(1.0 - x)?` could not be inferred.
        impl $trait<$tensor> for f64 {
            type Output = Result<Tensor>;
            fn $method(self, other: $tensor) -> Result<Tensor> {
                binary(stringify!($method), Binary::$trait, &self.value(), &other.value())
            }
        }
    };
}

operators!(Add add, Sub sub, Mul mul, Div div);

impl Neg for &Tensor {
    type Output = Result<Tensor>;
    fn neg(self) -> Result<Tensor> {
        self.unary("neg", Unary::Neg)
    }
}

impl Neg for Tensor {
    type Output = Result<Tensor>;
    fn neg(self) -> Result<Tensor> {
        -&self
    }
}
