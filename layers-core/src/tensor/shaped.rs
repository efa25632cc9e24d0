//! The types that `#[shapes]` can read.

#![allow(missing_docs, reason = "only generated code names these items")]

use super::Tensor;
use crate::error::Error;
use crate::shape::{Dim, Shape};

#[diagnostic::on_unimplemented(
    message = "a pattern in brackets cannot describe `{Self}`",
    label = "this is not a tensor, or an `Option` or a list of tensors",
    note = "give a tuple a tuple of patterns, as in `([n, d], _)`, and name a struct's tensor, as in `batch.image: [n, d]`"
)]
pub trait Shaped {
    /// The shapes that must each fit the pattern.
    fn shapes(&self) -> Vec<Shape>;
}

impl Shaped for Tensor {
    fn shapes(&self) -> Vec<Shape> {
        vec![self.shape()]
    }
}

macro_rules! holders {
    ($([$($generics:tt)*] $holder:ty, |$value:ident| $items:expr;)*) => {$(
        #[diagnostic::do_not_recommend]
        impl<T: Shaped + $($generics)*> Shaped for $holder {
            fn shapes(&self) -> Vec<Shape> {
                let $value = self;
                $items.into_iter().flat_map(T::shapes).collect()
            }
        }
    )*};
}

holders! {
    [?Sized] &T, |value| [&**value];
    [?Sized] &mut T, |value| [&**value];
    [?Sized] Box<T>, |value| [&**value];
    [] Option<T>, |value| value;
    [] [T], |values| values;
    [] Vec<T>, |values| values;
    [Sized, const N: usize] [T; N], |values| values;
}

#[diagnostic::on_unimplemented(
    message = "a tuple of patterns cannot describe `{Self}`",
    label = "this is not a tuple, or an `Option` of one"
)]
pub trait Tuple {
    type Parts;

    fn parts(&self) -> Option<&Self::Parts>;
}

#[diagnostic::do_not_recommend]
impl<T: Tuple> Tuple for &T {
    type Parts = T::Parts;

    fn parts(&self) -> Option<&T::Parts> {
        T::parts(self)
    }
}

#[diagnostic::do_not_recommend]
impl<T: Tuple> Tuple for Option<T> {
    type Parts = T::Parts;

    fn parts(&self) -> Option<&T::Parts> {
        self.as_ref()?.parts()
    }
}

macro_rules! tuples {
    () => {};
    ($first:ident $($rest:ident)*) => {
        #[diagnostic::do_not_recommend]
        impl<$first, $($rest),*> Tuple for ($first, $($rest),*) {
            type Parts = Self;

            fn parts(&self) -> Option<&Self> {
                Some(self)
            }
        }

        tuples!($($rest)*);
    };
}

tuples!(A B C D E F G H);

#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be the size of an axis",
    label = "`#[shapes]` reads this as a whole number or a `Dim`",
    note = "the name of an argument that has no pattern stands for its value; for any size, choose another name"
)]
pub trait AsDim {
    fn as_dim(&self) -> Dim;
}

#[diagnostic::do_not_recommend]
impl AsDim for Dim {
    fn as_dim(&self) -> Dim {
        *self
    }
}

#[diagnostic::do_not_recommend]
impl<T: AsDim> AsDim for &T {
    fn as_dim(&self) -> Dim {
        T::as_dim(self)
    }
}

macro_rules! integers {
    ($($type:ty),*) => {$(
        #[diagnostic::do_not_recommend]
        impl AsDim for $type {
            fn as_dim(&self) -> Dim {
                // `usize::MAX` is an overflow as a size too.
                i64::try_from(*self).map_or(usize::MAX.into(), Dim::from)
            }
        }
    )*};
}

integers!(u8, u16, u32, u64, usize, i8, i16, i32, i64, isize);

#[diagnostic::on_unimplemented(
    message = "`#[shapes]` cannot report a wrong shape through `{Self}`",
    label = "return a `Result` whose error converts from Layers' `Error`"
)]
pub trait Fallible {
    type Output;

    fn output(&self) -> Option<&Self::Output>;
    fn failed(error: Error) -> Self;
}

#[diagnostic::do_not_recommend]
impl<T, E: From<Error>> Fallible for Result<T, E> {
    type Output = T;

    fn output(&self) -> Option<&T> {
        self.as_ref().ok()
    }

    fn failed(error: Error) -> Self {
        Err(error.into())
    }
}
