//! Reshaping, reordering, cutting and joining.

use std::borrow::Borrow;

use super::Tensor;
use super::advice;
use super::axes::{Axes, resolve};
use super::op::Definition;
use super::operand::promoted;
use super::rule::{require, unify, unify_all};
use super::run::Call;
use super::tape::Rule;
use crate::device::Raw;
use crate::error::{Result, bail, ensure, err};
use crate::shape::{Condition, Dim, Shape};
use crate::sorting::Order;

#[located]
impl Tensor {
    /// The same elements in another shape. One size may be `-1`, and is then worked out.
    #[doc(alias("view", "view_as", "reshape_as"))]
    pub fn reshape(&self, shape: impl Into<Shape>) -> Result<Self> {
        let asked = shape.into();
        Ok(self.reshaped("reshape", fit(&self.0.shape, &asked)?)?.reshaped_from(self, &asked))
    }

    /// Merges the axes from `start` to `end`, both included.
    pub fn flatten(&self, start: isize, end: isize) -> Result<Self> {
        let shape = if self.ndims() == 0 { Shape::from([1]) } else { self.shape() };
        let (first, last) = (shape.axis("flatten", start)?, shape.axis("flatten", end)?);
        ensure!(first <= last, Shape, "flatten" => "starts at axis {start} of {shape}, which is after its end {end}");
        let merged = shape.spliced(first..last + 1, [Shape::from(&shape[first..=last]).numel()]);
        Ok(self.reshaped("flatten", merged)?.flattened_from(self, first, last))
    }

    /// Splits `axis` into several. One of their sizes may be `-1`, and is then worked out.
    pub fn unflatten(&self, axis: isize, sizes: impl Into<Shape>) -> Result<Self> {
        let (shape, sizes) = (self.shape(), sizes.into());
        let axis = shape.axis("unflatten", axis)?;
        let parts = fit(&Shape::from([shape[axis]]), &sizes)
            .map_err(|_| err!(Shape, "unflatten" => "cannot split axis {axis} of {shape} into {sizes}"))?;
        self.reshaped("unflatten", shape.spliced(axis..axis + 1, parts.iter().copied()))
    }

    /// The number of elements.
    #[doc(alias = "nelement")]
    #[track_caller]
    pub fn numel(&self) -> Dim {
        self.note_sizes(|_| true);
        self.0.shape.numel()
    }

    /// The transpose of a matrix. A tensor of fewer axes is unchanged.
    pub fn t(&self) -> Result<Self> {
        ensure!(self.ndims() <= 2, Shape, "t" => "expects at most 2 axes, but its input is {}; use `transpose(-2, -1)`", self.0.shape);
        self.permuted((0..self.ndims()).rev().collect())
    }

    /// This tensor. Every operation takes any memory layout, so ported code may keep or drop this call.
    pub fn contiguous(&self) -> Result<Self> {
        Ok(self.clone())
    }

    /// Inserts an axis of size 1, which the result has at `axis`.
    pub fn unsqueeze(&self, axis: isize) -> Result<Self> {
        let (shape, one) = (self.shape(), [Dim::from(1)]);
        let misfit = |_| err!(Shape, "unsqueeze" => "cannot insert axis {axis} into {shape}");
        let axis = shape.spliced(0..0, one).axis("unsqueeze", axis).map_err(misfit)?;
        Ok(self.reshaped("unsqueeze", shape.spliced(axis..axis, one))?.unsqueezed_from(self, axis))
    }

    /// Removes `axis`. Unlike in PyTorch, it is an error if its size is not 1.
    pub fn squeeze(&self, axis: isize) -> Result<Self> {
        let shape = self.shape();
        let axis = shape.axis("squeeze", axis)?;
        unify(
            shape[axis],
            1.into(),
            || err!(Shape, "squeeze" => "expects size 1 on axis {axis} of {shape}"),
        )?;
        self.reshaped("squeeze", shape.spliced(axis..axis + 1, []))
    }

    /// Repeats axes of size 1, and adds leading ones, without copying. A size of `-1` is kept.
    #[doc(alias("broadcast_to", "expand_as"))]
    pub fn expand(&self, shape: impl Into<Shape>) -> Result<Self> {
        let (from, asked) = (self.shape(), shape.into());
        let misfit = || err!(Shape, "expand" => "cannot make {asked} from {from}: only sizes of 1 can grow");
        let added = asked.ndims().checked_sub(from.ndims()).ok_or_else(misfit)?;
        let size = |(axis, &want): (usize, &Dim)| match axis.checked_sub(added).map(|axis| from[axis]) {
            Some(have) if want.is_wildcard() => Ok(have),
            Some(have) if !have.is(1) => unify(have, want, misfit),
            _ => Ok(want),
        };
        let to = asked.iter().enumerate().map(size).collect::<Result<Shape>>()?;
        Self::run("expand", Expand, &[self], (to, self.dtype()))
    }

