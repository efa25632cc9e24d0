//! Operations that rearrange elements.

use burn_backend::Slice;

use super::burn::*;
use super::by_kind;
use super::memory::shape;
use crate::device::Raw;

pub(in crate::device) fn reshape(x: &Raw, sizes: &[usize]) -> Raw {
    x.made(
        by_kind!(x.dtype, float_reshape, int_reshape, bool_reshape, (x.burn(), shape(sizes))),
        x.dtype,
        sizes,
    )
}

/// Adds leading axes of size 1.
pub(super) fn with_rank(x: &Raw, rank: usize) -> Raw {
    x.reshape(&[&vec![1; rank - x.rank()], x.sizes()].concat())
}

pub(in crate::device) fn expand(x: &Raw, sizes: &[usize]) -> Raw {
    let tensor = with_rank(x, sizes.len()).burn();
    x.similar(by_kind!(x.dtype, float_expand, int_expand, bool_expand, (tensor, shape(sizes))))
}

pub(in crate::device) fn permute(x: &Raw, axes: &[usize]) -> Raw {
    x.similar(by_kind!(x.dtype, float_permute, int_permute, bool_permute, (x.burn(), axes)))
}

pub(in crate::device) fn slice(x: &Raw, axis: usize, start: usize, length: usize, step: usize) -> Raw {
    let range =
        |start: usize, end: usize, step: usize| Slice::new(start as isize, Some(end as isize), step as isize);
    let mut slices: Vec<Slice> = x.sizes.iter().map(|&size| range(0, size, 1)).collect();
    slices[axis] = range(start, start + (length - 1) * step + 1, step);
    x.similar(by_kind!(x.dtype, float_slice, int_slice, bool_slice, (x.burn(), &slices)))
}

pub(in crate::device) fn flip(x: &Raw, axes: &[usize]) -> Raw {
    x.made(by_kind!(x.dtype, float_flip, int_flip, bool_flip, (x.burn(), axes)), x.dtype, x.sizes())
}

pub(in crate::device) fn cat(first: &Raw, rest: &[&Raw], axis: usize) -> Raw {
    let parts = [first].iter().chain(rest).map(|part| part.burn()).collect();
    first.similar(by_kind!(first.dtype, float_cat, int_cat, bool_cat, (parts, axis)))
}
