//! Interpolation, one axis at a time, as a weighted sum of selected elements.

use super::rule::{one_of, require};
use super::{Graph, Tensor};
use crate::device::DType;
use crate::error::{Result, ensure, err};
use crate::shape::{Condition, Dim, Shape};

#[derive(Clone, Copy, PartialEq)]
enum Method {
    Nearest,
    NearestExact,
    Linear,
    Cubic,
}

/// Each mode, with the number of spatial axes that it is for.
const MODES: [(&str, (Method, Option<usize>)); 6] = [
    ("nearest", (Method::Nearest, None)),
    ("nearest-exact", (Method::NearestExact, None)),
    ("linear", (Method::Linear, Some(1))),
    ("bilinear", (Method::Linear, Some(2))),
    ("trilinear", (Method::Linear, Some(3))),
    ("bicubic", (Method::Cubic, Some(2))),
];

#[located]
impl Tensor {
    /// Resizes the axes after `[batch, channels]` to `size`, with the modes of [`Upsample`](crate::nn::Upsample).
    pub fn interpolate(&self, size: impl Into<Shape>, mode: &str, align_corners: bool) -> Result<Self> {
        self.resized("interpolate", &size.into(), &[], mode, align_corners)
    }

    /// `factors`, if there are any, place the elements instead of the ratios of the sizes.
    pub(crate) fn resized(
        &self,
        name: &'static str,
        sizes: &Shape,
        factors: &[f64],
        mode: &str,
        align_corners: bool,
    ) -> Result<Self> {
        let (shape, (method, spatial)) = (self.shape(), one_of(name, "mode", mode, &MODES)?);
        ensure!((3..=5).contains(&shape.ndims()) && sizes.ndims() + 2 == shape.ndims(), Shape, name =>
            "expects [batch, channels, ..] and a size for each of 1 to 3 further axes, but got {shape} and {sizes}");
        ensure!(spatial.is_none_or(|axes| axes == sizes.ndims()), Shape, name =>
            "expects {} axes in the mode {mode:?}, but its input is {shape}", spatial.unwrap_or(0) + 2);
        ensure!(spatial.is_some() || !align_corners, Value, name => "cannot align_corners in the mode {mode:?}");
        for &size in sizes.iter().chain(&shape[2..]) {
            require(
                Condition::at_least(size, 1),
                || err!(Shape, name => "cannot resize {shape} to {sizes}: each size must be at least 1"),
            )?;
        }
        let output = shape.spliced(2..shape.ndims(), sizes.iter().copied());
        if output.known().is_some() && !self.is_symbolic() {
            super::check_memory(&output, self.dtype()).map_err(|error| error.context(name))?;
        }
        let resize = |x: &Self| {
            (0..sizes.ndims()).rev().try_fold(x.clone(), |x, i| {
                x.resize_axis(i.cast_signed() + 2, sizes[i], factors.get(i).copied(), method, align_corners)
            })
        };
        if spatial.is_some() { self.widened(name, resize) } else { resize(self) }
    }

    fn resize_axis(
        &self,
        axis: isize,
        to: Dim,
        factor: Option<f64>,
        method: Method,
        align_corners: bool,
    ) -> Result<Self> {
        let (from, blends) = (self.dim(axis)?, matches!(method, Method::Linear | Method::Cubic));
        if from.is(to) && method != Method::Cubic {
            return Ok(self.clone());
        }
        if let Some(factor) = factor.filter(|factor| !blends && factor.fract() == 0.0) {
            return self.repeat_interleave(factor as usize, axis);
        }
        // Positions are rounded as PyTorch rounds them, since that decides which element is the nearest.
        let dtype = if blends { self.dtype() } else { DType::F32 };
        let (steps, one) = (self.new_arange(to)?.to_dtype(dtype)?, self.new_full([1], 1.0)?.to_dtype(dtype)?);
        let scale = match factor {
            _ if align_corners => (one * (from - 1))? / (to - 1).max(1),
            // An unknown size may turn out to be unchanged, and is then not resampled.
            Some(factor) if from.get_static().is_none() && method != Method::Cubic => {
                (&one * from)?.eq(to)?.where_cond(&one, (&one * factor.recip())?)
            }
            Some(factor) => one * factor.recip(),
            None => (one * from)? / to,
        }?;
        let position = match method {
            Method::NearestExact => (steps + 0.5)? * scale,
            Method::Linear | Method::Cubic if !align_corners => ((steps + 0.5)? * scale)? - 0.5,
            _ => steps * scale,
        }?;
        let position = if method == Method::Linear { position.clamp_min(0)? } else { position };
        let floor = position.floor()?;
        let element = |offset: i64| {
            let positions = (floor.to_dtype(DType::I64)? + offset)?.clamp(0, from - 1)?;
            Graph::surely_in_range(|| self.index_select(axis, &positions))
        };
        let fraction = (position - &floor)?;
        let fraction = (axis + 1..self.ndims().cast_signed()).try_fold(fraction, |x, _| x.unsqueeze(-1))?;
        match method {
            Method::Nearest | Method::NearestExact => element(0),
            Method::Linear => (element(0)? * (1.0 - &fraction)?)? + (element(1)? * fraction)?,
            Method::Cubic => {
                let term = |offset: i64| {
                    element(offset)? * cubic(&(&fraction - offset)?.abs()?, matches!(offset, 0 | 1))?
                };
                (0..=2).try_fold(term(-1)?, |sum, offset| sum + term(offset)?)
            }
        }
    }
}

/// Keys' cubic kernel with `a = -0.75`, at a distance that is at most 1 if `near`, and else from 1 to 2.
fn cubic(distance: &Tensor, near: bool) -> Result<Tensor> {
    let [first, rest @ ..] = if near { [1.25, -2.25, 0.0, 1.0] } else { [-0.75, 3.75, -6.0, 3.0] };
    rest.iter().try_fold(distance.new_full([1], first)?, |sum, &coefficient| (sum * distance)? + coefficient)
}
