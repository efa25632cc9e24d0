//! Picking elements by a tensor of positions.

use super::op::{Definition, Scatter};
use super::rule::require;
use super::run::Call;
use super::tape::Rule;
use super::{Graph, Tensor};
use crate::device::{DType, Device, Fold, Raw};
use crate::error::{Error, Result, bail, ensure, err};
use crate::shape::{Condition, Dim, Shape};

#[located]
impl Tensor {
    /// The parts along `axis` at `indices`, an `i64` tensor whose shape takes that axis's place.
    pub fn index_select(&self, axis: isize, indices: &Self) -> Result<Self> {
        const NAME: &str = "index_select";
        let shape = self.shape();
        let axis = shape.axis(NAME, axis)?;
        indices.expect_positions(NAME, shape[axis])?;
        match self.low_rank().filter(|_| axis == 0) {
            Some(parts) => parts.base.picked(0, indices)? + parts.added_to_rows(indices)?,
            None => self.picked(axis, indices),
        }
    }

    /// The same, for `indices` that are known to be in range.
    pub(crate) fn picked(&self, axis: usize, indices: &Self) -> Result<Self> {
        let shape = self.0.shape.spliced(axis..axis + 1, indices.shape().iter().copied());
        Self::run("index_select", IndexSelect { axis }, &[self, indices], (shape, self.dtype()))
    }

    /// Sums these floats' parts along `axis` into `size` places. `indices` list those, and are known to be in range.
    pub(super) fn summed_into(&self, axis: usize, indices: &Self, size: Dim) -> Result<Self> {
        Self::run(
            "index_add",
            SelectAdd { axis },
            &[self, indices],
            (self.0.shape.with(axis, size), self.dtype()),
        )
    }

    /// One element for each of `indices`, which give its position along `axis`: on axis 1,
    /// `out[i][j] = self[i][indices[i][j]]`.
    pub fn gather(&self, axis: isize, indices: &Self) -> Result<Self> {
        const NAME: &str = "gather";
        let (shape, wanted) = (self.shape(), indices.shape());
        let axis = shape.axis(NAME, axis)?;
        indices.expect_positions(NAME, shape[axis])?;
        let misfit = || err!(Shape, NAME => "expects indices no larger than {shape} off axis {axis}, but they are {wanted}");
        if shape.ndims() != wanted.ndims() {
            return Err(misfit());
        }
        self.cropped(&wanted.with(axis, shape[axis]), misfit)?.gathered(axis, indices)
    }

    /// The same, for `indices` that are known to be in range, and have this tensor's sizes off `axis`.
    pub(crate) fn gathered(&self, axis: usize, indices: &Self) -> Result<Self> {
        Self::run("gather", Gather { axis }, &[self, indices], (indices.shape(), self.dtype()))
    }

    /// For each `i64` class, a new last axis of `num_classes` `i64` zeros with a 1 at that class.
    pub fn one_hot(&self, num_classes: impl Into<Dim>) -> Result<Self> {
        let classes = num_classes.into();
        self.expect_positions("one_hot", classes)?;
        let positions = self.unsqueeze(-1)?;
        if self.is_symbolic() || self.device() != Device::Cpu || classes.get_static().is_none() {
            return positions.eq(self.new_arange(classes)?)?.to_dtype(DType::I64);
        }
        let zeros = self.new_full([0; 0], 0.0)?.expand(positions.shape().with(self.ndims(), classes))?;
        let ones = self.new_full(positions.shape(), 1.0)?;
        Scatter { axis: self.ndims(), fold: None }.of("one_hot", &zeros, &positions, &ones)
    }

    /// The leading corner of the given shape.
    pub(super) fn cropped(&self, to: &Shape, misfit: impl Fn() -> Error) -> Result<Self> {
        let shape = self.shape();
        if shape.ndims() != to.ndims() {
            return Err(misfit());
        }
        (0..shape.ndims()).filter(|&axis| !shape[axis].is(to[axis])).try_fold(self.clone(), |x, axis| {
            require(Condition::at_least(shape[axis], to[axis]), &misfit)?;
            x.sliced(axis, 0.into(), to[axis], 1)
        })
    }

