//! The kernels for every type. The numbers are small and whole, so that nearly every result is exact.

use bytemuck::{cast_slice, pod_read_unaligned as read};
use half::{bf16, f16};

use super::program;
use super::{Random, check, dot, indices};
use crate::Buffer;
use crate::typed::Kind::{self, BF16, Bool, F16, F32, F64, I64, U8};
use crate::typed::{self, Binary, Comparison, Unary, View};

pub(super) const KINDS: [Kind; 7] = [F32, F64, F16, BF16, I64, U8, Bool];

pub(super) fn is_float(kind: Kind) -> bool {
    matches!(kind, F32 | F64 | F16 | BF16)
}

/// Floats are rounded, and bytes wrap.
pub(super) fn encode(kind: Kind, value: f64) -> Vec<u8> {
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
pub(super) fn assert_holds(found: &Buffer, kind: Kind, expected: impl IntoIterator<Item = f64>) {
    assert_holds_within(0.0, found, kind, expected);
}

/// Each element is within `tolerance` times the expected one, once that is rounded to `kind`.
#[track_caller]
pub(super) fn assert_holds_within(
    tolerance: f64,
    found: &Buffer,
    kind: Kind,
    expected: impl IntoIterator<Item = f64>,
) {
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
pub(super) struct Array<const N: usize> {
    pub(super) kind: Kind,
    pub(super) sizes: [usize; N],
    pub(super) strides: [usize; N],
    pub(super) values: Vec<f64>,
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

    pub(super) fn dense(random: &mut Random, kind: Kind, sizes: [usize; N]) -> Self {
        Self::new(random, kind, sizes, std::array::from_fn(|axis| sizes[axis + 1..].iter().product()))
    }

    /// Perhaps with its axes in another order, and with some of them broadcast or with gaps.
    pub(super) fn strided(random: &mut Random, kind: Kind, sizes: [usize; N]) -> Self {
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

    pub(super) fn at(&self, index: [usize; N]) -> f64 {
        self.values[dot(index, self.strides)]
    }

    pub(super) fn elements(&self) -> impl Iterator<Item = f64> {
        indices(self.sizes).map(|index| self.at(index))
    }

    pub(super) fn bytes(&self) -> &[u8] {
        &cast_slice(&self.storage)[..self.values.len() * self.kind.size()]
    }

    pub(super) fn view(&self) -> View<'_> {
        View { kind: self.kind, bytes: self.bytes(), strides: &self.strides }
    }
}

impl Random {
    /// Rows are shorter or longer than a group or a block, and now and then there are none.
    fn view_sizes(&mut self) -> [usize; 3] {
        [self.size(0..=8).div_ceil(3), self.size(1..=4), [1, 5, 23, 64, 128, 150][self.size(0..=5)]]
    }
}

pub(super) fn larger(a: f64, b: f64) -> f64 {
    if a.is_nan() || b.is_nan() { f64::NAN } else { a.max(b) }
}

pub(super) fn smaller(a: f64, b: f64) -> f64 {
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
    let arithmetic: [(Binary, Naive<f64>); 8] = [
        (Binary::Max, larger),
        (Binary::Min, smaller),
        (Binary::Mul, |a, b| a * b),
        (Binary::Add, |a, b| a + b),
        (Binary::Sub, |a, b| a - b),
        (Binary::Div, |a, b| a / b),
        (Binary::Rem, |a, b| a % b),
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
fn products_match() {
    check(45, |random| {
        for kind in [F64, I64] {
            let batch @ [first, second] = [3, 2].map(|most| random.size(1..=most));
            let sizes @ [rows, depth, cols] = [11, 40, 11].map(|most| random.size(1..=most));
            let left = Array::strided(random, kind, [first, second, rows, depth]);
            let right = Array::strided(random, kind, [first, second, depth, cols]);
            let expected = indices([first, second, rows, cols]).map(|[a, b, row, col]| {
                (0..depth).map(|k| left.at([a, b, row, k]) * right.at([a, b, k, col])).sum()
            });
            assert_holds(&typed::product(&batch, sizes, left.view(), right.view()), kind, expected);
        }
    });
}
