//! The kernels for every type. The numbers are small and whole, so that nearly every result is exact.

use bytemuck::{cast_slice, pod_read_unaligned as read};
use half::{bf16, f16};

use super::program;
use super::{Random, check, dot, indices};
use crate::typed::Kind::{self, BF16, Bool, F16, F32, F64, I64, U8};
use crate::typed::{self, Along, Binary, Comparison, Fold, Unary, View};
use crate::{Buffer, join};

const KINDS: [Kind; 7] = [F32, F64, F16, BF16, I64, U8, Bool];
const NUMBERS: [Kind; 4] = [F32, F64, I64, U8];

fn is_float(kind: Kind) -> bool {
    matches!(kind, F32 | F64 | F16 | BF16)
}

/// Floats are rounded, and bytes wrap.
fn encode(kind: Kind, value: f64) -> Vec<u8> {
    match kind {
        F32 => (value as f32).to_ne_bytes().into(),
        F64 => value.to_ne_bytes().into(),
        F16 => f16::from_f64(value).to_ne_bytes().into(),
        BF16 => bf16::from_f64(value).to_ne_bytes().into(),
        I64 => (value as i64).to_ne_bytes().into(),
        U8 => vec![value as i64 as u8],
        Bool => vec![u8::from(value != 0.0)],
    }
}

fn decode(kind: Kind, bytes: &[u8]) -> f64 {
    match kind {
        F32 => read::<f32>(bytes).into(),
        F64 => read(bytes),
        F16 => read::<f16>(bytes).into(),
        BF16 => read::<bf16>(bytes).into(),
        I64 => read::<i64>(bytes) as f64,
        U8 | Bool => bytes[0].into(),
    }
}

#[track_caller]
fn assert_holds(found: &Buffer, kind: Kind, expected: impl IntoIterator<Item = f64>) {
    assert_holds_within(0.0, found, kind, expected);
}

/// Each element is within `tolerance` times the expected one, once that is rounded to `kind`.
#[track_caller]
fn assert_holds_within(tolerance: f64, found: &Buffer, kind: Kind, expected: impl IntoIterator<Item = f64>) {
    let expected: Vec<f64> = expected.into_iter().map(|value| decode(kind, &encode(kind, value))).collect();
    assert_eq!(found.len(), (expected.len() * kind.size()).div_ceil(size_of::<f32>()));
    for (at, (bytes, expected)) in cast_slice(found).chunks(kind.size()).zip(expected).enumerate() {
        let found = decode(kind, bytes);
        let near = expected.is_finite() && (found - expected).abs() <= tolerance * expected.abs();
        let same = found == expected || (found.is_nan() && expected.is_nan());
        assert!(near || same, "element {at} of {kind:?} is {found}, not {expected}");
    }
}

/// The same numbers, as the reference and as the kernel see them.
struct Array<const N: usize> {
    kind: Kind,
    sizes: [usize; N],
    strides: [usize; N],
    values: Vec<f64>,
    storage: Buffer,
}

impl<const N: usize> Array<N> {
    fn new(random: &mut Random, kind: Kind, sizes: [usize; N], strides: [usize; N]) -> Self {
        let len = dot(sizes.map(|size| size.saturating_sub(1)), strides) + 1;
        let has_nan = is_float(kind) && random.size(0..=3) == 0;
        let mut value = || match (kind, random.size(0..=63)) {
            (Bool, drawn) => (drawn % 2) as f64,
            (U8, drawn) => (drawn % 8 * 36) as f64,
            (_, 0) if has_nan => f64::NAN,
            (_, drawn) => (drawn % 16) as f64 - 7.0,
        };
        let values: Vec<f64> = (0..len).map(|_| value()).collect();
        let bytes: Vec<u8> = values.iter().flat_map(|&value| encode(kind, value)).collect();
        let mut storage = Buffer::new(bytes.len().div_ceil(size_of::<f32>()));
        storage.bytes_mut()[..bytes.len()].copy_from_slice(&bytes);
        Self { kind, sizes, strides, values, storage }
    }

