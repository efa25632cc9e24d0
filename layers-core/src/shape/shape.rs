//! The sizes of all axes.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::Deref;

use smallvec::SmallVec;

use super::compared::are_equal;
use super::{Bindings, Dim};
use crate::error::{Result, ensure, err};

/// A list of [`Dim`]s, made by [`shape!`](crate::shape!) or from an array. It derefs to a slice.
///
/// One formula gives both the size that is known without data and the size for given data:
///
/// ```
/// # use layers_core::prelude::*;
/// let input = shape![_, 3, _];
/// let mut output = input.clone();
/// output.apply(-1, |width| width / 2)?;
/// assert_eq!(output.get_static(), [None, Some(3), None]);
/// assert_eq!(output.get_dynamic(&input.bind([8, 3, 21])?)?, [8, 3, 10]);
/// # Ok::<(), Error>(())
/// ```
#[derive(Default, Eq)]
pub struct Shape(SmallVec<[Dim; 4]>);

/// In one copy, where a derived one would go size by size.
impl Clone for Shape {
    fn clone(&self) -> Self {
        Self(SmallVec::from_slice(self))
    }
}

#[located]
impl Shape {
    /// The number of axes.
    pub fn ndims(&self) -> usize {
        self.0.len()
    }

    /// The size of `axis`, which counts from the end if negative.
    pub fn dim(&self, axis: isize) -> Result<Dim> {
        Ok(self[self.axis("dim", axis)?])
    }

    /// The number of elements.
    pub fn numel(&self) -> Dim {
        let by_formula = || self.iter().fold(Dim::from(1), |product, dim| product * *dim);
        self.known_count().map_or_else(by_formula, Dim::from)
    }

    /// Replaces the size of `axis`, which may be negative, by a function of it. On an error the shape
    /// is unchanged.
    pub fn apply<D: Into<Dim>>(&mut self, axis: isize, function: impl FnOnce(Dim) -> D) -> Result<()> {
        let axis = self.axis("apply", axis)?;
        let dim = function(self[axis]).into();
        dim.validate().map_err(|error| error.context(format_args!("axis {axis} of {self}")))?;
        self.0[axis] = dim;
        Ok(())
    }

    /// Each size that is known without data.
    pub fn get_static(&self) -> Vec<Option<usize>> {
        self.iter().map(|dim| dim.get_static()).collect()
    }

    /// Every size, given values for the unknown ones. To evaluate one axis alone, index first.
    pub fn get_dynamic(&self, bindings: &Bindings) -> Result<Vec<usize>> {
        self.iter().map(|dim| dim.get_dynamic(bindings)).collect()
    }

    /// The values that make this shape equal `sizes`.
    ///
    /// A value comes from an axis that is a plain unknown size, or a multiple of one plus a number.
    /// Every other axis is checked against those values.
    pub fn bind(&self, sizes: impl AsRef<[usize]>) -> Result<Bindings> {
        let sizes = sizes.as_ref();
        self.solve(sizes).map_err(|error| error.context(format_args!("cannot bind {self} to {sizes:?}")))
    }

    /// The axes that [`bind`](Self::bind) could not check, for want of a value.
    pub(crate) fn unbindable(&self) -> Vec<Dim> {
        let mut bindings = Bindings::new();
        for (factor, _) in self.iter().filter_map(|dim| dim.as_linear()) {
            _ = bindings.insert(factor, 1 << 10);
        }
        self.iter().copied().filter(|dim| dim.evaluate(&bindings).is_err()).collect()
    }

    fn solve(&self, sizes: &[usize]) -> Result<Bindings> {
        ensure!(
            self.ndims() == sizes.len(),
            Shape,
            "one has {} axes and the other {}",
            self.ndims(),
            sizes.len()
        );
        let mut bindings = Bindings::new();
        for (dim, &size) in self.iter().zip(sizes) {
            if let Some((factor, coefficient)) = dim.as_linear() {
                let value = (size - (*dim - Dim::from(factor.clone()) * coefficient)) / coefficient;
                bindings.insert(factor, value.get_static().unwrap_or(0))?;
            }
        }
        for (axis, (dim, &size)) in self.iter().zip(sizes).enumerate() {
            ensure!(
                dim.get_dynamic(&bindings)? == size,
                Shape,
                "axis {axis} is {dim}, which cannot be {size}"
            );
        }
        Ok(bindings)
    }

