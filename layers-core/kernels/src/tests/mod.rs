//! Each kernel against a naive one in double precision, on seeded random sizes and on every instruction set.
//!
//! Under `cfg(test)` the kernels' block sizes are tiny, so that small cases cross every edge.

mod along;
mod attention;
mod conv;
mod gemm;
mod misuse;
mod pointwise;
mod program;
mod quantized;
mod recurrent;
mod rows;
mod runtime;
mod stored;
mod typed;

use std::array::from_fn;
use std::cell::Cell;
use std::ops::{Add, Div, Mul, RangeInclusive, Sub};

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::elementwise::Activation;
use super::simd::{Level, Vector};

type Naive = fn(f64) -> f64;

/// An activation of each kind that can finish a product.
const FINISHES: [(Option<Activation>, Naive); 3] = [
    (None, |x| x),
    (Some(Activation::Hardtanh(-0.5, 1.0)), |x| x.clamp(-0.5, 1.0)),
    (Some(Activation::LeakyRelu(0.5)), |x| if x > 0.0 { x } else { x / 2.0 }),
];

/// What the kernels take the processor to be.
#[derive(Clone, Copy, Debug)]
pub(super) struct Machine {
    pub(super) level: Level,
    pub(super) threads: usize,
}

thread_local!(pub(super) static MACHINE: Cell<Option<Machine>> = const { Cell::new(None) });

struct Random(ChaCha8Rng);

impl Random {
    fn size(&mut self, range: RangeInclusive<usize>) -> usize {
        self.0.random_range(range)
    }

    fn flip(&mut self) -> bool {
        self.0.random()
    }

    fn floats(&mut self, len: usize) -> Vec<f32> {
        (0..len).map(|_| self.0.random_range(-1.0..1.0)).collect()
    }
}

/// Runs `cases` cases on each instruction set, on one to three threads.
fn check(cases: u64, property: impl Fn(&mut Random)) {
    for (index, level) in (0..).zip(Level::available().into_iter().chain([Level::Emulated16])) {
        for case in 0..cases {
            let machine = Machine { level, threads: 1 + case as usize % 3 };
            println!("case {case} on {machine:?}");
            MACHINE.set(Some(machine));
            property(&mut Random(ChaCha8Rng::seed_from_u64(index * cases + case)));
        }
    }
    MACHINE.set(None);
}

fn doubles(values: &[f32]) -> Vec<f64> {
    values.iter().copied().map(f64::from).collect()
}

/// Each value is within `1e-5 * (floor + |expected|)`, or is the same infinity or NaN. The floor allows for
/// terms that cancel. It is the largest expected value, up to one, so that zeros never pass for small values.
#[track_caller]
fn assert_close(found: &[f32], expected: &[f64]) {
    assert_within(1e-5, found, expected);
}

#[track_caller]
fn assert_within(tolerance: f64, found: &[f32], expected: &[f64]) {
    assert_eq!(found.len(), expected.len());
    let finite = expected.iter().filter(|value| value.is_finite());
    let floor = finite.fold(0.0, |most, value| value.abs().max(most)).min(1.0);
    for (index, (found, &expected)) in doubles(found).into_iter().zip(expected).enumerate() {
        let near = expected.is_finite() && (found - expected).abs() <= tolerance * (floor + expected.abs());
        let same = found == expected || (found.is_nan() && expected.is_nan());
        assert!(near || same, "element {index} is {found}, not {expected}");
    }
}

#[test]
#[should_panic = "element 0 is 0"]
fn zeros_do_not_pass_for_small_values() {
    assert_close(&[0.0, f32::INFINITY], &[1e-30, f64::INFINITY]);
}

/// The gradient of `function(x)` weighted by `grad`, by central differences.
fn gradient(x: &[f64], grad: &[f32], function: impl Fn(&[f64]) -> Vec<f64>) -> Vec<f64> {
    const STEP: f64 = 1e-6;
    let moved = |index: usize, by: f64| {
        let mut x = x.to_vec();
        x[index] += by;
        function(&x).iter().zip(grad).map(|(y, &grad)| y * f64::from(grad)).sum::<f64>()
    };
    (0..x.len()).map(|index| (moved(index, STEP) - moved(index, -STEP)) / (2.0 * STEP)).collect()
}

/// Every index of an array of these sizes, in row-major order.
fn indices<const N: usize>(sizes: [usize; N]) -> impl Iterator<Item = [usize; N]> {
    (0..sizes.iter().product()).map(move |mut flat: usize| {
        let mut index = [0; N];
        for axis in (0..N).rev() {
            (index[axis], flat) = (flat % sizes[axis], flat / sizes[axis]);
        }
        index
    })
}

fn dot<const N: usize>(index: [usize; N], strides: [usize; N]) -> usize {
    (0..N).map(|axis| index[axis] * strides[axis]).sum()
}

/// Sixteen lanes in plain code.
#[derive(Clone, Copy)]
pub(super) struct Emulated16([f32; 16]);

macro_rules! operators {
    ($($trait:ident $method:ident),*) => {$(
        impl $trait for Emulated16 {
            type Output = Self;
            fn $method(self, other: Self) -> Self {
                Self(from_fn(|lane| self.0[lane].$method(other.0[lane])))
            }
        }
    )*};
}
operators!(Add add, Sub sub, Mul mul, Div div);

impl Vector for Emulated16 {
    const LANES: usize = 16;
    type Mask = [bool; 16];

    fn splat(value: f32) -> Self {
        Self([value; 16])
    }
    unsafe fn read(from: *const f32) -> Self {
        // SAFETY: the caller's promise.
        Self(unsafe { from.cast::<[f32; 16]>().read() })
    }
    unsafe fn write(self, to: *mut f32) {
        // SAFETY: the caller's promise.
        unsafe { to.cast::<[f32; 16]>().write(self.0) }
    }
    fn load_part(from: &[f32], fill: f32) -> Self {
        Self(from_fn(|lane| from.get(lane).copied().unwrap_or(fill)))
    }
    fn store_part(self, to: &mut [f32]) {
        to.copy_from_slice(&self.0[..to.len()]);
    }
    fn prefetch(_: *const f32) {}
    fn mul_add(mut self, factor: Self, term: Self) -> Self {
        for lane in 0..16 {
            self.0[lane] = self.0[lane].mul_add(factor.0[lane], term.0[lane]);
        }
        self
    }
    fn max(self, other: Self) -> Self {
        Self::select(other.less(self), self, other)
    }
    fn abs(self) -> Self {
        Self(self.0.map(f32::abs))
    }
    fn less(self, other: Self) -> [bool; 16] {
        from_fn(|lane| self.0[lane] < other.0[lane])
    }
    fn equal(self, other: Self) -> [bool; 16] {
        from_fn(|lane| self.0[lane] == other.0[lane])
    }
    fn select(mask: [bool; 16], yes: Self, no: Self) -> Self {
        Self(from_fn(|lane| if mask[lane] { yes.0[lane] } else { no.0[lane] }))
    }
    fn low_bits_as_exponent(self) -> Self {
        Self(self.0.map(|value| f32::from_bits(value.to_bits() << 23)))
    }
    fn sum(self) -> f32 {
        self.0.iter().sum()
    }
    fn largest(self) -> f32 {
        self.0.into_iter().fold(f32::NEG_INFINITY, f32::max)
    }
}