    fn dense(random: &mut Random, kind: Kind, sizes: [usize; N]) -> Self {
        Self::new(random, kind, sizes, std::array::from_fn(|axis| sizes[axis + 1..].iter().product()))
    }

    /// Perhaps with its axes in another order, and with some of them broadcast or with gaps.
    fn strided(random: &mut Random, kind: Kind, sizes: [usize; N]) -> Self {
        let (mut order, mut strides, mut step): ([usize; N], _, _) =
            (std::array::from_fn(|it| it), [0; N], 1);
        if random.flip() {
            order.swap(random.size(0..=N - 1), random.size(0..=N - 1));
        }
        for axis in order.into_iter().rev() {
            if let gap @ 1.. = [0, 1, 1, 1, 2][random.size(0..=4)] {
                (strides[axis], step) = (step * gap, step * gap * sizes[axis]);
            }
        }
        Self::new(random, kind, sizes, strides)
    }

    fn at(&self, index: [usize; N]) -> f64 {
        self.values[dot(index, self.strides)]
    }

    fn elements(&self) -> impl Iterator<Item = f64> {
        indices(self.sizes).map(|index| self.at(index))
    }

    fn bytes(&self) -> &[u8] {
        &cast_slice(&self.storage)[..self.values.len() * self.kind.size()]
    }

    fn view(&self) -> View<'_> {
        View { kind: self.kind, bytes: self.bytes(), strides: &self.strides }
    }
}

impl Array<3> {
    fn along(&self) -> Along<'_> {
        Along { kind: self.kind, bytes: self.bytes(), size: self.sizes[1], inner: self.sizes[2] }
    }

    fn lane(&self, outer: usize, inner: usize) -> Vec<f64> {
        (0..self.sizes[1]).map(|at| self.at([outer, at, inner])).collect()
    }
}

impl Random {
    /// Rows are shorter or longer than a group or a block, and now and then there are none.
    fn view_sizes(&mut self) -> [usize; 3] {
        [self.size(0..=8).div_ceil(3), self.size(1..=4), [1, 5, 23, 64, 128, 150][self.size(0..=5)]]
    }

    fn slab_sizes(&mut self, longest: usize) -> [usize; 3] {
        [self.size(1..=4), self.size(1..=longest), [1, 1, 3, 10][self.size(0..=3)]]
    }

    fn positions(&mut self, count: usize, size: usize) -> Vec<i64> {
        (0..count).map(|_| self.size(0..=size - 1) as i64).collect()
    }
}

fn larger(a: f64, b: f64) -> f64 {
    if a.is_nan() || b.is_nan() { f64::NAN } else { a.max(b) }
}

fn smaller(a: f64, b: f64) -> f64 {
    -larger(-a, -b)
}

/// Two units in the last place, for functions that are not rounded exactly.
fn last_places(kind: Kind) -> f64 {
    2.0 * match kind {
        F32 => f32::EPSILON.into(),
        F64 => f64::EPSILON,
        F16 => f16::EPSILON.into(),
        BF16 => bf16::EPSILON.into(),
        I64 | U8 | Bool => 0.0,
    }
}

#[test]
fn copies_choices_and_conversions_match() {
    check(9, |random| {
        for kind in KINDS {
            let sizes = random.view_sizes();
            let [mask, x, other] = [Bool, kind, kind].map(|kind| Array::strided(random, kind, sizes));
            assert_holds(&typed::dense(&sizes, x.view()), kind, x.elements());
            let chosen = indices(sizes).map(|at| if mask.at(at) == 1.0 { x.at(at) } else { other.at(at) });
            assert_holds(&program::choose(&sizes, mask.view(), [x.view(), other.view()]), kind, chosen);
            for to in KINDS {
                let stopped = |value: f64| if is_float(kind) && to == U8 { value.max(0.0) } else { value };
                assert_holds(&program::convert(&sizes, x.view(), to), to, x.elements().map(stopped));
            }
        }
    });
}

