//! The kernels that work along the rows or the columns of a matrix.

use super::{assert_close, assert_within, check, doubles, gradient};
use crate::batch_norm::{self, BatchNorm};
use crate::layer_norm::LayerNorm;
use crate::{reduce, softmax};

fn column(values: &[f64], width: usize, col: usize) -> Vec<f64> {
    values[col..].iter().step_by(width).copied().collect()
}

fn column_sums(values: &[f64], width: usize) -> Vec<f64> {
    (0..width).map(|col| column(values, width, col).iter().sum()).collect()
}

fn times(a: &[f64], b: &[f32]) -> Vec<f64> {
    a.iter().zip(b.iter().cycle()).map(|(a, &b)| a * f64::from(b)).collect()
}

fn plus(a: &[f64], b: &[f32]) -> Vec<f64> {
    a.iter().zip(b.iter().cycle()).map(|(a, &b)| a + f64::from(b)).collect()
}

fn moments(values: &[f64], centred: bool) -> (f64, f64) {
    let mean = if centred { values.iter().sum::<f64>() / values.len() as f64 } else { 0.0 };
    (mean, values.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / values.len() as f64)
}

fn log_softmax(x: &[f64], width: usize) -> Vec<f64> {
    let each = |row: &[f64]| {
        let log_sum = row.iter().map(|x| x.exp()).sum::<f64>().ln();
        row.iter().map(|x| x - log_sum).collect::<Vec<_>>()
    };
    x.chunks(width).flat_map(each).collect()
}

#[test]
fn sums_match() {
    check(9, |random| {
        let (rows, width) = (random.size(1..=300), random.size(1..=20));
        let (a, b) = (random.floats(rows * width), random.floats(rows * width));
        assert_close(&reduce::column_sums(&a, width), &column_sums(&doubles(&a), width));
        let distance = a.iter().zip(&b).map(|(a, b)| f64::from(a - b).powi(2)).sum();
        assert_close(&[reduce::squared_distance(&a, &b) as f32], &[distance]);
    });
}

#[test]
fn softmax_matches() {
    check(12, |random| {
        let (rows, width, log) = (random.size(1..=3), random.size(1..=35), random.flip());
        let naive = |x: &[f64]| {
            log_softmax(x, width).into_iter().map(|y| if log { y } else { y.exp() }).collect::<Vec<_>>()
        };
        let mut x: Vec<f32> = random.floats(rows * width).iter().map(|x| 5.0 * x + 100.0).collect();
        let (y, mut grad) = (softmax::forward(&x, width, log), random.floats(x.len()));
        let expected = gradient(&doubles(&x), &grad, naive);
        softmax::backward(&y, width, log, &mut grad);
        assert_close(&grad, &expected);

        let picks: Vec<_> =
            random.floats(rows).into_iter().map(|weight| (random.size(0..=width - 1), weight)).collect();
        let weights: Vec<f32> = picks.iter().map(|pick| -pick.1).collect();
        let picked = |x: &[f64]| {
            log_softmax(x, width).chunks(width).zip(&picks).map(|(row, pick)| row[pick.0]).collect()
        };
        let found = softmax::cross_entropy_gradient(&softmax::forward(&x, width, true), width, &picks);
        assert_close(&found, &gradient(&doubles(&x), &weights, picked));

        x[random.size(0..=width - 1)] = [f32::NAN, f32::NEG_INFINITY, 0.0][random.size(0..=2)];
        assert_close(&softmax::forward(&x, width, log), &naive(&doubles(&x)));
    });
}

#[test]
fn layer_norm_matches() {
    check(12, |random| {
        let (rows, width, centred) = (random.size(1..=4), random.size(1..=35), random.flip());
        let [x, mut grad, weight, bias] =
            [rows * width, rows * width, width, width].map(|len| random.floats(len));
        let unit = |x: &[f64]| {
            let each = |row: &[f64]| {
                let (mean, variance) = moments(row, centred);
                row.iter().map(|x| (x - mean) / (variance + 0.01).sqrt()).collect::<Vec<_>>()
            };
            x.chunks(width).flat_map(each).collect::<Vec<_>>()
        };
        let (norm, units) =
            (LayerNorm { width, eps: 0.01, centred, weight: Some(&weight) }, unit(&doubles(&x)));
        assert_close(&norm.forward(&x, Some(&bias)), &plus(&times(&units, &weight), &bias));
        assert_close(&LayerNorm { weight: None, ..norm }.forward(&x, None), &units);
        let dx = gradient(&doubles(&x), &grad, |x| times(&unit(x), &weight));
        let sums = [column_sums(&times(&units, &grad), width), column_sums(&doubles(&grad), width)];
        assert_close(&norm.backward(&x, &mut grad), &sums.concat());
        assert_close(&grad, &dx);
    });
}

#[test]
fn batch_norm_matches() {
    check(12, |random| {
        let (rows, width, from_batch) =
            (random.size(2..=90), [1, 3, 8, 16, 21][random.size(0..=4)], random.flip());
        let [x, mut grad, weight, bias] =
            [rows * width, rows * width, width, width].map(|len| random.floats(len));
        let (mean, variance): (Vec<_>, Vec<_>) =
            (0..width).map(|col| moments(&column(&doubles(&x), width, col), true)).unzip();
        let found = batch_norm::statistics(&x, width);
        assert_close(&found.0, &mean);
        assert_close(&found.1, &variance);

        let deviation = |at: usize| (variance[at % width] + 0.01).sqrt();
        let units: Vec<f64> =
            doubles(&x).iter().enumerate().map(|(at, x)| (x - mean[at % width]) / deviation(at)).collect();
        let norm = BatchNorm::new(&found.0, &found.1, Some(&weight), 0.01);
        assert_close(&norm.forward(&x, Some(&bias)), &plus(&times(&units, &weight), &bias));
        let sums = [column_sums(&times(&units, &grad), width), column_sums(&doubles(&grad), width)];
        let through_batch = |at: usize| (sums[0][at % width] * units[at] + sums[1][at % width]) / rows as f64;
        let dx = |at: usize| {
            (f64::from(grad[at]) - if from_batch { through_batch(at) } else { 0.0 }) / deviation(at)
        };
        let dx = times(&(0..x.len()).map(dx).collect::<Vec<_>>(), &weight);
        assert_close(&norm.backward(&x, from_batch, &mut grad), &sums.concat());
        assert_close(&grad, &dx);
    });
}

#[test]
fn a_large_mean_does_not_swamp_the_variance() {
    check(3, |random| {
        let x: Vec<f32> = random.floats(999).iter().map(|x| x + 1e4).collect();
        assert_within(1e-6, &batch_norm::statistics(&x, 1).1, &[moments(&doubles(&x), true).1]);
    });
}
