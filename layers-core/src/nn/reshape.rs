//! Layers that only rearrange their input.

use crate::error::{ensure, err};
use crate::{Cell, Dim, Forward, Result, Shape, Tensor};

/// Merges a run of axes: by default all but the first. Use it as `Flatten` or `Flatten.start_dim(2)`.
#[derive(Cell, Clone, Copy)]
pub struct Flatten {
    start_dim: isize,
    end_dim: isize,
}

/// The [`Flatten`](struct@Flatten) layer with its defaults.
#[expect(non_upper_case_globals, reason = "it stands for a unit struct's value")]
pub const Flatten: Flatten = Flatten { start_dim: 1, end_dim: -1 };

impl Default for Flatten {
    fn default() -> Self {
        Flatten
    }
}

impl Flatten {
    /// The same as the constant `Flatten`.
    pub fn new() -> Self {
        Flatten
    }

    /// The first axis to merge.
    #[must_use]
    pub fn start_dim(self, start_dim: isize) -> Self {
        Self { start_dim, ..self }
    }

    /// The last axis to merge.
    #[must_use]
    pub fn end_dim(self, end_dim: isize) -> Self {
        Self { end_dim, ..self }
    }
}

#[located]
impl Forward for Flatten {
    /// # Shapes
    /// `[batch, a, b, ..]` to `[batch, a * b * ..]`.
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        x.flatten(self.start_dim, self.end_dim)
    }
}

/// Splits one axis into several.
#[derive(Cell, Clone)]
pub struct Unflatten {
    dim: isize,
    unflattened_size: Shape,
}

impl Unflatten {
    /// One of the sizes may be `-1`, and is then worked out.
    pub fn new(dim: isize, unflattened_size: impl Into<Shape>) -> Self {
        Self { dim, unflattened_size: unflattened_size.into() }
    }

    getters! {
        /// The axis that is split.
        dim: isize;
        /// The sizes that take its place.
        unflattened_size: Shape => clone;
    }
}

#[located]
impl Forward for Unflatten {
    /// # Shapes
    /// The input's, with `unflattened_size` in place of `dim`.
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        x.unflatten(self.dim, &self.unflattened_size)
    }
}

/// Reorders the axes.
#[derive(Cell, Clone)]
pub struct Permute {
    dims: Vec<isize>,
}

impl Permute {
    /// The output's axis `i` is the input's `dims[i]`.
    pub fn new(dims: impl Into<Vec<isize>>) -> Self {
        Self { dims: dims.into() }
    }

    getters! {
        /// The input's axis for each of the output's.
        dims: &[isize] => as_slice;
    }
}

#[located]
impl Forward for Permute {
    /// # Shapes
    /// The input's, in the order of `dims`.
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        x.permute(&self.dims[..])
    }
}

/// Moves channels into blocks of pixels.
#[derive(Cell, Clone, Copy)]
pub struct PixelShuffle {
    upscale_factor: usize,
}

impl PixelShuffle {
    /// Blocks of `upscale_factor` by `upscale_factor`.
    pub fn new(upscale_factor: usize) -> Self {
        Self { upscale_factor }
    }

    getters! {
        /// The side of a block.
        upscale_factor: usize;
    }
}

#[located]
impl Forward for PixelShuffle {
    /// # Shapes
    /// `[.., channels * r * r, h, w]` to `[.., channels, h * r, w * r]`.
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        const NAME: &str = "pixel_shuffle";
        let r = block_size(NAME, x, self.upscale_factor)?;
        let misfit = |_| err!(Shape, NAME => "expects a multiple of {r} * {r} channels, but its input is {}", x.shape());
        let blocks = x.unflatten(-3, [x.dim(-3)? / r / r, r, r]).map_err(misfit)?;
        reordered(&blocks, [0, 3, 1, 4, 2])?.flatten(-2, -1)?.flatten(-3, -2)
    }
}

/// Moves blocks of pixels into channels: the inverse of [`PixelShuffle`].
#[derive(Cell, Clone, Copy)]
pub struct PixelUnshuffle {
    downscale_factor: usize,
}

impl PixelUnshuffle {
    /// Blocks of `downscale_factor` by `downscale_factor`.
    pub fn new(downscale_factor: usize) -> Self {
        Self { downscale_factor }
    }

    getters! {
        /// The side of a block.
        downscale_factor: usize;
    }
}

#[located]
impl Forward for PixelUnshuffle {
    /// # Shapes
    /// `[.., channels, h * r, w * r]` to `[.., channels * r * r, h, w]`.
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        const NAME: &str = "pixel_unshuffle";
        let r = block_size(NAME, x, self.downscale_factor)?;
        let misfit = |_| err!(Shape, NAME => "expects a height and width that are multiples of {r}, but its input is {}", x.shape());
        let split = |x: &Tensor, axis| x.unflatten(axis, [x.dim(axis)? / r, r]).map_err(misfit);
        reordered(&split(&split(x, -2)?, -1)?, [0, 2, 4, 1, 3])?.flatten(-5, -3)
    }
}

fn block_size(name: &'static str, x: &Tensor, factor: usize) -> Result<Dim> {
    ensure!(factor > 0, Value, name => "needs a factor of at least 1");
    ensure!(x.ndims() >= 3, Shape, name => "expects [.., channels, height, width], but its input is {}", x.shape());
    Ok(factor.into())
}

/// Permutes the last five axes.
fn reordered(x: &Tensor, order: [isize; 5]) -> Result<Tensor> {
    x.permute((0..).take(x.ndims() - 5).chain(order.map(|axis| axis - 5)).collect::<Vec<_>>())
}

signature! {
    [] Flatten, Self::default();
    start_dim, get_start_dim: isize;
    end_dim, get_end_dim: isize;
}
signature! { [] Unflatten, Self::new(dim: isize, unflattened_size: Shape); }
signature! { [] Permute, Self::new(dims: Vec<isize>); }
signature! { [] PixelShuffle, Self::new(upscale_factor: usize); }
signature! { [] PixelUnshuffle, Self::new(downscale_factor: usize); }
