//! Reading an image between its pixels, at coordinates that run from -1 to 1 across it.

use super::rule::{one_of, require, same_float, unify_all};
use super::{Tensor, pointwise};
use crate::device::DType;
use crate::error::{Result, err};
use crate::shape::{Condition, Dim, Shape};

const NAME: &str = "grid_sample";

#[located]
impl Tensor {
    /// This image's values at the points of `grid`, whose last axis has `x` (along the width), `y` and perhaps `z`.
    ///
    /// `mode` is `"bilinear"`, `"nearest"` or `"bicubic"`. `padding_mode` says what lies outside:
    /// `"zeros"`, `"border"` or `"reflection"`. With `align_corners`, -1 and 1 are the centres of the outer pixels, and
    /// otherwise their outer edges. PyTorch's defaults are `"bilinear"`, `"zeros"` and `false`.
    ///
    /// # Shapes
    /// `[batch, channels, height, width]` and `[batch, rows, columns, 2]` to `[batch, channels, rows, columns]`, or
    /// the same with a depth before the height and 3 coordinates.
    pub fn grid_sample(
        &self,
        grid: &Self,
        mode: &str,
        padding_mode: &str,
        align_corners: bool,
    ) -> Result<Self> {
        let mode = one_of(
            NAME,
            "mode",
            mode,
            &[("bilinear", Mode::Linear), ("nearest", Mode::Nearest), ("bicubic", Mode::Cubic)],
        )?;
        let outsides =
            [("zeros", Outside::Zeros), ("border", Outside::Border), ("reflection", Outside::Reflection)];
        let outside = one_of(NAME, "padding_mode", padding_mode, &outsides)?;
        same_float(NAME, &[self, grid])?;
        let (shape, points) = (self.shape(), grid.shape());
        let misfit = || err!(Shape, NAME => "expects [batch, channels, height, width] and a grid of [batch, rows, columns, 2], or both with a depth and 3 coordinates, but got {shape} and {points}");
        if !matches!(shape.ndims(), 4 | 5) || points.ndims() != shape.ndims() {
            return Err(misfit());
        }
        let sizes = Shape::from(&shape[2..]);
        unify_all(&[points[0], points[sizes.ndims() + 1]], &[shape[0], sizes.ndims().into()], misfit)?;
        require(
            Condition::at_least(sizes.numel(), 1),
            || err!(Shape, NAME => "has nothing to read in {shape}"),
        )?;

        self.widened(NAME, |image| {
            // One row for each pixel of the batch, and one of zeros for all that is outside.
            let pixels = image.flatten(2, -1)?.transpose(1, 2)?.flatten(0, 1)?.pad([0, 0, 0, 1], 0.0)?;
            let coordinates = grid.to_dtype(image.dtype())?.flatten(1, -2)?;
            let sample = image.new_arange(shape[0])?.unsqueeze(1)?;
            let mut taps = vec![Tap { is_inside: sample.ge(0)?, position: sample, weight: image.new_full([1], 1.0)? }];
            for (axis, &size) in sizes.iter().enumerate() {
                let along = Axis { size, outside, align_corners }.taps(mode, &coordinates.select(-1, sizes.ndims() - 1 - axis)?)?;
                taps = taps.iter().flat_map(|outer| along.iter().map(move |inner| outer.then(inner, size))).collect::<Result<_>>()?;
            }
            // A place that is NaN is nowhere, and not outside.
            let outside = coordinates.isnan()?.any(-1)?.where_cond(f64::NAN, 0.0)?.like(image)?;
            let mut sum = image.new_full([1], 0.0)?;
            for Tap { position, weight, is_inside } in taps {
                let values = pixels.picked(0, &is_inside.where_cond(position, shape[0] * sizes.numel())?)?;
                let weight = is_inside.where_cond(weight, &outside)?.unsqueeze(-1)?;
                sum = pointwise!(NAME, [values, weight, sum] => |values, weight, sum| sum + (values * weight)?)?;
            }
            sum.transpose(1, 2)?.unflatten(2, &points[1..=sizes.ndims()])
        })
    }

