//! Convolution with a weight that the caller gives.

use super::PerAxis;
use crate::device;
use crate::error::ensure;
use crate::tensor::{Fill, one_of};
use crate::{Result, Shape, Tensor};

/// The options of [`Tensor::conv2d`] and its kin, over `N` spatial axes.
///
/// A layer's own come from [`Conv2d::options`](super::Conv2d::options).
#[derive(Clone, Debug)]
#[must_use]
pub struct ConvOptions<const N: usize> {
    pub(super) stride: [usize; N],
    pub(super) padding: Padding,
    pub(super) dilation: [usize; N],
    pub(super) groups: usize,
    pub(super) padding_mode: String,
}

impl<const N: usize> ConvOptions<N> {
    /// Stride 1, no padding and one group.
    pub fn new() -> Self {
        let padding = Padding::Sizes(vec![0; N]);
        Self { stride: [1; N], padding, dilation: [1; N], groups: 1, padding_mode: "zeros".into() }
    }

    /// The step between windows.
    pub fn stride(self, stride: impl PerAxis<N>) -> Self {
        Self { stride: stride.per_axis(), ..self }
    }

    /// The room on each side, or `"same"` to keep the input's sizes, or `"valid"` for none.
    pub fn padding(self, padding: impl ConvPadding<N>) -> Self {
        Self { padding: padding.padding(), ..self }
    }

    /// What fills the padding: `"zeros"`, as by default, `"reflect"`, `"replicate"` or `"circular"`.
    pub fn padding_mode(self, padding_mode: &str) -> Self {
        Self { padding_mode: padding_mode.into(), ..self }
    }

    /// The step between a window's elements.
    pub fn dilation(self, dilation: impl PerAxis<N>) -> Self {
        Self { dilation: dilation.per_axis(), ..self }
    }

    /// The number of groups that the channels are split into, each convolved apart.
    pub fn groups(self, groups: usize) -> Self {
        Self { groups, ..self }
    }

    pub(super) fn convolve(self, x: &Tensor, weight: &Tensor, bias: Option<&Tensor>) -> Result<Tensor> {
        let fill = Fill::named("conv", "padding_mode", &self.padding_mode, "zeros")?;
        let options = device::ConvOptions {
            padding: self.padding.sides(&weight.shape(), &self.stride, &self.dilation)?,
            stride: self.stride.into(),
            dilation: self.dilation.into(),
            groups: self.groups,
        };
        x.conv(weight, bias, options, fill)
    }
}

impl<const N: usize> Default for ConvOptions<N> {
    fn default() -> Self {
        Self::new()
    }
}

#[located]
impl Tensor {
    /// As [`conv2d`](Self::conv2d), over `[batch, in, length]`.
    pub fn conv1d(&self, weight: &Self, bias: Option<&Self>, options: ConvOptions<1>) -> Result<Self> {
        options.convolve(self, weight, bias)
    }

    /// What a [`Conv2d`](super::Conv2d) computes, with a `weight` of `[out, in / groups, height, width]` and a
    /// `bias` of `[out]`.
    ///
    /// # Shapes
    /// `[batch, in, height, width]` to `[batch, out, ..]`. The batch axis is optional.
    ///
    /// ```
    /// # use layers_core::prelude::*;
    /// let (x, weight) = (Tensor::ones([1, 1, 2, 2])?, Tensor::ones([1, 1, 3, 3])?);
    /// assert_eq!(x.conv2d(&weight, None, ConvOptions::new().padding(1))?.to_vec::<f32>()?, [4.0; 4]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn conv2d(&self, weight: &Self, bias: Option<&Self>, options: ConvOptions<2>) -> Result<Self> {
        options.convolve(self, weight, bias)
    }

    /// As [`conv2d`](Self::conv2d), over `[batch, in, depth, height, width]`.
    pub fn conv3d(&self, weight: &Self, bias: Option<&Self>, options: ConvOptions<3>) -> Result<Self> {
        options.convolve(self, weight, bias)
    }
}

/// A convolution's padding: one size (`1`), one for each axis (`[1, 2]`), `"same"` or `"valid"`. It is sealed.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a padding for {N} axes",
    label = "write one `usize`, one for each axis as in `[1, 2]`, `\"same\"` or `\"valid\"`"
)]
pub trait ConvPadding<const N: usize>: sealed::Sealed<N> {}

/// The padding that a convolution was given.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(untagged)]
#[non_exhaustive]
pub enum Padding {
    /// The room on each side, for each axis.
    Sizes(Vec<usize>),
    /// `"same"` or `"valid"`.
    Named(String),
}

/// As a text gives it.
#[derive(serde::Deserialize)]
#[serde(untagged, expecting = "expected a padding: a size, a list of sizes, \"same\" or \"valid\"")]
pub(super) enum GivenPadding {
    ForAll(usize),
    Whole(Padding),
}

impl GivenPadding {
    pub(super) fn for_axes(self, axes: usize) -> Padding {
        match self {
            Self::ForAll(size) => Padding::Sizes(vec![size; axes]),
            Self::Whole(padding) => padding,
        }
    }
}

mod sealed {
    pub trait Sealed<const N: usize> {
        fn padding(self) -> super::Padding;
    }
}

impl<const N: usize> ConvPadding<N> for Padding {}

impl<const N: usize> sealed::Sealed<N> for Padding {
    fn padding(self) -> Padding {
        self
    }
}

impl<T: PerAxis<N>, const N: usize> ConvPadding<N> for T {}

impl<T: PerAxis<N>, const N: usize> sealed::Sealed<N> for T {
    fn padding(self) -> Padding {
        Padding::Sizes(self.per_axis().into())
    }
}

impl<const N: usize> ConvPadding<N> for &str {}

impl<const N: usize> sealed::Sealed<N> for &str {
    fn padding(self) -> Padding {
        Padding::Named(self.into())
    }
}

impl Padding {
    /// The amounts before and after each axis, for a weight of this shape.
    fn sides(&self, weight: &Shape, stride: &[usize], dilation: &[usize]) -> Result<Vec<(usize, usize)>> {
        match self {
            Self::Sizes(sizes) => {
                ensure!(sizes.len() == stride.len(), Value, "conv" => "needs a padding for each of its {} axes", stride.len());
                Ok(both_sides(sizes))
            }
            Self::Named(name) if one_of("conv", "padding", name, &[("same", true), ("valid", false)])? => {
                ensure!(stride.iter().all(|&step| step == 1), Value, "conv" => "needs a stride of 1 for \"same\" padding");
                let kernel = weight.iter().skip(2).map(|size| size.size()).collect::<Result<Vec<_>>>()?;
                let totals = kernel
                    .iter()
                    .zip(dilation)
                    .map(|(size, &step)| size.saturating_sub(1).saturating_mul(step));
                Ok(totals.map(|total| (total / 2, total.div_ceil(2))).collect())
            }
            Self::Named(_) => Ok(vec![(0, 0); stride.len()]),
        }
    }
}

pub(super) fn both_sides(sizes: &[usize]) -> Vec<(usize, usize)> {
    sizes.iter().map(|&side| (side, side)).collect()
}
