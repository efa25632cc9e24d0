"""Patterns against einops and `torch.einsum`, and indexing."""

import torch
from einops import einsum, rearrange, reduce, repeat
from table import Table, randn, ties

table = Table("patterns")
add = table.add

add("transpose", lambda x: rearrange(x, "n c h w -> n h w c"), randn(2, 3, 4, 2))
add("split_heads", lambda x: rearrange(x, "n t (h d) -> n h t d", h=3), randn(2, 4, 6))
add("split_heads:empty", lambda x: rearrange(x, "n t (h d) -> n h t d", h=3), randn(0, 4, 6))
add("split_heads:integers", lambda x: rearrange(x, "n t (h d) -> n h t d", h=3), randn(2, 4, 6).long())
add("patches", lambda x: rearrange(x, "c (h p) (w q) -> (h w) (p q c)", p=2, q=3), randn(2, 4, 9))
add("ellipsis", lambda x: rearrange(x, "n ... (a b) -> b (... a) n", b=2), randn(3, 2, 3, 4))
add("ellipsis:none", lambda x: rearrange(x, "n ... (a b) -> b (... a) n", b=2), randn(3, 4))
add("units", lambda x: rearrange(x, "1 h () (w 1) -> w 1 h ()"), randn(1, 2, 1, 3))
add("scalar", lambda x: rearrange(x, "... -> (...) 1"), randn())
add("pool", lambda x: reduce(x, "c (h 2) (w k) -> c w h", "max", k=3), randn(2, 4, 9))
add("pool:ties", lambda x: reduce(x, "c (h 2) (w k) -> c w h", "max", k=3), ties(2, 4, 9))
add("sum_rest", lambda x: reduce(x, "n ... c -> c n", "sum"), randn(2, 3, 2, 4))
add("sum_rest:none", lambda x: reduce(x, "n ... c -> c n", "sum"), randn(2, 4))
add("sum_rest:mask", lambda x: reduce(x, "n ... c -> c n", "sum"), randn(2, 3, 4) > 0)
add("mean_kept", lambda x: reduce(x, "n c h w -> n c 1 ()", "mean"), randn(2, 3, 4, 2))
add("min_all", lambda x: reduce(x, "... ->", "min"), randn(2, 3))
add("any", lambda x: reduce(x, "(a 2) b -> b a", "any"), randn(6, 3) > 0.5)
add("all", lambda x: reduce(x, "(2 a) b -> (b a)", "all"), randn(6, 3) > -0.5)
add("new_axis", lambda x: repeat(x, "h w -> h c w", c=3), randn(2, 4))
add("new_axis:mask", lambda x: repeat(x, "h w -> h c w", c=3), randn(2, 4) > 0)
add("upsample", lambda x: repeat(x, "... h w -> ... (h 2) (3 w)"), randn(2, 3, 2))
add("split_and_repeat", lambda x: repeat(x, "(a b) -> k b (2 a) 1", a=2, k=3), randn(6))
add("variance", lambda x: reduce(x, "t n (c 2) -> c n", lambda x, axes: x.var(axes, correction=0)), randn(3, 2, 4))
add("deviation", lambda x: reduce(x, "t n (c 2) -> c n", torch.std), randn(3, 2, 4))
add("norm", lambda x: reduce(x, "t n (c 2) -> c n", lambda x, axes: x.norm(dim=axes)), randn(3, 2, 4))
add("logsumexp", lambda x: reduce(x, "t n (c 2) -> c n", torch.logsumexp), randn(3, 2, 4))
add("closure", lambda x: reduce(x, "t n (c 2) -> c n", lambda x, axes: x.abs().sum(axes)), randn(3, 2, 4))

