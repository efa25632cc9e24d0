//! Normalisation and softmax.

use super::burn::*;
use super::{Raw, Unary, fast};

impl Raw {
    /// Normalises axis 1 by the batch's own statistics. Gives the output, and outside the graph the mean
    /// and the biased variance.
    pub(crate) fn batch_norm_train(&self, weight: &Self, bias: &Self, eps: f64) -> [Self; 3] {
        if let Some(results) = fast::batch_norm_train(self, weight, bias, eps) {
            return results;
        }
        if self.is_on_gpu() {
            return self.gpu_batch_norm([weight, bias], None, eps);
        }
        let result = B::batch_norm_train(self.burn(), weight.burn(), bias.burn(), eps);
        [result.output.into(), Self::from(result.mean).detach(), Self::from(result.variance).detach()]
    }

    /// Normalises axis 1 by the given statistics.
    pub(crate) fn batch_norm(
        &self,
        weight: &Self,
        bias: &Self,
        mean: &Self,
        variance: &Self,
        eps: f64,
    ) -> Self {
        if let Some(y) = fast::batch_norm([self, weight, bias], mean, variance, eps) {
            return y;
        }
        if self.is_on_gpu() {
            let [y, ..] = self.gpu_batch_norm([weight, bias], Some([mean, variance]), eps);
            return y;
        }
        B::batch_norm(self.burn(), weight.burn(), bias.burn(), mean.burn(), variance.burn(), eps).into()
    }

    pub(crate) fn softmax(&self, axis: usize) -> Self {
        if self.is_on_gpu() {
            return self.gpu_log_softmax(axis).unary(Unary::Exp).cast(self.dtype());
        }
        fast::softmax(self, axis, false).unwrap_or_else(|| B::softmax(self.burn(), axis).into())
    }

    pub(crate) fn log_softmax(&self, axis: usize) -> Self {
        if self.is_on_gpu() {
            return self.gpu_log_softmax(axis).cast(self.dtype());
        }
        fast::softmax(self, axis, true).unwrap_or_else(|| B::log_softmax(self.burn(), axis).into())
    }
}
