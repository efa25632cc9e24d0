//! Pooling.

use burn_backend::IntDType;

use super::burn::*;
use super::memory::shape;
use crate::device::conv::area;
use crate::device::{Binary, Comparison, DType, Fused, PoolOptions, Pooling, Raw};

/// For `f32`.
pub(crate) fn pool(x: &Raw, pooling: Pooling, options: PoolOptions) -> Option<Fused> {
    let PoolOptions { kernel, stride, padding, ceil_mode, .. } = options;
    let input = x.on_gpu().filter(|_| x.dtype == DType::F32).map(|_| x.burn())?;
    let Pooling::Average { count_include_pad: padded } = pooling else { return Some(max_pool(x, options)) };
    let average =
        move |x: Raw| x.similar(B::avg_pool2d(x.burn(), kernel, stride, padding, padded, ceil_mode));
    let backward = move |gradient: Raw| {
        let (x, slopes) = (input.clone(), gradient.burn());
        gradient.similar(B::avg_pool2d_backward(x, slopes, kernel, stride, padding, padded, ceil_mode))
    };
    Some(Fused::linear(average(x.clone()), backward, average))
}

fn max_pool(x: &Raw, PoolOptions { kernel, stride, padding, dilation, ceil_mode }: PoolOptions) -> Fused {
    // The kernel passes over NaN and the lowest float. So they compete as other values, and the winners are then read.
    let is_nan = x.compare(Comparison::NotEqual, x);
    let rivals = is_nan.choose(&x.number(f64::INFINITY), &x.binary(Binary::Max, &x.number(-3.38e38))).burn();
    let found =
        B::max_pool2d_with_indices(rivals, kernel, stride, padding, dilation, ceil_mode, IntDType::I32);
    let (input, winners, sizes) = (x.burn(), found.indices.clone(), x.similar(found.output).sizes);
    let pick = move |x: Raw| {
        let rows = x.reshape(&[sizes[0], sizes[1], area(x.sizes())]).burn();
        let places = B::int_reshape(winners.clone(), shape(&[sizes[0], sizes[1], area(&sizes)]));
        x.similar(B::float_gather(2, rows, places)).reshape(&sizes)
    };
    let backward = move |gradient: Raw| {
        let (x, slopes, winners) = (input.clone(), gradient.burn(), found.indices.clone());
        let found = B::max_pool2d_with_indices_backward(
            x, kernel, stride, padding, dilation, ceil_mode, slopes, winners,
        );
        gradient.similar(found.x_grad)
    };
    Fused::linear(pick(x.clone()), backward, pick)
}
