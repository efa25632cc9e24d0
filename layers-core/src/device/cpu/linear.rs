//! Matrix products.

use layers_kernels::gemm::{self, Addend, Matrix, Output, Packed, Right};
use layers_kernels::{Axis, Buffer, typed};

use super::{Dense, Format, cache};
use crate::device::raw::broadcast_sizes;
use crate::device::{DType, Device, Raw};

/// From this many rows on, packing a weight is a few percent of its product, which is not worth a second copy in memory.
const DWARFING_ROWS: usize = 192;

/// `[rows, in]` by `[out, in]`.
pub(in crate::device) fn linear(rows: &Raw, weight: &Raw, bias: Option<&Raw>) -> Option<Raw> {
    let is_tuned = rows.device() == Device::Cpu && rows.dtype.for_sums() == DType::F32;
    let bias = bias.filter(|_| is_tuned).map(|bias| Dense::row_major(bias.wide()));
    is_tuned.then(|| times_matrix(&rows.wide(), weight, true, bias.as_deref()).cast(rows.dtype))
}

/// A matrix of `f32` times the last two axes of `weight`, or their transpose. Those may be halves.
fn times_matrix(rows: &Raw, weight: &Raw, transposed: bool, bias: Option<&[f32]>) -> Raw {
    let axes = if transposed { [1, 2] } else { [2, 1] }.map(|back| weight.rank() - back);
    let [sizes, strides] = [weight.sizes(), weight.strides()].map(|all| axes.map(|axis| all[axis]));
    let (height, width) = (rows.sizes[0], sizes[1]);
    if height <= gemm::MOST_ROWS && strides.contains(&1) {
        let product =
            gemm::multiply_streamed(&Dense::row_major(rows.clone()), weight.view(&strides), sizes, bias);
        return Format::row_major(&[height, width]).raw(product);
    }
    let multiply = |right: Right| {
        let mut out = Buffer::new(height * width);
        gemm::multiply(
            &matrix(rows, 0),
            right,
            Addend::bias(bias),
            Output::row_major(&mut out, height, width),
        );
        Format::row_major(&[height, width]).raw(out)
    };
    if weight.dtype != DType::F32 && strides == [1, sizes[0]] {
        return multiply(Right::Halves(Dense(weight.clone()).reals(), sizes[0]));
    }
    let weight = &weight.wide();
    let plain = if transposed { matrix(weight, 0).transposed() } else { matrix(weight, 0) };
    let kept = weight.cache.as_deref().filter(|_| height < DWARFING_ROWS);
    let packed = cache::reused(kept, transposed, || Packed::new(&plain));
    multiply(packed.as_ref().map_or(Right::Plain(&plain), |packed| Right::Packed(packed.panels())))
}

/// The last two axes, starting `skip` floats into the storage.
pub(super) fn matrix(x: &Raw, skip: usize) -> Matrix<'_> {
    let [rows, cols] = [2, 1].map(|back| Axis::new(x.sizes[x.rank() - back], x.strides()[x.rank() - back]));
    Matrix::new(x.floats(), rows.shifted(skip), cols)
}

pub(in crate::device) fn matmul(left: &Raw, right: &Raw) -> Raw {
    let ((a_batch, &[rows, depth]), (b_batch, &[_, cols])) = (split(left), split(right));
    let batch = broadcast_sizes([a_batch, b_batch]);
    let sizes = |rows, cols| [&batch[..], &[rows, cols]].concat();
    if left.dtype.for_sums() == DType::F32 && b_batch.iter().all(|&size| size == 1) {
        let a = left.reshape(&[left.numel() / depth, depth]);
        let product = match cols {
            1 => times_matrix(&right.reshape(&[1, depth]).wide(), &a, true, None),
            _ => times_matrix(&a.wide(), right, false, None),
        };
        return product.reshape(&sizes(rows, cols)).cast(left.dtype);
    }
    let (a, b) = (left.wide().expand(&sizes(rows, depth)), right.wide().expand(&sizes(depth, cols)));
    let products = match a.dtype {
        DType::F32 => gemm::multiply_each(&pairs([&a, &b])),
        _ => typed::product(&batch, [rows, depth, cols], a.view(a.strides()), b.view(b.strides())),
    };
    Format::row_major(&sizes(rows, cols)).of(a.dtype, products).cast(left.dtype)
}

fn split(x: &Raw) -> (&[usize], &[usize; 2]) {
    x.sizes.split_last_chunk().expect("a matrix has two axes")
}

/// The matrices of two tensors whose leading sizes are equal.
fn pairs(sides: [&Raw; 2]) -> Vec<[Matrix<'_>; 2]> {
    let mut starts = vec![[0, 0]];
    for (axis, &size) in split(sides[0]).0.iter().enumerate() {
        let moved =
            |start: [usize; 2], at: usize| [0, 1].map(|side| start[side] + at * sides[side].strides()[axis]);
        starts = starts.into_iter().flat_map(|start| (0..size).map(move |at| moved(start, at))).collect();
    }
    starts.into_iter().map(|start| [0, 1].map(|side| matrix(sides[side], start[side]))).collect()
}
