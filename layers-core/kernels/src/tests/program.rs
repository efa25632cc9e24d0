//! Programs of several steps, and the accuracy of the functions in them over their whole range.

use bytemuck::cast_slice;
use half::{bf16, f16};
use rand::RngExt;

use super::{Random, check};
use crate::Buffer;
use crate::typed::{Binary, Comparison, Kind, Program, Term, Unary, View};

fn one_step<const N: usize>(
    sizes: &[usize],
    inputs: [View; N],
    step: impl FnOnce(&mut Program, [Term; N]) -> Term,
) -> Buffer {
    let mut program = Program::default();
    let terms = inputs.map(|it| program.input(it.kind));
    let result = step(&mut program, terms);
    program.output(result);
    program.run(sizes, &inputs).swap_remove(0)
}

pub(super) fn unary(op: Unary, sizes: &[usize], x: View) -> Buffer {
    one_step(sizes, [x], |program, [x]| program.unary(op, x))
}

pub(super) fn binary(op: Binary, sizes: &[usize], inputs: [View; 2]) -> Buffer {
    one_step(sizes, inputs, |program, operands| program.binary(op, operands))
}

pub(super) fn compare(op: Comparison, sizes: &[usize], inputs: [View; 2]) -> Buffer {
    one_step(sizes, inputs, |program, operands| program.compare(op, operands))
}

pub(super) fn choose(sizes: &[usize], mask: View, [yes, no]: [View; 2]) -> Buffer {
    one_step(sizes, [mask, yes, no], |program, [mask, yes, no]| program.choose(mask, [yes, no]))
}

pub(super) fn convert(sizes: &[usize], x: View, to: Kind) -> Buffer {
    one_step(sizes, [x], |program, [x]| program.convert(x, to))
}

fn list<T: bytemuck::Pod>(kind: Kind, values: &[T]) -> View<'_> {
    View { kind, bytes: cast_slice(values), strides: &[1] }
}

#[test]
fn random_programs_match_their_steps() {
    check(36, |random| {
        let (rows, width) = (random.size(1..=4), [random.size(1..=200), 64, 192][random.size(0..=2)]);
        let (len, mut program) = (rows * width, Program::default());
        // Dense, a row, a column and a number.
        let (data, strides) = (random.floats(len), [[width, 1], [0, 1], [1, 0], [0, 0]]);
        let strides = &strides[..random.size(1..=4)];
        let values =
            |strides| super::indices([rows, width]).map(|at| data[super::dot(at, strides)]).collect();
        let mut terms: Vec<(Term, Vec<f32>)> =
            strides.iter().map(|&it| (program.input(Kind::F32), values(it))).collect();
        terms.push((program.constant(Kind::F32, &0.5_f32.to_ne_bytes()), vec![0.5; len]));
        for _ in 0..random.size(0..=25) {
            let [(a, x), (b, y), (c, z)] = [(); 3].map(|()| terms[random.size(0..=terms.len() - 1)].clone());
            let each =
                |naive: fn(f32, f32, f32) -> f32| (0..len).map(|at| naive(x[at], y[at], z[at])).collect();
            terms.push(match random.size(0..=5) {
                0 => (program.binary(Binary::Sub, [a, b]), each(|x, y, _| x - y)),
                1 => (program.binary(Binary::Mul, [a, b]), each(|x, y, _| x * y)),
                2 => (program.unary(Unary::Neg, a), each(|x, _, _| -x)),
                3 => {
                    let half = program.convert(a, Kind::BF16);
                    (program.convert(half, Kind::F32), each(|x, _, _| bf16::from_f32(x).into()))
                }
                4 => {
                    let (mask, larger) =
                        (program.compare(Comparison::Greater, [a, b]), program.binary(Binary::Max, [a, b]));
                    (program.choose(mask, [a, larger]), each(|x, y, _| x.max(y)))
                }
                _ => {
                    let mask = program.compare(Comparison::Greater, [a, b]);
                    (program.choose(mask, [c, a]), each(|x, y, z| if x > y { z } else { x }))
                }
            });
        }
        let wanted: Vec<_> =
            (0..random.size(1..=4)).map(|_| &terms[random.size(0..=terms.len() - 1)]).collect();
        wanted.iter().for_each(|it| program.output(it.0));
        let views = Vec::from_iter(strides.iter().map(|strides| View { strides, ..list(Kind::F32, &data) }));
        for (found, (_, expected)) in program.run(&[rows, width], &views).iter().zip(wanted) {
            assert_eq!(**found, **expected);
        }
    });
}

