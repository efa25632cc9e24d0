//! Products of bytes on AVX2, and on AVX-512 with its instructions for neural networks.
//!
//! Every `unsafe` block here is sound for one reason: a register's [`Words`] is used only by the function that is compiled for
//! its instructions, and those touch no memory but the slice that `load` checks.

#![allow(clippy::undocumented_unsafe_blocks, reason = "one reason, above, serves all")]

use std::arch::x86_64::*;
use std::mem::transmute_copy;

use rten_simd::isa::{Avx2Isa, Avx512Isa};

use super::product::{Part, Words};
use crate::lanes::inlined;
use crate::simd::Native;

#[target_feature(enable = "avx512f,avx512vl,avx512bw,avx512dq,avx512vnni,f16c")]
pub(super) fn with_vnni(part: &Part) {
    part.run::<__m512i>();
}

#[target_feature(enable = "avx2,fma,f16c")]
pub(super) fn with_avx2(part: &Part) {
    part.run::<__m256i>();
}

impl Words for __m512i {
    type Floats = Native<Avx512Isa>;
    const ROWS: usize = 8;
    const OFFSET: i32 = 128;

    inlined! {
        fn splat(word: i32) -> Self { unsafe { _mm512_set1_epi32(word) } }
        fn load(words: &[i32]) -> Self { unsafe { _mm512_loadu_si512(words[..16].as_ptr().cast()) } }
        fn signed(self) -> Self { unsafe { _mm512_xor_si512(self, _mm512_set1_epi8(i8::MIN)) } }
        fn nibbles(self) -> [Self; 2] {
            let low = Self::splat(0x0F0F_0F0F);
            unsafe { [_mm512_and_si512(self, low), _mm512_and_si512(_mm512_srli_epi32::<4>(self), low)] }
        }
    }

    #[inline(always)]
    fn add_products<const ARE_NIBBLES: bool>(self, weights: Self, x: i32) -> Self {
        unsafe { _mm512_dpbusd_epi32(self, weights, Self::splat(x)) }
    }

    #[inline(always)]
    fn total<const ARE_NIBBLES: bool>(self, term: i32) -> Self::Floats {
        unsafe { transmute_copy(&_mm512_cvtepi32_ps(_mm512_add_epi32(self, Self::splat(term)))) }
    }
}

impl Words for __m256i {
    type Floats = Native<Avx2Isa>;
    const ROWS: usize = 4;
    const OFFSET: i32 = 0;

    inlined! {
        fn splat(word: i32) -> Self { unsafe { _mm256_set1_epi32(word) } }
        fn load(words: &[i32]) -> Self { unsafe { _mm256_loadu_si256(words[..8].as_ptr().cast()) } }
        fn signed(self) -> Self { self }
        fn nibbles(self) -> [Self; 2] {
            let low = Self::splat(0x0F0F_0F0F);
            unsafe { [_mm256_and_si256(self, low), _mm256_and_si256(_mm256_srli_epi32::<4>(self), low)] }
        }
    }

    /// The first factor must be unsigned, and a pair of products fit 16 bits. So a weight's sign moves to `x`. With nibbles
    /// all of a block's pairs fit, and they are widened only at its end.
    #[inline(always)]
    fn add_products<const ARE_NIBBLES: bool>(self, weights: Self, x: i32) -> Self {
        unsafe {
            if ARE_NIBBLES {
                return _mm256_add_epi16(self, _mm256_maddubs_epi16(weights, Self::splat(x)));
            }
            let pairs =
                _mm256_maddubs_epi16(_mm256_abs_epi8(weights), _mm256_sign_epi8(Self::splat(x), weights));
            _mm256_add_epi32(self, _mm256_madd_epi16(pairs, _mm256_set1_epi16(1)))
        }
    }

    #[inline(always)]
    fn total<const ARE_NIBBLES: bool>(self, term: i32) -> Self::Floats {
        unsafe {
            let sums = if ARE_NIBBLES { _mm256_madd_epi16(self, _mm256_set1_epi16(1)) } else { self };
            transmute_copy(&_mm256_cvtepi32_ps(_mm256_add_epi32(sums, Self::splat(term))))
        }
    }
}
