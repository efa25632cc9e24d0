//! A size that a layer may leave to its first input.

use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::context::{Key, Part};
use crate::error::{Error, Result, bail, ensure, err};
use crate::shape::Condition;
use crate::tensor::{Tensor, fresh_id, require};

/// The sizes that the build in progress has settled.
const BUILDING: Part<Option<Vec<LazySize>>> = Part::new(Key::Building);

/// A size that is given, or else [`unknown`](Self::unknown) until [`build`](super::Forward::build) finds it.
///
/// Keep it in a field, make the weights that depend on it with [`Param::lazy`](super::Param::lazy), and call
/// [`infer`](Self::infer) first thing in `forward`. Once it is known, it is shown and saved as a `usize` is. A
/// clone is the same size.
///
/// ```
/// # use layers_core::prelude::*;
/// #[derive(Cell)]
/// struct Scale {
///     features: LazySize,
///     gain: Param,
/// }
///
/// impl Forward for Scale {
///     fn forward(&self, x: &Tensor) -> Result<Tensor> {
///         self.features.infer(x, -1)?;
///         x * self.gain.tensor()?
///     }
/// }
///
/// let features = LazySize::unknown();
/// let mut scale = Scale { gain: Param::lazy([&features], |[n]| ([n], Init::ones())), features };
/// scale.build(&Tensor::symbolic(shape!["n", 3]))?;
/// assert_eq!((scale.cell_init_args().as_str(), scale.parameter_count()), ("Scale(features=3)", 3));
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone)]
pub struct LazySize(Source);

#[derive(Clone)]
enum Source {
    Given(usize),
    Inferred(Arc<Inferred>),
}

struct Inferred {
    size: Mutex<Option<usize>>,
    /// Its id, then those of the sizes that it is a duplicate of.
    lineage: Vec<u64>,
}

#[located]
impl LazySize {
    /// A size that the layer's first input will tell.
    pub fn unknown() -> Self {
        Self::descended_from(&[])
    }

    /// The size, if it is known by now.
    pub fn get(&self) -> Option<usize> {
        match &self.0 {
            Source::Given(size) => Some(*size),
            Source::Inferred(inferred) => *inferred.size.lock(),
        }
    }

    /// The size, which must be that of `input` along `axis`. During [`build`](super::Forward::build) an unknown one
    /// becomes that, and at any other time it is an error.
    pub fn infer(&self, input: &Tensor, axis: isize) -> Result<usize> {
        let size = self.found_in(input, axis)?;
        let misfit =
            || err!(Shape, "it expects a size of {size} on axis {axis}, but its input is {}", input.shape());
        require(Condition::equal(input.dim(axis)?, size), misfit).map(|()| size)
    }

    /// As [`infer`](Self::infer), for a layer whose operation checks its input in words of its own.
    pub(crate) fn found_in(&self, input: &Tensor, axis: isize) -> Result<usize> {
        let known = self.get();
        let is_open = !self.lineage().is_empty()
            && BUILDING.with(|settled| {
                settled.as_ref().is_some_and(|it| known.is_none() || it.iter().any(|it| it.id() == self.id()))
            });
        if !is_open {
            return known.ok_or_else(not_built);
        }
        let shape = input.shape();
        let Ok(dim) = input.dim(axis) else {
            bail!(Shape, "it takes a lazy size from axis {axis} of its input, but that is {shape}");
        };
        let Some(size) = dim.get_static() else {
            bail!(
                Symbolic,
                "a lazy size stays unknown, as axis {axis} of its input is `{dim}`; build with numbers for the sizes that \
                 this follows from, or pool that axis away"
            );
        };
        let first = known.unwrap_or(size);
        ensure!(
            first == size,
            Shape,
            "one lazy size is used as {first} and as {size}, by a layer that is shared or called twice; give each use \
             a layer of its own"
        );
        self.settle(size);
        Ok(size)
    }

    /// Gives an unknown size its value, as a part of the build in progress.
    pub(super) fn settle(&self, size: usize) {
        if let (Source::Inferred(inferred), None) = (&self.0, self.get()) {
            *inferred.size.lock() = Some(size);
            BUILDING.with(|settled| settled.iter_mut().for_each(|it| it.push(self.clone())));
        }
    }

    pub(super) fn forget(&self) {
        if let Source::Inferred(inferred) = &self.0 {
            *inferred.size.lock() = None;
        }
    }

    /// What getters give: 0 until it is known, as in PyTorch.
    pub(crate) fn or_zero(&self) -> usize {
        self.get().unwrap_or(0)
    }

    /// Whether both will be equal, whatever a build finds.
    pub(crate) fn is(&self, other: &Self) -> bool {
        self.get() == other.get() && (self.get().is_some() || self.id() == other.id())
    }

    pub(super) fn id(&self) -> Option<u64> {
        self.lineage().first().copied()
    }

    pub(super) fn lineage(&self) -> &[u64] {
        match &self.0 {
            Source::Given(_) => &[],
            Source::Inferred(inferred) => &inferred.lineage,
        }
    }

    pub(super) fn descended_from(lineage: &[u64]) -> Self {
        let lineage = [&[fresh_id()], lineage].concat();
        Self(Source::Inferred(Arc::new(Inferred { size: None.into(), lineage })))
    }
}

/// Runs `run` with unknown sizes free to settle, and gives those that did.
pub(super) fn settling<T>(run: impl FnOnce() -> T) -> (T, Vec<LazySize>) {
    let (result, settled) = BUILDING.during(Some(Vec::new()), run);
    (result, settled.unwrap_or_default())
}

pub(super) fn not_built() -> Error {
    err!(
        Value,
        "it has a lazy size that is not known yet; call `build` on the model first, with an input or with \
         `&Tensor::symbolic(shape)`"
    )
}

impl From<usize> for LazySize {
    fn from(size: usize) -> Self {
        Self(Source::Given(size))
    }
}

/// The number, or `_`.
impl fmt::Debug for LazySize {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.get() {
            Some(size) => size.fmt(f),
            None => f.write_str("_"),
        }
    }
}
