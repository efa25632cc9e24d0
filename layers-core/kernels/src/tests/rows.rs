//! The kernels that work along the rows or the columns of a matrix.

use super::stored::{Stored, drawn, singles};
use super::{assert_close, assert_within, check, doubles, gradient, indices};
use crate::channel_norm::{ChannelNorm, Images};
use crate::layer_norm::LayerNorm;
use crate::loss::{self, CrossEntropy};
use crate::reduce;
use crate::softmax::Softmax;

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
    check(12, |random| {
        let (rows, width) = (random.size(1..=300), random.size(1..=20));
        let [(left, a), (right, b)] = drawn(random, [rows * width; 2]);
        assert_close(&reduce::column_sums(&a, width), &column_sums(&doubles(&a), width));
        let differences: Vec<f64> = a.iter().zip(&b).map(|(a, b)| f64::from(a - b)).collect();
        let distance = differences.iter().map(|it| it * it).sum();
        assert_close(&[loss::squared_distance(left.get(), right.get()) as f32], &[distance]);
        left.like(loss::scaled_difference(left.get(), right.get(), 0.3))
            .assert_close(&times(&differences, &[0.3]));
    });
}

#[test]
fn softmax_matches() {
    check(20, |random| {
        let (rows, width, log) = (random.size(1..=3), random.size(1..=35), random.flip());
        let naive = |x: &[f64]| {
            log_softmax(x, width).into_iter().map(|y| if log { y } else { y.exp() }).collect::<Vec<_>>()
        };
        let ([(mut slopes, grad)], softmax) = (drawn(random, [rows * width]), Softmax { width, log });
        let (kind, spread) = (slopes.kind, |x: f32| 5.0 * x + 100.0);
        let input = Stored::new(kind, &Vec::from_iter(random.floats(rows * width).into_iter().map(spread)));
        let (mut x, y) = (input.values(), input.like(softmax.forward(input.get())));
        softmax.backward(if kind.is_half() { &input } else { &y }.get(), kind.is_half(), slopes.get_mut());
        slopes.assert_close(&gradient(&doubles(&x), &grad, naive));

        let labels: Vec<i64> = (0..rows).map(|_| random.size(0..=width - 1) as i64).collect();
        let losses = |x: &[f64]| -> Vec<f64> {
            log_softmax(x, width)
                .chunks(width)
                .zip(&labels)
                .map(|(row, &label)| -row[label as usize])
                .collect()
        };
        let (found, weights) = (CrossEntropy::new(input.get(), width, &labels), random.floats(rows));
        assert_close(&singles(&Vec::from_iter(found.losses())), &losses(&doubles(&x)));
        let slopes = input.like(found.backward(input.get(), &doubles(&weights)));
        slopes.assert_close(&gradient(&doubles(&x), &weights, losses));

        x[random.size(0..=width - 1)] = [f32::NAN, f32::NEG_INFINITY, 0.0][random.size(0..=2)];
        input.like(softmax.forward(Stored::new(kind, &x).get())).assert_close(&naive(&doubles(&x)));
    });
}

#[test]
fn layer_norm_matches() {
    check(20, |random| {
        let (rows, width, centred) = (random.size(1..=4), random.size(1..=35), random.flip());
        let [(input, x), (mut slopes, grad), (scale, weight), (shift, bias)] =
            drawn(random, [rows * width, rows * width, width, width]);
        let unit = |x: &[f64]| {
            let each = |row: &[f64]| {
                let (mean, variance) = moments(row, centred);
                row.iter().map(|x| (x - mean) / (variance + 0.01).sqrt()).collect::<Vec<_>>()
            };
            x.chunks(width).flat_map(each).collect::<Vec<_>>()
        };
        let (norm, units) = (LayerNorm { eps: 0.01, centred, weight: scale.get() }, unit(&doubles(&x)));
        input
            .like(norm.forward(input.get(), Some(shift.get())))
            .assert_close(&plus(&times(&units, &weight), &bias));
        input.like(norm.forward(input.get(), None)).assert_close(&times(&units, &weight));
        let sums = [column_sums(&times(&units, &grad), width), column_sums(&doubles(&grad), width)];
        assert_close(&singles(&norm.backward(input.get(), slopes.get_mut())), &sums.concat());
        slopes.assert_close(&gradient(&doubles(&x), &grad, |x| times(&unit(x), &weight)));
    });
}

