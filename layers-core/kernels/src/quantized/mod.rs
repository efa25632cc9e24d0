//! Matrices in GGUF's blocks of 32 small integers with one scale, and products with them.
//!
//! In memory, sixteen rows form a panel, in which each four bytes of a block lie beside those of the other rows. One
//! instruction then adds four products to each of sixteen results, and no vector is ever summed across its lanes.

mod product;
#[cfg(target_arch = "x86_64")]
mod x86;

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};

use bytemuck::{cast_slice, cast_slice_mut};
use half::f16;

use super::axis::product;
use super::floats::{Floats, Stage};
use super::simd::vectorized;
use super::typed::Kind;
use super::{Buffer, threads};

/// The elements of a row that share a scale.
pub const BLOCK: usize = 32;
/// The rows in a panel.
pub const PANEL: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Bits {
    /// Q8_0: signed bytes.
    Eight,
    /// Q4_0: the low halves of sixteen bytes and then the high ones, each less eight.
    Four,
}

impl Bits {
    /// The four-byte words of one block's integers.
    const fn words(self) -> usize {
        if matches!(self, Self::Eight) { 8 } else { 4 }
    }

    /// With its scale.
    pub fn block_bytes(self) -> usize {
        2 + 4 * self.words()
    }
}

pub struct Quantized {
    bits: Bits,
    rows: usize,
    /// In each row.
    blocks: usize,
    /// `[panel, block, word, row]`.
    words: Buffer,
    /// `[panel, block, row]`, as `f16`.
    scales: Vec<u16>,
}

impl Quantized {
    /// From rows of `cols`, which is a multiple of [`BLOCK`]. `None` if a value is not finite, or too large for a scale.
    pub fn new(bits: Bits, values: Floats, cols: usize) -> Option<Self> {
        assert!(values.kind != Kind::F64, "doubles were rounded");
        let is_sound = AtomicBool::new(true);
        let quantized = Self::filled(bits, [values.rows(cols), cols], &|row, blocks| {
            if !round(bits, values.part(row * cols..(row + 1) * cols).read(&mut Stage::default()), blocks) {
                is_sound.store(false, Ordering::Relaxed);
            }
        });
        is_sound.into_inner().then_some(quantized)
    }

    /// From what [`Self::to_bytes`] gives.
    pub fn from_bytes(bits: Bits, bytes: &[u8], sizes @ [rows, cols]: [usize; 2]) -> Self {
        let width = cols / BLOCK * bits.block_bytes();
        assert!(Some(bytes.len()) == rows.checked_mul(width), "each block has its bytes");
        Self::filled(bits, sizes, &|row, blocks| blocks.copy_from_slice(&bytes[row * width..][..width]))
    }

    /// `fill` writes a row as a file has it.
    fn filled(bits: Bits, [rows, cols]: [usize; 2], fill: &(dyn Fn(usize, &mut [u8]) + Sync)) -> Self {
        assert!(rows > 0 && cols > 0 && cols.is_multiple_of(BLOCK), "rows are made of whole blocks");
        let (blocks, count) = (cols / BLOCK, product([rows.next_multiple_of(PANEL), cols / BLOCK]));
        let (mut words, mut scales) = (Buffer::zeros(count * bits.words()), vec![0; count]);
        words.leave_pool();
        let panels = cast_slice_mut::<_, [u8; 4]>(&mut words).chunks_mut(blocks * bits.words() * PANEL);
        threads::for_each(
            panels.zip(scales.chunks_mut(blocks * PANEL)).enumerate(),
            |(panel, (words, scales))| {
                let mut bytes = vec![0; blocks * bits.block_bytes()];
                for lane in 0..PANEL.min(rows - panel * PANEL) {
                    fill(panel * PANEL + lane, &mut bytes);
                    for (block, bytes) in bytes.chunks(bits.block_bytes()).enumerate() {
                        scales[block * PANEL + lane] = u16::from_le_bytes([bytes[0], bytes[1]]);
                        for (word, &four) in (block * bits.words()..).zip(bytes[2..].as_chunks().0) {
                            words[word * PANEL + lane] = four;
                        }
                    }
                }
            },
        );
        Self { bits, rows, blocks, words, scales }
    }

