use std::f64::consts::PI;

use bytemuck::{cast_slice, cast_slice_mut};

use super::{assert_close, assert_within, check, doubles};
use crate::adam::Adam;
use crate::elementwise::{self, Activation};
use crate::typed::Kind;

/// The normal distribution function, by its power series.
fn normal(x: f64) -> f64 {
    let x = x.clamp(-9.0, 9.0);
    let terms =
        (1..200).scan(x, |term, n| Some(std::mem::replace(term, *term * x * x / f64::from(2 * n + 1))));
    0.5 + terms.sum::<f64>() * (-x * x / 2.0).exp() / (2.0 * PI).sqrt()
}

#[test]
fn activations_match() {
    type Naive = fn(f64) -> f64;
    let cases: [(Activation, Naive); 8] = [
        (Activation::LeakyRelu(0.25), |x| if x > 0.0 { x } else { x / 4.0 }),
        (Activation::Hardtanh(-0.25, 2.0), |x| x.clamp(-0.25, 2.0)),
        (Activation::Relu, |x| if x < 0.0 { 0.0 } else { x }),
        (Activation::Gelu, |x| x * normal(x)),
        (Activation::GeluTanh, |x| x / 2.0 * (1.0 + ((2.0 / PI).sqrt() * (x + 0.044715 * x.powi(3))).tanh())),
        (Activation::Silu, |x| x / (1.0 + (-x).exp())),
        (Activation::Sigmoid, |x| 1.0 / (1.0 + (-x).exp())),
        (Activation::Tanh, f64::tanh),
    ];
    check(6, |random| {
        let (len, spread) = (random.size(1..=90), [0.3, 3.0, 9.0, 200.0][random.size(0..=3)]);
        let mut x: Vec<f32> = random.floats(len).iter().map(|x| x * spread).collect();
        // A slope found from a saturated output is accurate only beside one that is not saturated.
        x[0] = 0.5;
        x.extend([f32::NAN, f32::INFINITY]);
        for (activation, naive) in cases {
            let y = activation.forward(x[..].into());
            assert_within(4e-7, &y, &doubles(&x).into_iter().map(naive).collect::<Vec<_>>());
            let mut grad = random.floats(len);
            let slope = |(x, grad): (f64, f64)| grad * (naive(x + 1e-6) - naive(x - 1e-6)) / 2e-6;
            let expected: Vec<f64> = doubles(&x).into_iter().zip(doubles(&grad)).map(slope).collect();
            let remembered = if activation.remembers_output() { &y[..len] } else { &x[..len] };
            activation.backward(remembered.into(), (&mut grad[..]).into());
            assert_close(&grad, &expected);
        }
    });
}

#[test]
fn blending_matches() {
    check(9, |random| {
        let len = random.size(1..=400);
        let (mut left, right) = (random.floats(len), random.floats(len));
        let sums: Vec<f32> = left.iter().zip(&right).map(|(a, b)| a * 0.9 + b * 0.3).collect();
        elementwise::blend(Kind::F32, cast_slice_mut(&mut left), cast_slice(&right), [0.9, 0.3]);
        assert_eq!(left, sums);
    });
}

#[test]
fn adam_matches() {
    check(6, |random| {
        let len = random.size(1..=150);
        let [mut weights, grad, mut mean, root] = [(); 4].map(|()| random.floats(len));
        let mut square: Vec<f32> = root.iter().map(|root| root * root).collect();
        let mut expected = [&weights, &mean, &square].map(|values| doubles(values));
        for (at, grad) in doubles(&grad).into_iter().enumerate() {
            expected[1][at] = 0.9 * expected[1][at] + 0.1 * grad;
            expected[2][at] = 0.99 * expected[2][at] + 0.01 * grad * grad;
            expected[0][at] =
                0.95 * expected[0][at] - 0.3 * expected[1][at] / (expected[2][at].sqrt() * 2.0 + 1e-3);
        }
        let adam = Adam { rates: [0.1, 0.01], step_size: 0.3, deviation_scale: 2.0, eps: 1e-3, shrink: 0.95 };
        let mut wide = [&weights, &mean, &square].map(|values| doubles(values));
        adam.update(Kind::F64, cast_slice(&doubles(&grad)), wide.each_mut().map(|it| cast_slice_mut(it)));
        let mut pairs = wide.iter().flatten().zip(expected.iter().flatten());
        assert!(pairs.all(|(found, expected)| (found - expected).abs() <= 1e-12 * (1.0 + expected.abs())));
        adam.update(
            Kind::F32,
            cast_slice(&grad),
            [&mut weights, &mut mean, &mut square].map(|it| cast_slice_mut(it)),
        );
        [weights, mean, square]
            .iter()
            .zip(&expected)
            .for_each(|(found, expected)| assert_close(found, expected));
    });
}

#[test]
fn the_moments_of_an_idle_weight_never_become_denormal() {
    let adam = Adam { rates: [0.1, 0.1], step_size: 1e-3, deviation_scale: 1.0, eps: 1e-8, shrink: 1.0 };
    let (mut mean, mut square) = ([1_f32], [1_f32]);
    for _ in 0..1000 {
        adam.update(
            Kind::F32,
            cast_slice(&[0_f32]),
            [&mut [1.0], &mut mean, &mut square].map(|it| cast_slice_mut(it)),
        );
        assert!(!mean[0].is_subnormal() && !square[0].is_subnormal());
    }
}