#[test]
fn channel_norms_match() {
    check(30, |random| {
        let (samples, pixels, size) = (random.size(1..=3), random.size(1..=40), random.size(1..=3));
        let (channels, of_x, is_channels_last) =
            (size * [1, 2, 7][random.size(0..=2)], random.flip(), random.flip());
        let groups = random.flip().then_some(channels / size);
        let images = Images { samples, channels, pixels, is_channels_last, groups };
        let [(input, x), (mut slopes, grad)] = drawn(random, [samples * channels * pixels; 2]);
        let [weight, bias] = [channels; 2].map(|len| doubles(&random.floats(len)));
        // The channel and the set of each element.
        let places: Vec<[usize; 2]> = match is_channels_last {
            true => Vec::from_iter(indices([samples, pixels, channels]).map(|[n, _, c]| [n, c])),
            false => Vec::from_iter(indices([samples, channels, pixels]).map(|[n, c, _]| [n, c])),
        }
        .into_iter()
        .map(|[n, c]| [c, groups.map_or(c, |groups| n * groups + c / size)])
        .collect();
        let among = |axis: usize, index: usize, value: &dyn Fn(usize) -> f64| -> Vec<f64> {
            (0..x.len()).filter(|&at| places[at][axis] == index).map(value).collect()
        };
        let by_set = |value: &dyn Fn(usize) -> f64| -> (Vec<f64>, Vec<f64>) {
            (0..=places[x.len() - 1][1]).map(|set| moments(&among(1, set, value), true)).unzip()
        };
        let (found, (mean, variance)) = (images.statistics(input.get()), by_set(&|at| x[at].into()));
        assert_close(&singles(&found.concat()), &[&mean[..], &variance].concat());

        let each = |value: &dyn Fn(usize, [usize; 2]) -> f64| -> Vec<f64> {
            places.iter().enumerate().map(|(at, &place)| value(at, place)).collect()
        };
        let deviation = |set: usize| (variance[set] + 0.01).sqrt();
        let units = each(&|at, [_, set]| (f64::from(x[at]) - mean[set]) / deviation(set));
        let norm = ChannelNorm::new(images, found, weight.clone(), 0.01);
        input
            .like(norm.forward(input.get(), &bias))
            .assert_close(&each(&|at, [c, _]| units[at] * weight[c] + bias[c]));

        let totals = |terms: Vec<f64>| (0..channels).map(move |c| among(0, c, &|at| terms[at]).iter().sum());
        let sums: Vec<f64> = totals(times(&units, &grad)).chain(totals(doubles(&grad))).collect();
        assert_close(&singles(&norm.backward(input.get(), of_x, slopes.get_mut())), &sums);
        let inner = each(&|at, [c, _]| f64::from(grad[at]) * weight[c]);
        let (shift, tilt) = (by_set(&|at| inner[at]).0, by_set(&|at| inner[at] * units[at]).0);
        slopes.assert_close(&each(&|at, [_, set]| {
            (inner[at] - if of_x { shift[set] + tilt[set] * units[at] } else { 0.0 }) / deviation(set)
        }));
    });
}

#[test]
fn a_large_mean_does_not_swamp_the_variance() {
    check(6, |random| {
        let x: Vec<f32> = random.floats(999).iter().map(|x| x + 1e4).collect();
        let images =
            Images { samples: 3, channels: 1, pixels: 333, is_channels_last: random.flip(), groups: None };
        assert_within(1e-6, &singles(&images.statistics(x[..].into())[1]), &[moments(&doubles(&x), true).1]);
    });
}
