"""Writes the PyTorch files in tests/fixtures/checkpoint. Those named `v1*` and so on are ours, and are never rewritten."""

import os
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from torch import nn

FOLDER = Path(__file__).resolve().parent.parent / "tests" / "fixtures" / "checkpoint"


class MakesAFolder:
    """An object whose unpickling has an effect that a test can look for."""

    def __reduce__(self) -> tuple[Any, ...]:
        return os.mkdir, ("made-by-a-pickle",)


def write_model() -> None:
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(2, 3, 3), nn.ReLU(), nn.BatchNorm2d(3))
    for _ in range(2):
        model(torch.randn(4, 2, 5, 5))
    x = torch.randn(2, 2, 4, 5)
    state = model.eval().state_dict()
    save_file({"x": x, "y": model(x).detach()}, FOLDER / "expected.safetensors")
    save_file(state, FOLDER / "conv.safetensors")
    torch.save(state, FOLDER / "conv.pt")
    torch.save(model, FOLDER / "whole-model.pt")
    old = {key: value for key, value in state.items() if "num_batches" not in key}
    torch.save(old, FOLDER / "legacy.pth", _use_new_zipfile_serialization=False)
    parallel = {f"module.{key}": value for key, value in state.items()}
    parallel["module.0.weight"] = state["0.weight"].to(memory_format=torch.channels_last)
    torch.save({"epoch": 3, "state_dict": parallel, "optimizer": {"step": torch.ones(())}}, FOLDER / "nested.pt")
    torch.save({**state, "extra": MakesAFolder()}, FOLDER / "with-code.pt")
    torch.save({"huge": torch.zeros(1).expand(2**30)}, FOLDER / "expanded.pt")


def write_ambiguous() -> None:
    one = torch.ones(1)
    torch.save({"a.0": one, "a": [-one]}, FOLDER / "colliding.pt")
    torch.save({"weight": one._neg_view()}, FOLDER / "negated.pt")
    torch.save({"weight": one._neg_view()}, FOLDER / "negated-protocol-4.pt", pickle_protocol=4)
    torch.save({"weight": one._neg_view()}, FOLDER / "negated-protocol-1.pt", pickle_protocol=1)
    torch.save({"weight": one._neg_view()}, FOLDER / "negated-legacy.pth", _use_new_zipfile_serialization=False)
    torch.save({"neg": one, "options": ({"neg": True},)}, FOLDER / "not-negated.pt")


def write_dtypes() -> None:
    tensors = {}
    for name in ["float8_e4m3fn", "float8_e5m2"]:
        tensors[name] = torch.arange(256, dtype=torch.uint8).view(getattr(torch, name))
    for name in ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32"]:
        limits = torch.iinfo(getattr(torch, name))
        tensors[name] = torch.tensor([limits.min, 1, limits.max], dtype=getattr(torch, name))
    for name in ["float16", "bfloat16", "float64", "bool"]:
        tensors[name] = torch.tensor([-1.5, 0.0, 3.25]).to(getattr(torch, name))
    expected = {f"{name}.expected": tensor.double().clone() for name, tensor in tensors.items()}
    save_file(tensors | expected, FOLDER / "dtypes.safetensors")


if __name__ == "__main__":
    write_model()
    write_ambiguous()
    write_dtypes()
