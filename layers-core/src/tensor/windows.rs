//! Sliding windows as elements of their own: copying them out, adding them back, and finding their largest.

use super::Tensor;
use super::conv::Window;
use super::rule::{same_float, unify};
use crate::error::{Result, bail, ensure, err};
use crate::shape::{Dim, Shape};

#[located]
impl Tensor {
    /// The windows of `size` elements along `axis`, `step` apart. That axis counts them, and a new last one holds each.
    pub fn unfold(&self, axis: isize, size: usize, step: usize) -> Result<Self> {
        let axis = self.0.shape.axis("unfold", axis)?;
        let window = Window { size: size.into(), stride: step, padding: (0, 0), dilation: 1 };
        let count = self.window_count("unfold", axis, &window, false)?;
        let positions = ((self.new_arange(count)?.unsqueeze(1)? * step)? + self.new_arange(size))?;
        let order = (0..=self.ndims()).filter(|&it| it != axis + 1).chain([axis + 1]).collect();
        self.picked(axis, &positions)?.permuted(order)
    }
}

/// Windows over the last axes, with one of each option for each axis.
#[derive(Clone, Copy)]
pub(crate) struct Sliding<'a> {
    pub(crate) name: &'static str,
    pub(crate) kernel: &'a [usize],
    pub(crate) stride: &'a [usize],
    pub(crate) padding: &'a [usize],
    pub(crate) dilation: &'a [usize],
    pub(crate) ceil_mode: bool,
}

/// Where the windows lie.
struct Places {
    /// `[elements of a window, windows]`: the row-major position among the spatial axes, or some other if outside.
    positions: Tensor,
    /// `None` if nothing is.
    outside: Option<Tensor>,
    /// The number of windows along each axis.
    counts: Vec<Dim>,
}

impl Places {
    fn filled(&self, windows: &Tensor, value: f64) -> Result<Tensor> {
        self.outside
            .as_ref()
            .map_or_else(|| Ok(windows.clone()), |outside| windows.masked_fill(outside, value))
    }
}

impl Sliding<'_> {
    /// In `image`, of which only the shape matters, for use with `x`.
    fn places(self, image: &Tensor, x: &Tensor) -> Result<Places> {
        let mut positions = x.new_arange(1)?.unsqueeze(0)?;
        let (mut outside, mut counts) = (positions.ne(0)?, Vec::new());
        for (i, axis) in (image.ndims() - self.kernel.len()..image.ndims()).enumerate() {
            let (stride, padding, dilation, size) =
                (self.stride[i], self.padding[i], self.dilation[i], image.0.shape[axis]);
            let window =
                Window { size: self.kernel[i].into(), stride, padding: (padding, padding), dilation };
            counts.push(image.window_count(self.name, axis, &window, self.ceil_mode)?);
            let starts = ((x.new_arange(counts[i])? * stride)? - padding)?;
            let along = ((x.new_arange(window.size)? * dilation)?.unsqueeze(1)? + starts)?.unsqueeze(1)?;
            let inside = along.clamp(0, size - 1)?;
            let spread = |so_far: &Tensor| so_far.unsqueeze(1)?.unsqueeze(-1);
            let merged = |both: Tensor| both.flatten(2, 3)?.flatten(0, 1);
            outside = merged(spread(&outside)?.logical_or(&along.ne(&inside)?)?)?;
            positions = merged(((spread(&positions)? * size)? + inside)?)?;
        }
        let has_outside = self.ceil_mode || self.padding.iter().any(|&it| it > 0);
        Ok(Places { positions, outside: has_outside.then_some(outside), counts })
    }

    /// `[.., channels, elements of a window, windows]`, with `fill` outside.
    fn copied(self, x: &Tensor, fill: f64) -> Result<(Tensor, Places)> {
        let first = x.channel_axis(self.name, self.kernel.len())? + 1;
        let places = self.places(x, x)?;
        Ok((
            places.filled(&x.flatten(first.cast_signed(), -1)?.picked(first, &places.positions)?, fill)?,
            places,
        ))
    }

    /// `[.., channels, ..sizes]` to `[.., channels * elements of a window, windows]`.
    pub(crate) fn unfold(self, x: &Tensor) -> Result<Tensor> {
        self.copied(x, 0.0)?.0.flatten(-3, -2)
    }

    /// The transpose of [`unfold`](Self::unfold).
    pub(crate) fn fold(self, x: &Tensor, sizes: &[usize]) -> Result<Tensor> {
        let (name, shape, sizes) = (self.name, x.shape(), Shape::from(sizes));
        same_float(name, &[x])?;
        let ([_, stacked, windows] | [stacked, windows]) = shape[..] else {
            bail!(Shape, name => "expects [batch, channels * kernel, windows], with or without the batch, but its input is {shape}");
        };
        sizes.validate().map_err(|error| error.context(name))?;
        let places = self.places(&Tensor::symbolic(&sizes), x)?;
        let [each, count] = places.positions.dims()?;
        unify(
            windows,
            count,
            || err!(Shape, name => "expects {count} windows for an output_size of {sizes}, but its input is {shape}"),
        )?;
        unify(
            stacked / each * each,
            stacked,
            || err!(Shape, name => "expects a multiple of the kernel's {each} elements before the last axis of {shape}"),
        )?;
        let terms = places.filled(&x.unflatten(-2, [stacked / each, each])?, 0.0)?.flatten(-2, -1)?;
        terms
            .summed_into(x.ndims() - 1, &places.positions.flatten(0, 1)?, sizes.numel())?
            .unflatten(-1, sizes)
    }

    /// The first largest element of each window, and its row-major position among the spatial axes.
    pub(crate) fn largest(self, x: &Tensor) -> Result<(Tensor, Tensor)> {
        same_float(self.name, &[x])?;
        for (&size, &padding) in self.kernel.iter().zip(self.padding) {
            ensure!(padding <= size / 2, Value, self.name => "needs a padding of at most half its kernel_size {size}, but got {padding}");
        }
        let (windows, places) = self.copied(x, f64::NEG_INFINITY)?;
        let (winners, axis) = (windows.argmax(-2)?.unsqueeze(-2)?, windows.ndims() - 2);
        let won =
            |all: &Tensor| all.gathered(axis, &winners)?.squeeze(-2)?.unflatten(-1, places.counts.clone());
        Ok((won(&windows)?, won(&places.positions.expand(windows.shape())?)?))
    }
}
