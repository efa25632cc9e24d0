//! Products of so few rows that they take as long as reading the right operand, which is therefore read where it lies,
//! in its own precision.

use std::ops::Range;

use bytemuck::cast_slice;

use crate::axis::{check_len, pieces, product, reach};
use crate::reduce::Carry;
use crate::simd::{Vector, vectorized};
use crate::typed::{Kind, View};
use crate::{Buffer, halves, threads};

/// The most rows for which this beats packing.
pub const MOST_ROWS: usize = 2;
/// The lines of the right operand that are read side by side. Memory gives several streams faster than one.
const LINES: usize = 4;
/// How many bytes ahead of its use a stream is asked for.
pub(crate) const LEAD: usize = 640;
/// The terms that are added one after another in one lane.
const CHAIN: usize = if cfg!(test) { 8 } else { 256 };

/// `left`, which is row-major, times a `[depth, cols]` of `f32` or halves, one of whose strides is one, plus a bias.
pub fn multiply_streamed(
    left: &[f32],
    right: View,
    [depth, cols]: [usize; 2],
    bias: Option<&[f32]>,
) -> Buffer {
    let (rows, &[down, across]) = (crate::axis::whole_rows(left, depth), right.strides) else {
        panic!("a matrix has two strides")
    };
    let is_within = reach([(depth, down), (cols, across)]) < right.bytes.len() / right.kind.size();
    assert!(is_within && cols > 0, "a matrix reaches outside its storage");
    assert!(right.kind == Kind::F32 || right.kind.is_half(), "{:?} is not streamed", right.kind);
    assert!(down == 1 || across == 1, "a streamed matrix has lines without gaps");
    check_len("bias", bias, cols);
    let mut out = Buffer::new(product([rows, cols]));
    let (share, shared) = (threads::share(cols.div_ceil(16), 8 * depth) * 16, super::Shared::new(&mut out));
    // Across the lines, narrow strips would waste most of what is prefetched.
    let share = if down == 1 { share } else { share.max(cols.div_ceil(threads::free())) };
    threads::run(cols.div_ceil(share), &|task| {
        let (first, count) = (task * share, share.min(cols - task * share));
        let lines = Lines {
            kind: right.kind,
            bytes: &right.bytes[first * across * right.kind.size()..],
            stride: if down == 1 { across } else { down },
            lead: LEAD,
        };
        for (row, x) in left.chunks(depth).enumerate() {
            // SAFETY: each task has columns of its own.
            let out = unsafe { shared.slice(row * cols + first, count) };
            match bias {
                Some(bias) => out.copy_from_slice(&bias[first..][..count]),
                None => out.fill(0.0),
            }
            add_products(lines, down == 1, x, out);
        }
    });
    out
}

#[derive(Clone, Copy)]
pub(crate) struct Lines<'a> {
    pub(crate) kind: Kind,
    pub(crate) bytes: &'a [u8],
    pub(crate) stride: usize,
    /// The bytes from what is being read to what should be asked for.
    pub(crate) lead: usize,
}

vectorized!(
    /// There is a line for each of `out` if they go `along` the sum, and otherwise one for each of `x`.
    pub(crate) fn add_products<V>(lines: Lines, along: bool, x: &[f32], out: &mut [f32]) {
        let [count, len] = if along { [out.len(), x.len()] } else { [x.len(), out.len()] };
        let is_within = reach([(count, lines.stride), (len, 1)]) < lines.bytes.len() / lines.kind.size();
        assert!(is_within, "a matrix reaches outside its storage");
        match lines.kind {
            Kind::BF16 => Known::<0>(lines).add_products::<V>(along, x, out),
            Kind::F16 => Known::<1>(lines).add_products::<V>(along, x, out),
            _ => Known::<2>(lines).add_products::<V>(along, x, out),
        }
    }
);

/// Lines whose kind the compiler knows, and which have been checked to be as many and as long as the product needs.
#[derive(Clone, Copy)]
struct Known<'a, const WHICH: usize>(Lines<'a>);

