//! The innermost loops of a matrix product: a tile of the result, held in registers.

use std::array::from_fn;
use std::hint::black_box;
use std::mem::MaybeUninit;
use std::slice::from_raw_parts_mut;

use crate::axis::Run;
use crate::finish::{self, Finish};
use crate::simd::{Vector, vectorized};

/// The rows of a tile. With two vectors to a row, twelve sums and three operands fit sixteen registers.
/// WebAssembly needs one more for each product, and its engines keep some for themselves.
pub(super) const ROWS: usize = if cfg!(target_family = "wasm") { 4 } else { 6 };
/// The columns of a tile with the longest vectors.
const WIDEST: usize = 32;
/// The steps of the sum between one prefetch and the next.
const UNROLL: usize = 4;
static ZEROS: [f32; WIDEST] = [0.0; WIDEST];

/// Some rows and columns of the left operand.
#[derive(Clone, Copy)]
pub(super) struct Strips<'a> {
    pub(super) data: &'a [f32],
    pub(super) rows: &'a [isize],
    /// The columns, `step` apart within each run.
    pub(super) runs: &'a [Run],
    pub(super) step: isize,
}

/// Part of the left operand times some panels of the right one.
pub(super) struct Block<'a> {
    pub(super) left: Strips<'a>,
    /// Panels two vectors wide, each with a row for every column on the left.
    pub(super) right: *const f32,
    pub(super) panel_stride: usize,
    pub(super) cols: usize,
    pub(super) out: *mut f32,
    pub(super) out_rows: &'a [isize],
    pub(super) addend: Addend<'a>,
    /// The panels that come next, which are fetched meanwhile, and how many floats each has.
    pub(super) upcoming: (*const f32, usize),
    pub(super) finish: Finish<'a>,
    /// The column of the whole output that `out` points to.
    pub(super) first_col: usize,
}

/// What a product is added to.
#[derive(Clone, Copy)]
pub enum Addend<'a> {
    Zero,
    /// The same row everywhere.
    Bias(&'a [f32]),
    /// What the output already holds.
    Output,
}

impl<'a> Addend<'a> {
    pub fn bias(bias: Option<&'a [f32]>) -> Self {
        bias.map_or(Self::Zero, Self::Bias)
    }

    /// The addend of the columns from `col` on.
    pub(super) fn skip(self, col: usize) -> Self {
        if let Self::Bias(bias) = self { Self::Bias(&bias[col..]) } else { self }
    }
}

impl Block<'_> {
    /// # Safety
    /// Every float that the fields describe must exist, and nothing else may be using those of `out`.
    pub(super) unsafe fn multiply(&self) {
        multiply(self);
    }
}

vectorized!(
    fn multiply<V>(block: &Block) {
        let rows = block.left.rows.len();
        let tiles = rows.div_ceil(ROWS);
        let (mut row, mut ahead) = (0, Prefetch::new(block, tiles));
        while row < rows {
            // Two tiles of four rows keep the multipliers busy, where one of two rows would not.
            let height = if (7..=9).contains(&(rows - row)) { 4 } else { (rows - row).min(ROWS) };
            match height {
                6 => strip::<V, 6>(block, row, ahead),
                5 => strip::<V, 5>(block, row, ahead),
                4 => strip::<V, 4>(block, row, ahead),
                3 => strip::<V, 3>(block, row, ahead),
                2 => strip::<V, 2>(block, row, ahead),
                _ => strip::<V, 1>(block, row, ahead),
            }
            if block.finish.curve().is_some() {
                for &start in &block.out_rows[row..][..height] {
                    // SAFETY: these columns of this row are ours alone, by `Block::multiply`'s contract.
                    block
                        .finish
                        .bend(unsafe { from_raw_parts_mut(block.out.wrapping_offset(start), block.cols) });
                }
            }
            row += height;
            ahead.address = ahead.address.wrapping_add(block.upcoming.1 / tiles);
        }
    }
);

/// A walk through one strip's share of the upcoming panels.
#[derive(Clone, Copy)]
struct Prefetch {
    address: *const f32,
    bytes_per_step: usize,
}

