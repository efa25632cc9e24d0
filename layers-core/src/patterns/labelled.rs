//! A tensor whose axes are those of a pattern.

use super::term::List;
use crate::error::{Result, ensure};
use crate::shape::{Dim, Shape};
use crate::tensor::Tensor;

/// Removes these axes from a tensor.
pub(super) type Reduction<'a> = &'a dyn Fn(&Tensor, &[isize]) -> Result<Tensor>;

pub(super) struct Labelled<'a> {
    /// Its elements lie in the order of `axes`, but it is given their shape only when an operation needs that.
    pub(super) tensor: Tensor,
    pub(super) axes: List,
    /// Of every axis of the pattern.
    pub(super) sizes: &'a [Dim],
}

impl Labelled<'_> {
    pub(super) fn has(&self, axis: usize) -> bool {
        self.axes.contains(&axis)
    }

    /// Its axes that are `wanted`, in its own order.
    pub(super) fn axes_where(&self, wanted: impl Fn(usize) -> bool) -> List {
        self.axes.iter().copied().filter(|&axis| wanted(axis)).collect()
    }

    pub(super) fn shape_of(&self, axes: &[usize]) -> Shape {
        axes.iter().map(|&axis| self.sizes[axis]).collect()
    }

    /// The tensor with its axes in `order`, which has them all, and then with `shape`.
    pub(super) fn arranged(&self, order: &[usize], shape: Shape) -> Result<Tensor> {
        let position = |axis: &usize| self.axes.iter().position(|it| it == axis).map(usize::cast_signed);
        let positions: List<isize> = order.iter().filter_map(position).collect();
        if positions.is_sorted() {
            return with_shape(self.tensor.clone(), shape);
        }
        with_shape(self.split()?.permute(&positions[..])?, shape)
    }

    /// The sizes that broadcast this to the axes of `order`. One that it lacks is 1, or is left out at the start.
    pub(super) fn broadcast_sizes(&self, order: &[usize]) -> impl Iterator<Item = Dim> {
        let needed = order.iter().skip_while(|&&axis| !self.has(axis));
        needed.map(|&axis| if self.has(axis) { self.sizes[axis] } else { 1.into() })
    }

    /// The tensor with the axes of `order`, repeated along any that it lacks, and then with `shape`.
    pub(super) fn repeated(&self, order: &[usize], shape: Shape) -> Result<Tensor> {
        if order.len() == self.axes.len() {
            return self.arranged(order, shape);
        }
        let aligned = self.arranged(order, self.broadcast_sizes(order).collect())?;
        with_shape(aligned.expand(self.shape_of(order))?, shape)
    }

    /// With only the axes that are `kept`.
    pub(super) fn reduced(&self, kept: impl Fn(usize) -> bool, reduction: Reduction<'_>) -> Result<Self> {
        let removed: List<isize> =
            (0..).zip(&self.axes).filter(|(_, it)| !kept(**it)).map(|it| it.0).collect();
        let (tensor, axes) = (reduction(&self.split()?, &removed)?, self.axes_where(kept));
        let (found, expected) = (tensor.shape(), self.shape_of(&axes));
        ensure!(found.is(&expected), Shape, "the reduction must give {expected}, but gave {found}");
        Ok(Self { tensor, axes, sizes: self.sizes })
    }

    /// The same for a sum, which is no operation at all where every axis is kept.
    pub(super) fn summed(self, kept: impl Fn(usize) -> bool) -> Result<Self> {
        if self.axes.iter().all(|&axis| kept(axis)) {
            Ok(self)
        } else {
            self.reduced(kept, &|x, axes| x.sum(axes))
        }
    }

    /// With each axis once, by taking the elements at which its repeats have equal positions.
    pub(super) fn diagonal(self) -> Result<Self> {
        let repeat =
            |second| Some((self.axes[..second].iter().position(|&it| it == self.axes[second])?, second));
        let Some((first, second)) = (0..self.axes.len()).find_map(repeat) else { return Ok(self) };
        let (mut order, mut axes) = ((0..).take(self.axes.len()).collect::<Vec<isize>>(), self.axes.clone());
        order[first + 1..=second].rotate_right(1);
        let (size, at) = (self.sizes[axes.remove(second)], first.cast_signed());
        let squares = self.split()?.permute(order)?.flatten(at, at + 1)?;
        let tensor = squares.index_select(at, &(squares.new_arange(size)? * (size + 1))?)?;
        Self { tensor, axes, sizes: self.sizes }.diagonal()
    }

    fn split(&self) -> Result<Tensor> {
        with_shape(self.tensor.clone(), self.shape_of(&self.axes))
    }
}

/// For a shape that the pattern's sizes show to hold the tensor's elements.
fn with_shape(tensor: Tensor, shape: Shape) -> Result<Tensor> {
    if tensor.shape().is(&shape) { Ok(tensor) } else { tensor.reshaped("reshape", shape) }
}
