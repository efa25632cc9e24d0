//! Normalisation of each column of a `[pixels, channels]` matrix.

use super::axis::{check_len, whole_rows};
use super::simd::vectorized;
use super::{Buffer, reduce, threads};

/// The rows, once widened, that are summed at a time: few enough to be read again from the cache.
const BLOCK_ROWS: usize = if cfg!(test) { 2 } else { 64 };

/// The mean and the biased variance of each channel.
pub fn statistics(x: &[f32], channels: usize) -> (Vec<f32>, Vec<f32>) {
    assert!(whole_rows(x, channels) > 0, "statistics need at least one row");
    let wide = reduce::widened(channels);
    let block = wide * BLOCK_ROWS;
    // For each block, a centre near its mean, and the sums of the differences from it and of their squares.
    let mut moments = Buffer::new(x.len().div_ceil(block) * 3 * channels);
    threads::for_rows(&mut moments, 3 * channels, block / channels, &|first, moments| {
        let mut scratch = vec![0.0; 3 * wide];
        for (x, moments) in x.chunks(block).skip(first).zip(moments.chunks_mut(3 * channels)) {
            let ((centre, sums), (wide_centre, wide_sums)) =
                (moments.split_at_mut(channels), scratch.split_at_mut(wide));
            wide_centre.fill(0.0);
            reduce::accumulate(wide_centre, x);
            fold(wide_centre, centre);
            centre.iter_mut().for_each(|sum| *sum /= (x.len() / channels) as f32);
            wide_centre.chunks_mut(channels).for_each(|part| part.copy_from_slice(centre));
            sum_products(x, wide_centre, None, wide_sums);
            wide_sums.chunks(wide).zip(sums.chunks_mut(channels)).for_each(|(wide, sums)| fold(wide, sums));
        }
    });
    // Differences from the first centre, in double precision, leave nothing to cancel.
    let mut totals = vec![(0.0, 0.0); channels];
    for (x, each) in x.chunks(block).zip(moments.chunks(3 * channels)) {
        let count = (x.len() / channels) as f64;
        for (channel, total) in totals.iter_mut().enumerate() {
            let [centre, sum, squares] = [0, 1, 2].map(|part| f64::from(each[part * channels + channel]));
            let shift = centre - f64::from(moments[channel]);
            total.0 += sum + count * shift;
            total.1 += squares + shift * (2.0 * sum + count * shift);
        }
    }
    let count = (x.len() / channels) as f64;
    let finish = |((sum, squares), &centre): ((f64, f64), &f32)| {
        ((f64::from(centre) + sum / count) as f32, ((squares - sum * sum / count) / count).abs() as f32)
    };
    totals.into_iter().zip(moments.iter()).map(finish).unzip()
}

/// Sets `sums` to the sum of the rows of `wide`.
fn fold(wide: &[f32], sums: &mut [f32]) {
    sums.fill(0.0);
    reduce::accumulate(sums, wide);
}

vectorized!(
    /// Sets `sums` to the column sums of `factor`, then of `factor * (x - centre)`. The default factor is
    /// `x - centre`.
    fn sum_products<V>(x: &[f32], centre: &[f32], factor: Option<&[f32]>, sums: &mut [f32]) {
        sums.fill(0.0);
        let (plain, products) = sums.split_at_mut(centre.len());
        for (row, x) in x.chunks(centre.len()).enumerate() {
            let differences = x.iter().zip(centre).map(|(x, centre)| x - centre);
            let columns = plain.iter_mut().zip(products.iter_mut()).zip(differences);
            if let Some(factor) = factor {
                for (((plain, product), difference), factor) in columns.zip(&factor[row * centre.len()..]) {
                    (*plain, *product) = (*plain + factor, *product + factor * difference);
                }
            } else {
                for ((plain, product), difference) in columns {
                    (*plain, *product) = (*plain + difference, *product + difference * difference);
                }
            }
        }
    }
);

/// The map `(x - mean) * weight / sqrt(variance + eps) + bias` of each channel.
pub struct BatchNorm {
    mean: Vec<f32>,
    /// The reciprocal of the deviation.
    precision: Vec<f32>,
    /// The same, times the weight.
    scale: Vec<f32>,
}

