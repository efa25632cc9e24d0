//! Resizing images and signals.

use crate::error::ensure;
use crate::{Cell, Dim, Forward, Result, Tensor};

/// Resizes the axes after `[batch, channels]`, by default to the nearest element.
#[derive(Cell, Clone)]
pub struct Upsample {
    size: Option<Vec<usize>>,
    scale_factor: Option<Vec<f64>>,
    mode: String,
    align_corners: bool,
}

impl Upsample {
    /// Multiplies every spatial size by `factor`, rounding down. Where a fraction is lost so that a size stays or doubles,
    /// PyTorch's nearest element depends on the number of axes, and may be the neighbour of this one.
    pub fn scale_factor(factor: f64) -> Self {
        Self::scale_factors([factor])
    }

    /// As [`scale_factor`](Self::scale_factor), with one for each spatial axis.
    pub fn scale_factors(factors: impl Into<Vec<f64>>) -> Self {
        Self { scale_factor: Some(factors.into()), ..Self::bare() }
    }

    /// Resizes to these sizes, one for each spatial axis.
    pub fn size(size: impl Into<Vec<usize>>) -> Self {
        Self { size: Some(size.into()), ..Self::bare() }
    }

    fn bare() -> Self {
        Self { size: None, scale_factor: None, mode: "nearest".into(), align_corners: false }
    }

    options! {
        /// `"nearest"`, `"nearest-exact"`, `"linear"`, `"bilinear"`, `"trilinear"` or `"bicubic"`.
        mode: &str => mode.into();
        /// Whether the centres of the corner elements stay in place, and not their edges.
        align_corners: bool;
    }
}

#[located]
impl Forward for Upsample {
    /// # Shapes
    /// `[batch, channels, ..]` with one to three spatial axes, to the same with the new sizes.
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        ensure!(self.size.is_some() != self.scale_factor.is_some(), Value, "upsample" => "needs either a size or a scale_factor");
        let (shape, given) = (x.shape(), self.scale_factor.as_deref().unwrap_or_default());
        let spatial = shape.get(2..).unwrap_or_default();
        let (sizes, factors) = if let Some(size) = &self.size {
            (size.clone().into(), Vec::new())
        } else {
            let factors = if let [factor] = *given { vec![factor; spatial.len()] } else { given.to_vec() };
            ensure!(factors.len() == spatial.len(), Shape, "upsample" => "has {} scale factors, but its input is {shape}", factors.len());
            ensure!(given.iter().all(|it| it.is_finite() && *it > 0.0), Value, "upsample" => "needs a finite scale_factor above 0");
            (spatial.iter().zip(&factors).map(|(&size, &factor)| scaled(size, factor)).collect(), factors)
        };
        x.resized("upsample", &sizes, &factors, &self.mode, self.align_corners)
    }
}

/// `floor(size * factor)`, as a plain formula where `factor` is a short binary fraction.
fn scaled(size: Dim, factor: f64) -> Dim {
    match (0..=10).map(|bits| 1_usize << bits).find(|&divisor| (factor * divisor as f64).fract() == 0.0) {
        Some(divisor) => size * (factor * divisor as f64) as usize / divisor,
        None => size.times(factor),
    }
}

signature! {
    [] Upsample, Self::bare();
    size, get_size: Option<&[usize]> = |it| it.size.as_deref(), |it, size: Option<Vec<usize>>| Self { size, ..it };
    scale_factor, get_scale_factor: Option<&[f64]> = |it| it.scale_factor.as_deref(),
        |it, scale_factor: Option<Vec<f64>>| Self { scale_factor, ..it };
    mode, get_mode: &str = |it| &it.mode, |it, mode: String| it.mode(&mode);
    align_corners, get_align_corners: bool;
}
