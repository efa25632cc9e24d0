//! Matrix products.

use super::burn::*;
use super::layout::with_rank;
use super::{LONGEST, by_kind, pieces};
use crate::device::{Device, Raw};

pub(in crate::device) fn matmul(left: &Raw, right: &Raw) -> Raw {
    let last = left.rank().max(right.rank()) - 1;
    let (a, b) = (with_rank(left, last + 1), with_rank(right, last + 1));
    // The sums of pieces must not be rounded to halves, or overflow there.
    if a.sizes[last] > LONGEST && left.dtype != left.dtype.for_sums() {
        return match left.device() {
            Device::Cuda(_) => left.similar(B::float_matmul(a.burn(), b.burn())),
            _ => matmul(&a.wide(), &b.wide()).cast(left.dtype),
        };
    }
    let product = |(start, length)| {
        let (a, b) = (a.slice(last, start, length, 1).burn(), b.slice(last - 1, start, length, 1).burn());
        #[cfg(feature = "cuda")]
        if matches!((left.device(), left.dtype), (Device::Cuda(_), crate::DType::F32)) {
            return left.similar(super::exact::matmul(a, b));
        }
        left.similar(by_kind!(left.dtype, float_matmul, int_matmul, (a, b)))
    };
    pieces(a.sizes[last])
        .map(product)
        .reduce(|sum, more| sum.plus(&more))
        .expect("the inner axis has elements")
}
