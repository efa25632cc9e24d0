//! Operations that make, find or move elements.

use layers_core::prelude::*;

use super::case::{Case, family, function};

pub fn cases() -> Vec<Case> {
    vec![
        family("meshgrid", |x, it| Tensor::meshgrid([&x[0], &x[1], &x[2]], it.text(0))),
        family("diag", |x, it| x[0].diag(it.get(0))),
        family("diag_embed", |x, it| x[0].diag_embed(it.get(0))),
        family("diagonal", |x, it| x[0].diagonal(it.get(0), it.get(1), it.get(2))),
        family("unfold", |x, it| x[0].unfold(it.get(0), it.get(1), it.get(2))),
        function("nonzero", |x| x[0].nonzero()).sized_by_data(),
        function("masked_select", |x| x[0].masked_select(&x[1])).sized_by_data(),
        function("selected_mean", |x| {
            (x[0].masked_select(&x[0].gt(0)?)? * 2)?.mean(..)? / x[0].lt(0)?.nonzero()?.dim(0)?
        }),
        function("masked_scatter", |x| x[0].masked_scatter(&x[1], &x[2])),
        function("unique", |x| {
            Ok((x[0].unique()?, x[0].unique_with_inverse()?.1, x[0].unique_with_counts()?.1))
        })
        .sized_by_data(),
        family("bincount", |x, it| x[0].bincount(x.get(1), it.get(0))).sized_by_data(),
        family("searchsorted", |x, it| x[0].searchsorted(&x[1], it.get(0))),
        family("index_add", |x, it| x[0].index_add(it.get(0), &x[1], &x[2])),
        family("scatter_reduce", |x, it| {
            x[0].scatter_reduce(it.get(0), &x[1], x.get(2).unwrap_or(&x[0]), it.text(1), it.get(2))
        }),
        family("grid_sample", |x, it| x[0].grid_sample(&x[1], it.text(0), it.text(1), it.get(2))),
        family("affine_grid", |x, it| x[0].affine_grid(x[1].shape(), it.get(0))),
    ]
}

#[test]
fn match_pytorch() {
    super::compare::check("indexing", &cases());
}
