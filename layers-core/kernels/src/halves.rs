//! Between half-precision floats and `f32`.

use bytemuck::{cast_slice, cast_slice_mut};
use half::f16;

use super::real::select;
use super::simd::{Vector, vectorized};
use super::typed::Kind;

/// A vector of the first `f16` or `bf16` of `halves`.
#[inline(always)]
pub(super) fn load<V: Vector>(kind: Kind, halves: &[u16]) -> V {
    let (halves, mut floats) = (&halves[..V::LANES], [0.0; 16]);
    #[cfg(target_arch = "x86_64")]
    if V::IS_AVX {
        use std::arch::x86_64::*;
        use std::mem::transmute_copy;
        // SAFETY: `V` is the register of this width, and so the processor has these instructions. They read `LANES` halves.
        return unsafe {
            let from = halves.as_ptr();
            match (V::LANES, kind) {
                (16, Kind::BF16) => transmute_copy(&_mm512_slli_epi32::<16>(_mm512_cvtepu16_epi32(
                    _mm256_loadu_si256(from.cast()),
                ))),
                (16, _) => transmute_copy(&_mm512_cvtph_ps(_mm256_loadu_si256(from.cast()))),
                (_, Kind::BF16) => transmute_copy(&_mm256_slli_epi32::<16>(_mm256_cvtepu16_epi32(
                    _mm_loadu_si128(from.cast()),
                ))),
                _ => transmute_copy(&_mm256_cvtph_ps(_mm_loadu_si128(from.cast()))),
            }
        };
    }
    for lane in 0..V::LANES {
        floats[lane] = single(kind, halves[lane]);
    }
    V::load(&floats, 0)
}

#[inline(always)]
pub(super) fn single(kind: Kind, half: u16) -> f32 {
    if kind == Kind::BF16 { f32::from_bits(u32::from(half) << 16) } else { f16::from_bits(half).to_f32() }
}

vectorized!(
    /// Converts as many `f16` or `bf16` as `out` holds.
    pub(super) fn widen<V>(kind: Kind, halves: &[u8], out: &mut [f32]) {
        #[inline(always)]
        fn run<V: Vector>(kind: Kind, halves: &[u16], out: &mut [f32]) {
            let whole = out.len() / V::LANES * V::LANES;
            for (out, halves) in out.chunks_exact_mut(V::LANES).zip(halves.chunks_exact(V::LANES)) {
                load::<V>(kind, halves).store(out, 0);
            }
            for (out, &half) in out[whole..].iter_mut().zip(&halves[whole..]) {
                *out = single(kind, half);
            }
        }
        let halves = &cast_slice(halves)[..out.len()];
        if kind == Kind::BF16 { run::<V>(Kind::BF16, halves, out) } else { run::<V>(Kind::F16, halves, out) }
    }
);

vectorized!(
    /// Rounds each of `floats` to the nearest `f16` or `bf16`.
    pub(super) fn narrow<V>(kind: Kind, floats: &[f32], out: &mut [u8]) {
        let out: &mut [u16] = &mut cast_slice_mut(out)[..floats.len()];
        if kind == Kind::BF16 {
            for (out, float) in out.iter_mut().zip(floats) {
                let bits = float.to_bits();
                let rounded = bits.wrapping_add(0x7FFF + (bits >> 16 & 1));
                // A NaN's set bits may all be among those that are cut off.
                *out = (select(float.is_nan(), 0x7FC0_0000, rounded) >> 16) as u16;
            }
            return;
        }
        let converted = if V::IS_AVX { out.len() / V::LANES * V::LANES } else { 0 };
        #[cfg(target_arch = "x86_64")]
        for (out, floats) in out[..converted].chunks_exact_mut(V::LANES).zip(floats.chunks_exact(V::LANES)) {
            use std::arch::x86_64::*;
            let (to, from) = (out.as_mut_ptr(), floats.as_ptr());
            // SAFETY: as in `load`, and both have `LANES` elements. The 0 rounds to the nearest.
            unsafe {
                match V::LANES {
                    16 => _mm256_storeu_si256(to.cast(), _mm512_cvtps_ph::<0>(_mm512_loadu_ps(from))),
                    _ => _mm_storeu_si128(to.cast(), _mm256_cvtps_ph::<0>(_mm256_loadu_ps(from))),
                }
            }
        }
        for (out, &float) in out[converted..].iter_mut().zip(&floats[converted..]) {
            *out = f16::from_f32(float).to_bits();
        }
    }
);
