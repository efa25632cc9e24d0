//! Products with a quantised matrix. The other operand is rounded to bytes, a block at a time, so that they are of integers.

use std::array::from_fn;
use std::marker::PhantomData;
use std::ops::Range;

use bytemuck::cast_slice;

use super::{BLOCK, Bits, PANEL, Quantized};
use crate::axis::{check_len, pieces, product, whole_rows};
use crate::gemm::Shared;
use crate::gemm::streamed::LEAD;
use crate::simd::{Vector, vectorized};
use crate::typed::Kind;
use crate::{Buffer, halves, threads};

/// The bytes of rounded rows that pass one panel before the next is fetched. They stay in the second-level cache.
const BAND: usize = if cfg!(test) { 700 } else { 192 * 1024 };

#[derive(Clone, Copy, Default)]
struct Rounded {
    /// Four signed bytes each.
    words: [i32; 8],
    scale: f32,
    /// The sum of the bytes, negated.
    balance: i32,
}

impl Quantized {
    /// Row-major `x` times the transpose of some `rows`, which start on a panel, plus a bias.
    pub fn multiply(&self, x: &[f32], rows: Range<usize>, bias: Option<&[f32]>) -> Buffer {
        assert!(rows.start.is_multiple_of(PANEL) && rows.end <= self.rows, "the rows are whole panels");
        let (height, width) = (whole_rows(x, self.blocks * BLOCK), rows.len());
        check_len("bias", bias, width);
        let mut rounded = vec![Rounded::default(); height * self.blocks];
        threads::for_rows(&mut rounded, 1, 2 * BLOCK, &|first, out| round(&x[first * BLOCK..], out));

        let mut result = Buffer::new(product([height, width]));
        let (out, panels) = (Shared::new(&mut result), width.div_ceil(PANEL));
        let share = threads::share(panels, self.blocks * BLOCK * height.max(2));
        // Short streams would be over before they are up to speed.
        let share =
            if height == 1 { share.max(panels.div_ceil(threads::free())).next_multiple_of(2) } else { share };
        let band = (BAND / size_of::<Rounded>() / self.blocks).max(1).next_multiple_of(8);
        threads::run(panels.div_ceil(share), &|task| {
            for band in pieces(0..height, band) {
                let (x, own) = (
                    &rounded[band.start * self.blocks..band.end * self.blocks],
                    task * share..panels.min((task + 1) * share),
                );
                multiply(&Part {
                    matrix: self,
                    first_panel: rows.start / PANEL,
                    panels: own,
                    x,
                    bias,
                    out,
                    first_row: band.start,
                    width,
                });
            }
        });
        result
    }
}

vectorized!(
    fn round<V>(x: &[f32], out: &mut [Rounded]) {
        /// Adding this rounds to an integer, and leaves it in the low bits.
        const ROUND: f32 = 12_582_912.0;
        for (x, out) in x.as_chunks::<BLOCK>().0.iter().zip(out) {
            // As integers, magnitudes are in order and NaN is above all, so it reaches the scale.
            let (mut peak, mut bytes, mut sum) = (0, [0_i8; BLOCK], 0);
            for value in x {
                peak = (value.to_bits() & !(1 << 31)).max(peak);
            }
            let peak = f32::from_bits(peak);
            let factor = if peak > 1e-30 { 127.0 / peak } else { 0.0 };
            for at in 0..BLOCK {
                bytes[at] = (x[at] * factor + ROUND).to_bits() as i8;
                sum += i32::from(bytes[at]);
            }
            *out = Rounded { words: bytemuck::cast(bytes), scale: peak / 127.0, balance: -sum };
        }
    }
);

/// Some rows of `x` times some panels, whose results nothing else is using.
pub(super) struct Part<'a> {
    matrix: &'a Quantized,
    /// The one that gives the first column of the result.
    first_panel: usize,
    /// Counted from that.
    panels: Range<usize>,
    x: &'a [Rounded],
    bias: Option<&'a [f32]>,
    out: Shared<'a>,
    first_row: usize,
    width: usize,
}