    /// Reorders the axes: the result's axis `i` is this tensor's `axes[i]`.
    pub fn permute(&self, axes: impl Axes) -> Result<Self> {
        let shape = self.shape();
        let order = resolve("permute", &axes, &shape)?;
        ensure!(order.len() == shape.ndims(), Shape, "permute" => "needs every axis of {shape}, but got {order:?}");
        self.permuted(order)
    }

    /// Swaps two axes.
    #[doc(alias("swapaxes", "swapdims"))]
    pub fn transpose(&self, a: isize, b: isize) -> Result<Self> {
        let shape = self.shape();
        let mut order: Vec<usize> = (0..shape.ndims()).collect();
        order.swap(shape.axis("transpose", a)?, shape.axis("transpose", b)?);
        self.permuted(order)
    }

    /// Reverses the order of the elements along `axes`.
    pub fn flip(&self, axes: impl Axes) -> Result<Self> {
        let axes = resolve("flip", &axes, &self.shape())?;
        Self::run("flip", Flip(axes), &[self], (self.shape(), self.dtype()))
    }

    /// `length` elements along `axis`, from `start`. A negative `start` counts from the end.
    pub fn narrow(&self, axis: isize, start: impl Into<Dim>, length: impl Into<Dim>) -> Result<Self> {
        let (shape, asked, length) = (self.shape(), start.into(), length.into());
        let axis = shape.axis("narrow", axis)?;
        let start = if asked.constant().is_some_and(|start| start < 0) { shape[axis] + asked } else { asked };
        let misfit = || err!(Shape, "narrow" => "cannot take {length} elements from position {asked} on axis {axis} of {shape}");
        require(Condition::at_least(start, 0), misfit)?;
        require(Condition::at_least(length, 0), misfit)?;
        require(Condition::at_least(shape[axis], start + length), misfit)?;
        self.sliced(axis, start, length, 1)
    }

    /// The part at `index` along `axis`, without that axis. A negative `index` counts from the end.
    pub fn select(&self, axis: isize, index: impl Into<Dim>) -> Result<Self> {
        self.narrow(axis, index, 1)?.squeeze(axis)
    }

    /// Joins tensors along `axis`. Their other sizes must be equal.
    #[doc(alias("concat", "concatenate"))]
    pub fn cat(tensors: &[impl Borrow<Self>], axis: isize) -> Result<Self> {
        let tensors: Vec<&Self> = tensors.iter().map(Borrow::borrow).collect();
        let Some((first, rest)) = tensors.split_first() else {
            bail!(Shape, "cat" => "needs at least one tensor")
        };
        let mut shape = first.shape();
        let axis = shape.axis("cat", axis)?;
        let mut dtype = first.dtype();
        for next in rest {
            let other = next.shape();
            let misfit =
                || err!(Shape, "cat" => "cannot join {} and {other} along axis {axis}", first.shape());
            let length = *other.get(axis).ok_or_else(misfit)?;
            shape = unify_all(&shape.with(axis, 0), &other.with(axis, 0), misfit)?
                .with(axis, shape[axis] + length);
            dtype = promoted((dtype, 0), (next.dtype(), 0));
        }
        let parts = tensors.iter().map(|it| it.to_dtype(dtype)).collect::<Result<Vec<_>>>()?;
        let parts: Vec<&Self> = parts.iter().collect();
        let joined = Self::run("cat", Cat { axis }, &parts, (shape, dtype))?;
        Ok(joined.assembled_from(&parts, axis))
    }

    /// Joins tensors of one shape along a new axis.
    pub fn stack(tensors: &[impl Borrow<Self>], axis: isize) -> Result<Self> {
        let Some(shape) = tensors.first().map(|first| first.borrow().shape()) else {
            bail!(Shape, "stack" => "needs at least one tensor");
        };
        let part = |(position, tensor): (usize, &Self)| {
            let other = tensor.shape();
            unify_all(
                &shape,
                &other,
                || err!(Shape, "stack" => "expects equal shapes, but tensor 0 is {shape} and tensor {position} is {other}"),
            )?;
            tensor.unsqueeze(axis)
        };
        let parts = tensors.iter().map(Borrow::borrow).enumerate().map(part).collect::<Result<Vec<_>>>()?;
        Self::cat(&parts, axis).map(Self::stacked)
    }

    /// For a shape that is known to hold this tensor's elements.
    pub(crate) fn reshaped(&self, name: &'static str, shape: Shape) -> Result<Self> {
        Self::run(name, Reshape, &[self], (shape, self.dtype()))
    }

    /// For a range that is known to be inside the axis.
    pub(crate) fn sliced(&self, axis: usize, start: Dim, length: Dim, step: usize) -> Result<Self> {
        let result = (self.shape().with(axis, length), self.dtype());
        Self::run("slice", Slice { axis, start, step }, &[self], result)
    }

