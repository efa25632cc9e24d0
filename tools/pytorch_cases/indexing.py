"""Operations that make, find or move elements, each over dtypes, odd shapes and its options."""

import itertools
from functools import partial

import torch
import torch.nn.functional as F
from table import OWN_TYPE, Table, randn, ties
from torch import Tensor, inf, nan

table = Table("indexing")
add, attempt = table.add, table.attempt
TYPES = {"": torch.float32, ":i64": torch.int64, ":u8": torch.uint8, ":bool": torch.bool}


def some(dtype: torch.dtype, *sizes: int) -> Tensor:
    return randn(*sizes) if dtype.is_floating_point else torch.randint(0, 4, sizes).to(dtype)


for variant, dtype in TYPES.items():
    for indexing in ("ij", "xy"):
        add(f"meshgrid({indexing}){variant}", partial(torch.meshgrid, indexing=indexing), *(some(dtype, n) for n in (2, 3, 1)))
    for offset in (-4, -1, 0, 2):
        add(f"diag({offset}){variant}", partial(torch.diag, diagonal=offset), some(dtype, 2))
        add(f"diag({offset})-matrix{variant}", partial(torch.diag, diagonal=offset), some(dtype, 3, 4))
    add(f"diag_embed(1){variant}", partial(torch.diag_embed, offset=1), some(dtype, 2, 2))
    add(f"diagonal(-1, 2, 0){variant}", partial(torch.diagonal, offset=-1, dim1=2, dim2=0), some(dtype, 3, 2, 4))
    for axis, size, step in ((0, 2, 1), (1, 3, 2), (-1, 2, 3), (1, 6, 9)):
        add(f"unfold({axis}, {size}, {step}){variant}", lambda x, a=(axis, size, step): x.unfold(*a), some(dtype, 3, 6, 2))
    for sizes in ((), (5,), (2, 3), (2, 1, 3), (2, 0)):
        shape = "x".join(map(str, sizes))
        x = (ties(*sizes) if dtype.is_floating_point else some(dtype, *sizes)).to(dtype)
        add(f"nonzero(){shape}{variant}", torch.nonzero, x)
        add(f"masked_select(){shape}{variant}", torch.masked_select, some(dtype, *sizes), ties(*sizes) >= 0)
        add(f"masked_scatter(){shape}{variant}", torch.masked_scatter, x, ties(*sizes) >= 0, some(dtype, 2, 3))
        add(f"unique(){shape}{variant}", lambda x: x.detach().unique(return_inverse=True, return_counts=True), x)
    for axis in (0, -1):
        source = some(dtype, *((4, 3) if axis == 0 else (3, 4)))
        add(f"index_add({axis}){variant}", lambda x, i, y, a=axis: x.index_add(a, i, y), some(dtype, 3, 3), torch.tensor([2, 0, 2, 2]), source)
    for reduce, own, axis in itertools.product(("sum", "prod", "mean", "amax", "amin"), (True, False), (0, 1)):
        attempt(
            f"scatter_reduce({axis}, {reduce}, {own}){variant}",
            lambda x, i, y, a=(axis, reduce, own): x.scatter_reduce(a[0], i, y, a[1], include_self=a[2]),
            some(dtype, 3, 4),
            torch.randint(0, 2, (3, 3)),
            some(dtype, 3, 3),
        )

for reduce in ("prod", "amax", "amin"):
    scatter = lambda x, i, y, how=reduce: x.scatter_reduce(0, i, y, how)
    add(f"scatter_reduce(0, {reduce}, True):ties", scatter, ties(5), torch.randint(0, 5, (12,)), ties(12))
    add(f"scatter_reduce(0, {reduce}, True):empty", scatter, randn(3), torch.zeros(0).long(), randn(0))
add("scatter_reduce(0, mean, False):negative", lambda x, i: x.scatter_reduce(0, i, x, "mean", include_self=False), torch.tensor([-3, -4, 5]), torch.tensor([1, 1, 0]))
add("index_add(0):empty", lambda x, i, y: x.index_add(0, i, y), randn(2, 3), torch.zeros(0).long(), randn(0, 3))
add("index_add(0):wide", lambda x, i, y: x.index_add(0, i, y), randn(3, 9), torch.tensor([1, 1, 2, 1]), randn(4, 9))
add("masked_select():broadcast", torch.masked_select, randn(3, 1), ties(2, 1, 2) >= 0)
add("masked_select():none", torch.masked_select, randn(3), torch.zeros(3).bool())
add("masked_scatter():broadcast", torch.masked_scatter, randn(2, 3), torch.tensor([True, False, True]), randn(4))
add("nonzero():special", torch.nonzero, torch.tensor([nan, -0.0, inf, 0]))
add("selected_mean", lambda x: (x[x > 0] * 2).mean() / (x < 0).nonzero().shape[0], randn(3, 4))

for least, numbers in itertools.product((0, 6), ([], [0], [3, 1, 3, 0], [8, 8])):
    x, case = torch.tensor(numbers).long(), f"bincount({least}):{len(numbers)}"
    add(case, partial(torch.bincount, minlength=least), x)
    if numbers:
        add(f"{case}-weights", lambda x, w, _, n=least: x.bincount(w.detach(), n), x, randn(len(x)), OWN_TYPE)
add("bincount(0):bytes", torch.bincount, torch.tensor([255, 2], dtype=torch.uint8))
for right in (False, True):
    search, case = partial(torch.searchsorted, right=right), f"searchsorted({right})"
    add(f"{case}:vector", search, ties(6).sort().values, torch.tensor([[-2, -1, 0], [0.5, 1, 2]]))
    add(f"{case}:rows", search, ties(2, 2, 4).sort().values, ties(2, 2, 3))
    add(f"{case}:integers", search, torch.tensor([1, 3, 3, 2**60]), torch.tensor([3, 0, 2**60 + 1]))
    add(f"{case}:mixed", search, torch.tensor([1, 3, 3]), torch.tensor([2.5, 3]))
    add(f"{case}:special", search, torch.tensor([-inf, 0, inf]), torch.tensor([inf, -inf, nan, -0.0]))
    add(f"{case}:empty", search, randn(0), randn(2))
    add(f"{case}:scalar", search, randn(4).sort().values, randn())

for mode, outside, corners in itertools.product(("bilinear", "nearest", "bicubic"), ("zeros", "border", "reflection"), (False, True)):
    sample = partial(F.grid_sample, mode=mode, padding_mode=outside, align_corners=corners)
    case = f"grid_sample({mode}, {outside}, {corners})"
    add(f"{case}:image", sample, randn(2, 2, 3, 4), randn(2, 2, 3, 2))
    add(f"{case}:one-pixel", sample, randn(1, 2, 1, 3), randn(1, 1, 4, 2))
    add(f"{case}:edges", sample, randn(1, 1, 2, 4), torch.tensor([[[[-1, 1], [1, -1], [0, 0], [3.5, -3]]]]))
    add(f"{case}:volume", sample, randn(1, 2, 2, 3, 2), randn(1, 2, 1, 2, 3))
for corners, extent in itertools.product((False, True), ((3, 2), (1, 4), (2, 3, 2))):
    grid = lambda theta, x, c=corners: F.affine_grid(theta, x.shape, c)
    maps = randn(2, len(extent), len(extent) + 1)
    add(f"affine_grid({corners}){'x'.join(map(str, extent))}", grid, maps, torch.zeros(2, 1, *extent).bool())

table.save()
