//! Functions of each element.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, LN_10, LOG2_E};
use std::ops::Neg;

use super::op::Definition;
use super::run::Call;
use super::tape::Rule;
use super::{Tensor, elementwise::float_for, pointwise};
use crate::device::{Activation, DType, Fused, Raw, Unary, cpu};
use crate::error::{Result, ensure};

macro_rules! functions {
    ($($(#[$doc:meta])* $name:ident $op:ident;)*) => {$(
        $(#[$doc])*
        #[located]
        pub fn $name(&self) -> Result<Self> {
            self.unary(stringify!($name), Unary::$op)
        }
    )*};
}

#[located]
impl Tensor {
    functions! {
        /// The absolute value.
        abs Abs;
        /// `e` to the power of each element.
        exp Exp;
        /// `exp(x) - 1`, exact near 0.
        expm1 Expm1;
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
        /// The inverse of the tangent.
        #[doc(alias = "arctan")]
        atan Atan;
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

    /// `x * x`.
    pub fn square(&self) -> Result<Self> {
        self * self
    }

    /// The logarithm to the base 2.
    pub fn log2(&self) -> Result<Self> {
        pointwise!("log2", [self.to_dtype(float_for(self.dtype()))] => |x| {
            // A power of two has a whole logarithm, which `ceil` or `floor` may be waiting for.
            let near = (x.log()? * LOG2_E)?;
            let whole = x.gt(0)?.where_cond(near.detach().round()?.clamp(-126, 126)?, 0)?;
            ((x / Tensor::scalar(2_f32).pow(&whole))?.log()? * LOG2_E)? + whole
        })
    }

    /// The logarithm to the base 10.
    pub fn log10(&self) -> Result<Self> {
        pointwise!("log10", [self.to_dtype(float_for(self.dtype()))] => |x| x.log()? / LN_10)
    }

    /// The nearest whole number toward zero.
    pub fn trunc(&self) -> Result<Self> {
        if !self.dtype().is_float() {
            return Ok(self.clone());
        }
        pointwise!("trunc", [self] => |x| x.lt(0)?.where_cond(x.ceil(), x.floor()))
    }

    /// `1 / x`.
    pub fn reciprocal(&self) -> Result<Self> {
        1.0 / self
    }

    /// `1 / sqrt(x)`.
    pub fn rsqrt(&self) -> Result<Self> {
        pointwise!("rsqrt", [self.to_dtype(float_for(self.dtype()))] => |x| x.sqrt()?.reciprocal())
    }

    pub(super) fn unary(&self, name: &'static str, op: Unary) -> Result<Self> {
        if matches!(op, Unary::Floor | Unary::Ceil | Unary::Round) && !self.dtype().is_float() {
            return Ok(self.clone());
        }
        let x = if matches!(op, Unary::Neg | Unary::Abs | Unary::Relu) {
            ensure!(self.dtype() != DType::Bool, DType, name => "expects numbers, but its input is bool");
            self.clone()
        } else {
            self.to_dtype(float_for(self.dtype()))?
        };
        Self::run(name, op, &[&x], (x.shape(), x.dtype()))
    }
}

impl Definition for Unary {
    fn define(&self, call: &Call<'_>) -> Result<Tensor> {
        call.primitive(&|x, _| Ok(x[0].unary(*self)), &|x, y| vec![gradient(*self, x[0], y)])
    }

    fn kernel(&self, x: &[&Raw], _: &Call<'_>) -> Option<Fused> {
        cpu::activate(x[0], self.activation()?)
    }

    fn is_piecewise_linear(&self) -> bool {
        self.activation().is_some_and(Activation::is_piecewise_linear)
    }
}

fn gradient(op: Unary, x: &Tensor, y: &Tensor) -> Rule {
    macro_rules! of {
        ($saved:ident, |$g:ident| $formula:expr) => {
            Rule::new([$saved], |g, [saved]| pointwise!("a gradient", [g, saved] => |$g, $saved| $formula))
        };
    }
    fn bell(x: &Tensor) -> Result<Tensor> {
        (-x.square()?)?.exp()? * FRAC_2_SQRT_PI
    }
    match op {
        Unary::Neg => Rule::new([], |g, []| -g),
        Unary::Abs => of!(x, |g| g * x.detach().sign()?),
        Unary::Exp => of!(y, |g| g * y),
        Unary::Expm1 => of!(x, |g| g * x.exp()?),
        Unary::Log => of!(x, |g| g / x),
        Unary::Log1p => of!(x, |g| g / (x + 1)?),
        Unary::Floor | Unary::Ceil | Unary::Round => Rule::Zero,
        Unary::Sqrt => of!(y, |g| g / (y * 2)?),
        Unary::Sin => of!(x, |g| g * x.cos()?),
        Unary::Cos => of!(x, |g| g * (-x.sin()?)?),
        Unary::Atan => of!(x, |g| g / (x.square()? + 1)?),
        Unary::Erf => of!(x, |g| g * bell(x)?),
        Unary::Tanh => of!(y, |g| g * (1.0 - y.square()?)?),
        Unary::Sigmoid => of!(y, |g| g * (y * (1.0 - y)?)?),
        Unary::Relu => of!(y, |g| y.le(0)?.where_cond(0, g)),
        Unary::Gelu => of!(x, |g| {
            let scaled = (x * FRAC_1_SQRT_2)?;
            g * (((scaled.erf()? + 1)? + (&scaled * bell(&scaled)?)?)? * 0.5)?
        }),
    }
}

#[located]
impl Neg for &Tensor {
    type Output = Result<Tensor>;
    fn neg(self) -> Result<Tensor> {
        self.unary("neg", Unary::Neg)
    }
}

#[located]
impl Neg for Tensor {
    type Output = Result<Tensor>;
    fn neg(self) -> Result<Tensor> {
        -&self
    }
}
