//! The fully connected layer.

use super::options::{kept_or_new, tensor_of};
use crate::module::Heritage;
use crate::{Cell, Forward, Init, Param, Result, Tensor};

/// `x · weightᵀ + bias`, with `weight` `[out, in]` and `bias` `[out]`, both uniform within `±1 / sqrt(in)`.
#[derive(Cell)]
#[cell(attrs(in_features, out_features, bias))]
pub struct Linear {
    in_features: usize,
    out_features: usize,
    weight: Param,
    bias: Option<Param>,
}

impl Linear {
    /// A layer with a bias.
    pub fn new(in_features: usize, out_features: usize) -> Self {
        let weight = Param::new([out_features, in_features], Init::for_fan_in(in_features));
        Self { in_features, out_features, weight, bias: None }.bias(true)
    }

    /// Whether to add a bias.
    #[must_use]
    pub fn bias(self, bias: bool) -> Self {
        let init = Init::for_fan_in(self.in_features);
        self.bias_from(bias, init)
    }

    /// As [`bias`](Self::bias), where a new one starts from `init`.
    pub(super) fn bias_from(self, bias: bool, init: Init) -> Self {
        Heritage::of(&self)
            .passed_to(Self { bias: kept_or_new(self.bias, bias, [self.out_features], init), ..self })
    }

    /// The size of the input's last axis.
    pub fn in_features(&self) -> usize {
        self.in_features
    }

    /// The size of the output's last axis.
    pub fn out_features(&self) -> usize {
        self.out_features
    }

    weight_accessors!(weight, bias?);
}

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
        x.linear(&self.weight.tensor()?, tensor_of(&self.bias)?.as_ref())
    }
}

debug_as_init_args!(Linear);
