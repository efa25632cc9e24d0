//! Matrix products.

use super::burn::*;
use super::layout::with_rank;
use super::{by_kind, pieces};
use crate::device::Raw;

pub(in crate::device) fn matmul(left: &Raw, right: &Raw) -> Raw {
    let last = left.rank().max(right.rank()) - 1;
    let (a, b) = (with_rank(left, last + 1), with_rank(right, last + 1));
    let product = |(start, length)| {
        let (a, b) = (a.slice(last, start, length, 1).burn(), b.slice(last - 1, start, length, 1).burn());
        #[cfg(feature = "cuda")]
        if matches!((left.device(), left.dtype), (crate::Device::Cuda(_), crate::DType::F32)) {
            return left.similar(super::exact::matmul(a, b));
        }
        left.similar(by_kind!(left.dtype, float_matmul, int_matmul, (a, b)))
    };
    let sum = pieces(a.sizes[last]).map(product).reduce(|sum, more| sum.wide().plus(&more.wide()));
    sum.expect("the inner axis has elements").cast(left.dtype)
}