add("matrices", lambda *x: einsum(*x, "i j, j k -> i k"), randn(3, 4), randn(4, 2))
add("matrices:empty_sum", lambda *x: einsum(*x, "i j, j k -> i k"), randn(3, 0), randn(0, 2))
add("matrices:broadcast", lambda *x: einsum(*x, "i j, j k -> i k"), randn(3, 1), randn(4, 2))
add("weight_first", lambda *x: einsum(*x, "o i, n t i -> n t o"), randn(5, 4), randn(2, 3, 4))
add("scores", lambda *x: einsum(*x, "n i h d, n j h d -> n h i j"), randn(2, 3, 2, 4), randn(2, 5, 2, 4))
add("scores:shared_keys", lambda *x: einsum(*x, "n i h d, n j h d -> n h i j"), randn(2, 3, 2, 4), randn(2, 5, 1, 4))
add("one_query", lambda *x: einsum(*x, "n h d, n h t d -> n h t"), randn(2, 3, 4), randn(2, 3, 2, 4))
add("channels", lambda *x: einsum(*x, "n c h w, o c -> n o h w"), randn(2, 3, 4, 4), randn(2, 3))
add("channels:narrow", lambda *x: einsum(*x, "n c h w, o c -> n o h w"), randn(2, 3, 2, 2), randn(2, 3))
add("two_sums", lambda *x: einsum(*x, "a b c, c b d -> d a"), randn(2, 3, 4), randn(4, 3, 2))
add("batches", lambda *x: einsum(*x, "... i j, ... j k -> ... i k"), randn(2, 1, 2, 3), randn(3, 3, 2))
add("batches:none", lambda *x: einsum(*x, "... i j, ... j k -> ... i k"), randn(2, 3), randn(3, 2))
add("summed_rest", lambda *x: einsum(*x, "... i, ... j -> i j"), randn(2, 3, 4), randn(2, 3, 2))
add("dots", lambda *x: einsum(*x, "n d, n d -> n"), randn(3, 4), randn(3, 4))
add("outer", lambda *x: einsum(*x, "i, j -> j i"), randn(3), randn(4))
add("scaled", lambda *x: torch.einsum(",ij->j", *x), randn(), randn(3, 4))
add("trace", lambda *x: einsum(*x, "i i ->"), randn(3, 3))
add("trace:empty", lambda *x: einsum(*x, "i i ->"), randn(0, 0))
add("diagonal", lambda *x: einsum(*x, "i n i j i -> n j i"), randn(2, 3, 2, 3, 2))
add("diagonal_product", lambda *x: einsum(*x, "n i i, i j -> n j"), randn(2, 3, 3), randn(3, 4))
add("bilinear", lambda *x: einsum(*x, "n i, o i j, n j -> n o"), randn(2, 3), randn(2, 3, 4), randn(2, 4))
add("shared_by_three", lambda *x: einsum(*x, "n i, n j, n k -> i j k"), randn(4, 2), randn(4, 3), randn(4, 2))
add(
    "chain",
    lambda *x: einsum(*x, "a b, b c, c d, d e, e f, f g, g -> a"),
    *(randn(*shape) / 2 for shape in [(2, 3), (3, 2), (2, 4), (4, 2), (2, 3), (3, 2), (2,)]),
)
add("matrices:integers", lambda *x: torch.einsum("ij,jk->ik", *x), (randn(3, 4) * 9).long(), (randn(4, 2) * 9).long())
add(
    "groups",
    lambda q, k: torch.einsum("ihd,jhd->hij", q.unflatten(1, (2, -1)), k[0].unflatten(1, (2, -1))).flatten(1),
    randn(3, 8),
    randn(1, 5, 8),
)

add("index_mixed", lambda x: x[:, 0, 1:], randn(2, 3, 4))
add("index_last", lambda x: x[..., -1], randn(2, 3, 4))
add("index_new", lambda x: x[:, None, ..., None], randn(2, 3))
add("index_steps", lambda x: x[::2, 1::3, -4:-1:2], randn(3, 5, 5))
add("index_clamped", lambda x: x[-9:9, 1:100], randn(3, 4))
add("index_nothing", lambda x: x[2:1, 7:], randn(3, 4))
add("index_element", lambda x: x[-2, ..., 1], randn(3, 4))
for name, length in [("index_sizes", 3), ("index_sizes:long", 7)]:
    add(name, lambda x, y: (x[: len(y), -1], x[-len(y) :], x[1, len(y) // 2 : -1]), randn(4, 5), randn(length))

table.save()
