//! Sizes and shapes that may be unknown until data arrives.

mod bindings;
mod compared;
mod condition;
mod dim;
mod expression;
mod numbering;
#[expect(clippy::module_inception, reason = "each type of this folder has the file of its name")]
mod shape;
mod simplify;
mod text;

pub use bindings::Bindings;
pub(crate) use compared::{COMPARED, WAS_UNANSWERED};
pub use condition::Condition;
pub(crate) use condition::Relation;
pub use dim::Dim;
pub(crate) use expression::Atom;
pub use shape::Shape;

/// Tensorpack's name for [`Dim`].
pub type StaticDynamicAxis = Dim;

/// Tensorpack's name for [`Shape`].
pub type StaticDynamicShape = Shape;

/// Builds a [`Shape`] from numbers, [`Dim`]s, names of unknown sizes and `_` for anonymous ones.
///
/// ```
/// # use layers_core::prelude::*;
/// let images = shape!["n", 3, _, Dim::from("w") * 2];
/// assert_eq!(images.to_string(), "[n, 3, _, 2 * w]");
/// ```
#[macro_export]
macro_rules! shape {
    (@axes [$($done:expr,)*]) => { ::core::convert::Into::<$crate::Shape>::into([$($done,)*] as [$crate::Dim; _]) };
    (@axes [$($done:expr,)*] _ $(, $($rest:tt)*)?) => {
        $crate::shape!(@axes [$($done,)* $crate::Dim::unknown(),] $($($rest)*)?)
    };
    (@axes [$($done:expr,)*] $size:expr $(, $($rest:tt)*)?) => {
        $crate::shape!(@axes [$($done,)* ::core::convert::Into::<$crate::Dim>::into($size),] $($($rest)*)?)
    };
    (@axes $($other:tt)*) => { ::core::compile_error!("expected sizes separated by commas, as in `shape![\"n\", 3, _]`") };
    ($($sizes:tt)*) => { $crate::shape!(@axes [] $($sizes)*) };
}