    pub(super) fn permuted(&self, order: Vec<usize>) -> Result<Self> {
        let shape = order.iter().map(|&axis| self.0.shape[axis]).collect();
        Self::run("permute", Permute(order), &[self], (shape, self.dtype()))
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Reshape;

impl Definition for Reshape {
    fn define(&self, call: &Call<'_>) -> Result<Tensor> {
        call.primitive(&|x, sizes| Ok(x[0].reshape(sizes)), &|_, _| vec![Rule::Same])
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Expand;

impl Definition for Expand {
    fn define(&self, call: &Call<'_>) -> Result<Tensor> {
        call.primitive(&|x, sizes| Ok(x[0].expand(sizes)), &|_, _| vec![Rule::Same])
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Permute(pub(crate) Vec<usize>);

impl Definition for Permute {
    fn define(&self, call: &Call<'_>) -> Result<Tensor> {
        call.primitive(&|x, _| Ok(x[0].permute(&self.0)), &|_, _| {
            let mut inverse: Vec<usize> = (0..self.0.len()).collect();
            inverse.order_by_key(|&axis| self.0[axis]);
            vec![Rule::new([], move |g, []| g.permuted(inverse.clone()))]
        })
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Flip(pub(crate) Vec<usize>);

impl Definition for Flip {
    fn define(&self, call: &Call<'_>) -> Result<Tensor> {
        call.primitive(&|x, _| Ok(x[0].flip(&self.0)), &|_, _| {
            let op = self.clone();
            vec![Rule::new([], move |g, []| Tensor::run("flip", op.clone(), &[g], (g.shape(), g.dtype())))]
        })
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Slice {
    pub(crate) axis: usize,
    pub(crate) start: Dim,
    pub(crate) step: usize,
}

impl Definition for Slice {
    fn define(&self, call: &Call<'_>) -> Result<Tensor> {
        let Self { axis, start, step } = *self;
        let weight = call.compact(0).filter(|_| (axis, step) == (0, 1) && call.links.is_empty());
        if let Some(rows) = weight.and_then(|it| it.rows(start.get_static()?, call.sizes()?[0])) {
            return Ok(Tensor::from_compact(rows));
        }
        call.primitive(&|x, sizes| Ok(x[0].slice(axis, start.size()?, sizes[axis], step)), &|x, y| {
            let (whole, length) = (x[0].shape(), y.0.shape[axis]);
            vec![match [start, length, whole[axis]].map(Dim::get_static) {
                [Some(start), Some(1..), Some(_)] if step == 1 => Rule::Part { axis, start },
                _ => Rule::new([], move |g, []| {
                    let positions = ((g.new_arange(length)? * step)? + start)?;
                    g.summed_into(axis, &positions, whole[axis])
                }),
            }]
        })
    }

    fn reads_compact(&self) -> bool {
        true
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Cat {
    pub(crate) axis: usize,
}

impl Definition for Cat {
    fn define(&self, call: &Call<'_>) -> Result<Tensor> {
        let axis = self.axis;
        call.primitive(&|parts, _| Ok(Raw::cat(parts, axis)), &|parts, _| {
            let rule = |end: &mut Dim, part: &&Tensor| {
                let (start, length) = (*end, part.0.shape[axis]);
                *end = start + length;
                Some(Rule::new([], move |g, []| g.sliced(axis, start, length, 1)))
            };
            parts.iter().scan(0.into(), rule).collect()
        })
    }
}

/// `asked`, with any `-1` worked out, if it holds the elements of `from`.
fn fit(from: &Shape, asked: &Shape) -> Result<Shape> {
    let misfit = || {
        err!(Shape, "reshape" => "cannot make {asked} from {from}, which has {} elements", from.numel())
            .advising(advice::for_reshape(from, asked))
    };
    let mut to = asked.clone();
    if let Some(axis) = asked.iter().position(|dim| dim.is_wildcard()) {
        let others = asked.with(axis, 1);
        others.validate().map_err(|_| misfit())?;
        ensure!(!others.numel().is(0), Shape, "reshape" => "cannot work out the -1 of {asked}, which has no elements");
        let (have, rest) = cancel(from, &others);
        to = asked.with(axis, have / rest);
    }
    to.validate().map_err(|error| error.context("reshape"))?;
    if !(from.numel().is(0) && to.numel().is(0)) {
        let (have, want) = cancel(from, &to);
        require(Condition::equal(have, want), misfit)?;
    }
    Ok(to)
}

/// The element counts of two shapes, without the unknown sizes that they share: `[n, 6]` and `[n, 7]`
/// then differ outright, instead of agreeing on the condition that `n` is 0.
fn cancel(a: &Shape, b: &Shape) -> (Dim, Dim) {
    let (mut a, mut b) = (a.to_vec(), b.to_vec());
    a.retain(|dim| {
        let shared = b.iter().position(|other| other.is(*dim) && dim.get_static().is_none());
        shared.map(|position| b.remove(position)).is_none()
    });
    (Shape::from(a).numel(), Shape::from(b).numel())
}
