//! Matrix products of `f64` and `i64`.

use bytemuck::cast_slice;

use super::map::count;
use super::{Kind, Number, View, filled};
use crate::Buffer;

/// `[..batch, rows, depth]` times `[..batch, depth, cols]`, none of which is zero, as a row-major array.
pub fn product(batch: &[usize], [rows, depth, cols]: [usize; 3], left: View, right: View) -> Buffer {
    left.assert_holds(&[batch, &[rows, depth]].concat());
    right.assert_holds(&[batch, &[depth, cols]].concat());
    assert!(left.kind == right.kind && depth > 0, "both operands have elements, of one type");
    let sizes = Sizes { batch, rows, depth, cols };
    match left.kind {
        Kind::F64 => sizes.run(left, right, floats),
        Kind::I64 => sizes.run(left, right, integers),
        kind => panic!("{kind:?} has no product here"),
    }
}

/// Elements from the first on, with the strides of the rows and the columns.
type Matrix<'a, T> = (&'a [T], [usize; 2]);

#[derive(Clone, Copy)]
struct Sizes<'a> {
    batch: &'a [usize],
    rows: usize,
    depth: usize,
    cols: usize,
}

impl Sizes<'_> {
    fn run<T: Number>(
        self,
        left: View,
        right: View,
        multiply: fn(Self, Matrix<T>, Matrix<T>, &mut [T]),
    ) -> Buffer {
        let Self { batch, rows, depth, cols } = self;
        filled([count(&[count(batch), rows]), cols], depth.div_ceil(8), &|mut row, mut out| {
            while !out.is_empty() {
                let (count, own) = ((rows - row % rows).min(out.len() / cols), std::mem::take(&mut out));
                let (a, b) = (self.matrix(left, row / rows, row % rows), self.matrix(right, row / rows, 0));
                let (own, rest) = own.split_at_mut(count * cols);
                multiply(Self { rows: count, ..self }, a, b, own);
                (row, out) = (row + count, rest);
            }
        })
    }

    fn matrix<'a, T: Number>(self, view: View<'a>, mut index: usize, first_row: usize) -> Matrix<'a, T> {
        let (outer, &strides) = view.strides.split_last_chunk().expect("its sizes were checked");
        let mut start = first_row * strides[0];
        for (size, stride) in self.batch.iter().zip(outer).rev() {
            (start, index) = (start + index % size * stride, index / size);
        }
        (&cast_slice(view.bytes)[start..], strides)
    }
}

fn floats(Sizes { rows, depth, cols, .. }: Sizes, a: Matrix<f64>, b: Matrix<f64>, out: &mut [f64]) {
    let holds = |(data, [down, across]): Matrix<f64>, rows: usize, cols: usize| {
        (rows - 1) * down + (cols - 1) * across < data.len()
    };
    assert!(holds(a, rows, depth) && holds(b, depth, cols) && out.len() == rows * cols);
    let ([a_down, a_across], [b_down, b_across]) = (a.1.map(|it| it as isize), b.1.map(|it| it as isize));
    let (a, b, out, width) = (a.0.as_ptr(), b.0.as_ptr(), out.as_mut_ptr(), cols as isize);
    // SAFETY: all three matrices lie within their slices, as asserted, and the output is borrowed exclusively.
    unsafe {
        matrixmultiply::dgemm(
            rows, depth, cols, 1.0, a, a_down, a_across, b, b_down, b_across, 0.0, out, width, 1,
        );
    }
}

fn integers(Sizes { depth, cols, .. }: Sizes, a: Matrix<i64>, b: Matrix<i64>, out: &mut [i64]) {
    let at = |(data, [down, across]): Matrix<i64>, row: usize, col: usize| data[row * down + col * across];
    for (index, out) in out.iter_mut().enumerate() {
        *out = (0..depth).fold(0, |sum, k| sum.plus(at(a, index / cols, k).times(at(b, k, index % cols))));
    }
}
