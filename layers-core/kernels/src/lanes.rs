//! Vectors of `f32` or of `f64`, so that one kernel serves both.

use std::array::from_fn;
use std::iter::StepBy;
use std::marker::PhantomData;
use std::ops::{Add, Div, Mul, Range, Sub};

use super::math;
use super::real::{self, Real, select};
use super::simd::Vector;

/// A type that kernels compute in.
pub(super) trait Float: Real {
    type Lanes<V: Vector>: Lanes<Element = Self>;
}

impl Float for f32 {
    type Lanes<V: Vector> = V;
}

impl Float for f64 {
    type Lanes<V: Vector> = Doubles<V>;
}

/// As `vectorized!`, for a function of a [`Float`], whose body also has that type's [`Lanes`].
macro_rules! lanewise {
    (
        $(#[$attribute:meta])*
        $visibility:vis fn $name:ident<T, L>($($argument:ident: $type:ty),* $(,)?) $(-> $output:ty)? $body:block
    ) => {
        $crate::simd::vectorized!(
            $(#[$attribute])*
            $visibility fn $name<V, T: Float>($($argument: $type),*) $(-> $output)? {
                #[inline(always)]
                #[allow(clippy::extra_unused_type_parameters, reason = "plain loops are vectorised too")]
                fn lanes<T: Float, L: $crate::lanes::Lanes<Element = T>>($($argument: $type),*) $(-> $output)? $body

                lanes::<T, T::Lanes<V>>($($argument),*)
            }
        );
    };
}

/// [`Lanes::sums`], with its closure inlined.
macro_rules! sums {
    ($lanes:ty, $len:expr, |$at:ident| $terms:expr) => {
        <$lanes>::sums(
            $len,
            #[inline(always)]
            |$at| $terms,
        )
    };
}
pub(super) use {lanewise, sums};

/// The methods that [`Vector`] also has mean the same.
pub(super) trait Lanes:
    Copy + Add<Output = Self> + Sub<Output = Self> + Mul<Output = Self> + Div<Output = Self>
{
    type Element: Real;
    const COUNT: usize;

    fn splat(value: Self::Element) -> Self;
    fn load_or(from: &[Self::Element], at: usize, fill: Self::Element) -> Self;
    fn store(self, to: &mut [Self::Element], at: usize);
    fn mul_add(self, factor: Self, term: Self) -> Self;
    fn max(self, other: Self) -> Self;
    fn if_less(self, other: Self, yes: Self, no: Self) -> Self;
    fn if_equal(self, other: Self, yes: Self, no: Self) -> Self;
    /// `e^x` for `x <= 0`.
    fn decay(self) -> Self;
    fn sum(self) -> f64;
    fn largest(self) -> Self::Element;

    #[inline(always)]
    fn of(value: f64) -> Self {
        Self::splat(Real::of(value))
    }

    #[inline(always)]
    fn load(from: &[Self::Element], at: usize) -> Self {
        Self::load_or(from, at, Real::of(0.0))
    }

    #[inline(always)]
    fn starts(len: usize) -> StepBy<Range<usize>> {
        (0..len).step_by(Self::COUNT)
    }

    /// The sums of what `terms` gives for each of [`Self::starts`]. Few at a time are added in the lanes' precision.
    #[inline(always)]
    fn sums<const N: usize>(len: usize, mut terms: impl FnMut(usize) -> [Self; N]) -> [f64; N] {
        let (mut totals, block) = ([0.0; N], Self::COUNT * if cfg!(test) { 2 } else { 64 });
        let mut at = 0;
        while at < len {
            let (mut sums, end) = ([Self::of(0.0); N], len.min(at + block));
            while at < end {
                let terms = terms(at);
                for index in 0..N {
                    sums[index] = sums[index] + terms[index];
                }
                at += Self::COUNT;
            }
            for index in 0..N {
                totals[index] += sums[index].sum();
            }
        }
        totals
    }
}

/// Implements methods, each inlined so that it is compiled for its caller's instruction set.
macro_rules! inlined {
    ($(fn $name:ident $arguments:tt $(-> $output:ty)? $body:block)*) => {
        $(#[inline(always)] fn $name $arguments $(-> $output)? $body)*
    };
}

pub(super) use inlined;

impl<V: Vector> Lanes for V {
    type Element = f32;
    const COUNT: usize = V::LANES;

    inlined! {
        fn splat(value: f32) -> V { Vector::splat(value) }
        fn load_or(from: &[f32], at: usize, fill: f32) -> V { Vector::load_or(from, at, fill) }
        fn store(self, to: &mut [f32], at: usize) { Vector::store(self, to, at) }
        fn mul_add(self, factor: V, term: V) -> V { Vector::mul_add(self, factor, term) }
        fn max(self, other: V) -> V { Vector::max(self, other) }
        fn if_less(self, other: V, yes: V, no: V) -> V { V::select(self.less(other), yes, no) }
        fn if_equal(self, other: V, yes: V, no: V) -> V { V::select(self.equal(other), yes, no) }
        fn decay(self) -> V { math::decay(self) }
        fn sum(self) -> f64 { Vector::sum(self).into() }
        fn largest(self) -> f32 { Vector::largest(self) }
    }
}

/// An array whose loops the compiler turns into the instructions of `V`.
#[derive(Clone, Copy)]
pub(super) struct Doubles<V>([f64; 8], PhantomData<V>);

/// [`Doubles`] whose lane `$i` is `$value`.
macro_rules! each {
    (|$i:ident| $value:expr) => {{
        let mut lanes = [0.0; 8];
        for $i in 0..8 {
            lanes[$i] = $value;
        }
        Doubles(lanes, PhantomData)
    }};
}

macro_rules! operators {
    ($($trait:ident $method:ident),*) => {$(
        impl<V> $trait for Doubles<V> {
            type Output = Self;
            inlined!(fn $method(self, other: Self) -> Self { each!(|i| self.0[i].$method(other.0[i])) });
        }
    )*};
}
operators!(Add add, Sub sub, Mul mul, Div div);

impl<V: Vector> Lanes for Doubles<V> {
    type Element = f64;
    const COUNT: usize = 8;

    inlined! {
        fn splat(value: f64) -> Self { Self([value; 8], PhantomData) }

        fn load_or(from: &[f64], at: usize, fill: f64) -> Self {
            // Both come from memory in one piece, or the compiler would take the lanes apart.
            let padded;
            let whole = match from[at..].first_chunk() {
                Some(whole) => whole,
                None => {
                    padded = pad(&from[at..], fill);
                    &padded
                }
            };
            Self(*whole, PhantomData)
        }

        fn store(self, to: &mut [f64], at: usize) {
            match to[at..].first_chunk_mut() {
                Some(whole) => *whole = self.0,
                None => cut(self.0, &mut to[at..]),
            }
        }

        fn mul_add(self, factor: Self, term: Self) -> Self {
            each!(|i| real::mul_add::<V, f64>(self.0[i], factor.0[i], term.0[i]))
        }

        fn max(self, other: Self) -> Self { self.if_less(other, other, self) }

        fn if_less(self, other: Self, yes: Self, no: Self) -> Self {
            each!(|i| select(self.0[i] < other.0[i], yes.0[i], no.0[i]))
        }

        fn if_equal(self, other: Self, yes: Self, no: Self) -> Self {
            each!(|i| select(self.0[i] == other.0[i], yes.0[i], no.0[i]))
        }

        fn decay(self) -> Self { each!(|i| real::decay::<V>(self.0[i])) }
        fn sum(self) -> f64 { fold(self.0, |a, b| a + b) }
        fn largest(self) -> f64 { fold(self.0, f64::max) }
    }
}

// These are not inlined, so that a loop which ends in one keeps its lanes together.

#[inline(never)]
fn pad(part: &[f64], fill: f64) -> [f64; 8] {
    from_fn(|lane| part.get(lane).copied().unwrap_or(fill))
}

#[inline(never)]
fn cut(lanes: [f64; 8], part: &mut [f64]) {
    part.copy_from_slice(&lanes[..part.len()]);
}

#[inline(never)]
fn fold([a, b, c, d, e, f, g, h]: [f64; 8], join: impl Fn(f64, f64) -> f64) -> f64 {
    join(join(join(a, e), join(c, g)), join(join(b, f), join(d, h)))
}
