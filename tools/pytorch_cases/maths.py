"""Element-wise functions and reductions, each over dtypes, extreme values, odd shapes and its options."""

import itertools
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from table import OWN_TYPE, Table, randn, ties
from torch import Tensor, inf, nan

table = Table("maths")
add, attempt = table.add, table.attempt
SHAPES = {"scalar": (), "empty": (2, 0), "thin": (1, 3, 1)}


def inside(*sizes: int) -> Tensor:
    return torch.randint(-58, 59, sizes) / 64


def positive(*sizes: int) -> Tensor:
    return randn(*sizes).abs() + 0.25


def above_one(*sizes: int) -> Tensor:
    return positive(*sizes) + 1


def values_only(function: Callable[..., Tensor], count: int = 1) -> Callable[..., Tensor]:
    """Frameworks do not agree on the slope at an infinity, or where it overflows."""
    return lambda *inputs: function(*inputs[:count]).detach()


UNARY = {
    randn: "abs atan asinh ceil cos cosh erf exp expm1 floor round sigmoid sin sinh tanh trunc",
    inside: "acos asin atanh tan",
    positive: "log log10 log1p log2 reciprocal rsqrt sqrt",
    above_one: "acosh",
}
for draw, names in UNARY.items():
    for name in names.split():
        function, case = getattr(torch, name), f"unary({name})"
        add(case, function, draw(7))
        for variant, sizes in SHAPES.items():
            add(f"{case}:{variant}", function, draw(*sizes))
        add(f"{case}:integers", function, torch.tensor([-3, -1, 0, 1, 2]))
        add(f"{case}:bytes", function, torch.tensor([0, 1, 9], dtype=torch.uint8))
        add(f"{case}:special", values_only(function), torch.tensor([0, -0.0, 1, -1, inf, -inf, nan]))
        for size in (1e-30, 3e-5, 88.9, 3e38):
            add(f"{case}:{size}", values_only(function), torch.tensor([size, -size, size / 1.7]), OWN_TYPE)
        add(f"{case}:double", values_only(function), torch.tensor([1e-200, -3e-200], dtype=torch.float64))
add("unary(log2):powers", lambda x, _: x.log2(), 2.0 ** torch.arange(-20, 21), OWN_TYPE)
add("nan_to_num", lambda x: x.nan_to_num(2.5), torch.tensor([1, nan, -3]))
add("nan_to_num:ends", values_only(torch.nan_to_num), torch.tensor([inf, -inf]), OWN_TYPE)

BINARY: dict[str, Callable[..., Tensor]] = {
    name: getattr(torch, name) for name in ("add", "mul", "div", "maximum", "atan2", "remainder", "fmod")
} | {f"{mode}_divide": partial(torch.div, rounding_mode=mode) for mode in ("floor", "trunc")}
TYPES = {"f32": torch.float32, "f64": torch.float64, "i64": torch.int64, "u8": torch.uint8, "bool": torch.bool}
for name, function in BINARY.items():
    case = f"binary({name})"
    add(case, function, randn(3, 1), torch.tensor([0.75, -1.5, 0.25, -2]))
    for (left, a), (right, b) in itertools.product(TYPES.items(), repeat=2):
        x, y = torch.tensor([7, -7, 0, 6, -100]), torch.tensor([[2], [-3]])
        x, y = (it.abs() if dtype == torch.uint8 else it for it, dtype in ((x, a), (y, b)))
        # PyTorch's slope of `atan2` negates bytes, which wraps.
        attempt(f"{case}:{left}-{right}", values_only(function, 2) if (name, left) == ("atan2", "u8") else function, x.to(a), y.to(b))
    for variant, sizes in SHAPES.items():
        add(f"{case}:{variant}", function, randn(*sizes), positive(1))
    special = torch.tensor([0, -0.0, 1.5, -1.5, inf, -inf, nan])
    add(f"{case}:special", values_only(function, 2), special[:, None], special)
    add(f"{case}:long", function, torch.tensor([2**62 + 1, -(2**62) - 3]), torch.tensor([[7], [-(2**40)]]))
    add(f"{case}:near", values_only(function, 2), torch.tensor([1, 0.3, 0.7, 6e6]), torch.tensor(0.1), OWN_TYPE)
