//! Normalisation over the last axes.

use super::options::{kept_or_of, tensor_of, unless};
use crate::module::Heritage;
use crate::module::field::Options;
use crate::{Cell, DType, Forward, Init, LazySize, Param, Result, Tensor};

/// The size of the last axis (`64`), or the sizes of the last few (`[8, 64]`). It is sealed.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a shape to normalise over",
    label = "write a `usize` for the last axis, or an array such as `[8, 64]` for the last few"
)]
pub trait NormalizedShape: sealed::Sealed {}

mod sealed {
    pub trait Sealed {
        fn sizes(self) -> Vec<usize>;
    }
}

macro_rules! normalized_shapes {
    ($([$($generics:tt)*] $type:ty, |$given:ident| $sizes:expr;)*) => {$(
        impl<$($generics)*> NormalizedShape for $type {}

        impl<$($generics)*> sealed::Sealed for $type {
            fn sizes(self) -> Vec<usize> {
                let $given = self;
                $sizes
            }
        }
    )*};
}

normalized_shapes! {
    [] usize, |size| vec![size];
    [const N: usize] [usize; N], |sizes| sizes.into();
    [] &[usize], |sizes| sizes.into();
    [] Vec<usize>, |sizes| sizes;
}

/// `(x - mean) / sqrt(var + eps) * weight + bias` over the last axes, with `weight` starting at 1 and
/// `bias` at 0.
#[derive(Cell)]
#[cell(attrs(normalized_shape, eps, elementwise_affine, bias), also = Self::other_options)]
pub struct LayerNorm {
    normalized_shape: Vec<LazySize>,
    eps: f64,
    elementwise_affine: bool,
    /// Kept apart from `bias`, so that the order of the setters does not matter.
    wants_bias: bool,
    weight: Option<Param>,
    bias: Option<Param>,
}

impl LayerNorm {
    /// A layer for inputs whose shape ends in `normalized_shape`.
    pub fn new(normalized_shape: impl NormalizedShape) -> Self {
        Self::sized(normalized_shape.sizes().into_iter().map(LazySize::from).collect())
    }

    /// A layer over the last axis, whose size is left to [`build`](Forward::build).
    pub fn lazy() -> Self {
        Self::sized(vec![LazySize::unknown()])
    }

    pub(super) fn sized(normalized_shape: Vec<LazySize>) -> Self {
        let (weight, bias) = (None, None);
        Self { normalized_shape, eps: 1e-5, elementwise_affine: false, wants_bias: true, weight, bias }
            .elementwise_affine(true)
    }

    /// What is added to the variance: `1e-5` by default.
    #[must_use]
    pub fn eps(self, eps: f64) -> Self {
        Self { eps, ..self }
    }

    /// Whether to learn `weight` and `bias`, as by default.
    #[must_use]
    pub fn elementwise_affine(self, elementwise_affine: bool) -> Self {
        let weight = kept_or_of(self.weight, elementwise_affine, &self.normalized_shape, Init::ones());
        let wants_bias = self.wants_bias;
        Self { elementwise_affine, weight, ..self }.bias(wants_bias)
    }

    /// Whether `weight` comes with a `bias`, as by default.
    #[must_use]
    pub fn bias(self, wants_bias: bool) -> Self {
        let wanted = wants_bias && self.elementwise_affine;
        Heritage::of(&self).passed_to(Self {
            wants_bias,
            bias: kept_or_of(self.bias, wanted, &self.normalized_shape, Init::zeros()),
            ..self
        })
    }

    /// The sizes that an input's shape ends in.
    pub fn normalized_shape(&self) -> Vec<usize> {
        self.normalized_shape.iter().map(LazySize::or_zero).collect()
    }

    weight_accessors!(weight?, bias?);

    /// Without `elementwise_affine` there is no bias, whatever the option.
    fn other_options(&self) -> Options<'_> {
        vec![("bias", unless(self.bias.is_some(), self.wants_bias))]
    }
}

#[located]
impl Forward for LayerNorm {
    /// # Shapes
    /// `[.., normalized_shape..]`, unchanged.
    ///
    /// ```
    /// # use layers_core::prelude::*;
    /// let x = Tensor::from_vec(vec![1_f32, 5.0], [1, 2])?;
    /// assert_eq!(LayerNorm::new(2).eps(0.0).call(&x)?.to_vec::<f32>()?, [-1.0, 1.0]);
    /// # Ok::<(), Error>(())
    /// ```
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let shape = inferred(&self.normalized_shape, x)?;
        let (weight, bias) = (tensor_of(&self.weight)?, tensor_of(&self.bias)?);
        x.layer_norm(&shape[..], weight.as_ref(), bias.as_ref(), self.eps)
    }
}

/// `x / sqrt(mean(x²) + eps) * weight` over the last axes, with `weight` starting at 1.
#[derive(Cell)]
#[doc(alias = "RMSNorm")]
pub struct RmsNorm {
    normalized_shape: Vec<LazySize>,
    eps: Option<f64>,
    elementwise_affine: bool,
    weight: Option<Param>,
}

impl RmsNorm {
    /// A layer for inputs whose shape ends in `normalized_shape`.
    pub fn new(normalized_shape: impl NormalizedShape) -> Self {
        Self::sized(normalized_shape.sizes().into_iter().map(LazySize::from).collect())
    }

    /// A layer over the last axis, whose size is left to [`build`](Forward::build).
    pub fn lazy() -> Self {
        Self::sized(vec![LazySize::unknown()])
    }

    fn sized(normalized_shape: Vec<LazySize>) -> Self {
        Self { normalized_shape, eps: None, elementwise_affine: false, weight: None }.elementwise_affine(true)
    }

    /// What is added to the mean square. By default it is the epsilon of `f32`, or of `f64` for such input.
    #[must_use]
    pub fn eps(self, eps: f64) -> Self {
        Self { eps: Some(eps), ..self }
    }

    /// Whether to learn `weight`, as by default.
    #[must_use]
    pub fn elementwise_affine(self, elementwise_affine: bool) -> Self {
        let weight = kept_or_of(self.weight, elementwise_affine, &self.normalized_shape, Init::ones());
        Self { elementwise_affine, weight, ..self }
    }

    /// The sizes that an input's shape ends in.
    pub fn normalized_shape(&self) -> Vec<usize> {
        self.normalized_shape.iter().map(LazySize::or_zero).collect()
    }

    weight_accessors!(weight?);
}

#[located]
impl Forward for RmsNorm {
    /// # Shapes
    /// `[.., normalized_shape..]`, unchanged.
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let eps =
            self.eps.unwrap_or(if x.dtype() == DType::F64 { f64::EPSILON } else { f32::EPSILON.into() });
        x.rms_norm(&inferred(&self.normalized_shape, x)?[..], tensor_of(&self.weight)?.as_ref(), eps)
    }
}

/// The sizes that the shape of `x` must end in.
fn inferred(sizes: &[LazySize], x: &Tensor) -> Result<Vec<usize>> {
    sizes.iter().zip(-sizes.len().cast_signed()..).map(|(size, axis)| size.found_in(x, axis)).collect()
}

signature! {
    [] LayerNorm, Self::sized(normalized_shape: Vec<LazySize>);
    eps, get_eps: f64;
    elementwise_affine, get_elementwise_affine: bool;
    bias, get_bias: bool = |it| it.wants_bias;
}

signature! {
    [] RmsNorm, Self::sized(normalized_shape: Vec<LazySize>);
    eps, get_eps: Option<f64>, |it, eps: Option<f64>| Self { eps, ..it };
    elementwise_affine, get_elementwise_affine: bool;
}
