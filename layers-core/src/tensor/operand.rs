//! The other side of an elementwise operation, and the type that the result has.

use super::op::Size;
use super::{Scope, Tensor};
use crate::device::{DType, Device, Raw};
use crate::error::{Result, ensure};
use crate::shape::{Dim, Shape};

pub(super) const F16_MAX: f64 = half::f16::MAX.to_f64_const();

/// The largest finite number of a float type.
pub(super) fn largest(dtype: DType) -> Option<f64> {
    match dtype {
        DType::F64 => Some(f64::MAX),
        DType::F32 => Some(f32::MAX.into()),
        DType::F16 => Some(F16_MAX),
        DType::BF16 => Some(half::bf16::MAX.into()),
        _ => None,
    }
}

/// A tensor, a [`Param`](crate::Param) or a [`Buffer`](crate::Buffer), a reference to one of those, a number, a
/// size, or a `Result<Tensor>`, whose error becomes the operation's. It is sealed.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be combined with a tensor",
    note = "use a `Tensor`, a `Param`, a `Buffer`, a reference to one of those, a number, a `Dim` or a `Result<Tensor>`"
)]
pub trait Operand: sealed::Sealed {}

pub(crate) mod sealed {
    use super::{Dim, Result, Tensor};

    #[derive(Clone)]
    pub enum Value {
        Tensor(Tensor),
        Float(f64),
        Int(i64),
        /// A size that is unknown or invalid.
        Size(Dim),
    }

    pub trait Sealed {
        fn value(self) -> Result<Value>;
    }
}

pub(crate) use sealed::Value;

macro_rules! operands {
    ($($type:ty, |$operand:ident| $value:expr;)*) => {$(
        impl Operand for $type {}

        impl sealed::Sealed for $type {
            fn value(self) -> Result<Value> {
                let $operand = self;
                Ok($value)
            }
        }
    )*};
}

operands! {
    Tensor, |tensor| Value::Tensor(tensor);
    &Tensor, |tensor| Value::Tensor(tensor.clone());
    &&Tensor, |tensor| Value::Tensor(Tensor::clone(tensor));
    Result<Tensor>, |result| Value::Tensor(result?);
    f32, |number| Value::Float(number.into());
    f64, |number| Value::Float(number);
    i32, |number| Value::Int(number.into());
    i64, |number| Value::Int(number);
    usize, |number| i64::try_from(number).map_or(Value::Float(number as f64), Value::Int);
    Dim, |size| size.constant().inspect(|it| super::formula::note_size_operand(*it)).map_or(Value::Size(size), Value::Int);
}

impl Value {
    pub(super) fn to_tensor(&self, dtype: DType) -> Result<Tensor> {
        match self {
            Self::Tensor(tensor) => return tensor.to_dtype(dtype),
            Self::Float(number) => {
                Tensor::from_raw(Raw::full(&[], *number, dtype, Device::Cpu)).standing_for(*number)
            }
            Self::Int(number) if dtype.is_float() => return Self::Float(*number as f64).to_tensor(dtype),
            Self::Int(number) if dtype == DType::U8 => Tensor::scalar(*number as u8),
            Self::Int(number) => Tensor::scalar(*number),
            Self::Size(size) => {
                size.validate()?;
                let result = (Shape::default(), DType::I64);
                Scope::symbolic(|| Tensor::run("size", Size(*size), &[], result))?
            }
        }
        .to_dtype(dtype)
    }

    /// As `to_tensor`, but a number that an integer `dtype` cannot hold is an error. One past the range of a float, as
    /// a mask's -1e9 is in `f16`, stays finite.
    pub(super) fn stored_as(&self, name: &'static str, dtype: DType) -> Result<Tensor> {
        let number = match *self {
            Self::Float(number) => number,
            Self::Int(number) if dtype != DType::I64 => number as f64,
            _ => 0.0,
        };
        if let Some(largest) = largest(dtype).filter(|it| number.is_finite() && number.abs() > *it) {
            return Self::Float(largest.copysign(number)).to_tensor(dtype);
        }
        ensure!(super::create::holds(dtype, number), Value, name => "cannot store {number} as {dtype}");
        self.to_tensor(dtype)
    }

    /// The dtype, and how much say it has among types of its own category.
    fn vote(&self) -> (DType, u8) {
        match self {
            Self::Tensor(tensor) => (tensor.dtype(), if tensor.ndims() > 0 { 2 } else { 1 }),
            Self::Float(_) => (DType::F32, 0),
            Self::Int(_) | Self::Size(_) => (DType::I64, 0),
        }
    }

    pub(super) fn promote(&self, other: &Self) -> DType {
        promoted(self.vote(), other.vote())
    }
}

/// PyTorch's promotion: floats win over integers and those over `bool`; within a category a tensor
/// with axes wins over one without, and that over a number; and between equals the wider type wins.
pub(super) fn promoted(a: (DType, u8), b: (DType, u8)) -> DType {
    let rank =
        |(dtype, say): (DType, u8)| (dtype.is_float(), dtype != DType::Bool, say, dtype.size_in_bytes());
    match rank(a).cmp(&rank(b)) {
        std::cmp::Ordering::Less => b.0,
        std::cmp::Ordering::Equal if a.0 != b.0 => DType::F32,
        _ => a.0,
    }
}
