//! Patterns against einops and `torch.einsum`, and indexing.

use layers_core::prelude::*;

use super::case::{Case, function};

pub fn cases() -> Vec<Case> {
    vec![
        function("transpose", |x| rearrange!(x[0], "n c h w -> n h w c")),
        function("split_heads", |x| rearrange!(x[0], "n t (h d) -> n h t d", h = 3)),
        function("patches", |x| rearrange!(x[0], "c (h p) (w q) -> (h w) (p q c)", p = 2, q = 3)),
        function("ellipsis", |x| rearrange!(x[0], "n ... (a b) -> b (... a) n", b = 2)),
        function("units", |x| rearrange!(x[0], "1 h () (w 1) -> w 1 h ()")),
        function("scalar", |x| rearrange!(x[0], "... -> (...) 1")),
        function("pool", |x| reduce!(x[0], "c (h 2) (w k) -> c w h", max, k = 3)),
        function("sum_rest", |x| reduce!(x[0], "n ... c -> c n", sum)),
        function("mean_kept", |x| reduce!(x[0], "n c h w -> n c 1 ()", mean)),
        function("min_all", |x| reduce!(x[0], "... ->", min)),
        function("any", |x| reduce!(x[0], "(a 2) b -> b a", any)),
        function("all", |x| reduce!(x[0], "(2 a) b -> (b a)", all)),
        function("new_axis", |x| repeat!(x[0], "h w -> h c w", c = 3)),
        function("upsample", |x| repeat!(x[0], "... h w -> ... (h 2) (3 w)")),
        function("split_and_repeat", |x| repeat!(x[0], "(a b) -> k b (2 a) 1", a = 2, k = 3)),
        function("variance", |x| reduce!(x[0], "t n (c 2) -> c n", var(0))),
        function("deviation", |x| reduce!(x[0], "t n (c 2) -> c n", std(1))),
        function("norm", |x| reduce!(x[0], "t n (c 2) -> c n", norm)),
        function("logsumexp", |x| reduce!(x[0], "t n (c 2) -> c n", logsumexp)),
        function("closure", |x| reduce!(x[0], "t n (c 2) -> c n", |x, axes| x.abs()?.sum(axes))),
        function("matrices", |x| einsum!("i j, j k -> i k", x[0], x[1])),
        function("weight_first", |x| einsum!("o i, n t i -> n t o", x[0], x[1])),
        function("scores", |x| einsum!("n i h d, n j h d -> n h i j", x[0], x[1])),
        function("one_query", |x| einsum!("n h d, n h t d -> n h t", x[0], x[1])),
        function("channels", |x| einsum!("n c h w, o c -> n o h w", x[0], x[1])),
        function("two_sums", |x| einsum!("a b c, c b d -> d a", x[0], x[1])),
        function("batches", |x| einsum!("... i j, ... j k -> ... i k", x[0], x[1])),
        function("summed_rest", |x| einsum!("... i, ... j -> i j", x[0], x[1])),
        function("dots", |x| einsum!("n d, n d -> n", x[0], x[1])),
        function("outer", |x| einsum!("i, j -> j i", x[0], x[1])),
        function("scaled", |x| einsum!(", i j -> j", x[0], x[1])),
        function("trace", |x| einsum!("i i ->", x[0])),
        function("diagonal", |x| einsum!("i n i j i -> n j i", x[0])),
        function("diagonal_product", |x| einsum!("n i i, i j -> n j", x[0], x[1])),
        function("bilinear", |x| einsum!("n i, o i j, n j -> n o", x[0], x[1], x[2])),
        function("shared_by_three", |x| einsum!("n i, n j, n k -> i j k", x[0], x[1], x[2])),
        function("chain", |x| {
            einsum!("a b, b c, c d, d e, e f, f g, g -> a", x[0], x[1], x[2], x[3], x[4], x[5], x[6])
        }),
        function("groups", |x| einsum!("i (h d), 1 j (h d) -> h (i j)", x[0], x[1], h = 2)),
        function("index_mixed", |x| index!(x[0][:, 0, 1:])),
        function("index_last", |x| index!(x[0][..., -1])),
        function("index_new", |x| index!(x[0][:, None, ..., None])),
        function("index_steps", |x| index!(x[0][::2, 1::3, -4:-1:2])),
        function("index_clamped", |x| index!(x[0][-9:9, 1:100])),
        function("index_nothing", |x| index!(x[0][2:1, 7:])),
        function("index_element", |x| index!(x[0][-2, ..., 1])),
        function("index_sizes", |x| {
            let n = x[1].dim(0)?;
            Ok([index!(x[0][:n, -1])?, index!(x[0][-n:])?, index!(x[0][1, n / 2:-1])?])
        }),
    ]
}

#[test]
fn match_pytorch() {
    super::compare::check("patterns", &cases());
}
