//! Putting the results of max pooling back in their places.

use super::PerAxis;
use crate::error::{ensure, err};
use crate::tensor::{require, unify_all};
use crate::{Cell, Condition, Dim, Forward, Result, Shape, Tensor};

/// [`MaxUnpool`] over `[batch, channels, length]`.
pub type MaxUnpool1d = MaxUnpool<1>;
/// [`MaxUnpool`] over `[batch, channels, height, width]`.
pub type MaxUnpool2d = MaxUnpool<2>;
/// [`MaxUnpool`] over `[batch, channels, depth, height, width]`.
pub type MaxUnpool3d = MaxUnpool<3>;

/// Zeros, with each element at the index that [`MaxPool::with_indices`](super::MaxPool::with_indices) gave it.
///
/// Call it on `(values, indices)`. Where pooling left out a remainder, add the shape that was pooled:
///
/// ```
/// # use layers_core::prelude::*;
/// let x = Tensor::randn([1, 3, 5, 5])?;
/// let (values, indices) = MaxPool2d::new(2).with_indices(&x)?;
/// assert_eq!(MaxUnpool2d::new(2).call(&(values, indices, x.shape()))?.shape(), x.shape());
/// # Ok::<(), Error>(())
/// ```
#[derive(Cell, Clone)]
#[cell(name = ["MaxUnpool1d", "MaxUnpool2d", "MaxUnpool3d"][N - 1])]
pub struct MaxUnpool<const N: usize> {
    kernel_size: [usize; N],
    stride: [usize; N],
    padding: [usize; N],
}

impl<const N: usize> MaxUnpool<N> {
    /// For windows that do not overlap.
    pub fn new(kernel_size: impl PerAxis<N>) -> Self {
        let kernel_size = kernel_size.per_axis();
        Self { kernel_size, stride: kernel_size, padding: [0; N] }
    }

    options! {
        /// The step between the pooling's windows.
        stride: impl PerAxis<N> => stride.per_axis();
        /// The pooling's room on each side.
        padding: impl PerAxis<N> => padding.per_axis();
    }

    getters! {
        /// The size of the pooling's window.
        kernel_size: [usize; N];
    }
}

#[located]
impl<const N: usize> Forward<(Tensor, Tensor)> for MaxUnpool<N> {
    /// # Shapes
    /// `[batch, channels, ..]` twice, to `(size - 1) * stride - 2 * padding + kernel_size` on each further axis. The
    /// batch axis is optional.
    fn forward(&self, (x, indices): &(Tensor, Tensor)) -> Result<Tensor> {
        unpool(x, indices, [&self.kernel_size, &self.stride, &self.padding], None)
    }
}

#[located]
impl<const N: usize> Forward<(Tensor, Tensor, Shape)> for MaxUnpool<N> {
    /// # Shapes
    /// As without it, but the last sizes are those of the given shape.
    fn forward(&self, (x, indices, size): &(Tensor, Tensor, Shape)) -> Result<Tensor> {
        unpool(x, indices, [&self.kernel_size, &self.stride, &self.padding], Some(size))
    }
}

fn unpool(
    x: &Tensor,
    indices: &Tensor,
    [kernel, stride, padding]: [&[usize]; 3],
    asked: Option<&Shape>,
) -> Result<Tensor> {
    const NAME: &str = "max_unpool";
    let (shape, first) = (x.shape(), x.channel_axis(NAME, kernel.len())? + 1);
    ensure!(!kernel.contains(&0) && !stride.contains(&0), Value, NAME => "needs a kernel_size and a stride of at least 1");
    unify_all(
        &indices.shape(),
        &shape,
        || err!(Shape, NAME => "expects an index for each element of {shape}, but they are {}", indices.shape()),
    )?;
    let size = |i: usize| (shape[first + i] - 1) * stride[i] + kernel[i] - Dim::from(padding[i]) * 2;
    let mut sizes: Shape = (0..kernel.len()).map(size).collect();
    if let Some(asked) = asked {
        let misfit =
            || err!(Shape, NAME => "expects an output size within a stride of {sizes}, but got {asked}");
        let last = &asked[asked.ndims().checked_sub(kernel.len()).ok_or_else(misfit)?..];
        for ((&size, &plain), &stride) in last.iter().zip(sizes.iter()).zip(stride) {
            require(Condition::at_least(size + stride, plain + 1), misfit)?;
            require(Condition::at_least(plain + stride, size + 1), misfit)?;
        }
        sizes = last.into();
    }
    sizes.validate().map_err(|error| error.context(NAME))?;
    let (axis, advice) =
        (first.cast_signed(), "call it on `(values, indices, shape)`, with the shape that was pooled");
    indices.expect_indices(NAME, "indices")?;
    indices.expect_range(NAME, "index", sizes.numel()).map_err(|error| error.advising(advice.to_owned()))?;
    let zeros = x.new_full(shape.spliced(first..shape.ndims(), [sizes.numel()]), 0.0)?;
    zeros.scatter(axis, &indices.flatten(axis, -1)?, x.flatten(axis, -1))?.unflatten(axis, sizes)
}

signature! {
    [const N: usize] MaxUnpool<N>, Self::new(kernel_size: [usize; N]);
    stride, get_stride: [usize; N];
    padding, get_padding: [usize; N];
}

declare!((Tensor, Tensor) => MaxUnpool1d, MaxUnpool2d, MaxUnpool3d);
