//! Sums on a GPU, and the operations that hide one in their value or their gradient.
//!
//! Burn's reductions give wrong answers there for a tensor whose other axes are permuted in memory. So every sum
//! goes through [`Raw::reduce`], which arranges its input, and none is left to a gradient of Burn's.

use super::{Binary, Raw, Reduce, Unary};

impl Raw {
    /// These values in the order that a GPU's reduction needs.
    pub(super) fn arranged_for_sums(&self) -> Self {
        if self.is_on_gpu() { self.reshape(&[self.numel()]).reshape(&self.sizes()) } else { self.clone() }
    }

    /// In at least `f32`.
    pub(super) fn gpu_log_softmax(&self, axis: usize) -> Self {
        let x = self.cast(self.dtype().for_sums());
        let shifted = x.binary(Binary::Sub, &x.detach().reduce(Reduce::Max, &[axis]));
        shifted.binary(Binary::Sub, &shifted.unary(Unary::Exp).reduce(Reduce::Sum, &[axis]).unary(Unary::Log))
    }

    /// Batch norm by the given mean and variance, or else by the batch's own. Gives the output and those two.
    pub(super) fn gpu_batch_norm(
        &self,
        [weight, bias]: [&Self; 2],
        given: Option<[&Self; 2]>,
        eps: f64,
    ) -> [Self; 3] {
        let (sizes, dtype, wide) = (self.sizes(), self.dtype(), self.dtype().for_sums());
        let x = self.cast(wide).reshape(&[sizes[0], sizes[1], self.numel() / (sizes[0] * sizes[1])]);
        let channels = |it: &Self| it.cast(wide).reshape(&[1, sizes[1], 1]);
        let mean = given.map_or_else(|| x.reduce(Reduce::Mean, &[0, 2]), |[mean, _]| channels(mean));
        let centred = x.binary(Binary::Sub, &mean);
        let own_variance = || centred.binary(Binary::Mul, &centred).reduce(Reduce::Mean, &[0, 2]);
        let variance = given.map_or_else(own_variance, |[_, variance]| channels(variance));
        let scale = channels(weight)
            .binary(Binary::Div, &variance.binary_scalar(Binary::Add, eps).unary(Unary::Sqrt));
        let output = centred.binary(Binary::Mul, &scale).binary(Binary::Add, &channels(bias));
        let statistic = |it: &Self| it.detach().reshape(&sizes[1..2]).cast(dtype);
        [output.reshape(&sizes).cast(dtype), statistic(&mean), statistic(&variance)]
    }
}
