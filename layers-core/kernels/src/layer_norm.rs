//! Normalisation of each row: layer norm, and RMS norm, which does not centre.

use super::axis::{check_len, whole_rows};
use super::simd::{Vector, vectorized};
use super::{Buffer, reduce, threads};

const COST: usize = 3;
/// The most rows that are summed in single precision before the sums join larger ones.
const BLOCK_ROWS: usize = 128;

#[derive(Clone, Copy)]
pub struct LayerNorm<'a> {
    pub width: usize,
    pub eps: f32,
    pub centred: bool,
    pub weight: Option<&'a [f32]>,
}

impl LayerNorm<'_> {
    pub fn forward(&self, x: &[f32], bias: Option<&[f32]>) -> Buffer {
        self.check(x);
        check_len("bias", bias, self.width);
        let mut y = Buffer::new(x.len());
        threads::for_rows(&mut y, self.width, COST, &|first, y| {
            forward_rows(self, &x[first * self.width..], bias, y)
        });
        y
    }

    /// Turns the gradient of the output into that of `x`. Returns those of the weight and the bias, end to end.
    pub fn backward(&self, x: &[f32], grad: &mut [f32]) -> Buffer {
        self.check(x);
        check_len("gradient", &*grad, x.len());
        let block = threads::share(x.len() / self.width, COST * self.width).min(BLOCK_ROWS) * self.width;
        let mut sums = Buffer::zeros(x.len().div_ceil(block) * 2 * self.width);
        let blocks = x.chunks(block).zip(grad.chunks_mut(block)).zip(sums.chunks_mut(2 * self.width));
        threads::for_each(blocks, |((x, grad), sums)| backward_rows(self, x, grad, sums));
        reduce::column_sums(&sums, 2 * self.width)
    }

    fn check(&self, x: &[f32]) {
        whole_rows(x, self.width);
        check_len("weight", self.weight, self.width);
    }

    /// The mean of a row, and the reciprocal of its deviation.
    #[inline(always)]
    fn statistics<V: Vector>(&self, row: &[f32]) -> (V, V) {
        let mean =
            if self.centred { row[0] + power_sum::<V, false>(row, row[0]) / row.len() as f32 } else { 0.0 };
        let variance = power_sum::<V, true>(row, mean) / row.len() as f32;
        (V::splat(mean), V::splat(1.0 / (variance + self.eps).sqrt()))
    }
}

/// The sum of the differences from `centre`, or of their squares.
#[inline(always)]
fn power_sum<V: Vector, const SQUARED: bool>(row: &[f32], centre: f32) -> f32 {
    let mut total = 0.0;
    for block in V::blocks(row.len()) {
        let mut sum = V::zero();
        for at in block {
            let difference = V::load_or(row, at, centre) - V::splat(centre);
            sum = sum + if SQUARED { difference * difference } else { difference };
        }
        total += f64::from(sum.sum());
    }
    total as f32
}

#[inline(always)]
fn load_optional<V: Vector>(values: Option<&[f32]>, at: usize, absent: f32) -> V {
    if let Some(values) = values { V::load(values, at) } else { V::splat(absent) }
}

vectorized!(
    fn forward_rows<V>(norm: &LayerNorm, x: &[f32], bias: Option<&[f32]>, y: &mut [f32]) {
        for (x, y) in x.chunks_exact(norm.width).zip(y.chunks_exact_mut(norm.width)) {
            let (mean, scale) = norm.statistics::<V>(x);
            for at in V::starts(x.len()) {
                let unit = (V::load(x, at) - mean) * scale;
                unit.mul_add(load_optional(norm.weight, at, 1.0), load_optional(bias, at, 0.0)).store(y, at);
            }
        }
    }
);

vectorized!(
    fn backward_rows<V>(norm: &LayerNorm, x: &[f32], grad: &mut [f32], sums: &mut [f32]) {
        let (weight_sums, bias_sums) = sums.split_at_mut(norm.width);
        for (x, grad) in x.chunks_exact(norm.width).zip(grad.chunks_exact_mut(norm.width)) {
            let (mean, scale) = norm.statistics::<V>(x);
            let mut totals = (0.0, 0.0);
            for block in V::blocks(x.len()) {
                let (mut sum, mut moment) = (V::zero(), V::zero());
                for at in block {
                    let (unit, outer) = ((V::load(x, at) - mean) * scale, V::load(grad, at));
                    outer.mul_add(unit, V::load(weight_sums, at)).store(weight_sums, at);
                    (outer + V::load(bias_sums, at)).store(bias_sums, at);
                    let inner = outer * load_optional(norm.weight, at, 1.0);
                    (sum, moment) = (sum + inner, inner.mul_add(unit, moment));
                }
                totals = (totals.0 + f64::from(sum.sum()), totals.1 + f64::from(moment.sum()));
            }
            let shift = V::splat(if norm.centred { totals.0 as f32 / x.len() as f32 } else { 0.0 });
            let tilt = V::splat(totals.1 as f32 / x.len() as f32);
            for at in V::starts(x.len()) {
                let unit = (V::load(x, at) - mean) * scale;
                let inner = V::load(grad, at) * load_optional(norm.weight, at, 1.0);
                ((inner - unit.mul_add(tilt, shift)) * scale).store(grad, at);
            }
        }
    }
);
