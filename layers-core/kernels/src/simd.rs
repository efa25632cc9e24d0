//! A vector of floats, and the choice of instruction set at run time.
//!
//! A kernel is written once over [`Vector`] and declared in [`vectorized!`], which compiles it for each
//! instruction set. Whatever it calls with a vector must be `#[inline(always)]`: a function that is not
//! inlined is compiled without the instruction set, and is many times slower.

use std::iter::StepBy;
use std::ops::{Add, Div, Mul, Range, Sub};
use std::sync::LazyLock;

use rten_simd::ops::{BitOps, FloatOps, IntOps, NumOps};
use rten_simd::{Isa, Simd};

/// An instruction set. One is only ever handed out on a processor that has it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Level {
    #[cfg(not(target_feature = "simd128"))]
    Scalar,
    /// WebAssembly cannot choose at run time, so a module with these vectors carries no scalar kernels.
    #[cfg(target_feature = "simd128")]
    Simd128,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    #[cfg(target_arch = "x86_64")]
    Avx512,
    #[cfg(target_arch = "aarch64")]
    Neon,
    /// The lane count of AVX-512, so that its tile edges are tested on any processor.
    #[cfg(test)]
    Emulated16,
}

impl Level {
    /// The instruction sets of this processor, the best last.
    pub(super) fn available() -> Vec<Self> {
        let candidates = [
            #[cfg(not(target_feature = "simd128"))]
            Some(Self::Scalar),
            #[cfg(target_feature = "simd128")]
            rten_simd::isa::Wasm32Isa::new().map(|_| Self::Simd128),
            #[cfg(target_arch = "x86_64")]
            rten_simd::isa::Avx2Isa::new().map(|_| Self::Avx2),
            #[cfg(target_arch = "x86_64")]
            rten_simd::isa::Avx512Isa::new().map(|_| Self::Avx512),
            #[cfg(target_arch = "aarch64")]
            rten_simd::isa::ArmNeonIsa::new().map(|_| Self::Neon),
        ];
        candidates.into_iter().flatten().collect()
    }

    pub(super) fn current() -> Self {
        static BEST: LazyLock<Level> = LazyLock::new(|| Level::available().pop().expect("one always runs"));
        #[cfg(test)]
        if let Some(machine) = super::tests::MACHINE.get() {
            return machine.level;
        }
        *BEST
    }
}

