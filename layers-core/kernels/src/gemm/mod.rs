//! Matrix products.
//!
//! The right operand is packed into panels, a block of which stays in the second-level cache while rows of
//! the left one pass by. The left one is read where it lies, through tables of offsets.

mod operands;
mod pack;
pub(super) mod streamed;
mod tile;

use std::ops::Range;

pub(super) use operands::Shared;
pub use operands::{Matrix, Output, Right};
pub(super) use pack::panel_width;
pub use pack::{Packed, Panels};
pub use streamed::{MOST_ROWS, multiply_streamed};
pub use tile::Addend;
use tile::{Block, ROWS, Strips};

use super::axis::{check_len, even_size, pieces, product};
use super::reduce::Carry;
use super::{Buffer, Finish, finish, threads};

/// The most rows in a block of the right operand.
const DEPTH: usize = if cfg!(test) { 10 } else { 384 };
/// The most floats in such a block.
const BLOCK: usize = if cfg!(test) { 320 } else { 48 * 1024 };
/// A longer sum than this takes shallower blocks, which round less but store their results more often.
const VERY_DEEP: usize = if cfg!(test) { 80 } else { 512 * 1024 };
/// The most rows of the left operand that pass one block.
const HEIGHT: usize = if cfg!(test) { 30 } else { 768 };
/// The fewest multiply-adds that are worth handing to another thread.
const GRAIN: usize = if cfg!(test) { 64 } else { 96 * 1024 };

/// Sets `out` to `left * right + addend`.
pub fn multiply(left: &Matrix, right: Right, addend: Addend, mut out: Output) {
    let (rows, depth, cols) = (left.rows.len(), left.cols.len(), out.cols);
    let (factor, result) = (right.sizes(), [out.rows.len(), cols]);
    assert!(
        factor == [depth, cols] && rows == result[0],
        "[{rows}, {depth}] times {factor:?} does not make {result:?}"
    );
    if let Addend::Bias(bias) = addend {
        check_len("bias", bias, cols);
    }
    if rows == 0 || cols == 0 {
        return;
    }
    // A product with few rows takes as long as reading the right operand does.
    let threads = (depth.saturating_mul(rows.max(ROWS) * cols.max(16)) / GRAIN).clamp(1, threads::free());
    if threads > 1 && depth >= threads * DEPTH && depth >= 8 * rows.max(cols) {
        return multiply_deep(left, right, addend, &mut out, threads);
    }
    let product = Product { left, right, addend, out: &out };
    let [height, width] = if threads == 1 { [rows, cols] } else { product.task_size(threads) };
    let across = cols.div_ceil(width);
    threads::run(rows.div_ceil(height) * across, &|task| {
        let (row, col) = (task / across * height, task % across * width);
        // SAFETY: each task has a rectangle of the output to itself.
        unsafe { product.compute(row..rows.min(row + height), 0..depth, col..cols.min(col + width)) }
    });
}

/// Multiplies pairs of matrices of one size into consecutive row-major results.
pub fn multiply_each(pairs: &[[Matrix; 2]]) -> Buffer {
    let Some([left, right]) = pairs.first() else { return Buffer::new(0) };
    let (rows, depth, cols) = (left.rows.len(), left.cols.len(), right.cols.len());
    let alike = |pair: &[Matrix; 2]| pair.each_ref().map(Matrix::sizes) == [[rows, depth], [depth, cols]];
    assert!(pairs.iter().all(alike), "every pair must be [{rows}, {depth}] and [{depth}, {cols}]");
    let mut out = Buffer::new(product([rows, cols, pairs.len()]));
    let multiply_from = |first: usize, out: &mut [f32]| {
        for ([left, right], out) in pairs[first..].iter().zip(out.chunks_exact_mut((rows * cols).max(1))) {
            multiply(left, Right::Plain(right), Addend::Zero, Output::row_major(out, rows, cols));
        }
    };
    if pairs.len() < 2 * threads::free() {
        multiply_from(0, &mut out);
    } else {
        threads::for_rows(&mut out, rows * cols, depth.div_ceil(8), &multiply_from);
    }
    out
}

/// Divides a long sum with a small result, such as the gradient of a filter, along the sum.
fn multiply_deep(left: &Matrix, right: Right, addend: Addend, out: &mut Output, parts: usize) {
    let (rows, depth, cols) = (left.rows.len(), left.cols.len(), out.cols);
    let depths = pieces(0..depth, depth.div_ceil(parts));
    let mut partial = Buffer::new((depths.clone().count() - 1) * rows * cols);
    let others = partial.chunks_mut(rows * cols).map(Some);
    threads::for_each(depths.zip([None].into_iter().chain(others)), |(depths, own)| {
        let own = own.map(|own| Output::row_major(own, rows, cols));
        let (out, addend) = own.as_ref().map_or((&*out, addend), |own| (own, Addend::Zero));
        // SAFETY: the first task alone writes the output, and each other one has a buffer of its own.
        unsafe { Product { left, right, addend, out }.compute(0..rows, depths, 0..cols) }
    });
    for (row, terms) in partial.chunks(cols).enumerate() {
        out.row(row % rows).iter_mut().zip(terms).for_each(|(sum, term)| *sum += term);
    }
    let (finish, lines) = (out.finish, out.rows);
    for row in (0..rows).filter(|_| !finish.is_nothing()) {
        finish::apply(&finish, lines.offset(row) as usize, out.row(row));
    }
}

struct Product<'a> {
    left: &'a Matrix<'a>,
    right: Right<'a>,
    addend: Addend<'a>,
    out: &'a Output<'a>,
}

