//! Normalisation of each row: layer norm, and RMS norm, which does not centre.

use super::floats::{Floats, FloatsMut, Pass, Piece, Stage, in_precision, totals};
use super::lanes::{Float, Lanes, lanewise, sums};
use super::real::Real;
use super::{Buffer, threads};

const COST: usize = 3;

#[derive(Clone, Copy)]
pub struct LayerNorm<'a> {
    pub eps: f64,
    pub centred: bool,
    /// It is as wide as a row.
    pub weight: Floats<'a>,
}

impl LayerNorm<'_> {
    pub fn forward(&self, x: Floats, bias: Option<Floats>) -> Buffer {
        fn run<T: Float>(norm: &LayerNorm, x: Floats, bias: Option<Floats>) -> Buffer {
            let [first, second] = &mut <[Stage; 2]>::default();
            let (weight, bias) = (norm.weight.read::<T>(first), bias.map(|bias| bias.read(second)));
            Pass::by_rows(x, weight.len(), COST).write(&|piece| forward_rows(norm, weight, bias, piece))
        }
        self.rows(x);
        bias.inspect(|bias| bias.check("bias", x.kind, self.weight.len()));
        in_precision!(x.kind, run(self, x, bias))
    }

    /// Turns the gradient of the output into that of `x`. Returns those of the weight and the bias, end to end.
    pub fn backward(&self, x: Floats, grad: FloatsMut) -> Vec<f64> {
        fn run<T: Float>(norm: &LayerNorm, x: Floats, grad: FloatsMut) -> Vec<f64> {
            let (stage, width) = (&mut Stage::default(), norm.weight.len());
            // Few enough to be summed in single precision, and for widened ones to stay in the cache.
            let rows =
                threads::share(norm.rows(x), COST * width).min(if x.kind.is_half() { 32 } else { 128 });
            let pass = Pass { piece: rows * width, notes: 2 * width, ..Pass::by_rows(x, width, COST) };
            let weight = norm.weight.read::<T>(stage);
            totals(&pass.update(grad, &|piece| backward_rows(norm, weight, piece)), 2 * width)
        }
        in_precision!(x.kind, run(self, x, grad))
    }

    fn rows(&self, x: Floats) -> usize {
        self.weight.check("weight", x.kind, self.weight.len());
        x.rows(self.weight.len())
    }

    /// The mean of a row, and the reciprocal of its deviation.
    #[inline(always)]
    fn statistics<L: Lanes>(&self, row: &[L::Element]) -> (L, L) {
        let mean = if self.centred { mean::<L>(row) } else { Real::of(0.0) };
        let variance = squared_distance::<L>(row, mean) / row.len() as f64;
        (L::splat(mean), L::splat(L::Element::of(1.0) / L::Element::of(variance + self.eps).sqrt()))
    }
}

/// Summed as differences from the first, which are small where the mean is large.
#[inline(always)]
pub(super) fn mean<L: Lanes>(row: &[L::Element]) -> L::Element {
    let first = row[0];
    let [sum] = sums!(L, row.len(), |at| [L::load_or(row, at, first) - L::splat(first)]);
    first + Real::of(sum / row.len() as f64)
}

#[inline(always)]
fn squared_distance<L: Lanes>(row: &[L::Element], centre: L::Element) -> f64 {
    let [sum] = sums!(L, row.len(), |at| {
        let difference = L::load_or(row, at, centre) - L::splat(centre);
        [difference * difference]
    });
    sum
}

lanewise!(
    fn forward_rows<T, L>(norm: &LayerNorm, weight: &[T], bias: Option<&[T]>, piece: Piece<T>) {
        for (x, y) in piece.x.chunks_exact(weight.len()).zip(piece.out.chunks_exact_mut(weight.len())) {
            let (mean, scale) = norm.statistics::<L>(x);
            for at in L::starts(x.len()) {
                let shift = if let Some(bias) = bias { L::load(bias, at) } else { L::of(0.0) };
                ((L::load(x, at) - mean) * scale).mul_add(L::load(weight, at), shift).store(y, at);
            }
        }
    }
);

lanewise!(
    fn backward_rows<T, L>(norm: &LayerNorm, weight: &[T], piece: Piece<T>) {
        let (width, (weight_sums, bias_sums)) = (weight.len(), piece.notes.split_at_mut(weight.len()));
        for (x, grad) in piece.x.chunks_exact(width).zip(piece.out.chunks_exact_mut(width)) {
            let (mean, scale) = norm.statistics::<L>(x);
            let [sum, moment] = sums!(L, width, |at| {
                let (unit, outer) = ((L::load(x, at) - mean) * scale, L::load(grad, at));
                outer.mul_add(unit, L::load(weight_sums, at)).store(weight_sums, at);
                (outer + L::load(bias_sums, at)).store(bias_sums, at);
                let inner = outer * L::load(weight, at);
                [inner, inner * unit]
            });
            let shift = L::of(if norm.centred { sum / width as f64 } else { 0.0 });
            let tilt = L::of(moment / width as f64);
            for at in L::starts(width) {
                let unit = (L::load(x, at) - mean) * scale;
                let inner = L::load(grad, at) * L::load(weight, at);
                ((inner - unit.mul_add(tilt, shift)) * scale).store(grad, at);
            }
        }
    }
);