/// Declares a function whose body is compiled for each instruction set, with `V` as its vector type.
macro_rules! vectorized {
    (
        $(#[$attribute:meta])*
        $visibility:vis fn $name:ident<V $(, $T:ident: $bound:path)?>($($argument:ident: $type:ty),* $(,)?) $(-> $output:ty)? $body:block
    ) => {
        $(#[$attribute])*
        $visibility fn $name$(<$T: $bound>)?($($argument: $type),*) $(-> $output)? {
            use $crate::simd::{self, Level};

            #[inline(always)]
            #[allow(clippy::extra_unused_type_parameters, reason = "plain loops are vectorised too")]
            fn body<V: simd::Vector $(, $T: $bound)?>($($argument: $type),*) $(-> $output)? $body

            #[cfg(target_arch = "x86_64")]
            #[target_feature(enable = "avx2,fma,f16c")]
            fn avx2$(<$T: $bound>)?($($argument: $type),*) $(-> $output)? {
                body::<simd::Native<rten_simd::isa::Avx2Isa> $(, $T)?>($($argument),*)
            }

            #[cfg(target_arch = "x86_64")]
            #[target_feature(enable = "avx512f,avx512vl,avx512bw,avx512dq,f16c")]
            fn avx512$(<$T: $bound>)?($($argument: $type),*) $(-> $output)? {
                body::<simd::Native<rten_simd::isa::Avx512Isa> $(, $T)?>($($argument),*)
            }

            #[inline(never)]
            fn baseline<V: simd::Vector $(, $T: $bound)?>($($argument: $type),*) $(-> $output)? {
                body::<V $(, $T)?>($($argument),*)
            }

            match Level::current() {
                #[cfg(not(target_feature = "simd128"))]
                Level::Scalar => baseline::<simd::Native<rten_simd::isa::GenericIsa> $(, $T)?>($($argument),*),
                #[cfg(target_feature = "simd128")]
                Level::Simd128 => baseline::<simd::Native<rten_simd::isa::Wasm32Isa> $(, $T)?>($($argument),*),
                // SAFETY: `Level::current` gives only instruction sets that the processor has.
                #[cfg(target_arch = "x86_64")]
                Level::Avx2 => unsafe { avx2$(::<$T>)?($($argument),*) },
                // SAFETY: as above.
                #[cfg(target_arch = "x86_64")]
                Level::Avx512 => unsafe { avx512$(::<$T>)?($($argument),*) },
                #[cfg(target_arch = "aarch64")]
                Level::Neon => baseline::<simd::Native<rten_simd::isa::ArmNeonIsa> $(, $T)?>($($argument),*),
                #[cfg(test)]
                Level::Emulated16 => baseline::<$crate::tests::Emulated16 $(, $T)?>($($argument),*),
            }
        }
    };
}
pub(super) use vectorized;

/// As many floats as one register holds.
pub(super) trait Vector:
    Copy + Add<Output = Self> + Sub<Output = Self> + Mul<Output = Self> + Div<Output = Self>
{
    const LANES: usize;
    /// Whether one instruction multiplies and adds. Elsewhere `f32::mul_add` is a slow call.
    const FUSES: bool = Self::LANES > 4 || cfg!(target_arch = "aarch64");
    /// Whether this is a register of AVX2 or AVX-512, by its lanes, and so may meet their intrinsics.
    const IS_AVX: bool = false;
    type Mask: Copy;

    fn splat(value: f32) -> Self;
    /// # Safety
    /// `from` must point to `LANES` floats.
    unsafe fn read(from: *const f32) -> Self;
    /// # Safety
    /// `to` must point to `LANES` floats that nothing else is using.
    unsafe fn write(self, to: *mut f32);
    /// Loads fewer than `LANES` floats, and fills the other lanes.
    fn load_part(from: &[f32], fill: f32) -> Self;
    /// Stores fewer than `LANES` floats.
    fn store_part(self, to: &mut [f32]);
    /// Asks for the cache line at any address, valid or not.
    fn prefetch(address: *const f32);

    /// `self * factor + term`.
    fn mul_add(self, factor: Self, term: Self) -> Self;
    /// Where either is NaN, the result depends on the instruction set.
    fn max(self, other: Self) -> Self;
    fn abs(self) -> Self;
    fn less(self, other: Self) -> Self::Mask;
    fn equal(self, other: Self) -> Self::Mask;
    fn select(mask: Self::Mask, yes: Self, no: Self) -> Self;
    /// Moves the nine lowest bits of each float to its sign and exponent.
    fn low_bits_as_exponent(self) -> Self;
    fn sum(self) -> f32;
    fn largest(self) -> f32;

    #[inline(always)]
    fn zero() -> Self {
        Self::splat(0.0)
    }

    /// Where each vector of a slice of this length starts.
    #[inline(always)]
    fn starts(len: usize) -> StepBy<Range<usize>> {
        (0..len).step_by(Self::LANES)
    }

    /// [`Self::starts`] for a slice of at least one vector, except that the last one overlaps to stay whole.
    #[inline(always)]
    fn whole_starts(len: usize) -> impl Iterator<Item = usize> {
        let last = len.checked_sub(Self::LANES).expect("there is a whole vector");
        Self::starts(len).map(move |start| start.min(last))
    }

    /// The floats from `at` on, with `fill` beyond the end of the slice.
    #[inline(always)]
    fn load_or(from: &[f32], at: usize, fill: f32) -> Self {
        match from.get(at..at.wrapping_add(Self::LANES)) {
            // SAFETY: `whole` has `LANES` floats.
            Some(whole) => unsafe { Self::read(whole.as_ptr()) },
            None => Self::load_part(&from[at..], fill),
        }
    }

    /// The floats from `at` on, with zeros beyond the end of the slice.
    #[inline(always)]
    fn load(from: &[f32], at: usize) -> Self {
        Self::load_or(from, at, 0.0)
    }

    /// Stores the lanes that fit, from `at` on.
    #[inline(always)]
    fn store(self, to: &mut [f32], at: usize) {
        match to.get_mut(at..at.wrapping_add(Self::LANES)) {
            // SAFETY: `whole` has `LANES` floats, and is borrowed exclusively.
            Some(whole) => unsafe { self.write(whole.as_mut_ptr()) },
            None => self.store_part(&mut to[at..]),
        }
    }
}

/// The vector of the instruction set `I`. Only [`vectorized!`] may name it.
#[derive(Clone, Copy)]
pub(super) struct Native<I: Isa>(I::F32);

impl<I: Isa> Native<I> {
    #[inline(always)]
    fn isa() -> I {
        const { assert!(size_of::<I>() == 0) };
        // SAFETY: `I` has no bytes. It stands for the processor having the instruction set, which
        // `vectorized!` has checked before it names this type.
        unsafe { std::mem::zeroed() }
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident),*) => {$(
        impl<I: Isa> $trait for Native<I> {
            type Output = Self;
            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                Self(Self::isa().f32().$method(self.0, other.0))
            }
        }
    )*};
}
operators!(Add add, Sub sub, Mul mul, Div div);

