//! Between half-precision floats and `f32`.

use bytemuck::{cast_slice, cast_slice_mut};
use half::f16;
use half::slice::HalfFloatSliceExt;

use super::real::select;
use super::simd::vectorized;
use super::typed::Kind;

vectorized!(
    /// Converts as many `f16` or `bf16` as `out` holds.
    pub(super) fn widen<V>(kind: Kind, halves: &[u8], out: &mut [f32]) {
        let halves: &[u16] = &cast_slice(halves)[..out.len()];
        if kind == Kind::BF16 {
            for (out, &half) in out.iter_mut().zip(halves) {
                *out = f32::from_bits(u32::from(half) << 16);
            }
            return;
        }
        let converted = if V::CONVERTS_F16 { out.len() / 8 * 8 } else { 0 };
        #[cfg(target_arch = "x86_64")]
        for (out, halves) in out[..converted].as_chunks_mut::<8>().0.iter_mut().zip(halves.as_chunks::<8>().0)
        {
            // SAFETY: the loop runs only where the processor has the instruction.
            *out = bytemuck::cast(unsafe { std::arch::x86_64::_mm256_cvtph_ps(bytemuck::cast(*halves)) });
        }
        cast_slice::<_, f16>(&halves[converted..]).convert_to_f32_slice(&mut out[converted..]);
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
                *out = (select(float.is_nan(), bits | 0x40_0000, rounded) >> 16) as u16;
            }
            return;
        }
        let converted = if V::CONVERTS_F16 { out.len() / 8 * 8 } else { 0 };
        #[cfg(target_arch = "x86_64")]
        for (out, floats) in out[..converted].as_chunks_mut::<8>().0.iter_mut().zip(floats.as_chunks::<8>().0)
        {
            // SAFETY: as in `widen`. The 0 rounds to the nearest.
            *out =
                bytemuck::cast(unsafe { std::arch::x86_64::_mm256_cvtps_ph::<0>(bytemuck::cast(*floats)) });
        }
        cast_slice_mut::<_, f16>(&mut out[converted..]).convert_from_f32_slice(&floats[converted..]);
    }
);