impl Product<'_> {
    /// Whether the left operand is worth packing: its columns are far apart, and are read often.
    fn packs_left(&self) -> bool {
        let (step, depth) = (self.left.cols.step().unsigned_abs(), self.left.cols.len());
        let stays_cached = !cfg!(test) && (step <= 32 || (depth <= 128 && step % 128 != 0));
        step > 1 && !stays_cached && self.out.cols > panel_width()
    }

    /// The rows and columns of one task, by an estimate of the time that each way to divide would take.
    fn task_size(&self, threads: usize) -> [usize; 2] {
        let (rows, cols, panel) = (self.left.rows.len(), self.out.cols, panel_width());
        // What fetching an operand costs, as the number of rows or columns that could be computed meanwhile.
        let fetch_right = if let Right::Packed(_) = self.right { 3 } else { 10 };
        let pack_left = if self.packs_left() { 12 } else { 0 };
        let block_cols = BLOCK / self.left.cols.len().clamp(1, DEPTH);
        let mut best = (usize::MAX, [rows, cols]);
        // Spare tasks let the other threads make up for one that is held up, which is worth a little.
        for (tasks, percent) in [(threads, 104), (2 * threads, 102), (4 * threads, 100)] {
            for across in (1..=tasks).filter(|across| tasks % across == 0) {
                let height = rows.div_ceil(tasks / across);
                let width = cols.div_ceil(across).next_multiple_of(panel);
                let rounds = (rows.div_ceil(height) * cols.div_ceil(width)).div_ceil(threads);
                let each = (height.max(4) + 1 + fetch_right) * width
                    + (pack_left + 3 * width.div_ceil(block_cols)) * height;
                best = best.min((rounds * each * percent, [height, width]));
            }
        }
        best.1
    }

    /// Computes a rectangle of the output from a range of the sum. `cols` starts on a panel.
    ///
    /// # Safety
    /// The ranges must be within the operands, and no other thread may be using this rectangle.
    unsafe fn compute(&self, rows: Range<usize>, depths: Range<usize>, cols: Range<usize>) {
        let (left, panel) = (self.left, panel_width());
        let deepest = if left.cols.len() > VERY_DEEP { DEPTH / 4 } else { DEPTH };
        let depth = even_size(depths.len(), deepest, 1);
        let width = even_size(cols.len(), (BLOCK / depth / panel).max(1) * panel, panel);
        let height = even_size(rows.len(), HEIGHT, ROWS);
        let mut right_scratch = (!matches!(self.right, Right::Packed(_))).then(|| Buffer::new(depth * width));
        let mut packed_left = self.packs_left().then(|| pack::Left::new(height, depth));
        let mut runs = Vec::new();
        // Only a whole sum is finished, and by its last block unless some of it was carried aside.
        let finish = if depths.len() == left.cols.len() { self.out.finish } else { Finish::default() };
        let is_carried = Carry::moves_aside(depths.len().div_ceil(depth));
        for rows in pieces(rows.clone(), height) {
            let (left_rows, out_rows) = (left.rows.table(rows.clone()), self.out.rows.table(rows));
            // SAFETY: the caller vouches for the rectangle, and each slice is dropped before a block writes.
            let sums = |&row: &isize| unsafe { self.out.data.slice(row as usize + cols.start, cols.len()) };
            let mut carry = Carry::new(out_rows.len() * cols.len());
            // An empty sum still has its addend to store.
            for start in (depths.start..depths.end.max(depths.start + 1)).step_by(depth) {
                let part = start..depths.end.min(start + depth);
                carry.before_block(out_rows.iter().map(sums));
                runs.clear();
                runs.extend(left.cols.runs(part.clone()));
                let strips =
                    Strips { data: left.data, rows: &left_rows, runs: &runs, step: left.cols.step() };
                let strips = packed_left.as_mut().map_or(strips, |packed| packed.fill(strips));
                let addend = if start == depths.start { self.addend } else { Addend::Output };
                for own in pieces(cols.clone(), width) {
                    let (right, panel_stride, upcoming) = match self.right {
                        Right::Packed(packed) => {
                            let at =
                                |row, col| packed.data.as_ptr().wrapping_add(col * packed.rows + row * panel);
                            let more_rows = own.end == cols.end && part.end < depths.end;
                            let next = if more_rows { at(part.end, cols.start) } else { at(start, own.end) };
                            (at(start, own.start), packed.rows * panel, (next, depth * panel))
                        }
                        unpacked => {
                            let scratch = right_scratch.as_deref_mut().unwrap_or_default();
                            pack::block(unpacked, part.clone(), own.clone(), scratch);
                            (scratch.as_ptr(), part.len() * panel, (scratch.as_ptr(), 0))
                        }
                    };
                    let block = Block {
                        left: strips,
                        right,
                        panel_stride,
                        cols: own.len(),
                        out: self.out.data.start.wrapping_add(own.start),
                        out_rows: &out_rows,
                        addend: addend.skip(own.start),
                        upcoming,
                        finish: if part.end == depths.end && !is_carried {
                            finish
                        } else {
                            Finish::default()
                        },
                        first_col: own.start,
                    };
                    // SAFETY: the operands checked their bounds when they were made, the block is within
                    // them, and the caller vouches for the rectangle.
                    unsafe { block.multiply() }
                }
            }
            carry.finish(out_rows.iter().map(sums));
            for row in out_rows.iter().filter(|_| is_carried && !finish.is_nothing()) {
                finish::apply(&finish, *row as usize + cols.start, sums(row));
            }
        }
    }
}