impl Prefetch {
    fn new(block: &Block, tiles: usize) -> Self {
        let depth: usize = block.left.runs.iter().map(|run| run.len).sum();
        let (address, len) = block.upcoming;
        Self { address, bytes_per_step: (len * size_of::<f32>() * UNROLL).div_ceil((tiles * depth).max(1)) }
    }
}

#[inline(always)]
fn strip<V: Vector, const HEIGHT: usize>(block: &Block, row: usize, mut ahead: Prefetch) {
    let (left_rows, out_rows) = (&block.left.rows[row..][..HEIGHT], &block.out_rows[row..][..HEIGHT]);
    let left: [_; HEIGHT] = from_fn(|i| block.left.data.as_ptr().wrapping_offset(left_rows[i]));
    let out: [_; HEIGHT] = from_fn(|i| block.out.wrapping_offset(out_rows[i]));
    let zeros = [ZEROS.as_ptr(); HEIGHT];
    let (terms, term_stride) = match block.addend {
        Addend::Zero => (zeros, 0),
        Addend::Bias(bias) => ([bias[..block.cols].as_ptr(); HEIGHT], 1),
        Addend::Output => (out.map(<*mut f32>::cast_const), 1),
    };
    // A tile over the edge goes through a buffer. Any check in the tile would push sums out of registers.
    let mut buffer = MaybeUninit::<[[f32; WIDEST]; HEIGHT]>::uninit();
    let spare = buffer.as_mut_ptr().cast::<f32>();
    let residual =
        |it: &[f32]| from_fn(|i| it.as_ptr().wrapping_offset(out_rows[i]).wrapping_add(block.first_col));
    let (residuals, residual_stride) = block.finish.residual.map_or((zeros, 0), |it| (residual(it), 1));
    let bounds = (!block.finish.is_nothing()).then(|| block.finish.bounds());
    let direct = Ends { terms, residuals, bounds, out };
    let buffered = Ends {
        terms: zeros,
        residuals: zeros,
        bounds: None,
        out: from_fn(|i| spare.wrapping_add(i * WIDEST)),
    };
    // Passed through memory, these pointers take no registers while a tile is summed.
    let (direct, buffered) = black_box((&direct, &buffered));
    let (mut panel, mut col) = (block.right, 0);
    while col < block.cols {
        let cols = (block.cols - col).min(2 * V::LANES);
        let whole = cols.is_multiple_of(V::LANES);
        let (ends, shifts) = if whole {
            (direct, [col * term_stride, col * residual_stride, col])
        } else {
            (buffered, [0; 3])
        };
        for row in &direct.out {
            V::prefetch(row.wrapping_add(col));
        }
        for row in direct.residuals.iter().filter(|_| residual_stride > 0) {
            V::prefetch(row.wrapping_add(col));
            V::prefetch(row.wrapping_add(col + V::LANES));
        }
        // SAFETY: by `Block::multiply`'s contract. The buffer and the zeros are as wide as any tile.
        unsafe {
            if cols > V::LANES {
                tile::<V, HEIGHT, 2>(block, left, panel, ahead, ends, shifts);
            } else {
                tile::<V, HEIGHT, 1>(block, left, panel, ahead, ends, shifts);
            }
        }
        if !whole {
            finish_edge(block, spare, out_rows, col);
        }
        col += cols;
        panel = panel.wrapping_add(block.panel_stride);
        ahead.address = ahead.address.wrapping_add(block.panel_stride);
    }
}

/// For each row of a tile, where to find what its sums are added to, and where to put the results.
struct Ends<const HEIGHT: usize> {
    terms: [*const f32; HEIGHT],
    /// These are added too, if there are `bounds` to keep the results within.
    residuals: [*const f32; HEIGHT],
    bounds: Option<[f32; 2]>,
    out: [*mut f32; HEIGHT],
}