    /// The position of `axis`, which counts from the end if negative.
    pub(crate) fn axis(&self, operation: &'static str, axis: isize) -> Result<usize> {
        let ndims = self.ndims();
        let position = if axis < 0 { ndims.checked_add_signed(axis) } else { Some(axis.unsigned_abs()) };
        position
            .filter(|&position| position < ndims)
            .ok_or_else(|| err!(Shape, operation => "got axis {axis}, but {self} has {ndims} axes"))
    }

    /// This shape with `dim` at `axis`.
    pub(crate) fn with(&self, axis: usize, dim: impl Into<Dim>) -> Self {
        let mut shape = self.clone();
        shape.0[axis] = dim.into();
        shape
    }

    /// This shape with `dims` in place of the axes in `range`.
    pub(crate) fn spliced(&self, range: std::ops::Range<usize>, dims: impl IntoIterator<Item = Dim>) -> Self {
        self[..range.start].iter().copied().chain(dims).chain(self[range.end..].iter().copied()).collect()
    }

    /// The number of elements, if it is known and in range, and they are not none.
    #[inline]
    fn known_count(&self) -> Option<i64> {
        self.iter().try_fold(1_i64, |count, dim| count.checked_mul(dim.constant().filter(|&size| size > 0)?))
    }

    /// Fails unless a tensor can have this shape.
    pub(crate) fn validate(&self) -> Result<()> {
        if self.known_count().is_some_and(|count| usize::try_from(count).is_ok()) {
            return Ok(());
        }
        // Strides multiply the other sizes even where one of them is zero.
        let extent = self
            .iter()
            .filter_map(|dim| dim.get_static())
            .fold(Dim::from(1), |product, size| product * size.max(1));
        (self.iter().chain([&extent]).try_for_each(|dim| dim.validate()))
            .map_err(|error| error.context(format_args!("{self} is no shape")))
    }

    /// [`Dim::is`], for every axis.
    pub(crate) fn is(&self, other: &Self) -> bool {
        self.len() == other.len() && self.iter().zip(other.iter()).all(|(a, b)| a.is(*b))
    }

    /// Every size, if all are known.
    pub(crate) fn known(&self) -> Option<Vec<usize>> {
        self.iter().map(|dim| dim.get_static()).collect()
    }
}

/// As for [`Dim`]. The condition is that the shapes differ on some axis.
impl PartialEq for Shape {
    fn eq(&self, other: &Self) -> bool {
        are_equal(self, other)
    }
}

impl Hash for Shape {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.hash(state);
    }
}

impl Deref for Shape {
    type Target = [Dim];

    fn deref(&self) -> &[Dim] {
        &self.0
    }
}

impl<T: Into<Dim>> FromIterator<T> for Shape {
    fn from_iter<I: IntoIterator<Item = T>>(dims: I) -> Self {
        // Through `dyn`, so that the loop is compiled once and not for each of many iterators.
        #[inline(never)]
        fn collect(next: &mut dyn FnMut() -> Option<Dim>) -> Shape {
            let mut shape = Shape::default();
            while let Some(dim) = next() {
                shape.0.push(dim);
            }
            shape
        }
        let mut dims = dims.into_iter();
        collect(&mut || dims.next().map(Into::into))
    }
}

impl<T: Into<Dim>, const N: usize> From<[T; N]> for Shape {
    fn from(dims: [T; N]) -> Self {
        dims.into_iter().collect()
    }
}

impl<T: Into<Dim>> From<Vec<T>> for Shape {
    fn from(dims: Vec<T>) -> Self {
        dims.into_iter().collect()
    }
}

impl<T: Into<Dim> + Copy> From<&[T]> for Shape {
    fn from(dims: &[T]) -> Self {
        let mut shape = Self(SmallVec::with_capacity(dims.len()));
        dims.iter().for_each(|&dim| shape.0.push(dim.into()));
        shape
    }
}

impl From<&Shape> for Shape {
    fn from(shape: &Shape) -> Self {
        shape.clone()
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let dims: Vec<String> = self.iter().map(Dim::to_string).collect();
        f.pad(&format!("[{}]", dims.join(", ")))
    }
}

impl serde::Serialize for Shape {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.iter())
    }
}

impl<'de> serde::Deserialize<'de> for Shape {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Vec::<Dim>::deserialize(deserializer).map(Self::from)
    }
}

impl fmt::Debug for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self}")
    }
}
