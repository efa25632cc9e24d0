//! Padding and repeating.

use super::Tensor;
use super::rule::{one_of, require};
use crate::error::{Result, ensure, err};
use crate::shape::{Condition, Dim, Shape};

/// What fills the room that padding adds.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Fill {
    Constant(f64),
    Reflect,
    Replicate,
    Circular,
}

impl Fill {
    /// The fill that PyTorch's `option` names by `mode`, where `zeros` is its name for those.
    pub(crate) fn named(name: &'static str, option: &str, mode: &str, zeros: &'static str) -> Result<Self> {
        let fills = [
            (zeros, Self::Constant(0.0)),
            ("reflect", Self::Reflect),
            ("replicate", Self::Replicate),
            ("circular", Self::Circular),
        ];
        one_of(name, option, mode, &fills)
    }
}

#[located]
impl Tensor {
    /// Adds `value` around the last axes. As in PyTorch, `padding` is before and after for the last axis,
    /// then for the one before it, and so on. A negative amount cuts.
    pub fn pad(&self, padding: impl Into<Shape>, value: f64) -> Result<Self> {
        self.padded(&padding.into(), Fill::Constant(value))
    }

    /// As [`pad`](Self::pad), by the `mode` `"constant"` (zeros), `"reflect"`, `"replicate"` or `"circular"`.
    pub fn pad_with_mode(&self, padding: impl Into<Shape>, mode: &str) -> Result<Self> {
        self.padded(&padding.into(), Fill::named("pad", "mode", mode, "constant")?)
    }

    pub(crate) fn padded(&self, padding: &Shape, fill: Fill) -> Result<Self> {
        ensure!(padding.len().is_multiple_of(2) && padding.len() <= 2 * self.ndims(), Shape, "pad" =>
            "expects two amounts for each of the last axes of {}, but got {padding}", self.shape());
        let mut axes = padding.chunks(2).zip((0..self.ndims()).rev());
        axes.try_fold(self.clone(), |x, (sides, axis)| x.pad_axis(axis, [sides[0] + 0, sides[1] + 0], fill))
    }

    fn pad_axis(&self, axis: usize, [before, after]: [Dim; 2], fill: Fill) -> Result<Self> {
        if before.is(0) && after.is(0) {
            return Ok(self.clone());
        }
        let (shape, size) = (self.shape(), self.0.shape[axis]);
        let misfit = |why: &str| err!(Shape, "pad" => "cannot pad axis {axis} of {shape} by {before} and {after}: {why}");
        let [cut_before, cut_after] = [before, after].map(|side| (0 - side).max(0));
        let kept = size - cut_before - cut_after;
        require(Condition::at_least(kept, 0), || misfit("that cuts more than there is"))?;
        let border = |amount: Dim, leading: bool| match fill {
            Fill::Constant(value) => self.new_full(shape.with(axis, amount), value),
            Fill::Reflect => {
                require(Condition::at_least(size, amount + 1), || {
                    misfit("a reflection must be shorter than the axis")
                })?;
                self.sliced(axis, if leading { 1.into() } else { size - amount - 1 }, amount, 1)?
                    .flip(axis.cast_signed())
            }
            Fill::Replicate => {
                require(Condition::at_least(size, 1), || misfit("it has no edge to repeat"))?;
                self.sliced(axis, if leading { 0.into() } else { size - 1 }, 1.into(), 1)?
                    .expand(shape.with(axis, amount))
            }
            Fill::Circular => {
                require(Condition::at_least(kept, amount), || {
                    misfit("it cannot wrap around more than once")
                })?;
                self.sliced(axis, if leading { cut_before + kept - amount } else { cut_before }, amount, 1)
            }
        };
        let side = |amount: Dim, leading| (!amount.max(0).is(0)).then(|| border(amount.max(0), leading));
        let middle = if kept.is(size) { Ok(self.clone()) } else { self.sliced(axis, cut_before, kept, 1) };
        let parts = [side(before, true), Some(middle), side(after, false)];
        Self::cat(&parts.into_iter().flatten().collect::<Result<Vec<_>>>()?, axis.cast_signed())
    }

    /// Tiles the tensor: `repeats` has a count for each axis, and may add leading ones.
    #[doc(alias = "tile")]
    pub fn repeat(&self, repeats: impl Into<Shape>) -> Result<Self> {
        let (shape, repeats) = (self.shape(), repeats.into());
        ensure!(repeats.ndims() >= shape.ndims(), Shape, "repeat" => "needs a count for each axis of {shape}, but got {repeats}");
        let x =
            self.reshaped("repeat", shape.spliced(0..0, vec![1.into(); repeats.ndims() - shape.ndims()]))?;
        repeats.iter().enumerate().try_fold(x, |x, (axis, &count)| x.repeated("repeat", axis, count, 0))
    }

    /// Repeats each element `repeats` times in a row along `axis`.
    pub fn repeat_interleave(&self, repeats: impl Into<Dim>, axis: isize) -> Result<Self> {
        const NAME: &str = "repeat_interleave";
        self.repeated(NAME, self.0.shape.axis(NAME, axis)?, repeats.into(), 1)
    }

    /// Merges `axis` with a new one of `count` copies, which is `offset` places after it.
    fn repeated(&self, name: &'static str, axis: usize, count: Dim, offset: usize) -> Result<Self> {
        if count.is(1) {
            return Ok(self.clone());
        }
        count.validate().map_err(|error| error.context(name))?;
        let (shape, at) = (self.shape(), axis + offset);
        let copies = self.unsqueeze(at.cast_signed())?.expand(shape.spliced(at..at, [count]))?;
        copies.reshaped(name, shape.with(axis, shape[axis] * count))
    }

    /// Moves the elements `shift` places along `axis`, wrapping around.
    pub fn roll(&self, shift: impl Into<Dim>, axis: isize) -> Result<Self> {
        let (size, shift) = (self.0.shape[self.0.shape.axis("roll", axis)?], shift.into() + 0);
        ensure!(shift.constant().is_none_or(|it| it.unsigned_abs() < 1 << 62), Value, "roll" => "got a shift of {shift}, which is too large");
        let wrapped = shift - shift / size.max(1) * size.max(1);
        Self::cat(&[self.narrow(axis, size - wrapped, wrapped)?, self.narrow(axis, 0, size - wrapped)?], axis)
    }
}
