"""Runs cases through PyTorch and stores what `tests/main/pytorch` compares against.

Each other file of this folder fills one `Table` and saves it: `python tools/pytorch_cases/norms.py`.
With `--check` it compares with the committed file instead. A case `name:variant` is run on the Rust
model called `name`, so one model can be tried on several inputs. A name may have arguments in brackets. If it is a
layer's text, the Rust side builds the layer from that.

A case whose floats are all float32 is run in float64, so that one result serves for every float type.
"""

import gzip
import json
import math
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load, save
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

FIXTURES = Path(__file__).resolve().parents[2] / "tests/fixtures/pytorch"
# A further input, of another float type, keeps a case in the types that it is given.
OWN_TYPE = torch.zeros((), dtype=torch.float16)


def randn(*sizes: int) -> Tensor:
    """Normal values on a grid that 16-bit floats hold exactly, so that every dtype sees the same input."""
    return (torch.randn(sizes).clamp(-3.9, 3.9) * 64).round() / 64


def ties(*sizes: int) -> Tensor:
    """Values of which many are equal, and many zero."""
    return torch.randint(-1, 2, sizes).float()


def flattened(value: Any) -> list[Tensor]:
    if value is None:
        return []
    return [value] if isinstance(value, Tensor) else [part for item in value for part in flattened(item)]


def cotangent(output: Tensor, position: int) -> Tensor:
    """What an output is multiplied by in the loss. The Rust side makes the same."""
    steps = torch.arange(output.numel()) * 7 + position * 3
    return ((steps % 16 - 6.5) / 8).reshape(output.shape)


def weighted(outputs: list[Tensor], squared: bool) -> Tensor:
    terms = (((y * y if squared else y) * cotangent(y, i)).sum() for i, y in enumerate(outputs) if y.requires_grad)
    return sum(terms, torch.zeros(()))


def gradients(loss: Tensor, at: dict[Any, Tensor]) -> dict[Any, Tensor]:
    """The gradient for each tensor that `loss` depends on."""
    at = {key: x for key, x in at.items() if x.requires_grad and loss.requires_grad}
    found = torch.autograd.grad(loss, list(at.values()), create_graph=True, allow_unused=True) if at else ()
    return {key: gradient for key, gradient in zip(at, found) if gradient is not None}


def randomise(model: nn.Module) -> None:
    """Moves weights off their initial zeros and ones, which would hide mistakes."""
    for name, weight in model.state_dict().items():
        if weight.is_floating_point():
            values = randn(*weight.shape) / 2 ** round(
                math.log2(max(weight[:1].numel() if weight.ndim else 1, 4)) / 2
            )
            weight.copy_((values.abs() + 0.5).bfloat16() if name.endswith("running_var") else values)


def text(layer: str, **options: Any) -> str:
    """A layer's text, as Layers reads it."""
    return f"{layer}({', '.join(f'{name}={json.dumps(value)}' for name, value in options.items())})"


class Table:
    def __init__(self, name: str) -> None:
        torch.manual_seed(0)
        torch.set_num_threads(1)
        self.path = FIXTURES / f"{name}.safetensors.gz"
        self.names: set[str] = set()
        self.tensors: dict[str, Tensor] = {}

    def add(
        self,
        name: str,
        model: Callable[..., Any],
        *inputs: Tensor,
        call: Callable[..., Any] | None = None,
        keep_weights: bool = False,
    ) -> None:
        """Records `model(*inputs)`, or `call(model, *inputs)`, and the gradient of each float input and weight.

        A case that is no variant also gets second derivatives.
        """
        assert name not in self.names and "/" not in name, name
        self.names.add(name)
        module = model if isinstance(model, nn.Module) else nn.Identity()
        if not keep_weights:
            randomise(module)
        self.store(name, "weight", module.state_dict())
        self.store(name, "input", dict(enumerate(inputs)))

        floats = {x.dtype for x in (*inputs, *module.state_dict().values()) if x.is_floating_point()}
        if floats == {torch.float32}:
            torch.set_default_dtype(torch.float64)
            module.double()
            inputs = tuple(x.double() if x.is_floating_point() else x for x in inputs)
        leaves = [x.clone().requires_grad_(x.is_floating_point()) for x in inputs]
        # The fused attention has no second derivative.
        with sdpa_kernel(SDPBackend.MATH):
            outputs = flattened(call(model, *leaves) if call else model(*leaves))
        torch.set_default_dtype(torch.float32)
        self.store(name, "output", dict(enumerate(outputs)))
        self.store(name, "buffer", {k: v for k, v in module.named_buffers() if k in module.state_dict()})

        losses = {"grad": weighted(outputs, squared=False)}
        if ":" not in name and floats == {torch.float32}:
            # The outputs are squared, so that a linear operation has a second derivative too.
            slopes = gradients(weighted(outputs, squared=True), dict(enumerate(leaves))).values()
            losses["second"] = sum((slope.square().sum() for slope in slopes), torch.zeros(()))
        for role, loss in losses.items():
            self.store(name, f"input_{role}", gradients(loss, dict(enumerate(leaves))))
            self.store(name, f"weight_{role}", gradients(loss, dict(module.named_parameters())))

    def attempt(self, name: str, model: Callable[..., Any], *inputs: Tensor, **options: Any) -> None:
        """As `add`, for a combination that PyTorch may refuse. That is left out."""
        if name in self.names:
            return
        try:
            self.add(name, model, *inputs, **options)
        except (RuntimeError, IndexError, ValueError, ZeroDivisionError):
            torch.set_default_dtype(torch.float32)
            self.names.remove(name)
            self.tensors = {key: x for key, x in self.tensors.items() if not key.startswith(f"{name}/")}

    def store(self, case: str, role: str, tensors: dict[Any, Any]) -> None:
        for key, tensor in tensors.items():
            self.tensors[f"{case}/{role}/{key}"] = tensor.detach().clone(memory_format=torch.contiguous_format)

    def check(self) -> None:
        """Allows for the rounding of another processor, relative to the largest number of each case."""
        stored = load(gzip.decompress(self.path.read_bytes()))
        assert stored.keys() == self.tensors.keys(), stored.keys() ^ self.tensors.keys()
        largest = dict.fromkeys(self.names, 0.0)
        for key, tensor in stored.items():
            case = key.split("/")[0]
            largest[case] = max([largest[case], *tensor[tensor.isfinite()].double().abs().tolist()])
        for key, tensor in stored.items():
            tolerance = {torch.float64: 1e-13, torch.float32: 1e-6}.get(tensor.dtype, 0) * largest[key.split("/")[0]]
            torch.testing.assert_close({key: self.tensors[key]}, {key: tensor}, rtol=0, atol=tolerance, equal_nan=True)

    def save(self) -> None:
        if "--check" in sys.argv:
            self.check()
        else:
            self.path.write_bytes(gzip.compress(save(self.tensors), mtime=0))
        print(f"{self.path.name}: {len(self.names)} cases, {self.path.stat().st_size} bytes")
