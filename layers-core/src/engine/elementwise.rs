//! Operations on each element.

use burn_backend::Scalar;

use super::burn::*;
use super::{Activation, DType, Raw, by_kind, fast};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Unary {
    Neg,
    Abs,
    Exp,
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

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Binary {
    Add,
    Sub,
    Mul,
    Div,
    Pow,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Comparison {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}

impl Raw {
    /// Takes floats, or for `Neg`, `Abs` and `Relu` integers too.
    pub(crate) fn unary(&self, op: Unary) -> Self {
        if let Some(y) = fast::unary(self, op) {
            return y;
        }
        let (x, dtype) = (self.burn(), self.dtype());
        match op {
            // A GPU holds bytes as unsigned words, which a shader cannot negate.
            Unary::Neg if dtype == DType::U8 => return self.full_like(0.0).binary(Binary::Sub, self),
            Unary::Abs if dtype == DType::U8 => x,
            Unary::Neg => by_kind!(dtype, float_neg, int_neg, (x)),
            Unary::Abs => by_kind!(dtype, float_abs, int_abs, (x)),
            Unary::Exp => B::float_exp(x),
            Unary::Log => B::float_log(x),
            Unary::Log1p => B::float_log1p(x),
            Unary::Floor => B::float_floor(x),
            Unary::Ceil => B::float_ceil(x),
            Unary::Round => B::float_round(x),
            Unary::Sqrt if self.is_on_gpu() => return self.gpu_sqrt(),
            Unary::Sqrt => B::float_sqrt(x),
            Unary::Sin => B::float_sin(x),
            Unary::Cos => B::float_cos(x),
            Unary::Erf => B::float_erf(x),
            Unary::Tanh => B::float_tanh(x),
            Unary::Sigmoid => B::sigmoid(x),
            Unary::Relu if dtype.is_float() => B::relu(x),
            Unary::Relu => B::int_clamp_min(x, Scalar::Int(0)),
            Unary::Gelu if self.is_on_gpu() => return self.gpu_gelu(),
            Unary::Gelu => B::gelu(x),
        }
        .into()
    }

    /// An activation in one pass, where there is a kernel for it.
    pub(crate) fn activate(&self, activation: Activation) -> Option<Self> {
        fast::activate(self, activation)
    }

    /// Broadcasts two tensors of one numeric type. `Div` and `Pow` take floats.
    pub(crate) fn binary(&self, op: Binary, other: &Self) -> Self {
        if let Some(y) = fast::binary(self, op, other) {
            return y;
        }
        let rank = self.rank().max(other.rank());
        let (a, b) = (self.with_rank(rank), other.with_rank(rank));
        let spread = |x: &Self| match x.is_on_gpu() && x.is_tracked() {
            true => {
                x.expand(&a.sizes().into_iter().zip(b.sizes()).map(|(a, b)| a.max(b)).collect::<Vec<_>>())
            }
            false => x.clone(),
        };
        let (a, b) = (spread(&a).tensor, spread(&b).tensor);
        match op {
            Binary::Add => by_kind!(self.dtype(), float_add, int_add, (a, b)),
            Binary::Sub => by_kind!(self.dtype(), float_sub, int_sub, (a, b)),
            Binary::Mul => by_kind!(self.dtype(), float_mul, int_mul, (a, b)),
            Binary::Div => B::float_div(a, b),
            Binary::Pow => return Self::from(a).power(&b.into()),
        }
        .into()
    }

    /// `self op value`, on floats.
    pub(crate) fn binary_scalar(&self, op: Binary, value: f64) -> Self {
        if let Some(y) = fast::binary_scalar(self, op, value) {
            return y;
        }
        let (x, number) = (self.burn(), Scalar::Float(value));
        match op {
            Binary::Add => B::float_add_scalar(x, number),
            Binary::Sub => B::float_sub_scalar(x, number),
            Binary::Mul => B::float_mul_scalar(x, number),
            // The gradient of Burn's multiplies by a reciprocal in `f32`.
            Binary::Div if self.dtype() == DType::F64 => return self.binary(op, &self.full_like(value)),
            Binary::Div => B::float_div_scalar(x, number),
            Binary::Pow if value != 2.0 && self.is_on_gpu() => {
                return self.power(&self.full_like(value));
            }
            // Burn panics at a whole exponent that is too large for its integers.
            Binary::Pow if value.abs() > 1e4 => return self.power(&self.full_like(value)),
            Binary::Pow => B::float_powf_scalar(x, number),
        }
        .into()
    }

    /// Broadcasts two tensors of one numeric type.
    pub(crate) fn compare(&self, op: Comparison, other: &Self) -> Self {
        let (rank, dtype, store) = (self.rank().max(other.rank()), self.dtype(), self.device().bool_store());
        let (a, b) = (self.detach().with_rank(rank).tensor, other.detach().with_rank(rank).tensor);
        match op {
            Comparison::Equal => by_kind!(dtype, float_equal, int_equal, (a, b, store)),
            // In a shader, `!=` may be false for NaN.
            Comparison::NotEqual if dtype.is_float() && self.is_on_gpu() => {
                B::bool_not(B::float_equal(a, b, store))
            }
            Comparison::NotEqual => by_kind!(dtype, float_not_equal, int_not_equal, (a, b, store)),
            Comparison::Less => by_kind!(dtype, float_lower, int_lower, (a, b, store)),
            Comparison::LessOrEqual => by_kind!(dtype, float_lower_equal, int_lower_equal, (a, b, store)),
            Comparison::Greater => by_kind!(dtype, float_greater, int_greater, (a, b, store)),
            Comparison::GreaterOrEqual => {
                by_kind!(dtype, float_greater_equal, int_greater_equal, (a, b, store))
            }
        }
        .into()
    }

    /// `yes` where this mask is true and `no` elsewhere, all broadcast to `sizes`.
    pub(crate) fn choose(&self, yes: &Self, no: &Self, sizes: &[usize]) -> Self {
        debug_assert_eq!(self.dtype(), DType::Bool);
        let [mask, yes_all, no_all] = [self, yes, no].map(|it| it.expand(sizes).tensor);
        by_kind!(yes.dtype(), float_mask_where, int_mask_where, bool_mask_where, (no_all, mask, yes_all))
            .into()
    }

    /// The larger or smaller of each pair of numbers, from tensors of equal sizes.
    pub(crate) fn extreme(&self, other: &Self, largest: bool) -> Self {
        let (a, b, sizes) = (self.detach(), other.detach(), self.sizes());
        let loses = if largest { Comparison::Less } else { Comparison::Greater };
        let winner = a.compare(loses, &b).choose(&b, &a, &sizes);
        let winner = b.compare(Comparison::NotEqual, &b).choose(&b, &winner, &sizes);
        Self::with_backward(&[self, other], winner, move |gradient, needs| {
            let halved = gradient.binary_scalar(Binary::Mul, 0.5);
            let shared = a.compare(Comparison::Equal, &b).choose(&halved, &gradient, &sizes);
            let share =
                |own: &Self, rival| own.compare(loses, rival).choose(&own.full_like(0.0), &shared, &sizes);
            vec![needs[0].then(|| share(&a, &b)), needs[1].then(|| share(&b, &a))]
        })
    }

    /// Of floats of equal rank. Burn's own gradient is NaN where the base is 0.
    fn power(&self, exponent: &Self) -> Self {
        let output = match self.is_on_gpu() {
            true => self.gpu_power(exponent),
            false => Self::from(B::float_powf(self.detach().tensor, exponent.detach().tensor)),
        };
        let sizes = output.sizes();
        let (base, exponent) = (self.expand(&sizes), exponent.expand(&sizes));
        let (x, n, y) = (base.detach(), exponent.detach(), output.clone());
        Self::with_backward(&[&base, &exponent], output, move |gradient, needs| {
            let zeros = gradient.full_like(0.0);
            let by_base = || {
                let slope = x.power(&n.binary_scalar(Binary::Sub, 1.0)).binary(Binary::Mul, &n);
                n.compare(Comparison::Equal, &zeros).choose(&zeros, &slope, &sizes)
            };
            let by_exponent = || {
                let slope = y.binary(Binary::Mul, &x.unary(Unary::Log));
                let at_zero = n.compare(Comparison::GreaterOrEqual, &zeros).choose(&zeros, &slope, &sizes);
                x.compare(Comparison::Equal, &zeros).choose(&at_zero, &slope, &sizes)
            };
            let slopes = [needs[0].then(by_base), needs[1].then(by_exponent)];
            slopes.map(|slope| slope.map(|slope| slope.binary(Binary::Mul, &gradient))).into()
        })
    }
}
