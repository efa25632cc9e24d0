//! The fully connected layer.

use super::options::{kept_or_new, tensor_of};
use crate::module::Heritage;
use crate::{Cell, Forward, Init, LazySize, Param, Result, Tensor};

/// `x · weightᵀ + bias`, with `weight` `[out, in]` and `bias` `[out]`, both uniform within `±1 / sqrt(in)`.
#[derive(Cell)]
#[cell(attrs(in_features, out_features, bias))]
pub struct Linear {
    in_features: LazySize,
    out_features: LazySize,
    weight: Param,
    bias: Option<Param>,
}

impl Linear {
    /// A layer with a bias.
    pub fn new(in_features: usize, out_features: usize) -> Self {
        Self::sized(in_features, out_features)
    }

    /// As [`new`](Self::new), with the input's size left to [`build`](Forward::build).
    #[doc(alias = "LazyLinear")]
    pub fn lazy(out_features: usize) -> Self {
        Self::sized(LazySize::unknown(), out_features)
    }

    /// As [`new`](Self::new), where either size may be a clone of a [`LazySize`]. The cell around this one infers a
    /// lazy `out_features` before it calls it.
    pub fn sized(in_features: impl Into<LazySize>, out_features: impl Into<LazySize>) -> Self {
        let (in_features, out_features) = (in_features.into(), out_features.into());
        let weight = Param::lazy([&out_features, &in_features], |shape| (shape, Init::for_fan_in(shape[1])));
        Self { in_features, out_features, weight, bias: None }.bias(true)
    }

    /// Whether to add a bias.
    #[must_use]
    pub fn bias(self, bias: bool) -> Self {
        self.bias_from(bias, Init::for_fan_in)
    }

    /// As [`bias`](Self::bias), where a new one starts from `init` of the input's size.
    pub(super) fn bias_from(self, bias: bool, init: fn(usize) -> Init) -> Self {
        let (heritage, sizes) = (Heritage::of(&self), [&self.in_features, &self.out_features]);
        let bias = kept_or_new(self.bias, bias, sizes, move |[inputs, outputs]| ([outputs], init(inputs)));
        heritage.passed_to(Self { bias, ..self })
    }

    getters! {
        /// The size of the input's last axis.
        in_features: usize => or_zero;
        /// The size of the output's last axis.
        out_features: usize => or_zero;
    }

    weight_accessors!(weight, bias?);
}

#[located]
impl Forward for Linear {
    /// # Shapes
    /// `[.., in]` to `[.., out]`.
    ///
    /// ```
    /// # use layers_core::prelude::*;
    /// assert_eq!(Linear::new(8, 2).call(&Tensor::zeros([5, 3, 8])?)?.shape(), shape![5, 3, 2]);
    /// # Ok::<(), Error>(())
    /// ```
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        self.in_features.found_in(x, -1)?;
        x.linear(&self.weight.tensor()?, tensor_of(&self.bias)?.as_ref())
    }
}

signature! {
    [] Linear, Self::sized(in_features: LazySize, out_features: usize);
    bias, get_bias: bool = |it| it.bias.is_some();
}
