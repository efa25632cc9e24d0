//! Operations that rearrange elements.

use burn_backend::Slice;

use super::burn::*;
use super::raw::burn_shape;
use super::{Raw, by_kind, fast};

impl Raw {
    pub(crate) fn reshape(&self, sizes: &[usize]) -> Self {
        let shape = burn_shape(sizes);
        if self.tensor.shape() == shape {
            return self.clone();
        }
        if let Some(y) = fast::reshape(self, sizes) {
            return y;
        }
        by_kind!(self.dtype(), float_reshape, int_reshape, bool_reshape, (self.burn(), shape)).into()
    }

    /// Adds leading axes of size 1, since Burn broadcasts only between equal ranks.
    pub(super) fn with_rank(&self, rank: usize) -> Self {
        match rank.saturating_sub(self.rank()) {
            0 => self.clone(),
            missing => self.reshape(&[vec![1; missing], self.sizes()].concat()),
        }
    }

    pub(crate) fn expand(&self, sizes: &[usize]) -> Self {
        let (x, shape) = (self.with_rank(sizes.len()), burn_shape(sizes));
        if x.tensor.shape() == shape {
            return x;
        }
        if x.is_tracked() && x.is_on_gpu() {
            let own = x.sizes();
            return Self::with_backward(&[&x], x.detach().expand(sizes), move |gradient, _| {
                vec![Some(gradient.sum_to(&own))]
            });
        }
        by_kind!(self.dtype(), float_expand, int_expand, bool_expand, (x.tensor, shape)).into()
    }

    pub(crate) fn permute(&self, axes: &[usize]) -> Self {
        if axes.is_sorted() {
            return self.clone();
        }
        by_kind!(self.dtype(), float_permute, int_permute, bool_permute, (self.burn(), axes)).into()
    }

    pub(crate) fn transpose(&self, a: usize, b: usize) -> Self {
        by_kind!(self.dtype(), float_swap_dims, int_swap_dims, bool_swap_dims, (self.burn(), a, b)).into()
    }

    pub(crate) fn flip(&self, axes: &[usize]) -> Self {
        by_kind!(self.dtype(), float_flip, int_flip, bool_flip, (self.burn(), axes)).into()
    }

    /// `length` elements along `axis`, `step` apart from `start`. `length` is at least 1.
    pub(crate) fn slice(&self, axis: usize, start: usize, length: usize, step: usize) -> Self {
        if let Some(y) = fast::slice(self, axis, start, length, step) {
            return y;
        }
        let range = |start: usize, end: usize, step: usize| {
            Slice::new(start as isize, Some(end as isize), step as isize)
        };
        let mut slices: Vec<Slice> = self.sizes().into_iter().map(|size| range(0, size, 1)).collect();
        slices[axis] = range(start, start + (length - 1) * step + 1, step);
        by_kind!(self.dtype(), float_slice, int_slice, bool_slice, (self.burn(), &slices)).into()
    }

    /// Joins parts, at least one of which has elements.
    pub(crate) fn cat(parts: &[Self], axis: usize) -> Self {
        let joined = fast::cat(parts, axis).unwrap_or_else(|| {
            let detached =
                parts.iter().filter(|part| part.numel() > 0).map(|part| part.detach().tensor).collect();
            by_kind!(parts[0].dtype(), float_cat, int_cat, bool_cat, (detached, axis)).into()
        });
        let lengths: Vec<usize> = parts.iter().map(|part| part.sizes()[axis]).collect();
        Self::with_backward(&parts.iter().collect::<Vec<_>>(), joined, move |gradient, needs| {
            let mut end = 0;
            let part = |(&length, &needed): (&usize, &bool)| {
                end += length;
                (needed && length > 0).then(|| gradient.slice(axis, end - length, length, 1))
            };
            lengths.iter().zip(needs).map(part).collect()
        })
    }
}
