//! The simple operations, for every type of element. Data comes as bytes, so that nothing here is generic to a caller.
//!
//! Half-precision floats are widened to `f32` a block at a time, and rounded once.

mod along;
mod blocks;
mod index;
mod layout;
mod map;
mod pointwise;
mod product;
mod program;
mod reduce;
mod remap;
mod resample;
mod scan;
mod search;
mod sort;

pub use along::Along;
pub use index::{are_within, gather, scatter};
pub use layout::{dense, join};
pub use pointwise::{Binary, Comparison, Unary};
pub use product::product;
pub use program::{Program, Term};
pub use reduce::{Fold, Summand, fold, sum_about};
pub use remap::{Map, Run, cut_rows, remap};
pub use resample::{Tap, Taps, resample};
pub use scan::{arg_extreme, cumulative_sum, running_product};
pub use search::{list_true, search_sorted};
pub use sort::arg_top_k;

use bytemuck::Pod;

use super::real::select as either;
use super::{Buffer, threads};

/// The type of an element. A `Bool` is a byte that is 0 or 1.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    F32,
    F64,
    F16,
    BF16,
    I64,
    U8,
    Bool,
}

impl Kind {
    pub fn size(self) -> usize {
        match self {
            Self::F64 | Self::I64 => 8,
            Self::F32 => 4,
            Self::F16 | Self::BF16 => 2,
            Self::U8 | Self::Bool => 1,
        }
    }

    pub(super) fn is_half(self) -> bool {
        matches!(self, Self::F16 | Self::BF16)
    }
}

/// An array with any strides, in elements. Its sizes are given beside it.
#[derive(Clone, Copy)]
pub struct View<'a> {
    pub kind: Kind,
    /// From the first element on, and aligned for it.
    pub bytes: &'a [u8],
    pub strides: &'a [usize],
}

impl View<'_> {
    fn assert_holds(&self, sizes: &[usize]) {
        assert_eq!(sizes.len(), self.strides.len(), "a view has a stride for each size");
        let step = |last: usize, (&size, &stride): (&usize, &usize)| {
            last.checked_add(size.checked_sub(1)?.checked_mul(stride)?)
        };
        let last = sizes.iter().zip(self.strides).try_fold(0, step);
        let fits = sizes.contains(&0) || last.is_some_and(|last| last < self.bytes.len() / self.kind.size());
        assert!(fits, "a view reaches outside its storage");
    }
}

/// `rows` rows of `width` elements, each of which costs `cost` cheap steps. Threads call `fill` with the number of a
/// row and the elements from there on.
fn filled<T: Pod + Send>(
    [rows, width]: [usize; 2],
    cost: usize,
    fill: &(dyn Fn(usize, &mut [T]) + Sync),
) -> Buffer {
    let len = rows.checked_mul(width).and_then(|count| count.checked_mul(size_of::<T>()));
    let len = len.expect("a result has a size that can be counted");
    let mut out = Buffer::new(len.div_ceil(size_of::<f32>()));
    threads::for_rows(bytemuck::cast_slice_mut(&mut out.bytes_mut()[..len]), width, cost, fill);
    out
}

/// Evaluates `$body` with `$T` as the type that numbers of this kind are computed in.
macro_rules! computed_as {
    ($kind:expr, $T:ident => $body:expr) => {
        match $kind {
            Kind::F32 | Kind::F16 | Kind::BF16 => {
                type $T = f32;
                $body
            }
            Kind::F64 => {
                type $T = f64;
                $body
            }
            Kind::I64 => {
                type $T = i64;
                $body
            }
            Kind::U8 | Kind::Bool => {
                type $T = u8;
                $body
            }
        }
    };
}

/// Evaluates `$body` with `$T` as an integer as wide as this kind, for code that only moves elements.
macro_rules! moved_as {
    ($kind:expr, $T:ident => $body:expr) => {
        match $kind.size() {
            1 => {
                type $T = u8;
                $body
            }
            2 => {
                type $T = u16;
                $body
            }
            4 => {
                type $T = u32;
                $body
            }
            _ => {
                type $T = u64;
                $body
            }
        }
    };
}
use {computed_as, moved_as};

/// The arithmetic that floats and integers share. Integers wrap.
trait Number: Pod + PartialOrd + Send + Sync {
    fn plus(self, other: Self) -> Self;
    fn minus(self, other: Self) -> Self;
    fn times(self, other: Self) -> Self;
    fn over(self, other: Self) -> Self;
    fn left_over(self, other: Self) -> Self;
    fn power(self, exponent: Self) -> Self;

    #[expect(clippy::eq_op, reason = "that is what NaN means, and it is false for integers")]
    fn is_nan(self) -> bool {
        self != self
    }

    /// NaN wins, here and in `smaller`.
    fn larger(self, other: Self) -> Self {
        either((other > self) | other.is_nan(), other, self)
    }

    fn smaller(self, other: Self) -> Self {
        either((other < self) | other.is_nan(), other, self)
    }
}

macro_rules! numbers {
    ($($float:ty),*; $($integer:ty),*) => {
        $(impl Number for $float {
            fn plus(self, other: Self) -> Self { self + other }
            fn minus(self, other: Self) -> Self { self - other }
            fn times(self, other: Self) -> Self { self * other }
            fn over(self, other: Self) -> Self { self / other }
            fn left_over(self, other: Self) -> Self { self % other }
            fn power(self, exponent: Self) -> Self { self.powf(exponent) }
        })*
        $(impl Number for $integer {
            fn plus(self, other: Self) -> Self { self.wrapping_add(other) }
            fn minus(self, other: Self) -> Self { self.wrapping_sub(other) }
            fn times(self, other: Self) -> Self { self.wrapping_mul(other) }
            fn over(self, other: Self) -> Self { if other == 0 { 0 } else { self.wrapping_div(other) } }
            fn left_over(self, other: Self) -> Self { self.checked_rem(other).unwrap_or(0) }
            fn power(self, exponent: Self) -> Self {
                let left = i128::from(exponent).unsigned_abs();
                let square = |power: Self, bit: u32| {
                    power.times(power).times(if left >> bit & 1 == 1 { self } else { 1 })
                };
                // Of the reciprocals, only those of 1 and -1 are whole.
                let vanishes = i128::from(exponent) < 0 && i128::from(self).abs() != 1;
                if vanishes { 0 } else { (0..u128::BITS - left.leading_zeros()).rev().fold(1, square) }
            }
        })*
    };
}

numbers!(f32, f64; i64, u8);