impl<I: Isa> Vector for Native<I> {
    const LANES: usize = size_of::<I::F32>() / size_of::<f32>();
    const IS_AVX: bool = cfg!(target_arch = "x86_64") && Self::LANES > 4;
    type Mask = I::M32;

    #[inline(always)]
    fn splat(value: f32) -> Self {
        Self(Self::isa().f32().splat(value))
    }

    #[inline(always)]
    unsafe fn read(from: *const f32) -> Self {
        // SAFETY: the caller's promise.
        Self(unsafe { Self::isa().f32().load_ptr(from) })
    }

    #[inline(always)]
    unsafe fn write(self, to: *mut f32) {
        // SAFETY: the caller's promise.
        unsafe { Self::isa().f32().store_ptr(self.0, to) }
    }

    #[inline(always)]
    fn load_part(from: &[f32], fill: f32) -> Self {
        let mask = Self::first(from.len());
        // SAFETY: the mask admits only lanes within the slice.
        let part = unsafe { Self::isa().f32().load_ptr_mask(from.as_ptr(), mask) };
        Self::select(mask, Self(part), Self::splat(fill))
    }

    #[inline(always)]
    fn store_part(self, to: &mut [f32]) {
        // SAFETY: the mask admits only lanes within the slice.
        unsafe { Self::isa().f32().store_ptr_mask(self.0, to.as_mut_ptr(), Self::first(to.len())) }
    }

    #[inline(always)]
    fn prefetch(address: *const f32) {
        Self::isa().f32().prefetch(address);
    }

    #[inline(always)]
    fn mul_add(self, factor: Self, term: Self) -> Self {
        Self(Self::isa().f32().mul_add(self.0, factor.0, term.0))
    }

    #[inline(always)]
    fn max(self, other: Self) -> Self {
        Self(Self::isa().f32().max(self.0, other.0))
    }

    #[inline(always)]
    fn abs(self) -> Self {
        Self(Self::isa().f32().abs(self.0))
    }

    #[inline(always)]
    fn less(self, other: Self) -> I::M32 {
        Self::isa().f32().lt(self.0, other.0)
    }

    #[inline(always)]
    fn equal(self, other: Self) -> I::M32 {
        Self::isa().f32().eq(self.0, other.0)
    }

    #[inline(always)]
    fn select(mask: I::M32, yes: Self, no: Self) -> Self {
        Self(Self::isa().f32().select(yes.0, no.0, mask))
    }

    #[inline(always)]
    fn low_bits_as_exponent(self) -> Self {
        Self(Self::isa().i32().shift_left::<23>(self.0.reinterpret_cast()).reinterpret_cast())
    }

    #[inline(always)]
    fn sum(self) -> f32 {
        Self::isa().f32().sum(self.0)
    }

    #[inline(always)]
    fn largest(self) -> f32 {
        self.0.to_array().into_iter().fold(f32::NEG_INFINITY, |a, b| if b > a { b } else { a })
    }
}

impl<I: Isa> Native<I> {
    /// A mask of the first `count` lanes.
    #[inline(always)]
    fn first(count: usize) -> I::M32 {
        const INDICES: [f32; 16] = [0., 1., 2., 3., 4., 5., 6., 7., 8., 9., 10., 11., 12., 13., 14., 15.];
        Self(Self::isa().f32().load(&INDICES)).less(Self::splat(count.min(16) as i32 as f32))
    }
}

vectorized!(
    /// How many floats a vector holds on this processor.
    pub(super) fn lanes<V>() -> usize {
        V::LANES
    }
);