    /// The grid with which [`grid_sample`](Self::grid_sample) applies these affine maps, from an output's coordinates to
    /// an input's. `size` is the shape of that output.
    ///
    /// # Shapes
    /// `[batch, 2, 3]` and a `size` of `[batch, channels, height, width]` to `[batch, height, width, 2]`, or
    /// `[batch, 3, 4]` likewise with a depth.
    pub fn affine_grid(&self, size: impl Into<Shape>, align_corners: bool) -> Result<Self> {
        const NAME: &str = "affine_grid";
        let (size, shape) = (size.into(), self.shape());
        size.validate().map_err(|error| error.context(NAME))?;
        let misfit = || err!(Shape, NAME => "expects [batch, 2, 3] for a size of [batch, channels, height, width], or [batch, 3, 4] with a depth, but got {shape} for {size}");
        let (4 | 5, spatial) = (size.ndims(), size.ndims().saturating_sub(2)) else { return Err(misfit()) };
        unify_all(&shape, &[size[0], spatial.into(), (spatial + 1).into()], misfit)?;
        self.widened(NAME, |maps| {
            let column = |at: usize| {
                maps.select(2, at)?
                    .reshape(Shape::from(vec![1; spatial + 2]).with(0, size[0]).with(spatial + 1, spatial))
            };
            (1..=spatial).try_fold(column(spatial)?, |grid, axis| {
                let count = size[axis + 1];
                let steps = ((maps.new_arange(count)? * 2)? - (count - 1))?.to_dtype(maps.dtype())?;
                let centres = (steps / if align_corners { (count - 1).max(1) } else { count })?;
                grid + (centres.reshape(Shape::from(vec![1; spatial + 2]).with(axis, count))?
                    * column(spatial - axis))?
            })
        })
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Nearest,
    Linear,
    Cubic,
}

#[derive(Clone, Copy, PartialEq)]
enum Outside {
    Zeros,
    Border,
    Reflection,
}

/// One of the pixels that each point is a weighted sum of.
struct Tap {
    position: Tensor,
    weight: Tensor,
    is_inside: Tensor,
}

impl Tap {
    /// This, continued along a further axis of `size`.
    fn then(&self, inner: &Self, size: Dim) -> Result<Self> {
        Ok(Self {
            position: ((&self.position * size)? + &inner.position)?,
            weight: (&self.weight * &inner.weight)?,
            is_inside: self.is_inside.logical_and(&inner.is_inside)?,
        })
    }
}

struct Axis {
    size: Dim,
    outside: Outside,
    align_corners: bool,
}

impl Axis {
    fn taps(&self, mode: Mode, coordinates: &Tensor) -> Result<Vec<Tap>> {
        let span = if self.align_corners { self.size - 1 } else { self.size };
        let place = ((((coordinates + 1)? * span)? - i32::from(!self.align_corners))? / 2)?;
        let place = if mode == Mode::Cubic { place } else { self.bounded(&place, span)? };
        let first = if mode == Mode::Nearest { place.round()? } else { place.floor()? };
        let past = (place - &first)?;
        // Keys's cubic kernel with -0.75, within one pixel and beyond.
        let near = |d: Tensor| pointwise!(NAME, [d] => |d| (((d * 1.25)? - 2.25)? * d.square())? + 1);
        let far = |d: Tensor| pointwise!(NAME, [d] => |d| (((((d * -0.75)? + 3.75)? * d)? - 6)? * d)? + 3);
        let weights = match mode {
            Mode::Nearest => vec![(0, ((past * 0)? + 1)?)],
            Mode::Linear => vec![(0, (1.0 - &past)?), (1, past)],
            Mode::Cubic => {
                vec![
                    (-1, far((&past + 1)?)?),
                    (0, near(past.clone())?),
                    (1, near((1.0 - &past)?)?),
                    (2, far((2.0 - past)?)?),
                ]
            }
        };
        let tap = |(offset, weight): (i32, Tensor)| {
            let pixel = (first.detach() + offset)?;
            let pixel = if mode == Mode::Cubic { self.bounded(&pixel, span)? } else { pixel };
            let is_inside = pixel.ge(0)?.logical_and(&pixel.lt(self.size)?)?;
            Ok(Tap { position: is_inside.where_cond(pixel, 0)?.to_dtype(DType::I64)?, weight, is_inside })
        };
        weights.into_iter().map(tap).collect()
    }

    /// Brings places, counted in pixels, into an image that reaches over `span` of them.
    fn bounded(&self, place: &Tensor, span: Dim) -> Result<Tensor> {
        let place = match self.outside {
            Outside::Zeros => return Ok(place.clone()),
            Outside::Border => place.clone(),
            Outside::Reflection => {
                let edge = if self.align_corners { 0.0 } else { -0.5 };
                let phase = (place - edge)?.abs()?.fmod((span * 2).max(1))?;
                (phase.lt(span)?.where_cond(&phase, (-&phase)? + span * 2)? + edge)?
            }
        };
        place.clamp(0, self.size - 1)
    }
}
