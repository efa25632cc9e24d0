//! Whole quotients and their remainders. Each broadcasts, and integers give integers.

use super::elementwise::common_shape;
use super::operand::Value;
use super::operand::sealed::Sealed;
use super::{Operand, Tensor, pointwise};
use crate::device::{Binary, DType};
use crate::error::{Result, ensure};

#[located]
impl Tensor {
    /// What is left after [`floor_divide`](Self::floor_divide), which has the divisor's sign: Python's `%`.
    pub fn remainder(&self, other: impl Operand) -> Result<Self> {
        self.divided("remainder", other.value()?, |a, b| {
            pointwise!("remainder", [a, b] => |a, b| {
                let rest = quotient_or_rest("remainder", Binary::Rem, a, b)?;
                has_other_sign(&rest, b)?.where_cond(&rest + b, &rest)
            })
        })
    }

    /// What is left after [`trunc_divide`](Self::trunc_divide), which has this tensor's sign: Rust's `%`.
    pub fn fmod(&self, other: impl Operand) -> Result<Self> {
        self.divided("fmod", other.value()?, |a, b| quotient_or_rest("fmod", Binary::Rem, a, b))
    }

    /// The quotient, rounded down: Python's `//`. Dividing integers by 0 is an error.
    pub fn floor_divide(&self, other: impl Operand) -> Result<Self> {
        const NAME: &str = "floor_divide";
        let other = other.value()?;
        // PyTorch does not round a number to a half here.
        if matches!(other, Value::Float(_))
            && self.dtype() != self.dtype().for_sums()
            && self.dtype().is_float()
        {
            return self.widened(NAME, |x| x.floor_divide(other.to_tensor(x.dtype())?));
        }
        self.divided(NAME, other, |a, b| {
            if !a.dtype().is_float() {
                let whole = quotient_or_rest(NAME, Binary::Div, a, b)?;
                return pointwise!(NAME, [whole, a, b] => |whole, a, b| {
                    has_other_sign(&(a - (whole * b)?)?, b)?.where_cond(whole - 1, whole)
                });
            }
            // The plain quotient may round up to a whole number that the exact one does not reach.
            pointwise!(NAME, [a, b] => |a, b| {
                let rest = quotient_or_rest(NAME, Binary::Rem, a, b)?.detach();
                let whole = ((a - &rest)? / b)?;
                b.eq(0)?.where_cond(a / b, has_other_sign(&rest, b)?.where_cond(&whole - 1, &whole))?.round()
            })
        })
    }

    /// The quotient, rounded toward zero: `div` with the `rounding_mode` `"trunc"`.
    pub fn trunc_divide(&self, other: impl Operand) -> Result<Self> {
        self.divided("trunc_divide", other.value()?, |a, b| match a.dtype().is_float() {
            true => pointwise!("trunc_divide", [a, b] => |a, b| (a / b)?.trunc()),
            false => quotient_or_rest("trunc_divide", Binary::Div, a, b),
        })
    }

    /// Has `divide` work on both sides in their common type.
    fn divided(
        &self,
        name: &'static str,
        other: Value,
        divide: fn(&Self, &Self) -> Result<Self>,
    ) -> Result<Self> {
        let dtype = self.value()?.promote(&other);
        ensure!(dtype != DType::Bool, DType, name => "expects numbers, but both sides are bool");
        let (a, b) = (self.to_dtype(dtype)?, other.stored_as(name, dtype)?);
        common_shape(name, &a.0.shape, &b.0.shape)?;
        divide(&a, &b)
    }
}

fn quotient_or_rest(name: &'static str, op: Binary, a: &Tensor, b: &Tensor) -> Result<Tensor> {
    Tensor::run(name, op, &[a, b], (common_shape(name, &a.0.shape, &b.0.shape)?, a.dtype()))
}

/// Where `rest` is on the other side of zero from `divisor`.
fn has_other_sign(rest: &Tensor, divisor: &Tensor) -> Result<Tensor> {
    divisor.lt(0)?.where_cond(rest.gt(0), rest.lt(0))
}