    pub fn bits(&self) -> Bits {
        self.bits
    }

    /// Some rows as GGUF has them: each block is a little-endian `f16` scale, and then its integers.
    pub fn to_bytes(&self, rows: Range<usize>) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(rows.len() * self.blocks * self.bits.block_bytes());
        for (scale, words) in rows.flat_map(|row| self.blocks_of(row)) {
            bytes.extend(scale.to_le_bytes());
            bytes.extend(words[..self.bits.words()].as_flattened());
        }
        bytes
    }

    /// `count` rows as `f32`. `row` tells which each one is.
    pub fn expand(&self, count: usize, row: &(dyn Fn(usize) -> usize + Sync)) -> Buffer {
        let cols = self.blocks * BLOCK;
        let mut out = Buffer::new(product([count, cols]));
        threads::for_rows(&mut out, cols, 2, &|first, out| {
            (first..).zip(out.chunks_mut(cols)).for_each(|(at, out)| expand(self, row(at), out));
        });
        out
    }

    #[inline(always)]
    fn blocks_of(&self, row: usize) -> impl Iterator<Item = (f16, [[u8; 4]; 8])> {
        assert!(row < self.rows, "a row is out of range");
        let (all, count, lane) = (cast_slice::<_, [u8; 4]>(&self.words), self.bits.words(), row % PANEL);
        (row / PANEL * self.blocks..).take(self.blocks).map(move |block| {
            let mut words = [[0; 4]; 8];
            (0..count).for_each(|word| words[word] = all[(block * count + word) * PANEL + lane]);
            (f16::from_bits(self.scales[block * PANEL + lane]), words)
        })
    }
}

vectorized!(
    fn expand<V>(matrix: &Quantized, row: usize, out: &mut [f32]) {
        for ((scale, words), out) in matrix.blocks_of(row).zip(out.as_chunks_mut::<BLOCK>().0) {
            let (scale, bytes) = (scale.to_f32(), bytemuck::cast::<_, [u8; BLOCK]>(words));
            for at in 0..BLOCK / 2 {
                let pair = match matrix.bits {
                    Bits::Eight => [bytes[at] as i8, bytes[at + BLOCK / 2] as i8],
                    Bits::Four => [(bytes[at] & 15) as i8 - 8, (bytes[at] >> 4) as i8 - 8],
                };
                (out[at], out[at + BLOCK / 2]) = (f32::from(pair[0]) * scale, f32::from(pair[1]) * scale);
            }
        }
    }
);

vectorized!(
    /// Writes the blocks of `values`, and tells whether those could be held.
    fn round<V>(bits: Bits, values: &[f32], out: &mut [u8]) -> bool {
        let mut is_sound = true;
        for (values, out) in
            values.as_chunks::<BLOCK>().0.iter().zip(out.chunks_exact_mut(bits.block_bytes()))
        {
            let peak = values.iter().fold(0.0_f32, |peak, &it| if it.abs() > peak.abs() { it } else { peak });
            let scale = if bits == Bits::Eight { peak.abs() / 127.0 } else { peak / -8.0 };
            let (factor, stored) = (if scale == 0.0 { 0.0 } else { 1.0 / scale }, f16::from_f32(scale));
            is_sound &= stored.is_finite() && !values.iter().any(|it| it.is_nan());
            out[..2].copy_from_slice(&stored.to_le_bytes());
            let nibble = |value: f32| ((value * factor + 8.5) as u8).min(15);
            for (at, out) in out[2..].iter_mut().enumerate() {
                *out = match bits {
                    Bits::Eight => (values[at] * factor).round() as i8 as u8,
                    Bits::Four => nibble(values[at]) | nibble(values[at + BLOCK / 2]) << 4,
                };
            }
        }
        is_sound
    }
);
