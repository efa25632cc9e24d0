//! Arguments that name several axes.

use std::ops::RangeFull;

use crate::error::{Result, ensure};
use crate::shape::Shape;

/// One axis (`-1`), several (`[2, 3]`), or all (`..`). It is sealed.
#[diagnostic::on_unimplemented(
    message = "`{Self}` does not name axes",
    label = "write one axis as `-1`, several as `[2, 3]`, and all as `..`",
    note = "an axis is an `isize`"
)]
pub trait Axes: sealed::Sealed {}

mod sealed {
    pub trait Sealed {
        fn list(&self, ndims: usize) -> Vec<isize>;
    }
}

macro_rules! axes {
    ($([$($generics:tt)*] $type:ty, |$axes:pat_param, $ndims:pat_param| $list:expr;)*) => {$(
        #[diagnostic::do_not_recommend]
        impl<$($generics)*> Axes for $type {}

        impl<$($generics)*> sealed::Sealed for $type {
            fn list(&self, $ndims: usize) -> Vec<isize> {
                let $axes = self;
                $list
            }
        }
    )*};
}

axes! {
    [] isize, |axis, _| vec![*axis];
    [const N: usize] [isize; N], |axes, _| axes.to_vec();
    [] &[isize], |axes, _| axes.to_vec();
    [] Vec<isize>, |axes, _| axes.clone();
    [] RangeFull, |_, ndims| (0..).take(ndims).collect();
}

/// The positions of `axes` in `shape`, in the order given. None may come twice.
pub(super) fn resolve(name: &'static str, axes: &impl Axes, shape: &Shape) -> Result<Vec<usize>> {
    let mut positions = Vec::new();
    for axis in axes.list(shape.ndims()) {
        let position = shape.axis(name, axis)?;
        ensure!(!positions.contains(&position), Shape, name => "got axis {position} of {shape} twice");
        positions.push(position);
    }
    Ok(positions)
}
