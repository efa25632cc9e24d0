//! Products of so few rows that they take as long as reading the right operand, which is therefore read where it lies,
//! in its own precision.

use bytemuck::cast_slice;

use crate::axis::{check_len, product, reach};
use crate::reduce::Carry;
use crate::simd::{Vector, vectorized};
use crate::typed::{Kind, View};
use crate::{Buffer, halves, threads};

/// The most rows for which this beats packing.
pub const MOST_ROWS: usize = 2;
/// The lines of the right operand that are read side by side.
const LINES: usize = 4;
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
}

impl Lines<'_> {
    /// # Safety
    /// The line must have a whole vector from `at` on.
    #[inline(always)]
    unsafe fn vector<V: Vector>(self, line: usize, at: usize) -> V {
        let from = self.bytes.as_ptr().wrapping_add((line * self.stride + at) * self.kind.size());
        // SAFETY: the caller's promise, and a view is aligned.
        unsafe {
            match self.kind {
                Kind::F32 => V::read(from.cast()),
                kind => halves::load(kind, std::slice::from_raw_parts(from.cast(), V::LANES)),
            }
        }
    }

    #[inline(always)]
    fn element(self, line: usize, at: usize) -> f32 {
        match self.kind {
            Kind::F32 => cast_slice(self.bytes)[line * self.stride + at],
            kind => halves::single(kind, cast_slice(self.bytes)[line * self.stride + at]),
        }
    }
}

vectorized!(
    /// There is a line for each of `out` if they go `along` the sum, and otherwise one for each of `x`.
    pub(crate) fn add_products<V>(lines: Lines, along: bool, x: &[f32], out: &mut [f32]) {
        let [count, len] = if along { [out.len(), x.len()] } else { [x.len(), out.len()] };
        let is_within = reach([(count, lines.stride), (len, 1)]) < lines.bytes.len() / lines.kind.size();
        assert!(is_within, "a matrix reaches outside its storage");
        #[inline(always)]
        fn run<V: Vector>(lines: Lines, along: bool, x: &[f32], out: &mut [f32]) {
            if along { add_dots::<V>(lines, x, out) } else { add_multiples::<V>(lines, x, out) }
        }
        match lines.kind {
            Kind::BF16 => run::<V>(Lines { kind: Kind::BF16, ..lines }, along, x, out),
            Kind::F16 => run::<V>(Lines { kind: Kind::F16, ..lines }, along, x, out),
            _ => run::<V>(Lines { kind: Kind::F32, ..lines }, along, x, out),
        }
    }
);

#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "indices keep the sums in registers")]
fn add_dots<V: Vector>(lines: Lines, x: &[f32], out: &mut [f32]) {
    let (whole, last) = (x.len() / V::LANES * V::LANES, out.len() - 1);
    for (first, out) in (0..).step_by(LINES).zip(out.chunks_mut(LINES)) {
        let own: [usize; LINES] = std::array::from_fn(|line| (first + line).min(last));
        let mut totals = [0.0_f64; LINES];
        for start in (0..whole).step_by(CHAIN * V::LANES) {
            let mut sums = [V::zero(); LINES];
            for at in (start..whole.min(start + CHAIN * V::LANES)).step_by(V::LANES) {
                // SAFETY: `at` starts a whole vector of `x`, and each line is as long.
                unsafe {
                    let factor = V::read(x.as_ptr().add(at));
                    // The next lines follow these in memory, and a row is too short for the processor to catch on.
                    for ahead in 0..if lines.kind.is_half() { LINES / 2 } else { LINES } {
                        let next = ((first + LINES) * lines.stride + LINES * at) * lines.kind.size();
                        V::prefetch(lines.bytes.as_ptr().wrapping_add(next + 64 * ahead).cast());
                    }
                    for line in 0..LINES {
                        sums[line] = lines.vector::<V>(own[line], at).mul_add(factor, sums[line]);
                    }
                }
            }
            for line in 0..LINES {
                totals[line] += f64::from(sums[line].sum());
            }
        }
        for ((out, line), total) in out.iter_mut().zip(own).zip(totals) {
            *out += total as f32 + (whole..x.len()).map(|at| x[at] * lines.element(line, at)).sum::<f32>();
        }
    }
}

#[inline(always)]
fn add_multiples<V: Vector>(lines: Lines, x: &[f32], out: &mut [f32]) {
    // Wide lines go a few at a time, so that each is a stream that the processor can follow.
    let step = if out.len() > 16 * V::LANES { 2 * LINES } else { CHAIN / 2 };
    let (whole, mut carry) = (out.len() / V::LANES * V::LANES, Carry::new(out.len()));
    for (first, x) in (0..).step_by(step).zip(x.chunks(step)) {
        carry.before_block([&mut *out]);
        let mut at = 0;
        while at < whole {
            at += match whole - at >= 4 * V::LANES {
                true => add_vectors::<V, 4>(lines, first, x, at, out),
                false => add_vectors::<V, 1>(lines, first, x, at, out),
            };
        }
        for (at, out) in out.iter_mut().enumerate().skip(whole) {
            *out += (first..).zip(x).map(|(line, factor)| factor * lines.element(line, at)).sum::<f32>();
        }
    }
    carry.finish([out]);
}

/// Adds to `N` vectors of `out` from `at`, and gives their floats.
#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "indices keep the sums in registers")]
fn add_vectors<V: Vector, const N: usize>(
    lines: Lines,
    first: usize,
    x: &[f32],
    at: usize,
    out: &mut [f32],
) -> usize {
    let (mut sums, out) = ([V::zero(); N], &mut out[at..][..N * V::LANES]);
    for (line, &factor) in (first..).zip(x) {
        for index in 0..N {
            // SAFETY: `out` has this vector, and each line is as long.
            sums[index] = unsafe { lines.vector::<V>(line, at + index * V::LANES) }
                .mul_add(V::splat(factor), sums[index]);
        }
    }
    for index in 0..N {
        (V::load(out, index * V::LANES) + sums[index]).store(out, index * V::LANES);
    }
    N * V::LANES
}
