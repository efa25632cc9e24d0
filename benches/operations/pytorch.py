"""PyTorch's side of a case, as `step.rs` is ours. It answers two requests:

- a case in JSON (see `case.rs`) gets the shapes of its outputs, or `skip` if PyTorch has no kernel for the dtype;
- a number runs the case for that many seconds, and gets the median in milliseconds.
"""

import json
import statistics
import sys
import time
import warnings
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor, nn, optim
from torch.nn import functional
from torchvision.ops import Permute, StochasticDepth

Step = Callable[[], object]
DTYPES = {"f32": torch.float32, "bf16": torch.bfloat16, "f16": torch.float16, "f64": torch.float64}


class Rotary(nn.Module):
    """Rotary positions as `transformers` applies them, with the angles kept."""

    def __init__(self, width: int, length: int) -> None:
        super().__init__()
        angles = torch.outer(torch.arange(length), 1e4 ** (-torch.arange(0, width, 2) / width)).repeat(1, 2)
        self.cos, self.sin = nn.Buffer(angles.cos()), nn.Buffer(angles.sin())

    def forward(self, x: Tensor) -> Tensor:
        first, second = x.chunk(2, -1)
        return x * self.cos + torch.cat([-second, first], -1) * self.sin


class Fed(nn.Module):
    """A layer that is called as `feed` says."""

    def __init__(self, layer: nn.Module, feed: Callable[[Any, Tensor], Tensor]) -> None:
        super().__init__()
        self.layer, self.feed = layer, feed

    def forward(self, x: Tensor) -> Tensor:
        return self.feed(self.layer, x)


class Gcn(nn.Module):
    """The graph recipe's network."""

    def __init__(self, nodes: int) -> None:
        super().__init__()
        edges, loops = torch.arange(8 * nodes), torch.arange(nodes)
        a, b = edges % nodes, edges**2 // 7 % nodes
        self.source, self.target = torch.cat([a, b, loops]), torch.cat([b, a, loops])
        degrees = self.target.bincount()
        self.weights = nn.Buffer((degrees[self.source] * degrees[self.target]).rsqrt()[:, None])
        self.first, self.second = nn.Linear(64, 64), nn.Linear(64, 16)

    def spread(self, x: Tensor) -> Tensor:
        return torch.zeros_like(x).index_add_(0, self.target, x.index_select(0, self.source) * self.weights)

    def forward(self, x: Tensor) -> Tensor:
        return self.spread(self.second(self.spread(self.first(x)).relu()))


def packed(layer: nn.Module, x: Tensor) -> Tensor:
    sequences = nn.utils.rnn.pack_padded_sequence(x, x.shape[1] - torch.arange(len(x)), batch_first=True)
    return nn.utils.rnn.pad_packed_sequence(layer(sequences)[0], batch_first=True)[0]


NAMES = {
    **vars(functional),
    "torch": torch,
    "nn": nn,
    "F": functional,
    "optim": optim,
    "partial": partial,
    "Permute": Permute,
    **{it.__name__: it for it in (Rotary, Fed, Gcn, StochasticDepth, packed)},
    # For what PyTorch has no half-precision kernel of.
    "wide": lambda x: x.to(torch.promote_types(x.dtype, torch.float32)),
    "encoder": lambda width: nn.TransformerEncoderLayer(width, 4, 2 * width, 0.0, batch_first=True),
    "decoder": lambda width: nn.TransformerDecoderLayer(width, 4, 2 * width, 0.0, batch_first=True),
}


def make(spec: dict[str, Any], dtype: torch.dtype, backward: bool) -> Tensor:
    match spec["holds"]:
        case "Normal":
            values = torch.randn(spec["stored"]).to(dtype)
        case "Fractions" | "Targets":
            values = (torch.rand(spec["stored"]) * 0.8 + 0.1).to(dtype)
        case "Mask":
            values = torch.rand(spec["stored"]) < 0.5
        case indices:
            values = torch.randint(indices["Indices"], spec["stored"])
    tensor = values.permute(spec["order"]).expand(spec["shape"]).detach()
    return tensor.requires_grad_(backward and spec["holds"] in ("Normal", "Fractions"))


def layer_call(layer: nn.Module, x: Tensor) -> Step:
    if x.dim() in (4, 5) and x.stride(1) == 1:
        layer.to(memory_format=torch.channels_last if x.dim() == 4 else torch.channels_last_3d)
    if isinstance(layer, nn.MultiheadAttention):
        return lambda: layer(x, x, x, need_weights=False)[0]
    if isinstance(layer, nn.RNNBase):
        return lambda: layer(x)[0]
    if isinstance(layer, nn.TransformerDecoder | nn.TransformerDecoderLayer):
        return partial(layer, x, x)
    return partial(layer, x)


def listed(outputs: Any) -> list[Tensor]:
    return [outputs] if isinstance(outputs, Tensor) else list(outputs)


def build(case: dict[str, Any]) -> tuple[Step, list[Tensor]]:
    dtype, backward = DTYPES[case["dtype"]], case["backward"]
    inputs = [make(spec, dtype, backward and case["subject"] != "optimizer") for spec in case["inputs"]]
    names = {**NAMES, "s": SimpleNamespace(**case["sizes"]), **dict(zip("xyz", inputs))}
    varied = [tensor for tensor in inputs if tensor.requires_grad]
    if case["subject"] == "function":
        forward = eval(f"lambda: {case['code']}", names)
    else:
        made = eval(case["code"], names)
        layer = (made if case["subject"] == "layer" else made[0]).to(dtype).train(case["training"])
        forward = layer_call(layer, inputs[0])
        varied += layer.parameters()
    with torch.inference_mode(is_inference(case)):
        outputs = listed(forward())
    if is_inference(case):
        return forward, outputs
    # The outputs that are floats come first.
    seeds = [output.detach().cos() for output in outputs if output.is_floating_point()]
    if case["subject"] != "optimizer":
        return lambda: torch.autograd.grad(listed(forward())[: len(seeds)], varied, seeds), outputs
    optimizer = made[1](varied, 1e-3)
    outputs[0].backward(seeds)

    def learn() -> None:
        optimizer.zero_grad()
        forward().backward(seeds)
        optimizer.step()

    return learn if backward else optimizer.step, outputs


def is_inference(case: dict[str, Any]) -> bool:
    return not case["backward"] and case["subject"] != "optimizer"


def median_ms(step: Step, inference: bool, seconds: float) -> float:
    times: list[float] = []
    with torch.inference_mode(inference):
        end = time.perf_counter() + seconds
        while not times or time.perf_counter() < end:
            before = time.perf_counter()
            step()
            times.append(time.perf_counter() - before)
    return statistics.median(times) * 1e3


def main() -> None:
    warnings.simplefilter("ignore")
    step: Step = lambda: None
    inference = False
    for line in sys.stdin:
        request = json.loads(line)
        if not isinstance(request, dict):
            print(median_ms(step, inference, request), flush=True)
            continue
        try:
            (step, outputs), inference = build(request), is_inference(request)
            if not inference:
                step()
            print([list(output.shape) for output in outputs], flush=True)
        except NotImplementedError:
            print("skip", flush=True)


if __name__ == "__main__":
    main()
