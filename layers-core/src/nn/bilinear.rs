//! The layer that is linear in each of two inputs.

use super::options::{kept_or_new, tensor_of};
use crate::error::err;
use crate::module::Heritage;
use crate::tensor::{same_float, unify_all};
use crate::{Cell, Forward, Init, LazySize, Param, Result, Tensor};

/// `aᵀ · weight[k] · b + bias[k]` for each output `k`, with `weight` `[out, in1, in2]` and `bias` `[out]`, both uniform
/// within `±1 / sqrt(in1)`.
#[derive(Cell)]
#[cell(attrs(in1_features, in2_features, out_features, bias))]
pub struct Bilinear {
    in1_features: LazySize,
    in2_features: LazySize,
    out_features: usize,
    weight: Param,
    bias: Option<Param>,
}

impl Bilinear {
    /// A layer with a bias.
    pub fn new(in1_features: usize, in2_features: usize, out_features: usize) -> Self {
        Self::sized(in1_features.into(), in2_features.into(), out_features)
    }

    /// As [`new`](Self::new), with the inputs' sizes left to [`build`](Forward::build).
    pub fn lazy(out_features: usize) -> Self {
        Self::sized(LazySize::unknown(), LazySize::unknown(), out_features)
    }

    fn sized(in1_features: LazySize, in2_features: LazySize, out_features: usize) -> Self {
        let weight = Param::lazy([&in1_features, &in2_features], move |[a, b]| {
            ([out_features, a, b], Init::for_fan_in(a))
        });
        Self { in1_features, in2_features, out_features, weight, bias: None }.bias(true)
    }

    /// Whether to add a bias.
    #[must_use]
    pub fn bias(self, bias: bool) -> Self {
        let (heritage, outputs) = (Heritage::of(&self), self.out_features);
        let bias =
            kept_or_new(self.bias, bias, [&self.in1_features], move |[a]| ([outputs], Init::for_fan_in(a)));
        heritage.passed_to(Self { bias, ..self })
    }

    getters! {
        /// The size of the first input's last axis.
        in1_features: usize => or_zero;
        /// The size of the second input's last axis.
        in2_features: usize => or_zero;
        /// The size of the output's last axis.
        out_features: usize;
    }

    weight_accessors!(weight, bias?);
}

#[located]
impl Forward<(Tensor, Tensor)> for Bilinear {
    /// # Shapes
    /// `[.., in1]` and `[.., in2]` to `[.., out]`.
    fn forward(&self, (a, b): &(Tensor, Tensor)) -> Result<Tensor> {
        let sizes = [self.in1_features.found_in(a, -1)?, self.in2_features.found_in(b, -1)?];
        let misfit = || err!(Shape, "bilinear" => "expects [.., {}] and [.., {}] with the same leading sizes, but got {} and {}", sizes[0], sizes[1], a.shape(), b.shape());
        for (x, size) in [a, b].into_iter().zip(sizes) {
            unify_all(
                &x.shape(),
                &a.shape().with(a.ndims().checked_sub(1).ok_or_else(misfit)?, size),
                misfit,
            )?;
        }
        let weight = self.weight.tensor()?;
        same_float("bilinear", &[a, b, &weight])?;
        let halves = b.linear(&weight.flatten(0, 1)?, None)?.unflatten(-1, [self.out_features, sizes[0]])?;
        tensor_of(&self.bias)?.iter().try_fold((halves * a.unsqueeze(-2))?.sum(-1)?, |y, bias| y + bias)
    }
}

signature! {
    [] Bilinear, Self::sized(in1_features: LazySize, in2_features: LazySize, out_features: usize);
    bias, get_bias: bool = |it| it.bias.is_some();
}
