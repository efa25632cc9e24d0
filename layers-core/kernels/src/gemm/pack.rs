//! Rearranges the operands of a product into the order in which tiles read them.

use std::ops::Range;

use super::tile::{ROWS, Strips};
use super::{Matrix, Right};
use crate::axis::{Run, pieces, product};
use crate::simd::{self, vectorized};
use crate::{Axis, Buffer, copy, halves, threads};

/// The columns in a panel.
pub(crate) fn panel_width() -> usize {
    2 * simd::lanes()
}

/// A right operand that was packed ahead, for use in many products.
pub struct Packed {
    panels: Buffer,
    sizes: [usize; 2],
}

/// Floats laid out as `[panel, row, column]`, with zeros beyond the last column.
#[derive(Clone, Copy)]
pub struct Panels<'a> {
    pub(crate) data: &'a [f32],
    /// The rows that each panel has room for.
    pub(super) rows: usize,
    /// The rows and columns that a product uses.
    pub(super) sizes: [usize; 2],
}

impl<'a> Panels<'a> {
    pub(crate) fn new(data: &'a [f32], sizes @ [rows, cols]: [usize; 2]) -> Self {
        let len = product([rows, cols.next_multiple_of(panel_width())]);
        assert!(len <= data.len(), "panels reach outside their storage");
        Self { data, rows, sizes }
    }

    /// Only the first rows and columns.
    pub(crate) fn leading(self, rows: usize, cols: usize) -> Self {
        assert!(rows <= self.sizes[0] && cols <= self.sizes[1], "panels reach outside their storage");
        Self { sizes: [rows, cols], ..self }
    }
}

impl Packed {
    pub fn new(matrix: &Matrix) -> Self {
        let (rows, cols, width) = (matrix.rows.len(), matrix.cols.len(), panel_width());
        let mut panels = Buffer::new(product([rows, cols.next_multiple_of(width)]));
        threads::for_rows(&mut panels, rows * width, 2, &|first, part| {
            right(matrix, 0..rows, first * width..cols.min(first * width + part.len() / rows), part);
        });
        Self { panels, sizes: [rows, cols] }
    }

    /// See [`Buffer::leave_pool`].
    pub fn leave_pool(&mut self) {
        self.panels.leave_pool();
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&*self.panels)
    }

    pub fn panels(&self) -> Panels<'_> {
        Panels::new(&self.panels, self.sizes)
    }
}

/// Packs part of a right operand into panels.
pub(super) fn block(operand: Right, rows: Range<usize>, cols: Range<usize>, out: &mut [f32]) {
    let (halves, stride) = match operand {
        Right::Plain(matrix) => return right(matrix, rows, cols, out),
        Right::Halves(halves, stride) => (halves, stride),
        Right::Packed(_) => unreachable!("it is packed"),
    };
    let (width, depth) = (panel_width(), rows.len());
    let mut wide = Buffer::new(width * depth);
    for (cols, panel) in pieces(cols, width).zip(out.chunks_mut(width * depth)) {
        for (col, wide) in cols.clone().zip(wide.chunks_mut(depth)) {
            halves::widen(
                halves.kind,
                halves.part(col * stride + rows.start..col * stride + rows.end).bytes,
                wide,
            );
        }
        right(
            &Matrix::new(&wide, Axis::new(depth, 1), Axis::new(cols.len(), depth)),
            0..depth,
            0..cols.len(),
            panel,
        );
    }
}

