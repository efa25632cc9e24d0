//! Arguments that name several axes.

use std::ops::RangeFull;

use crate::error::{Result, bail, ensure};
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
        fn is_number(&self) -> bool;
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

            fn is_number(&self) -> bool {
                stringify!($type) == "isize"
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

/// [`resolve`] for an argument that PyTorch takes for the order of a norm.
pub(super) fn resolve_no_order(name: &'static str, axes: &impl Axes, shape: &Shape) -> Result<Vec<usize>> {
    if let (true, &[number @ (1 | 2)]) = (axes.is_number(), &axes.list(0)[..]) {
        bail!(Value, name => "got {number}, which is an axis here but the order in PyTorch; write `{name}([{number}])` \
            for that axis, or `vector_norm({number}.0, ..)` for that order");
    }
    resolve(name, axes, shape)
}