/// A vector of 32-bit lanes, each of which is a sum or four bytes.
pub(super) trait Words: Copy {
    type Floats: Vector;
    /// The rows of `x` whose sums fit the registers.
    const ROWS: usize;
    /// What [`Self::signed`] adds to each byte.
    const OFFSET: i32;

    fn splat(word: i32) -> Self;
    fn load(words: &[i32]) -> Self;
    /// The low half of each byte, and the high one.
    fn nibbles(self) -> [Self; 2];
    /// Signed bytes, as [`Self::add_products`] takes them.
    fn signed(self) -> Self;
    /// Adds to each lane the products of its bytes in `weights` with the signed bytes of `x`.
    fn add_products<const ARE_NIBBLES: bool>(self, weights: Self, x: i32) -> Self;
    /// The sums of one block, plus `term`.
    fn total<const ARE_NIBBLES: bool>(self, term: i32) -> Self::Floats;
}

vectorized!(
    fn multiply<V>(part: &Part) {
        #[cfg(target_arch = "x86_64")]
        if V::IS_AVX {
            // SAFETY: the processor has the instructions of `V`, which include AVX2, and the others are asked for.
            return unsafe {
                match V::LANES == 16 && is_x86_feature_detected!("avx512vnni") {
                    true => super::x86::with_vnni(part),
                    false => super::x86::with_avx2(part),
                }
            };
        }
        part.run::<Plain<V>>();
    }
);

impl Part<'_> {
    #[inline(always)]
    pub(super) fn run<W: Words>(&self) {
        if self.matrix.bits == Bits::Four { self.tiles::<W, true>() } else { self.tiles::<W, false>() }
    }

    #[inline(always)]
    fn tiles<W: Words, const ARE_NIBBLES: bool>(&self) {
        let (height, lanes) = (self.x.len() / self.matrix.blocks, W::Floats::LANES);
        let (mut col, end) = (self.panels.start * PANEL, self.width.min(self.panels.end * PANEL));
        // One row is as quick as memory, which gives several streams faster than one.
        if height == 1 {
            let (count, run) = (PANEL / lanes, (end - col) / PANEL / (4 * lanes).div_ceil(PANEL) * PANEL);
            for first in (col..col + run).step_by(PANEL).filter(|_| count <= 4) {
                self.tile::<W, ARE_NIBBLES, 1, 4>(
                    0,
                    from_fn(|at| first + at / count * run + at % count * lanes),
                );
                col += 4 * lanes;
            }
        }
        for col in (col..end).step_by(lanes) {
            let mut row = 0;
            while row < height {
                row += match (height - row).min(W::ROWS) {
                    8 => self.tile::<W, ARE_NIBBLES, 8, 1>(row, [col]),
                    4.. => self.tile::<W, ARE_NIBBLES, 4, 1>(row, [col]),
                    _ => self.tile::<W, ARE_NIBBLES, 1, 1>(row, [col]),
                };
            }
        }
    }

    /// Computes the vectors at `cols` of each of `ROWS` rows of the result, and gives the number of rows.
    #[inline(always)]
    #[allow(clippy::needless_range_loop, reason = "indices keep the sums in registers")]
    fn tile<W: Words, const ARE_NIBBLES: bool, const ROWS: usize, const COLS: usize>(
        &self,
        row: usize,
        cols: [usize; COLS],
    ) -> usize {
        let (&Quantized { blocks, ref words, ref scales, .. }, lanes) = (self.matrix, W::Floats::LANES);
        let count = if ARE_NIBBLES { 4 } else { 8 };
        let firsts: [_; COLS] = from_fn(|at| (self.first_panel + cols[at] / PANEL) * blocks * PANEL);
        let x: [&[Rounded]; ROWS] = from_fn(|at| &self.x[(row + at) * blocks..][..blocks]);
        let mut totals = [[W::Floats::zero(); ROWS]; COLS];
        for block in 0..blocks {
            for col in 0..COLS {
                let (first, lane) = (firsts[col] + block * PANEL, cols[col] % PANEL);
                let words =
                    &cast_slice::<_, i32>(words)[first * count + lane..][..(count - 1) * PANEL + lanes];
                let mut sums = [W::splat(0); ROWS];
                for word in 0..count {
                    let weights = W::load(&words[word * PANEL..]);
                    if ROWS == 1 && (col * lanes).is_multiple_of(PANEL) {
                        W::Floats::prefetch(words.as_ptr().wrapping_add(word * PANEL + LEAD / 4).cast());
                    }
                    let [low, high] = if ARE_NIBBLES { weights.nibbles() } else { [weights.signed(); 2] };
                    for at in 0..ROWS {
                        sums[at] = sums[at].add_products::<ARE_NIBBLES>(low, x[at][block].words[word]);
                        if ARE_NIBBLES {
                            sums[at] = sums[at].add_products::<true>(high, x[at][block].words[word + 4]);
                        }
                    }
                }
                let scales = &scales[first + lane..][..lanes];
                if ROWS == 1 {
                    W::Floats::prefetch(scales.as_ptr().wrapping_add(LEAD / 4).cast());
                }
                let scale: W::Floats = halves::load(Kind::F16, scales);
                for at in 0..ROWS {
                    let Rounded { balance, scale: factor, .. } = x[at][block];
                    let sum =
                        sums[at].total::<ARE_NIBBLES>(balance * if ARE_NIBBLES { 8 } else { W::OFFSET });
                    totals[col][at] = sum.mul_add(scale * W::Floats::splat(factor), totals[col][at]);
                }
            }
        }
        for index in 0..COLS {
            let col = cols[index];
            let bias =
                if let Some(bias) = self.bias { W::Floats::load(bias, col) } else { W::Floats::zero() };
            for at in 0..ROWS {
                let start = (self.first_row + row + at) * self.width + col;
                // SAFETY: these columns of this row belong to this part.
                (totals[index][at] + bias)
                    .store(unsafe { self.out.slice(start, lanes.min(self.width - col)) }, 0);
            }
        }
        ROWS
    }
}

