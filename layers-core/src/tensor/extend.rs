//! Padding and repeating.

use super::Tensor;
use super::op::Definition;
use super::rule::{one_of, require};
use super::run::Call;
use crate::device::{Fused, Raw, Run, cpu};
use crate::error::{Result, ensure, err};
use crate::shape::{Condition, Dim, Shape};

/// What fills the room that padding adds.
#[derive(Clone, Copy, Debug, PartialEq)]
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

    fn check(self, shape: &Shape, axis: usize, sides @ [before, after]: [Dim; 2]) -> Result<()> {
        let misfit = |why: &str| err!(Shape, "pad" => "cannot pad axis {axis} of {shape} by {before} and {after}: {why}");
        let (size, (_, kept)) = (shape[axis], uncut(shape[axis], sides));
        require(Condition::at_least(kept, 0), || misfit("that cuts more than there is"))?;
        for amount in sides.into_iter().map(|side| side.max(0)).filter(|amount| !amount.is(0)) {
            let (have, need, why) = match self {
                Self::Constant(_) => continue,
                Self::Reflect => (size, amount + 1, "a reflection must be shorter than the axis"),
                Self::Replicate => (size, 1.into(), "it has no edge to repeat"),
                Self::Circular => (kept, amount, "it cannot wrap around more than once"),
            };
            require(Condition::at_least(have, need), || misfit(why))?;
        }
        Ok(())
    }

    /// Where the positions before, within and after an axis of `size` come from.
    fn runs(self, size: usize, sides: [i64; 2]) -> [Run; 3] {
        let [[before, after], [start, cut]] = [1, -1].map(|sign| sides.map(|it| (sign * it).max(0) as usize));
        let kept = size - start - cut;
        let (starts, step) = match self {
            Self::Constant(_) => ([None; 2], 0),
            Self::Reflect => ([Some(before), size.checked_sub(2)], -1),
            Self::Replicate => ([Some(0), size.checked_sub(1)], 0),
            Self::Circular => ([Some(start + kept - before), Some(start)], 1),
        };
        let within = Run { start: Some(start), step: 1, len: kept };
        [Run { start: starts[0], step, len: before }, within, Run { start: starts[1], step, len: after }]
    }
}

/// The start and the length of what negative amounts leave of an axis.
fn uncut(size: Dim, sides: [Dim; 2]) -> (Dim, Dim) {
    let [before, after] = sides.map(|side| (0 - side).max(0));
    (before, size - before - after)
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
        let (mut shape, mut axes) = (self.shape(), Vec::new());
        for (sides, axis) in padding.chunks(2).zip((0..self.ndims()).rev()) {
            let sides @ [before, after] = [sides[0] + 0, sides[1] + 0];
            if !(before.is(0) && after.is(0)) {
                fill.check(&shape, axis, sides)?;
                shape = shape.with(axis, shape[axis] + before + after);
                axes.push((axis, sides));
            }
        }
        let known =
            axes.iter().map(|&(axis, [before, after])| Some((axis, [before.constant()?, after.constant()?])));
        match known.collect::<Option<Vec<_>>>().filter(|axes| !axes.is_empty() && self.dtype().is_float()) {
            Some(axes) => Self::run("pad", Pad { axes, fill }, &[self], (shape, self.dtype())),
            None => axes.iter().try_fold(self.clone(), |x, &(axis, sides)| x.pad_axis(axis, sides, fill)),
        }
    }

    /// For amounts that have been checked.
    fn pad_axis(&self, axis: usize, [before, after]: [Dim; 2], fill: Fill) -> Result<Self> {
        let (shape, size) = (self.shape(), self.0.shape[axis]);
        let (start, kept) = uncut(size, [before, after]);
        let border = |amount: Dim, leading: bool| match fill {
            Fill::Constant(value) => self.new_full(shape.with(axis, amount), value),
            Fill::Reflect => self
                .sliced(axis, if leading { 1.into() } else { size - amount - 1 }, amount, 1)?
                .flip(axis.cast_signed()),
            Fill::Replicate => self
                .sliced(axis, if leading { 0.into() } else { size - 1 }, 1.into(), 1)?
                .expand(shape.with(axis, amount)),
            Fill::Circular => {
                self.sliced(axis, if leading { start + kept - amount } else { start }, amount, 1)
            }
        };
        let side = |amount: Dim, leading| (!amount.max(0).is(0)).then(|| border(amount.max(0), leading));
        let middle = if kept.is(size) { Ok(self.clone()) } else { self.sliced(axis, start, kept, 1) };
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
        shape
            .iter()
            .chain(repeats.iter())
            .copied()
            .collect::<Shape>()
            .validate()
            .map_err(|it| it.context("repeat"))?;
        // The last axis goes first, while its short rows are few.
        repeats.iter().enumerate().rev().try_fold(x, |x, (axis, &count)| x.repeated("repeat", axis, count, 0))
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

/// Padding of floats by known amounts, before and after each of some axes.
#[derive(Clone, Debug)]
pub(crate) struct Pad {
    axes: Vec<(usize, [i64; 2])>,
    fill: Fill,
}

impl Definition for Pad {
    fn define(&self, call: &Call<'_>) -> Result<Tensor> {
        let pad =
            |x: Tensor, &(axis, sides): &(usize, [i64; 2])| x.pad_axis(axis, sides.map(Dim::from), self.fill);
        self.axes.iter().try_fold(call.inputs[0].unmarked(), pad)
    }

    fn kernel(&self, x: &[&Raw], _: &Call<'_>) -> Option<Fused> {
        let runs = self.axes.iter().map(|&(axis, sides)| (axis, self.fill.runs(x[0].sizes()[axis], sides)));
        cpu::pad(x[0], runs.collect(), if let Fill::Constant(value) = self.fill { value } else { 0.0 })
    }

    fn is_piecewise_linear(&self) -> bool {
        true
    }
}