impl BatchNorm {
    pub fn new(mean: &[f32], variance: &[f32], weight: Option<&[f32]>, eps: f32) -> Self {
        assert!(!mean.is_empty(), "batch norm needs at least one channel");
        check_len("variance", variance, mean.len());
        check_len("weight", weight, mean.len());
        let precision: Vec<f32> = variance.iter().map(|variance| 1.0 / (variance + eps).sqrt()).collect();
        let mut scale = precision.clone();
        scale.iter_mut().zip(weight.unwrap_or_default()).for_each(|(scale, weight)| *scale *= weight);
        Self { mean: mean.to_vec(), precision, scale }
    }

    pub fn forward(&self, x: &[f32], bias: Option<&[f32]>) -> Buffer {
        whole_rows(x, self.mean.len());
        check_len("bias", bias, self.mean.len());
        let (mean, scale) = (widen(&self.mean), widen(&self.scale));
        let bias = bias.map_or_else(|| vec![0.0; mean.len()], widen);
        let mut y = Buffer::new(x.len());
        threads::for_rows(&mut y, mean.len(), 1, &|first, y| {
            normalise(&x[first * mean.len()..], [&mean, &scale, &bias], y)
        });
        y
    }

    /// Turns the gradient of the output into that of `x`. Returns those of the weight and the bias, end to
    /// end. `from_batch` says that the mean and the variance are those of `x`.
    pub fn backward(&self, x: &[f32], from_batch: bool, grad: &mut [f32]) -> Buffer {
        whole_rows(x, self.mean.len());
        check_len("gradient", &*grad, x.len());
        let (channels, mean) = (self.mean.len(), widen(&self.mean));
        let block = mean.len() * BLOCK_ROWS;
        let mut partial = Buffer::new(x.len().div_ceil(block) * 2 * channels);
        threads::for_rows(&mut partial, 2 * channels, block / channels, &|first, partial| {
            let mut sums = vec![0.0; 2 * mean.len()];
            for ((x, grad), partial) in
                x.chunks(block).zip(grad.chunks(block)).skip(first).zip(partial.chunks_mut(2 * channels))
            {
                sum_products(x, &mean, Some(grad), &mut sums);
                sums.chunks(mean.len())
                    .rev()
                    .zip(partial.chunks_mut(channels))
                    .for_each(|(wide, sums)| fold(wide, sums));
            }
        });
        let mut sums = reduce::column_sums(&partial, 2 * channels);
        sums.iter_mut().zip(&self.precision).for_each(|(sum, precision)| *sum *= precision);

        let (count, scale) = ((x.len() / channels) as f32, widen(&self.scale));
        let tilt: Vec<f32> =
            sums.iter().zip(&self.precision).map(|(sum, precision)| sum * precision / count).collect();
        let shift: Vec<f32> = sums[channels..].iter().map(|sum| sum / count).collect();
        let (tilt, shift) = (widen(&tilt), widen(&shift));
        threads::for_rows(grad, mean.len(), 1, &|first, grad| {
            if from_batch {
                pull_back(&x[first * mean.len()..], [&mean, &scale, &tilt, &shift], grad);
            } else {
                grad.chunks_mut(scale.len())
                    .for_each(|row| row.iter_mut().zip(&scale).for_each(|(grad, scale)| *grad *= scale));
            }
        });
        sums
    }
}

fn widen(per_channel: &[f32]) -> Vec<f32> {
    per_channel.repeat(reduce::widened(per_channel.len()) / per_channel.len())
}

vectorized!(
    fn normalise<V>(x: &[f32], columns: [&[f32]; 3], y: &mut [f32]) {
        let [mean, scale, bias] = columns;
        for (x, y) in x.chunks(mean.len()).zip(y.chunks_mut(mean.len())) {
            for ((y, x), ((mean, scale), bias)) in y.iter_mut().zip(x).zip(mean.iter().zip(scale).zip(bias)) {
                *y = (x - mean) * scale + bias;
            }
        }
    }
);

vectorized!(
    fn pull_back<V>(x: &[f32], columns: [&[f32]; 4], grad: &mut [f32]) {
        let [mean, scale, tilt, shift] = columns;
        for (x, grad) in x.chunks(mean.len()).zip(grad.chunks_mut(mean.len())) {
            let columns = mean.iter().zip(scale).zip(tilt.iter().zip(shift));
            for ((grad, x), ((mean, scale), (tilt, shift))) in grad.iter_mut().zip(x).zip(columns) {
                *grad = (*grad - shift - (x - mean) * tilt) * scale;
            }
        }
    }
);
