"""Operations on tensors."""

import torch
import torch.nn.functional as F
from table import Table, randn, ties

table = Table("operations")
add = table.add
SPECIAL = torch.tensor([1, torch.nan, -torch.inf, 0, torch.inf])

add("abs", torch.abs, randn(2, 3, 5))
add("abs:integers", torch.abs, randn(3, 4).long())
add("abs:kinks", torch.abs, torch.tensor([-2.5, -0.5, 0, 0.5, 1.5]))
add("exp", torch.exp, randn(2, 3, 5))
add("exp:integers", torch.exp, randn(3, 4).long())
add("sin", torch.sin, randn(2, 3, 5))
add("cos", torch.cos, randn(2, 3, 5))
add("erf", torch.erf, randn(2, 3, 5))
add("floor", torch.floor, randn(2, 3, 5))
add("floor:integers", torch.floor, randn(3, 4).long())
add("ceil", torch.ceil, randn(2, 3, 5))
add("round", torch.round, randn(2, 3, 5))
add("round:kinks", torch.round, torch.tensor([-2.5, -0.5, 0, 0.5, 1.5]))
add("sign", torch.sign, randn(2, 3, 5))
add("sign:integers", torch.sign, randn(3, 4).long())
add("sign:kinks", torch.sign, torch.tensor([-2.5, -0.5, 0, 0.5, 1.5]))
add("square", torch.square, randn(2, 3, 5))
add("square:integers", torch.square, randn(3, 4).long())
add("log", torch.log, randn(2, 3, 5).abs() + 0.25)
add("log:edges", torch.log, torch.tensor([0.0, -2, 1]))
add("log1p", torch.log1p, randn(2, 3, 5).abs() + 0.25)
add("log1p:edges", torch.log1p, torch.tensor([0.0, -2, 1]))
add("sqrt", torch.sqrt, randn(2, 3, 5).abs() + 0.25)
add("sqrt:edges", torch.sqrt, torch.tensor([0.0, -2, 1]))
add("rsqrt", torch.rsqrt, randn(2, 3, 5).abs() + 0.25)
add("rsqrt:edges", torch.rsqrt, torch.tensor([0.0, -2, 1]))
add("reciprocal", torch.reciprocal, randn(2, 3, 5).abs() + 0.25)
add("reciprocal:edges", torch.reciprocal, torch.tensor([0.0, -2, 1]))
add("add", torch.add, randn(2, 1, 5), randn(3, 1).abs() + 1)
add("add:integers", torch.add, randn(3, 4).long(), torch.tensor([1, -2, 3, 4]))
add("add:mixed", torch.add, randn(3, 4).long(), randn().abs() + 1)
add(
    "add:bytes",
    torch.add,
    torch.tensor([[200, 100, 0], [3, 255, 3]], dtype=torch.uint8),
    torch.tensor([[200, 100, 0], [3, 255, 3]], dtype=torch.uint8) // 2 + 7,
)
add("add:empty", torch.add, randn(0, 3), randn(3))
add("add:masks", torch.add, randn(3, 4) > 0, randn(3, 4) > 0)
add("sub", torch.sub, randn(2, 1, 5), randn(3, 1).abs() + 1)
add("sub:integers", torch.sub, randn(3, 4).long(), torch.tensor([1, -2, 3, 4]))
add("sub:mixed", torch.sub, randn(3, 4).long(), randn().abs() + 1)
add(
    "sub:bytes",
    torch.sub,
    torch.tensor([[200, 100, 0], [3, 255, 3]], dtype=torch.uint8),
    torch.tensor([[200, 100, 0], [3, 255, 3]], dtype=torch.uint8) // 2 + 7,
)
add("sub:empty", torch.sub, randn(0, 3), randn(3))
add("mul", torch.mul, randn(2, 1, 5), randn(3, 1).abs() + 1)
add("mul:integers", torch.mul, randn(3, 4).long(), torch.tensor([1, -2, 3, 4]))
add("mul:mixed", torch.mul, randn(3, 4).long(), randn().abs() + 1)
add(
    "mul:bytes",
    torch.mul,
    torch.tensor([[200, 100, 0], [3, 255, 3]], dtype=torch.uint8),
    torch.tensor([[200, 100, 0], [3, 255, 3]], dtype=torch.uint8) // 2 + 7,
)
add("mul:empty", torch.mul, randn(0, 3), randn(3))
add("mul:masks", torch.mul, randn(3, 4) > 0, randn(3, 4) > 0)
add("div", torch.div, randn(2, 1, 5), randn(3, 1).abs() + 1)
add("div:integers", torch.div, randn(3, 4).long(), torch.tensor([1, -2, 3, 4]))
add("div:mixed", torch.div, randn(3, 4).long(), randn().abs() + 1)
add(
    "div:bytes",
    torch.div,
    torch.tensor([[200, 100, 0], [3, 255, 3]], dtype=torch.uint8),
    torch.tensor([[200, 100, 0], [3, 255, 3]], dtype=torch.uint8) // 2 + 7,
)
add("div:empty", torch.div, randn(0, 3), randn(3))
add("numbers", lambda x: (x + 2, 1.5 - x, x * -3, x / 4, -x), randn(2, 3, 5))
add("numbers:integers", lambda x: (x + 2, 1.5 - x, x * -3, x / 4, -x), randn(3, 4).long())
add("promotion", lambda a, b: a * b, randn(3).half(), randn(3).bfloat16())
add("promotion:double_scalar", lambda a, b: a * b, randn(3), randn().double())
add("promotion:mask", lambda a, b: a * b, randn(3, 4), randn(3, 4) > 0)
add("size_operand", lambda x: x / x.shape[1], randn(2, 3, 5))
add("pow", torch.pow, randn(2, 3, 5).abs() + 0.5, ties(5) * 1.5)
add("pow:zeros", torch.pow, torch.tensor([0.0, 0, 0, 2]), torch.tensor([0.0, 1, 2, 0]))
add("pow:integers", torch.pow, torch.tensor([[-3], [-1], [0], [1], [7]]), torch.tensor([0, 1, 2, 5, 11]))
add("pow:negative_integers", torch.pow, torch.tensor([[-2], [-1], [1], [3]]), torch.tensor([-1, -2]))
add("pow:long_integers", torch.pow, torch.tensor([3, -7]), torch.tensor([39, 21]))
add("pow_numbers:integers", lambda x: (x**0, x**1, x**2, x**3.0), torch.tensor([-3, 0, 1, 5]))
add("pow_numbers", lambda x: (x**0, x**1, x**2, x**3), ties(2, 3, 5) * 1.5)
add("pow_fractions", lambda x: (x**0.5, x**-1, x**-1.5), randn(2, 3, 5).abs() + 0.5)
add("compare", lambda a, b: (a == b, a != b, a < b, a <= b, a > b, a >= b), ties(2, 3, 5), ties(5))
add("compare:special", lambda a, b: (a == b, a != b, a < b, a <= b, a > b, a >= b), SPECIAL[:, None], SPECIAL)
add(
    "compare:masks",
    lambda a, b: (a == b, a != b, a < b, a <= b, a > b, a >= b),
    randn(3, 4) > 0,
    randn(3, 4) > 0,
)
add(
    "compare:bytes",
    lambda a, b: (a == b, a != b, a < b, a <= b, a > b, a >= b),
    torch.tensor([[200, 100, 0], [3, 255, 3]], dtype=torch.uint8),
    torch.tensor(300 - 200),
)
add("classify", lambda x: (x.isnan(), x.isinf(), x.isfinite()), SPECIAL)
add("classify:masks", lambda x: (x.isnan(), x.isinf(), x.isfinite()), randn(3, 4) > 0)
add(
    "logical",
    lambda a, b: (a.logical_and(b), a.logical_or(b), a.logical_xor(b), a.logical_not()),
    randn(3, 4) > 0,
    randn(4) > 0,
)
add(
    "logical:numbers",
    lambda a, b: (a.logical_and(b), a.logical_or(b), a.logical_xor(b), a.logical_not()),
    SPECIAL,
    ties(5).long(),
)
add("casts", lambda x: (x.long(), x.bool(), x.abs().byte()), randn(2, 3, 5))
add("where", torch.where, randn(3, 1) > 0, randn(2, 1, 4), randn(4))
add("where:integers", torch.where, randn(3, 4) > 0, randn(3, 4).long(), torch.tensor(7))
add(
    "masked_fill",
    lambda x, m: x.masked_fill(m, -torch.inf).softmax(-1),
    randn(2, 3, 5),
    torch.tensor([True, False, False, True, False]),
)
add("triangles", lambda x: (x.tril(), x.triu(1), x.tril(-1), x.triu(-9)), randn(2, 3, 5))
add("triangles:masks", lambda x: (x.tril(), x.triu(1), x.tril(-1), x.triu(-9)), randn(3, 4) > 0)
add("triangles:empty", lambda x: (x.tril(), x.triu(1), x.tril(-1), x.triu(-9)), randn(0, 3))
add("extremes", lambda a, b: (a.maximum(b), a.minimum(b)), ties(2, 3, 5), ties(5))
add("extremes:special", lambda a, b: (a.maximum(b), a.minimum(b)), SPECIAL[:, None], SPECIAL)
add("extremes:integers", lambda a, b: (a.maximum(b), a.minimum(b)), randn(3, 4).long(), randn(3, 4).long())
add("extremes:masks", lambda a, b: (a.maximum(b), a.minimum(b)), randn(3, 4) > 0, randn(3, 4) > 0)
add("clamp", lambda x: (x.clamp(-0.5, 0.5), x.clamp_min(0), x.clamp_max(1), x.clamp(1, -1)), randn(2, 3, 5))
add("clamp:special", lambda x: (x.clamp(-0.5, 0.5), x.clamp_min(0), x.clamp_max(1), x.clamp(1, -1)), SPECIAL)
add(
    "clamp:integers",
    lambda x: (x.clamp(-0.5, 0.5), x.clamp_min(0), x.clamp_max(1), x.clamp(1, -1)),
    randn(3, 4).long(),
)
add("clamp_tensors", torch.clamp, randn(2, 3, 5), randn(5) - 2, randn(3, 1) + 2)
add("sum", lambda x: (x.sum(), x.sum(-1), x.sum((0, 1), True)), randn(2, 3, 5))
add("sum:empty", lambda x: (x.sum(), x.sum(-1), x.sum((0, 1), True)), randn(0, 3))
add("sum:masks", lambda x: (x.sum(), x.sum(-1), x.sum((0, 1), True)), randn(3, 4) > 0)
add(
    "sum:bytes",
    lambda x: (x.sum(), x.sum(-1), x.sum((0, 1), True)),
    torch.tensor([[200, 100, 0], [3, 255, 3]], dtype=torch.uint8),
)
add("mean", lambda x: (x.mean(), x.mean(0), x.mean((0, -1), True)), randn(2, 3, 5))
add("mean:empty", lambda x: (x.mean(), x.mean(0), x.mean((0, -1), True)), randn(0, 3))
add("max", lambda x: (x.amax(), x.amax(1), x.amin((0, -1), True)), ties(2, 3, 5))
add("max:nan", lambda x: (x.amax(), x.amax(1), x.amin((0, -1), True)), SPECIAL[None])
add(
    "max:bytes",
    lambda x: (x.amax(), x.amax(1), x.amin((0, -1), True)),
    torch.tensor([[200, 100, 0], [3, 255, 3]], dtype=torch.uint8),
)
add("max:masks", lambda x: (x.amax(), x.amax(1), x.amin((0, -1), True)), randn(3, 4) > 0)
add("argmax", lambda x: (x.argmax(-1), x.argmin(0)), ties(2, 3, 5))
add("argmax:nan", lambda x: (x.argmax(-1), x.argmin(0)), SPECIAL)
add(
    "argmax:bytes",
    lambda x: (x.argmax(-1), x.argmin(0)),
    torch.tensor([[200, 100, 0], [3, 255, 3]], dtype=torch.uint8),
)
add(
    "var", lambda x: (x.var(-1), x.var((0, 1), correction=0, keepdim=True), x.std(0), x.std()), randn(2, 3, 5)
)
add(
    "var:constant",
    lambda x: (x.var(-1), x.var((0, 1), correction=0, keepdim=True), x.std(0), x.std()),
    torch.ones(2, 3),
)
add("var_of_one", lambda x: x.var(0), randn(1, 3))
add("norm", lambda x: (x.norm(), x.norm(dim=-1, keepdim=True)), randn(2, 3, 5))
add("norm:zeros", lambda x: (x.norm(), x.norm(dim=-1, keepdim=True)), torch.zeros(2, 3))
add("normalize", F.normalize, randn(2, 3, 5))
add("logsumexp", lambda x: (x.logsumexp(-1), x.logsumexp((0, 1), True)), randn(2, 3, 5) * 32)
add("logsumexp:empty", lambda x: (x.logsumexp(-1), x.logsumexp((0, 1), True)), randn(2, 0))
add("any", lambda x: (x.any(), x.any(0), x.all(-1, True)), randn(3, 4) > 0)
add("any:numbers", lambda x: (x.any(), x.any(0), x.all(-1, True)), ties(2, 3, 5))
add("any:empty", lambda x: (x.any(), x.any(0), x.all(-1, True)), randn(0, 2))
add("cumsum", lambda x: (x.cumsum(0), x.cumsum(-1)), randn(2, 3, 5))
add("cumsum:masks", lambda x: (x.cumsum(0), x.cumsum(-1)), randn(3, 4) > 0)
add("cumsum:empty", lambda x: (x.cumsum(0), x.cumsum(-1)), randn(2, 0))
add("matmul", torch.matmul, randn(3, 5), randn(5, 2))
add("matmul:dot", torch.matmul, randn(5), randn(5))
add("matmul:row", torch.matmul, randn(5), randn(2, 5, 3))
add("matmul:column", torch.matmul, randn(2, 3, 5), randn(5))
add("matmul:broadcast", torch.matmul, randn(2, 1, 3, 5), randn(4, 5, 2))
add("matmul:shared", torch.matmul, randn(2, 3, 5), randn(5, 2))
add("matmul:nothing_inside", torch.matmul, randn(3, 0), randn(0, 2))
add("matmul:integers", torch.matmul, randn(3, 4).long(), randn(4, 2).long())
add("cat", lambda *x: torch.cat(x, -1), randn(2, 3), randn(2, 0), randn(2, 1))
add("cat:mixed", lambda *x: torch.cat(x, -1), randn(3, 4).long(), randn(3, 2), randn(3, 4) > 0)
add("cat:many", lambda *x: torch.cat(x, -1), *(randn(2, 2) for _ in range(7)))
add("stack", lambda *x: torch.stack(x, 1), randn(2, 3), randn(2, 3))
add("split", lambda x: x.split(2, -1), randn(2, 3, 5))
add("split:empty", lambda x: x.split(2, -1), randn(2, 0))
add("split_with_sizes", lambda x: x.split([1, 0, 4], 2), randn(2, 3, 5))
add("chunk", lambda x: x.chunk(3, -1), randn(2, 3, 5))
add("chunk_fewer", lambda x: x.chunk(4, 0), randn(6))
add("chunk_array", lambda x: x.chunk(3, 1), randn(2, 6))
add("unbind", lambda x: x.unbind(1), randn(2, 3, 5))
add("slice", lambda x: (x[:, 1:], x[..., :-2], x[-9:9], x[..., 4:-3], x[..., -2:]), randn(2, 3, 5))
add("slice:masks", lambda x: (x[:, 1:], x[..., :-2], x[-9:9], x[..., 4:-3], x[..., -2:]), randn(2, 3, 5) > 0)
add("slice_by", lambda x: (x[..., ::2], x[..., 1::3], x[:, ::9]), randn(2, 3, 5))
add("narrow", lambda x: (x.narrow(2, -3, 2), x.select(1, -1)), randn(2, 3, 5))
add(
    "views",
    lambda x: (x.reshape(5, -1), x.transpose(0, 2).flatten(), x[0].t(), x.flip((0, 2))),
    randn(2, 3, 5),
)
add(
    "views:bytes",
    lambda x: (x.reshape(5, -1), x.transpose(0, 2).flatten(), x[0].t(), x.flip((0, 2))),
    randn(2, 3, 5).abs().byte(),
)
add("expand", lambda x: x.expand(2, -1, 4), randn(3, 1))
add("repeat", lambda x: (x.repeat(2, 1, 3), x.repeat(0, 1), x.repeat_interleave(2, -1)), randn(2, 3))
add(
    "repeat:masks", lambda x: (x.repeat(2, 1, 3), x.repeat(0, 1), x.repeat_interleave(2, -1)), randn(3, 4) > 0
)
add("roll", lambda x: (x.roll(-1, 1), x.roll(7, -1)), randn(2, 3, 5))
add("roll:empty", lambda x: (x.roll(-1, 1), x.roll(7, -1)), randn(2, 0))
add("index_select", lambda x, i: x[:, i], randn(2, 3, 5), torch.tensor([[2, 0], [2, 2]]))
add("index_select:masks", lambda x, i: x[:, i], randn(3, 4) > 0, torch.tensor([3, 0]))
add("index_select:none", lambda x, i: x[:, i], randn(2, 3, 5), torch.zeros(0).long())
add("gather", lambda x, i: x.gather(1, i), randn(2, 3, 5), torch.randint(3, (2, 4, 5)))
add("gather:smaller", lambda x, i: x.gather(1, i), randn(2, 3, 5), torch.randint(3, (1, 2, 3)))
add(
    "gather:bytes",
    lambda x, i: x.gather(1, i),
    torch.tensor([[200, 100, 0], [3, 255, 3]], dtype=torch.uint8),
    torch.randint(3, (2, 2)),
)
add("scatter", lambda x, i, s: x.scatter(1, i, s), randn(2, 4), torch.tensor([[3, 0], [1, 2]]), randn(2, 2))
add(
    "scatter:smaller",
    lambda x, i, s: x.scatter(1, i, s),
    randn(3, 4, 3),
    torch.tensor([[[3, 0], [1, 2]]]),
    randn(1, 2, 2),
)
add(
    "scatter:larger_source",
    lambda x, i, s: x.scatter(1, i, s),
    randn(3, 4).long(),
    torch.tensor([[3, 0]]),
    randn(3, 4).long(),
)
add(
    "scatter:masks",
    lambda x, i, s: x.scatter(1, i, s),
    randn(3, 4) > 0,
    torch.tensor([[3], [0], [1]]),
    randn(3, 4) > 0,
)
add("scatter:none", lambda x, i, s: x.scatter(1, i, s), randn(2, 4), torch.zeros(2, 0).long(), randn(2, 0))
add("scatter_number", lambda x, i: x.scatter(0, i, 2.5), randn(3, 2), torch.tensor([[2, 0], [2, 1]]))
add("scatter_add", lambda x, i, s: x.scatter_add(0, i, s), randn(3, 2), torch.randint(3, (5, 2)), randn(5, 2))
add(
    "scatter_add:integers",
    lambda x, i, s: x.scatter_add(0, i, s),
    randn(3, 4).long(),
    torch.randint(3, (3, 4)),
    randn(3, 4).long(),
)
add("topk", lambda x: (x.topk(2), x.topk(1, 0), x.topk(0)), torch.randperm(30).reshape(2, 3, 5) - 9.0)
add("topk:special", lambda x: (x.topk(2), x.topk(1, 0), x.topk(0)), SPECIAL)
add("topk:integers", lambda x: (x.topk(2), x.topk(1, 0), x.topk(0)), torch.randperm(12).reshape(3, 4) - 5)
add(
    "sort",
    lambda x: (x.sort(dim=0, stable=True), x.argsort(dim=-1, descending=True, stable=True)),
    ties(2, 3, 5),
)
add(
    "sort:special",
    lambda x: (x.sort(dim=0, stable=True), x.argsort(dim=-1, descending=True, stable=True)),
    -SPECIAL,
)
add("one_hot", lambda x: F.one_hot(x, 4), torch.randint(4, (2, 3)))
add("eye", lambda x: (torch.eye(len(x)), torch.arange(len(x))), randn(3, 4).long())

table.save()