#[test]
fn functions_of_one_element_match() {
    type Naive = fn(f64) -> f64;
    let of_numbers: [(Unary, Naive); 3] =
        [(Unary::Neg, |x| -x), (Unary::Abs, f64::abs), (Unary::Relu, |x| larger(x, 0.0))];
    let of_floats: [(Unary, Naive); 9] = [
        (Unary::Exp, f64::exp),
        (Unary::Expm1, |x| x.exp() - 1.0),
        (Unary::Log, f64::ln),
        (Unary::Log1p, |x| (1.0 + x).ln()),
        (Unary::Sqrt, f64::sqrt),
        (Unary::Sin, f64::sin),
        (Unary::Cos, f64::cos),
        (Unary::Tanh, f64::tanh),
        (Unary::Sigmoid, |x| 1.0 / (1.0 + (-x).exp())),
    ];
    check(3, |random| {
        for kind in [F32, F64, F16, BF16, I64, U8] {
            let sizes = random.view_sizes();
            let x = Array::strided(random, kind, sizes);
            for &(op, naive) in of_numbers.iter().chain(of_floats.iter().filter(|_| is_float(kind))) {
                let found = program::unary(op, &sizes, x.view());
                assert_holds_within(last_places(kind), &found, kind, x.elements().map(naive));
            }
        }
    });
}

#[test]
fn functions_of_two_elements_match() {
    type Naive<T> = fn(f64, f64) -> T;
    let arithmetic: [(Binary, Naive<f64>); 7] = [
        (Binary::Max, larger),
        (Binary::Min, smaller),
        (Binary::Mul, |a, b| a * b),
        (Binary::Add, |a, b| a + b),
        (Binary::Sub, |a, b| a - b),
        (Binary::Div, |a, b| a / b),
        (Binary::Pow, f64::powf),
    ];
    let comparisons: [(Comparison, Naive<bool>); 6] = [
        (Comparison::Equal, |a, b| a == b),
        (Comparison::NotEqual, |a, b| a != b),
        (Comparison::Less, |a, b| a < b),
        (Comparison::LessOrEqual, |a, b| a <= b),
        (Comparison::Greater, |a, b| a > b),
        (Comparison::GreaterOrEqual, |a, b| a >= b),
    ];
    check(6, |random| {
        for kind in KINDS {
            let sizes = random.view_sizes();
            let [a, b] = [(); 2].map(|()| Array::strided(random, kind, sizes));
            let (views, pairs) = ([a.view(), b.view()], || a.elements().zip(b.elements()));
            for (op, naive) in arithmetic {
                let expected = |(a, b): (f64, f64)| match (kind, op, naive(a, b)) {
                    (U8, Binary::Pow, _) => (0..b as u8).fold(1.0, |power, _| power * a % 256.0),
                    (I64 | U8, _, quotient) if !quotient.is_finite() => 0.0,
                    (.., result) => result,
                };
                if kind != Bool || matches!(op, Binary::Max | Binary::Min | Binary::Mul) {
                    let tolerance = if op == Binary::Pow { last_places(kind) } else { 0.0 };
                    assert_holds_within(
                        tolerance,
                        &program::binary(op, &sizes, views),
                        kind,
                        pairs().map(expected),
                    );
                }
            }
            for (op, naive) in comparisons {
                assert_holds(
                    &program::compare(op, &sizes, views),
                    Bool,
                    pairs().map(|(a, b)| naive(a, b).into()),
                );
            }
        }
    });
}

#[test]
fn selecting_and_gathering_match() {
    check(9, |random| {
        for kind in KINDS {
            let (sizes @ [outer, size, inner], picks) = (random.slab_sizes(6), random.size(1..=9));
            let (x, picked) = (Array::dense(random, kind, sizes), [outer, picks, inner]);
            let rows = random.positions(picks, size);
            let selected = indices(picked).map(|[o, pick, i]| x.at([o, rows[pick] as usize, i]));
            assert_holds(&typed::select(x.along(), &rows), kind, selected);
            let each = random.positions(outer * picks * inner, size);
            let gathered = indices(picked).zip(&each).map(|([o, _, i], &at)| x.at([o, at as usize, i]));
            assert_holds(&typed::gather(x.along(), &each), kind, gathered);
        }
    });
}