fn right(matrix: &Matrix, rows: Range<usize>, cols: Range<usize>, out: &mut [f32]) {
    let (width, depth) = (panel_width(), rows.len());
    let out = &mut out[..depth * cols.len().next_multiple_of(width)];
    if depth == 0 {
        return;
    }
    if matrix.cols.stride() == Some(1) {
        return copy_rows(matrix, rows, cols, out);
    }
    for (cols, panel) in pieces(cols, width).zip(out.chunks_exact_mut(depth * width)) {
        if cols.len() < width {
            panel.fill(0.0);
        }
        if let (Some(1), Some(stride)) = (matrix.rows.stride(), matrix.cols.stride()) {
            let source = &matrix.data[matrix.offset(rows.start, cols.start)..];
            copy::transpose(source, stride, panel, width, [cols.len(), depth]);
            continue;
        }
        let cols = matrix.cols.table(cols);
        for (row, out) in matrix.rows.table(rows.clone()).into_iter().zip(panel.chunks_exact_mut(width)) {
            for (out, col) in out.iter_mut().zip(&cols) {
                *out = matrix.data[(row + col) as usize];
            }
        }
    }
}

vectorized!(
    fn copy_rows<V>(matrix: &Matrix, rows: Range<usize>, cols: Range<usize>, out: &mut [f32]) {
        let (width, depth) = (2 * V::LANES, rows.len());
        let first = matrix.cols.offset(cols.start);
        // A few rows at a time, since a whole column of panels can fall in one set of the cache.
        for (band, offsets) in matrix.rows.table(rows).chunks(8).enumerate() {
            for (panel, col) in (0..cols.len()).step_by(width).enumerate() {
                let out = &mut out[(panel * depth + band * 8) * width..];
                for (offset, out) in offsets.iter().zip(out.chunks_exact_mut(width)) {
                    let row = &matrix.data[(offset + first) as usize..][..cols.len()];
                    V::prefetch(row.as_ptr().wrapping_offset(8 * matrix.rows.step()).wrapping_add(col));
                    V::load(row, col).store(out, 0);
                    V::load(row, row.len().min(col + V::LANES)).store(out, V::LANES);
                }
            }
        }
    }
);

/// Room for part of a left operand, packed as `[tile, column, row]`.
pub(super) struct Left {
    tiles: Buffer,
    stride: usize,
    rows: Vec<isize>,
    runs: [Run; 1],
}

impl Left {
    pub(super) fn new(height: usize, depth: usize) -> Self {
        // The extra cache line keeps the tiles out of one another's sets.
        let stride = depth * ROWS + 16;
        let rows = (0..height).map(|row| (row / ROWS * stride + row % ROWS) as isize).collect();
        Self {
            tiles: Buffer::new(height.div_ceil(ROWS) * stride),
            stride,
            rows,
            runs: [Run { offset: 0, len: 0 }],
        }
    }

    /// Copies `strips`, and describes the copy.
    pub(super) fn fill<'a>(&'a mut self, strips: Strips) -> Strips<'a> {
        /// Few enough columns that their cache lines stay until the next tile has read them too.
        const BAND: usize = 8;
        let Strips { data, rows, runs, step } = strips;
        let is_adjacent = |rows: &[isize]| rows.len() == ROWS && rows.is_sorted_by(|a, b| a + 1 == *b);
        let adjacent: Vec<bool> = rows.chunks(ROWS).map(is_adjacent).collect();
        let (tiles, mut done) = (&mut self.tiles[..], 0);
        for run in runs {
            for band in pieces(0..run.len, BAND) {
                let first = run.offset + band.start as isize * step;
                for (tile, rows) in rows.chunks(ROWS).enumerate() {
                    let out = tiles[tile * self.stride + done * ROWS..][..band.len() * ROWS]
                        .as_chunks_mut::<ROWS>()
                        .0;
                    let columns = out.iter_mut().zip((0..).map(|index| first + index * step));
                    if adjacent[tile] {
                        columns.for_each(|(out, col)| {
                            out.copy_from_slice(&data[(rows[0] + col) as usize..][..ROWS])
                        });
                    } else {
                        for (out, col) in columns {
                            out.iter_mut().zip(rows).for_each(|(out, row)| *out = data[(row + col) as usize]);
                        }
                    }
                }
                done += band.len();
            }
        }
        self.runs[0].len = done;
        Strips { data: &self.tiles, rows: &self.rows[..rows.len()], runs: &self.runs, step: ROWS as isize }
    }
}
