//! Matrix products.

use super::burn::*;
use super::{Binary, Raw, by_kind, fast};

impl Raw {
    /// Both have at least two axes and some elements. Leading axes broadcast.
    pub(crate) fn matmul(&self, other: &Self) -> Self {
        if let Some(y) = fast::matmul(self, other) {
            return y;
        }
        let rank = self.rank().max(other.rank());
        let (a, b) = (self.with_rank(rank), other.with_rank(rank));
        #[cfg(feature = "cuda")]
        if matches!((a.device(), a.dtype()), (super::Device::Cuda(_), super::DType::F32)) {
            return a.matmul_in_pieces(&b, Self::matmul_without_tensor_cores);
        }
        let whole =
            |a: &Self, b: &Self| by_kind!(a.dtype(), float_matmul, int_matmul, (a.burn(), b.burn())).into();
        if a.is_on_gpu() { a.matmul_in_pieces(&b, whole) } else { whole(&a, &b) }
    }

    /// `[.., in]` by `[out, in]` to `[rows, out]`.
    pub(crate) fn linear(&self, weight: &Self, bias: Option<&Self>) -> Self {
        if let Some(y) = fast::linear(self, weight, bias) {
            return y;
        }
        let features = weight.sizes()[1];
        let product = self.reshape(&[self.numel() / features, features]).matmul(&weight.transpose(0, 1));
        match bias {
            Some(bias) => product.binary(Binary::Add, bias),
            None => product,
        }
    }
}