#[test]
fn halves_round_as_the_half_crate_does() {
    check(2, |random| {
        let floats: Vec<f32> =
            (0..3000).map(|at| f32::from_bits(random.0.random::<u32>() & !0 << (at % 17))).collect();
        let narrowed = |kind| convert(&[floats.len()], list(Kind::F32, &floats), kind);
        let (short, wide) = (narrowed(Kind::F16), narrowed(Kind::BF16));
        let widened = |kind, halves: &Buffer| convert(&[floats.len()], list(kind, halves), Kind::F32);
        let (short, wide) = (widened(Kind::F16, &short), widened(Kind::BF16, &wide));
        for (at, &float) in floats.iter().enumerate() {
            for (found, expected) in
                [(short[at], f16::from_f32(float).to_f32()), (wide[at], bf16::from_f32(float).to_f32())]
            {
                assert!(
                    found.to_bits() == expected.to_bits() || (found.is_nan() && expected.is_nan()),
                    "{float}"
                );
            }
        }
    });
}

impl Random {
    /// Of every size, with the edges of the functions' ranges among them.
    fn awkward(&mut self) -> Vec<f64> {
        let edges = [
            0.0,
            0.5,
            1.0,
            2.0,
            3.0,
            88.7,
            89.0,
            103.0,
            709.7,
            745.0,
            1e6,
            1e-40,
            1e-310,
            f64::INFINITY,
            f64::NAN,
        ];
        let mut values: Vec<f64> = edges.iter().flat_map(|&it| [it, -it]).collect();
        for scale in [1.0, 8.0, 100.0, 800.0, 2e6] {
            values.extend((0..200).map(|_| self.0.random_range(-scale..scale)));
        }
        values.extend(
            (0..400).map(|_| self.0.random_range(-1.0..1.0) * 10_f64.powi(self.0.random_range(-40..40))),
        );
        values
    }
}

/// Within `places` units in the last place of a float whose `epsilon` and least positive value are given.
#[track_caller]
fn assert_near(what: String, found: f64, expected: f64, places: f64, [epsilon, least]: [f64; 2]) {
    let is_near =
        expected.is_finite() && (found - expected).abs() <= places * (epsilon * expected.abs()).max(least);
    assert!(
        is_near || found == expected || (found.is_nan() && expected.is_nan()),
        "{what} is {found:e}, not {expected:e}"
    );
}

const SINGLE: [f64; 2] = [f32::EPSILON as f64, 1.5e-45];
const DOUBLE: [f64; 2] = [f64::EPSILON, 5e-324];

#[test]
fn functions_are_accurate_over_their_whole_range() {
    type Naive = fn(f64) -> f64;
    let cases: [(Unary, Naive); 10] = [
        (Unary::Atan, f64::atan),
        (Unary::Exp, f64::exp),
        (Unary::Expm1, f64::exp_m1),
        (Unary::Log, f64::ln),
        (Unary::Log1p, f64::ln_1p),
        (Unary::Sin, f64::sin),
        (Unary::Cos, f64::cos),
        (Unary::Erf, libm::erf),
        (Unary::Tanh, f64::tanh),
        (Unary::Round, f64::round_ties_even),
    ];
    check(2, |random| {
        let doubles = random.awkward();
        let singles: Vec<f32> = doubles.iter().map(|&it| it as f32).collect();
        for (op, naive) in cases {
            let found = unary(op, &[doubles.len()], list(Kind::F64, &doubles));
            for (&found, &x) in cast_slice::<_, f64>(&found).iter().zip(&doubles) {
                assert_near(format!("{op:?} of {x:e}"), found, naive(x), 2.0, DOUBLE);
            }
            for (&found, &x) in unary(op, &[singles.len()], list(Kind::F32, &singles)).iter().zip(&singles) {
                assert_near(
                    format!("{op:?} of {x:e}"),
                    found.into(),
                    f64::from(naive(x.into()) as f32),
                    2.0,
                    SINGLE,
                );
            }
        }
    });
}

#[test]
fn powers_are_accurate_and_have_every_special_case() {
    check(2, |random| {
        let values: Vec<f32> = random.awkward().into_iter().map(|it| it as f32).collect();
        let exponents = &values[..80];
        let views = [
            View { strides: &[0, 1], ..list(Kind::F32, &values) },
            View { strides: &[1, 0], ..list(Kind::F32, exponents) },
        ];
        let found = binary(Binary::Pow, &[exponents.len(), values.len()], views);
        for (row, &exponent) in found.chunks(values.len()).zip(exponents) {
            for (&found, &base) in row.iter().zip(&values) {
                let expected = f64::from(base).powf(exponent.into()) as f32;
                assert_near(
                    format!("{base:e} to the {exponent:e}"),
                    found.into(),
                    expected.into(),
                    1.0,
                    SINGLE,
                );
            }
        }
    });
}