#[test]
fn scattering_and_adding_rows_match() {
    check(9, |random| {
        for kind in [F32, F64, I64, U8, Bool] {
            let (sizes @ [outer, size, inner], picks) = (random.slab_sizes(6), random.size(1..=9));
            let [x, given] = [sizes, [outer, picks, inner]].map(|sizes| Array::dense(random, kind, sizes));
            let each = random.positions(given.values.len(), size);
            for add in [false, kind != Bool] {
                let mut expected = x.values.clone();
                for (index @ [o, _, i], &at) in indices(given.sizes).zip(&each) {
                    let target = &mut expected[dot([o, at as usize, i], x.strides)];
                    *target = given.at(index) + if add { *target } else { 0.0 };
                }
                assert_holds(&typed::scatter(x.along(), &each, given.bytes(), add), kind, expected);
            }
            if is_float(kind) {
                let (rows, mut expected) = (random.positions(picks, size), vec![0.0; x.values.len()]);
                for index @ [o, pick, i] in indices(given.sizes) {
                    expected[dot([o, rows[pick] as usize, i], x.strides)] += given.at(index);
                }
                assert_holds(&typed::select_add(given.along(), &rows, size), kind, expected);
            }
        }
    });
}

#[test]
fn reductions_match() {
    check(9, |random| {
        for kind in NUMBERS {
            // A fold halves a lane of more than 128.
            let longest = if random.flip() { 300 } else { 5 };
            let sizes @ [outer, _, inner] = random.slab_sizes(longest);
            let x = Array::dense(random, kind, sizes);
            let lanes: Vec<Vec<f64>> = indices([outer, inner]).map(|[o, i]| x.lane(o, i)).collect();
            let sum: fn(f64, f64) -> f64 = |a, b| a + b;
            for (op, combine) in [(Fold::Sum, sum), (Fold::Max, larger), (Fold::Min, smaller)] {
                let folded = || lanes.iter().map(|lane| lane.iter().copied().reduce(combine).unwrap());
                assert_holds(&typed::fold(op, x.along()), kind, folded());
                if op != Fold::Sum {
                    let first = |(lane, best): (&Vec<f64>, f64)| {
                        lane.iter().position(|&it| it == best || it.is_nan()).unwrap() as f64
                    };
                    let found = typed::arg_extreme(x.along(), op == Fold::Max);
                    assert_holds(&found, I64, lanes.iter().zip(folded()).map(first));
                }
            }
            let running = indices(sizes).map(|[o, at, i]| lanes[o * inner + i][..=at].iter().sum());
            assert_holds(&typed::cumulative_sum(x.along()), kind, running);
        }
    });
}

#[test]
fn products_match() {
    check(9, |random| {
        for kind in [F64, I64] {
            let batch @ [first, second] = [(); 2].map(|()| random.size(1..=3));
            let sizes @ [rows, depth, cols] = [(); 3].map(|()| random.size(1..=11));
            let left = Array::strided(random, kind, [first, second, rows, depth]);
            let right = Array::strided(random, kind, [first, second, depth, cols]);
            let expected = indices([first, second, rows, cols]).map(|[a, b, row, col]| {
                (0..depth).map(|k| left.at([a, b, row, k]) * right.at([a, b, k, col])).sum()
            });
            assert_holds(&typed::product(&batch, sizes, left.view(), right.view()), kind, expected);
        }
    });
}

#[test]
fn joining_matches() {
    check(9, |random| {
        let rows = random.size(1..=9);
        let widths = [0, 1, 0].map(|least| random.size(least..=7));
        let parts: [Vec<u8>; 3] =
            widths.map(|width| (0..rows * width).map(|_| random.size(0..=255) as u8).collect());
        let expected =
            indices([rows, 3]).flat_map(|[row, part]| &parts[part][row * widths[part]..][..widths[part]]);
        assert_holds(
            &join(rows, &parts.each_ref().map(Vec::as_slice)),
            U8,
            expected.map(|&byte| byte.into()),
        );
    });
}