add("binary(fmod):far", values_only(torch.fmod, 2), torch.tensor([1e20, -3e30]), torch.tensor(0.7), OWN_TYPE)
add("binary(atan2):axes", torch.atan2, torch.tensor([0.0, 0, 1, -1]), torch.tensor([1.0, -1, 0, 0]))
for dtype in (torch.float32, torch.int64):
    add(f"divided_by_numbers:{dtype}", lambda x: (x % 3, x % -1.5, x.fmod(2), (x // -2).detach()), (randn(6) * 4).to(dtype))
add("lerp", torch.lerp, randn(2, 3), randn(3), randn(2, 1))
add("lerp:ends", torch.lerp, randn(3), randn(3), torch.tensor([0, 1, 0.5]))

SAMPLES: dict[str, Callable[[], Tensor]] = {
    "": lambda: randn(2, 3, 2),
    ":zeros": lambda: ties(2, 3, 2) * 1.5,
    ":thin": lambda: randn(1, 3, 1),
    ":empty": lambda: randn(2, 0, 2),
    ":integers": lambda: torch.randint(-3, 4, (2, 3, 2)),
    ":bytes": lambda: torch.randint(1, 20, (2, 3, 2), dtype=torch.uint8),
    ":masks": lambda: randn(2, 3, 2) > -1,
}


def product(x: Tensor, axes: list[int]) -> Tensor:
    for axis in axes:
        x = x.prod(axis, keepdim=True)
    return x.squeeze(axes)


REDUCTIONS: dict[str, Any] = {"sum": torch.sum, "prod": product, "max": torch.amax, "any": torch.any}
for (variant, sample), axes in itertools.product(SAMPLES.items(), ([1], [-1], [0, 2], [0, 1, 2])):
    listed = " ".join(map(str, axes))
    for name, function in REDUCTIONS.items():
        # PyTorch answers `any` of bytes in bytes.
        if (name, variant) != ("any", ":bytes"):
            attempt(f"reduce({name}, {listed}){variant}", lambda x, f=function, axes=axes: f(x, axes), sample())
    if len(axes) == 1:
        for name in ("cumsum", "cumprod"):
            add(f"scan({name}, {listed}){variant}", partial(getattr(torch, name), dim=axes[0]), sample())
    for p in (0, 1, 2, 3, 0.5, -1, inf, -inf) if variant in ("", ":zeros", ":thin") else ():
        norm = partial(torch.linalg.vector_norm, ord=p, dim=axes, keepdim=len(axes) == 2)
        # A negative order has no slope where an element is 0.
        attempt(f"vector_norm({p}, {listed}){variant}", values_only(norm) if p == -1 and variant else norm, sample())
add("reduce(prod, 1)-with-zeros", lambda x: x.prod(1), torch.tensor([[0, 2, 3.0], [0, 0, 2]]))
add("scan(cumprod, 1)-with-zeros", lambda x: x.cumprod(1), torch.tensor([[2, 0, 3.0, 0.5], [0, 0, 2, 1]]))
add("scan(cumprod, 0):long", lambda x: x.cumprod(0), 1 + ties(70) / 8)

for p in (0, 1, 2, 3, 0.5, inf):
    cdist = partial(torch.cdist, p=p, compute_mode="donot_use_mm_for_euclid_dist")
    add(f"cdist({p}):plain", cdist, randn(3, 4), randn(2, 4))
    add(f"cdist({p}):batch", cdist, randn(2, 1, 2, 3), randn(2, 3, 3))
    add(f"cdist({p}):empty", values_only(cdist, 2), randn(0, 3), randn(2, 3))
points = randn(4, 3) + 3
add("cdist(2):same", torch.cdist, points, points)
add("cosine_similarity(1)", partial(F.cosine_similarity, dim=1), randn(3, 4), randn(3, 4))
add("cosine_similarity(-1):broadcast", partial(F.cosine_similarity, dim=-1), randn(2, 1, 3), randn(4, 3))
add("cosine_similarity(0):zero", values_only(partial(F.cosine_similarity, dim=0), 2), torch.zeros(3), randn(3))
for steps in (0, 1, 2, 7):
    add(f"linspace:{steps}", lambda x: torch.linspace(-1, 2.5, len(x)), torch.zeros(steps, dtype=torch.int64))

table.save()
