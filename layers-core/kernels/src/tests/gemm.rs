use super::stored::Stored;
use super::{FINISHES, Random, assert_close, check, dot, doubles, indices};
use crate::gemm::{self, Addend, Matrix, Output, Packed, Right};
use crate::typed::{Kind, View};
use crate::{Axis, Finish, copy};

/// A matrix that is row-major, column-major or has gaps in both directions.
struct Strided {
    data: Vec<f32>,
    sizes: [usize; 2],
    strides: [usize; 2],
}

impl Strided {
    fn new(random: &mut Random, rows: usize, cols: usize) -> Self {
        let gap = random.size(0..=2);
        let strides = [[cols + gap, 1], [1, rows + gap], [2 * cols + gap, 2]][random.size(0..=2)];
        let len = if rows * cols == 0 { 0 } else { dot([rows - 1, cols - 1], strides) + 1 };
        Self { data: random.floats(len), sizes: [rows, cols], strides }
    }

    fn matrix(&self) -> Matrix<'_> {
        let [rows, cols] = [0, 1].map(|axis| Axis::new(self.sizes[axis], self.strides[axis]));
        Matrix::new(&self.data, rows, cols)
    }

    fn times(&self, other: &Self, [row, col]: [usize; 2]) -> f64 {
        let at = |of: &Self, row, col| f64::from(of.data[row * of.strides[0] + col * of.strides[1]]);
        (0..self.sizes[1]).map(|inner| at(self, row, inner) * at(other, inner, col)).sum()
    }
}

fn check_product(random: &mut Random, rows: usize, depth: usize, cols: usize) {
    let (left, right, bias) =
        (Strided::new(random, rows, depth), Strided::new(random, depth, cols), random.floats(cols));
    let stride = cols + random.size(0..=3);
    let mut out = random.floats(rows * stride);
    let addend = [Addend::Zero, Addend::Bias(&bias), Addend::Output][random.size(0..=2)];
    let (mut expected, residual) = (doubles(&out), random.flip().then(|| random.floats(out.len())));
    let (activation, naive) = FINISHES[random.size(0..=2)];
    for [row, col] in indices([rows, cols]) {
        let term = match addend {
            Addend::Zero => 0.0,
            Addend::Bias(bias) => bias[col],
            Addend::Output => out[row * stride + col],
        };
        let more = residual.as_ref().map_or(0.0, |it| it[row * stride + col]);
        expected[row * stride + col] =
            naive(left.times(&right, [row, col]) + f64::from(term) + f64::from(more));
    }
    let (plain, packed) = (right.matrix(), Packed::new(&right.matrix()));
    let right = if random.flip() { Right::Plain(&plain) } else { Right::Packed(packed.panels()) };
    let output = Output::new(&mut out, Axis::new(rows, stride), cols);
    gemm::multiply(
        &left.matrix(),
        right,
        addend,
        output.finished(Finish { residual: residual.as_deref(), activation }),
    );
    assert_close(&out, &expected);
}

#[test]
fn products_match() {
    check(36, |random| {
        let (rows, depth, cols) = (random.size(0..=40), random.size(0..=25), random.size(0..=70));
        check_product(random, rows, depth, cols);
    });
}

#[test]
fn deep_and_flat_products_match() {
    check(18, |random| {
        let (rows, depth, cols) = (random.size(1..=7), random.size(60..=90), random.size(1..=7));
        check_product(random, rows, depth, cols);
        check_product(random, 1 + rows % 3, depth / 2, depth);
    });
}

#[test]
fn batches_of_products_match() {
    check(6, |random| {
        let [count, rows, depth, cols] = [(); 4].map(|()| random.size(1..=9));
        let mut pair = || [Strided::new(random, rows, depth), Strided::new(random, depth, cols)];
        let pairs: Vec<_> = (0..count).map(|_| pair()).collect();
        let matrices: Vec<_> = pairs.iter().map(|pair| pair.each_ref().map(Strided::matrix)).collect();
        let naive = |[at, row, col]: [usize; 3]| pairs[at][0].times(&pairs[at][1], [row, col]);
        assert_close(
            &gemm::multiply_each(&matrices),
            &indices([count, rows, cols]).map(naive).collect::<Vec<_>>(),
        );
    });
}

#[test]
fn gathering_matches_any_order_of_axes() {
    check(24, |random| {
        let sizes = [random.size(1..=3), random.size(1..=37), random.size(1..=3), random.size(1..=9)];
        let (mut order, mut strides, mut len) = (vec![0, 1, 2, 3], [0; 4], 1);
        while !order.is_empty() {
            let axis = order.remove(random.size(0..=order.len() - 1));
            strides[axis] = len * [1, 1, 1, 1, 0, 2][random.size(0..=5)];
            len = len.max(strides[axis] * sizes[axis]);
        }
        let source = random.floats(len);
        let expected: Vec<f32> = indices(sizes).map(|index| source[dot(index, strides)]).collect();
        assert_eq!(*copy::gather(&source, &sizes.into_iter().zip(strides).collect::<Vec<_>>()), expected);
    });
}

#[test]
fn streamed_products_match() {
    check(18, |random| {
        let (rows, depth, cols) = (random.size(1..=3), random.size(1..=150), random.size(1..=70));
        let kind = [Kind::F32, Kind::F16, Kind::BF16][random.size(0..=2)];
        let strides = if random.flip() { [1, depth + 1] } else { [cols + 2, 1] };
        let right = Stored::new(kind, &random.floats((depth + 1) * (cols + 2)));
        let (left, bias, values) = (random.floats(rows * depth), random.floats(cols), right.values());
        let sum = |[row, col]: [usize; 2]| {
            let term =
                |at: usize| f64::from(left[row * depth + at]) * f64::from(values[dot([at, col], strides)]);
            (0..depth).map(term).sum::<f64>() + f64::from(bias[col])
        };
        let view = View { kind, bytes: right.bytes(), strides: &strides };
        let found = gemm::multiply_streamed(&left, view, [depth, cols], Some(&bias));
        assert_close(&found, &Vec::from_iter(indices([rows, cols]).map(sum)));
    });
}
