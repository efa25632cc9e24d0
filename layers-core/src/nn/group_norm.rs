//! Normalisation of groups of channels within each sample.

use super::options::{kept_or_of, tensor_of};
use crate::error::{ensure, err};
use crate::module::Heritage;
use crate::tensor::unify_all;
use crate::{Cell, Forward, Init, LazySize, Param, Result, Tensor};

/// Normalises each sample's channels in groups: `(x - mean) / sqrt(var + eps) * weight + bias`, with a
/// `weight` that starts at 1 and a `bias` at 0 for each channel.
#[derive(Cell)]
pub struct GroupNorm {
    num_groups: usize,
    num_channels: LazySize,
    eps: f64,
    affine: bool,
    weight: Option<Param>,
    bias: Option<Param>,
}

impl GroupNorm {
    /// `num_groups` must divide `num_channels`.
    pub fn new(num_groups: usize, num_channels: usize) -> Self {
        Self::sized(num_groups, num_channels.into())
    }

    /// As [`new`](Self::new), with the channels left to [`build`](Forward::build).
    pub fn lazy(num_groups: usize) -> Self {
        Self::sized(num_groups, LazySize::unknown())
    }

    fn sized(num_groups: usize, num_channels: LazySize) -> Self {
        Self { num_groups, num_channels, eps: 1e-5, affine: false, weight: None, bias: None }.affine(true)
    }

    options! {
        /// What is added to the variance: `1e-5` by default.
        eps: f64;
    }

    /// Whether to learn `weight` and `bias`, as by default.
    #[must_use]
    pub fn affine(self, affine: bool) -> Self {
        let heritage = Heritage::of(&self);
        let [weight, bias] = scale_and_shift([self.weight, self.bias], &self.num_channels, affine);
        heritage.passed_to(Self { affine, weight, bias, ..self })
    }

    getters! {
        /// The number of groups.
        num_groups: usize;
        /// The number of channels.
        num_channels: usize => or_zero;
    }

    weight_accessors!(weight?, bias?);
}

/// The `weight` and `bias` of a layer that normalises channels.
pub(super) fn scale_and_shift(
    [weight, bias]: [Option<Param>; 2],
    channels: &LazySize,
    affine: bool,
) -> [Option<Param>; 2] {
    [(weight, Init::ones()), (bias, Init::zeros())]
        .map(|(old, init)| kept_or_of(old, affine, std::slice::from_ref(channels), init))
}

#[located]
impl Forward for GroupNorm {
    /// # Shapes
    /// `[batch, channels, ..]`, unchanged.
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        const NAME: &str = "group_norm";
        let (num_groups, num_channels, shape) =
            (self.num_groups, self.num_channels.found_in(x, 1)?, x.shape());
        ensure!(num_groups > 0 && num_channels.is_multiple_of(num_groups), Value, NAME =>
            "needs num_groups to divide its {num_channels} channels, but num_groups is {num_groups}");
        let misfit =
            || err!(Shape, NAME => "expects {num_channels} channels on axis 1, but its input is {shape}");
        unify_all(shape.get(1..2).unwrap_or_default(), &[num_channels.into()], misfit)?;
        let affine = [tensor_of(&self.weight)?, tensor_of(&self.bias)?];
        x.group_norm(NAME, num_groups, affine.each_ref().map(Option::as_ref), self.eps)
    }
}

signature! {
    [] GroupNorm, Self::sized(num_groups: usize, num_channels: LazySize);
    eps, get_eps: f64;
    affine, get_affine: bool;
}
