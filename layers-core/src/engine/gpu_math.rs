//! Functions whose value or gradient on a GPU would not be PyTorch's if left to Burn.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use super::burn::*;
use super::{Binary, Comparison, Raw, Unary};

impl Raw {
    /// Burn's gradient is that of the `tanh` approximation.
    pub(super) fn gpu_gelu(&self) -> Self {
        let x = self.detach();
        Self::with_backward(&[self], B::gelu(x.burn()).into(), move |gradient, _| {
            let scaled = x.binary_scalar(Binary::Mul, FRAC_1_SQRT_2);
            let bell = scaled.binary(Binary::Mul, &scaled).unary(Unary::Neg).unary(Unary::Exp);
            let bend = bell.binary(Binary::Mul, &scaled).binary_scalar(Binary::Mul, FRAC_2_SQRT_PI);
            let twice = scaled.unary(Unary::Erf).binary_scalar(Binary::Add, 1.0).binary(Binary::Add, &bend);
            vec![Some(gradient.binary(Binary::Mul, &twice.binary_scalar(Binary::Mul, 0.5)))]
        })
    }

    /// Burn's gradient is a power, which is 0 at 0.
    pub(super) fn gpu_sqrt(&self) -> Self {
        let root = Self::from(B::float_sqrt(self.detach().tensor));
        Self::with_backward(&[self], root.clone(), move |gradient, _| {
            vec![Some(gradient.binary(Binary::Div, &root.binary_scalar(Binary::Mul, 2.0)))]
        })
    }

    /// Outside the graph, for tensors of equal rank. Burn makes every power of 0 or NaN be 0.
    pub(super) fn gpu_power(&self, exponent: &Self) -> Self {
        let plain = Self::from(B::float_powf(self.detach().tensor, exponent.detach().tensor));
        let sizes = plain.sizes();
        let [zero, one, infinity] =
            [0.0, 1.0, f64::INFINITY].map(|value| Self::full(&[], value, self.dtype(), self.device()));
        let of_zero = exponent.compare(Comparison::Less, &zero).choose(&infinity, &plain, &sizes);
        let power = self.compare(Comparison::Equal, &zero).choose(&of_zero, &plain, &sizes);
        let sum = self.detach().unary(Unary::Abs).binary(Binary::Add, &exponent.detach().unary(Unary::Abs));
        let power = sum.compare(Comparison::NotEqual, &sum).choose(&sum, &power, &sizes);
        let power = self.compare(Comparison::Equal, &one).choose(&one, &power, &sizes);
        exponent.compare(Comparison::Equal, &zero).choose(&one, &power, &sizes)
    }
}