/// Multiplies rows of the left operand by `WIDTH` vectors of a panel. `shifts` move the three kinds of `ends`.
///
/// # Safety
/// All these floats must exist, and nothing else may be using those of the output.
#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "indices keep the sums in registers")]
unsafe fn tile<V: Vector, const HEIGHT: usize, const WIDTH: usize>(
    block: &Block,
    left: [*const f32; HEIGHT],
    mut panel: *const f32,
    mut ahead: Prefetch,
    ends: &Ends<HEIGHT>,
    shifts: [usize; 3],
) {
    let mut sums = [[V::zero(); WIDTH]; HEIGHT];
    for run in block.left.runs {
        let mut offset = run.offset;
        let mut remaining = run.len;
        macro_rules! unrolled {
            ($stride:expr) => {
                while remaining >= UNROLL {
                    for _ in 0..UNROLL {
                        // SAFETY: the caller's promise.
                        unsafe { step(&mut sums, &left, &mut offset, $stride, &mut panel) };
                    }
                    V::prefetch(ahead.address);
                    ahead.address = ahead.address.wrapping_byte_add(ahead.bytes_per_step);
                    remaining -= UNROLL;
                }
            };
        }
        // Only a constant stride is unrolled, since any other would take a register for each address.
        if block.left.step == 1 {
            unrolled!(1);
        } else if block.left.step == ROWS as isize && HEIGHT == ROWS {
            unrolled!(ROWS as isize);
        }
        for _ in 0..remaining {
            // SAFETY: the caller's promise.
            unsafe { step(&mut sums, &left, &mut offset, block.left.step, &mut panel) };
        }
    }
    for i in 0..HEIGHT {
        for j in 0..WIDTH {
            // SAFETY: the caller's promise.
            sums[i][j] =
                sums[i][j] + unsafe { V::read(ends.terms[i].wrapping_add(shifts[0] + j * V::LANES)) };
        }
    }
    if let Some(bounds) = ends.bounds {
        for i in 0..HEIGHT {
            for j in 0..WIDTH {
                // SAFETY: the caller's promise.
                let residual = unsafe { V::read(ends.residuals[i].wrapping_add(shifts[1] + j * V::LANES)) };
                sums[i][j] = finish::within(sums[i][j] + residual, bounds);
            }
        }
    }
    for i in 0..HEIGHT {
        for j in 0..WIDTH {
            // SAFETY: the caller's promise.
            unsafe { sums[i][j].write(ends.out[i].wrapping_add(shifts[2] + j * V::LANES)) }
        }
    }
}

/// Adds one column of the left operand times one row of the panel, and moves on to the next of each.
///
/// # Safety
/// The column and the row must exist.
#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "indices keep the sums in registers")]
unsafe fn step<V: Vector, const HEIGHT: usize, const WIDTH: usize>(
    sums: &mut [[V; WIDTH]; HEIGHT],
    left: &[*const f32; HEIGHT],
    offset: &mut isize,
    stride: isize,
    panel: &mut *const f32,
) {
    let mut right = [V::zero(); WIDTH];
    for j in 0..WIDTH {
        // SAFETY: a row of a panel has two vectors.
        right[j] = unsafe { V::read(panel.add(j * V::LANES)) };
    }
    for i in 0..HEIGHT {
        // SAFETY: a row's offset plus a column's is an element.
        let factor = V::splat(unsafe { *left[i].wrapping_offset(*offset) });
        for j in 0..WIDTH {
            sums[i][j] = factor.mul_add(right[j], sums[i][j]);
        }
    }
    *panel = panel.wrapping_add(2 * V::LANES);
    *offset += stride;
}

vectorized!(
    /// Moves the block's columns from `col` on from the buffer of a tile to the output.
    fn finish_edge<V>(block: &Block, buffer: *const f32, rows: &[isize], col: usize) {
        let (out, cols, addend) = (block.out.wrapping_add(col), block.cols - col, block.addend.skip(col));
        let bounds = block.finish.bounds();
        for (index, &row) in rows.iter().enumerate() {
            // SAFETY: these columns of this row are ours alone, by `Block::multiply`'s contract.
            let out = unsafe { from_raw_parts_mut(out.wrapping_offset(row), cols) };
            for at in V::starts(cols) {
                let term = match addend {
                    Addend::Zero => V::zero(),
                    Addend::Bias(bias) => V::load(bias, at),
                    Addend::Output => V::load(out, at),
                };
                // SAFETY: the tile wrote every vector that has a column in it.
                let sum = unsafe { V::read(buffer.add(index * WIDEST + at)) } + term;
                block.finish.bounded(sum, row as usize + block.first_col + col + at, bounds).store(out, at);
            }
        }
    }
);