/// As many lanes as `V` has, in loops that the compiler may vectorise.
#[derive(Clone, Copy)]
struct Plain<V>([i32; PANEL], PhantomData<V>);

impl<V: Vector> Plain<V> {
    #[inline(always)]
    fn each(value: impl Fn(usize) -> i32) -> Self {
        Self(from_fn(|lane| if lane < V::LANES { value(lane) } else { 0 }), PhantomData)
    }
}

impl<V: Vector> Words for Plain<V> {
    type Floats = V;
    const ROWS: usize = 4;
    const OFFSET: i32 = 0;

    crate::lanes::inlined! {
        fn splat(word: i32) -> Self { Self::each(|_| word) }
        fn load(words: &[i32]) -> Self { Self::each(|lane| words[lane]) }
        fn nibbles(self) -> [Self; 2] { [0, 4].map(|shift| Self::each(|lane| self.0[lane] >> shift & 0x0F0F_0F0F)) }
        fn signed(self) -> Self { self }
    }

    #[inline(always)]
    fn total<const ARE_NIBBLES: bool>(self, term: i32) -> V {
        V::load(&self.0.map(|it| (it + term) as f32), 0)
    }

    #[inline(always)]
    fn add_products<const ARE_NIBBLES: bool>(self, weights: Self, x: i32) -> Self {
        let product = |lane: usize, byte: usize| {
            i32::from(weights.0[lane].to_ne_bytes()[byte] as i8) * i32::from(x.to_ne_bytes()[byte] as i8)
        };
        Self::each(|lane| {
            self.0[lane] + product(lane, 0) + product(lane, 1) + product(lane, 2) + product(lane, 3)
        })
    }
}
