//! Options with one value for each spatial axis.

/// One size for all `N` spatial axes (`3`), or one for each (`[3, 5]` or `(3, 5)`). It is sealed.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a size for each of {N} axes",
    label = "write one `usize` for all, as in `3`, or one for each, as in `[3, 5]`"
)]
pub trait PerAxis<const N: usize>: sealed::Sealed<N> {
    #[doc(hidden)]
    fn per_axis(self) -> [usize; N];
}

mod sealed {
    pub trait Sealed<const N: usize> {}
}

macro_rules! per_axis {
    ($([$($generics:tt)*] $n:tt $type:ty, |$given:ident| $sizes:expr;)*) => {$(
        impl<$($generics)*> sealed::Sealed<$n> for $type {}

        #[diagnostic::do_not_recommend]
        impl<$($generics)*> PerAxis<$n> for $type {
            fn per_axis(self) -> [usize; $n] {
                let $given = self;
                $sizes
            }
        }
    )*};
}

// A second integer type would leave a bare `3` without a type, and break every call that has one.
per_axis! {
    [const N: usize] N usize, |size| [size; N];
    [const N: usize] N [usize; N], |sizes| sizes;
    [] 2 (usize, usize), |sizes| sizes.into();
    [] 3 (usize, usize, usize), |sizes| sizes.into();
    [] 4 (usize, usize, usize, usize), |sizes| sizes.into();
    [] 6 (usize, usize, usize, usize, usize, usize), |sizes| sizes.into();
}