    /// Fails unless these are `i64`, and as far as can be told, in `0..count`.
    pub(super) fn expect_positions(&self, name: &'static str, count: Dim) -> Result<()> {
        self.expect_indices(name, "indices")?;
        self.expect_range(name, "index", count)
    }

    /// Checks `i64` positions against `count`, and records what only data can tell.
    pub(crate) fn expect_range(&self, name: &'static str, role: &str, count: Dim) -> Result<()> {
        if self.is_symbolic() {
            Graph::add_range(self, count);
            return Ok(());
        }
        if let Some(count) = count.get_static() {
            return check_range(name, role, &self.raw(name)?, count);
        }
        let outside =
            |index| err!(Value, name => "got the {role} {index}, which is out of the range 0..{count}");
        let indices = self.to_vec::<i64>()?;
        match (indices.iter().min(), indices.iter().max()) {
            (Some(&least), _) if least < 0 => Err(outside(least)),
            (_, Some(&most)) => require(Condition::at_least(count, Dim::from(most) + 1), || outside(most)),
            _ => Ok(()),
        }
    }

    pub(crate) fn expect_indices(&self, name: &'static str, role: &str) -> Result<()> {
        let dtype = self.dtype();
        ensure!(dtype == DType::I64, DType, name => "expects i64 {role}, but got {dtype}; convert them with `to_dtype(DType::I64)`");
        Ok(())
    }
}

#[derive(Clone, Debug)]
pub(crate) struct IndexSelect {
    pub(crate) axis: usize,
}

impl Definition for IndexSelect {
    fn define(&self, call: &Call<'_>) -> Result<Tensor> {
        let axis = self.axis;
        let rules = |x: &[&Tensor], _: &Tensor| {
            let shape = x[0].shape();
            let rule = Rule::new([x[1]], move |g, [indices]| {
                let rows = g.reshaped("reshape", shape.with(axis, indices.numel()))?;
                rows.summed_into(axis, &indices.flatten(0, -1)?, shape[axis])
            });
            vec![rule, Rule::Zero]
        };
        let listed = |positions: &Raw| positions.reshape(&[positions.numel()]);
        match call.compact(0).filter(|_| axis == 0) {
            Some(weight) => call.beside_compact(0, &|x| weight.select(&listed(x[0])), &rules),
            None => call.primitive(&|x, _| Ok(x[0].select(axis, &listed(x[1]))), &rules),
        }
    }

    fn reads_compact(&self) -> bool {
        true
    }
}

/// The gradient of an [`IndexSelect`]: sums its first input's parts into the places that its second lists.
#[derive(Clone, Debug)]
pub(crate) struct SelectAdd {
    pub(crate) axis: usize,
}

impl Definition for SelectAdd {
    fn define(&self, call: &Call<'_>) -> Result<Tensor> {
        let axis = self.axis;
        call.primitive(&|x, sizes| Ok(x[0].select_add(axis, x[1], sizes[axis])), &|x, _| {
            vec![Rule::new([x[1]], move |g, [indices]| g.picked(axis, indices)), Rule::Zero]
        })
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Gather {
    pub(crate) axis: usize,
}

impl Definition for Gather {
    fn define(&self, call: &Call<'_>) -> Result<Tensor> {
        let axis = self.axis;
        call.primitive(&|x, _| Ok(x[0].gather(axis, x[1])), &|x, _| {
            let (shape, add) = (x[0].shape(), Scatter { axis, fold: Some(Fold::Sum) });
            let rule = Rule::new([x[1]], move |g, [indices]| {
                add.of("scatter_add", &g.new_full([0; 0], 0.0)?.expand(&shape)?, indices, g)
            });
            vec![rule, Rule::Zero]
        })
    }
}

/// Fails unless every one of `indices` is in `0..count`.
pub(super) fn check_range(name: &'static str, role: &str, indices: &Raw, count: usize) -> Result<()> {
    if indices.is_surely_within(count) {
        return Ok(());
    }
    let indices = indices.to_vec::<i64>()?;
    match indices.iter().position(|&index| !usize::try_from(index).is_ok_and(|index| index < count)) {
        Some(at) => {
            bail!(Value, name => "got the {role} {} at position {at}, which is out of the range 0..{count}", indices[at])
        }
        None => Ok(()),
    }
}
