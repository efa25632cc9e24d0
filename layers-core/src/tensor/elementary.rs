//! The tangent, and the inverse and hyperbolic functions.
//!
//! Each formula is chosen to lose no digits and not to overflow early. It would differentiate badly at its branches, so
//! the derivative is given beside it.

use std::f64::consts::{LN_2, PI};

use super::elementwise::{common_shape, float_for};
use super::op::Definition;
use super::operand::sealed::Sealed;
use super::run::Call;
use super::tape::Rule;
use super::{Operand, Tensor, pointwise};
use crate::error::Result;

macro_rules! functions {
    ($($(#[$doc:meta])* $name:ident $function:ident;)*) => {$(
        $(#[$doc])*
        #[located]
        pub fn $name(&self) -> Result<Self> {
            let x = self.to_dtype(float_for(self.dtype()))?;
            Self::run(stringify!($name), Elementary::$function, &[&x], (x.shape(), x.dtype()))
        }
    )*};
}

#[located]
impl Tensor {
    functions! {
        /// The tangent.
        tan Tan;
        /// The inverse of the sine.
        #[doc(alias = "arcsin")]
        asin Asin;
        /// The inverse of the cosine.
        #[doc(alias = "arccos")]
        acos Acos;
        /// The hyperbolic sine.
        sinh Sinh;
        /// The hyperbolic cosine.
        cosh Cosh;
        /// The inverse of the hyperbolic sine.
        asinh Asinh;
        /// The inverse of the hyperbolic cosine.
        acosh Acosh;
        /// The inverse of the hyperbolic tangent.
        atanh Atanh;
    }

    /// The angle of the point whose `y` is this and whose `x` is `other`, from `-π` to `π`, broadcast.
    #[doc(alias = "arctan2")]
    pub fn atan2(&self, other: impl Operand) -> Result<Self> {
        let other = other.value()?;
        let dtype = float_for(self.value()?.promote(&other));
        let (y, x) = (self.to_dtype(dtype)?, other.to_tensor(dtype)?);
        Self::run(
            "atan2",
            Elementary::Atan2,
            &[&y, &x],
            (common_shape("atan2", &y.0.shape, &x.0.shape)?, dtype),
        )
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Elementary {
    Tan,
    Asin,
    Acos,
    Sinh,
    Cosh,
    Asinh,
    Acosh,
    Atanh,
    Atan2,
}

impl Elementary {
    pub(crate) fn formula(self, x: &[Tensor]) -> Result<Tensor> {
        macro_rules! of {
            (|$x:ident| $formula:expr) => { pointwise!("a function", [&x[0]] => |$x| $formula) };
        }
        match self {
            Self::Tan => of!(|x| x.sin()? / x.cos()),
            Self::Asin => of!(|x| (x / one_minus_square(x)?.sqrt())?.atan()),
            Self::Acos => of!(|x| ((1.0 - x)? / (x + 1))?.sqrt()?.atan()? * 2),
            Self::Sinh => of!(|x| {
                let excess = (x.abs()? * 0.5)?.expm1()?;
                let (root, inverse) = ((&excess + 1)?, (&excess + 1)?.reciprocal()?);
                signed_as(x, (((excess * 0.5)? * (&inverse + 1))? * (root + inverse))?)
            }),
            Self::Cosh => of!(|x| {
                let root = (x.abs()? * 0.5)?.exp()?;
                ((&root * 0.5)? * &root)? + (0.5 / root.square()?)?
            }),
            Self::Asinh => of!(|x| {
                let (size, inverse) = (x.abs()?, x.abs()?.reciprocal()?);
                signed_as(x, log1p_of_sum(&size, (&size / ((inverse.square()? + 1)?.sqrt()? + inverse))?)?)
            }),
            Self::Acosh => of!(|x| log1p_of_sum(&(x - 1)?, ((x - 1)?.sqrt()? * (x + 1)?.sqrt())?)),
            Self::Atanh => of!(|x| signed_as(x, (((x.abs()? * 2)? / (1.0 - x.abs()?))?.log1p()? * 0.5)?)),
            Self::Atan2 => pointwise!("atan2", [&x[0], &x[1]] => |y, x| {
                let (rise, run) = (y.abs()?, x.abs()?);
                let angle = rise.eq(&run)?.where_cond(rise.sign(), &rise / &run)?.atan()?;
                // The reciprocal shows the sign of a zero.
                let is_negative = |it: &Tensor| (it + it.reciprocal())?.lt(0);
                let angle = is_negative(x)?.where_cond(PI - &angle, &angle)?;
                is_negative(y)?.where_cond(-&angle, &angle)
            }),
        }
    }

    fn gradients(self, x: &[&Tensor], y: &Tensor) -> Vec<Rule> {
        macro_rules! of {
            ($saved:expr, |$g:ident, $x:ident| $formula:expr) => {
                Rule::new([$saved], |g, [saved]| pointwise!("a gradient", [g, saved] => |$g, $x| $formula))
            };
        }
        vec![match self {
            Self::Tan => of!(y, |g, y| g * (y.square()? + 1)),
            Self::Asin => of!(x[0], |g, x| g / one_minus_square(x)?.sqrt()),
            Self::Acos => of!(x[0], |g, x| (-g)? / one_minus_square(x)?.sqrt()),
            Self::Sinh => Rule::new([x[0]], |g, [x]| g * x.cosh()),
            Self::Cosh => Rule::new([x[0]], |g, [x]| g * x.sinh()),
            Self::Asinh => of!(x[0], |g, x| g / (x.square()? + 1)?.sqrt()),
            Self::Acosh => of!(x[0], |g, x| g / ((x - 1)? * (x + 1))?.sqrt()),
            Self::Atanh => of!(x[0], |g, x| g / one_minus_square(x)),
            Self::Atan2 => {
                let share = |g: &Tensor, own: &Tensor, other: &Tensor| {
                    pointwise!("a gradient", [g, own, other] => |g, own, other| {
                        let square = (own.square()? + other.square())?;
                        (g * other)? / square.eq(0)?.where_cond(f64::INFINITY, &square)
                    })
                };
                let of_x = Rule::new([x[0], x[1]], move |g, [y, x]| share(&(-g)?, x, y));
                return vec![Rule::new([x[0], x[1]], move |g, [y, x]| share(g, y, x)), of_x];
            }
        }]
    }
}

impl Definition for Elementary {
    fn define(&self, call: &Call<'_>) -> Result<Tensor> {
        call.opaque(&|x| self.formula(x), &|x, y| self.gradients(x, y))
    }
}

fn one_minus_square(x: &Tensor) -> Result<Tensor> {
    (1.0 - x)? * (x + 1)
}

fn signed_as(x: &Tensor, size: Tensor) -> Result<Tensor> {
    x.lt(0)?.where_cond(-&size, &size)
}

/// `log(1 + a + b)`, where `b` comes to equal `a` long before their sum would overflow.
fn log1p_of_sum(a: &Tensor, b: Tensor) -> Result<Tensor> {
    let is_far = a.gt(1e18)?;
    let logarithm = is_far.where_cond(a, a + b)?.log1p()?;
    is_far.where_cond(&logarithm + LN_2, &logarithm)
}