#[allow(clippy::needless_range_loop, reason = "indices keep the sums in registers")]
impl<const WHICH: usize> Known<'_, WHICH> {
    const KIND: Kind = [Kind::BF16, Kind::F16, Kind::F32][WHICH];

    /// The vector `index` of a run that starts at the element `at`. With one in each cache line, it asks for a later one.
    ///
    /// # Safety
    /// The line must have that whole vector.
    #[inline(always)]
    unsafe fn vector<V: Vector>(self, line: usize, at: usize, index: usize) -> V {
        let (Lines { bytes, stride, lead, .. }, size) = (self.0, Self::KIND.size());
        let from = bytes.as_ptr().wrapping_add((line * stride + at + index * V::LANES) * size);
        if (index * V::LANES * size).is_multiple_of(64) {
            V::prefetch(from.wrapping_add(lead).cast());
        }
        // SAFETY: the caller's promise, and a view is aligned.
        unsafe {
            match Self::KIND {
                Kind::F32 => V::read(from.cast()),
                kind => halves::load(kind, std::slice::from_raw_parts(from.cast(), V::LANES)),
            }
        }
    }

    #[inline(always)]
    fn element(self, line: usize, at: usize) -> f32 {
        match Self::KIND {
            Kind::F32 => cast_slice(self.0.bytes)[line * self.0.stride + at],
            kind => halves::single(kind, cast_slice(self.0.bytes)[line * self.0.stride + at]),
        }
    }

    #[inline(always)]
    fn add_products<V: Vector>(self, along: bool, x: &[f32], out: &mut [f32]) {
        if along { self.add_dots::<V>(x, out) } else { self.add_multiples::<V>(x, out) }
    }

    #[inline(always)]
    fn add_dots<V: Vector>(self, x: &[f32], out: &mut [f32]) {
        let (apart, chain) = (out.len().div_ceil(LINES), CHAIN * V::LANES);
        for first in 0..apart {
            let own = std::array::from_fn(|line| (first + line * apart).min(out.len() - 1));
            let mut dots = self.dots::<V>(own, x, 0..x.len().min(chain));
            if x.len() > chain {
                let mut totals = dots.map(f64::from);
                for part in pieces(chain..x.len(), chain) {
                    let more = self.dots::<V>(own, x, part);
                    totals = std::array::from_fn(|line| totals[line] + f64::from(more[line]));
                }
                dots = totals.map(|it| it as f32);
            }
            for line in 0..LINES {
                if let Some(out) = out.get_mut(first + line * apart) {
                    *out += dots[line];
                }
            }
        }
    }

    /// The products of a `part` of `x` with that of each of some lines.
    #[inline(always)]
    fn dots<V: Vector>(self, lines: [usize; LINES], x: &[f32], part: Range<usize>) -> [f32; LINES] {
        let (mut sums, mut dots, mut at, x) = ([V::zero(); LINES], [0.0; LINES], part.start, &x[..part.end]);
        while x.len() - at >= 4 * V::LANES {
            at += self.add_to_dots::<V, 4>(lines, x, at, &mut sums);
        }
        while x.len() - at >= V::LANES {
            at += self.add_to_dots::<V, 1>(lines, x, at, &mut sums);
        }
        for line in 0..LINES {
            dots[line] = sums[line].sum();
        }
        for at in at..x.len() {
            for line in 0..LINES {
                dots[line] += x[at] * self.element(lines[line], at);
            }
        }
        dots
    }

    /// Takes in `N` vectors of `x` from `at`, and gives their floats.
    #[inline(always)]
    fn add_to_dots<V: Vector, const N: usize>(
        self,
        lines: [usize; LINES],
        x: &[f32],
        at: usize,
        sums: &mut [V; LINES],
    ) -> usize {
        let x = &x[at..][..N * V::LANES];
        for index in 0..N {
            let factor = V::load(x, index * V::LANES);
            for line in 0..LINES {
                // SAFETY: `x` has this vector, and each line is as long.
                sums[line] = unsafe { self.vector::<V>(lines[line], at, index) }.mul_add(factor, sums[line]);
            }
        }
        x.len()
    }

    #[inline(always)]
    fn add_multiples<V: Vector>(self, x: &[f32], out: &mut [f32]) {
        // Wide lines go a few at a time, so that each is a stream that the processor can follow.
        let step = if out.len() > 16 * V::LANES { 2 * LINES } else { CHAIN / 2 };
        let (whole, mut carry) = (out.len() / V::LANES * V::LANES, Carry::new(out.len()));
        for (first, x) in (0..).step_by(step).zip(x.chunks(step)) {
            carry.before_block([&mut *out]);
            let mut at = 0;
            while at < whole {
                at += match (whole - at) / V::LANES {
                    8.. => self.add_vectors::<V, 8>(first, x, at, out),
                    4.. => self.add_vectors::<V, 4>(first, x, at, out),
                    _ => self.add_vectors::<V, 1>(first, x, at, out),
                };
            }
            for (at, out) in out.iter_mut().enumerate().skip(whole) {
                *out += (first..).zip(x).map(|(line, factor)| factor * self.element(line, at)).sum::<f32>();
            }
        }
        carry.finish([out]);
    }

    /// Adds to `N` vectors of `out` from `at`, and gives their floats.
    #[inline(always)]
    fn add_vectors<V: Vector, const N: usize>(
        self,
        first: usize,
        x: &[f32],
        at: usize,
        out: &mut [f32],
    ) -> usize {
        let (mut sums, out) = ([V::zero(); N], &mut out[at..][..N * V::LANES]);
        for (line, &factor) in (first..).zip(x) {
            for index in 0..N {
                // SAFETY: `out` has this vector, and each line is as long.
                sums[index] =
                    unsafe { self.vector::<V>(line, at, index) }.mul_add(V::splat(factor), sums[index]);
            }
        }
        for index in 0..N {
            (V::load(out, index * V::LANES) + sums[index]).store(out, index * V::LANES);
        }
        out.len()
    }
}
