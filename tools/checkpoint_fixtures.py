"""Writes the PyTorch files in tests/fixtures/checkpoint. Those named `v1*` and so on are ours, and are never rewritten."""

import argparse
import collections
import io
import os
import pickle
import struct
import tarfile
from pathlib import Path
from typing import Any

import numpy as np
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


def counting() -> dict[str, torch.Tensor]:
    """Views of one storage, in every layout."""
    whole = torch.arange(24.0).reshape(2, 3, 4)
    return {
        "whole": whole,
        "row": whole[1, 1],
        "column": whole[:, :, 2],
        "permuted": whole.permute(2, 0, 1),
        "stepped": whole[:, ::2, 1:],
        "expanded": whole[0, :, :1].expand(2, 3, 2),
        "number": whole[1, 2, 3],
        "empty": whole[:, :0],
    }


def write_layouts() -> None:
    """Files that all hold the same tensors, and those as safetensors."""
    views = counting()
    save_file({key: view.contiguous().clone() for key, view in views.items()}, FOLDER / "views.safetensors")
    # The first entry of its directory is as long as the ZIP64 records after that.
    torch.save(views, FOLDER / "checkpoint_epoch_0010.pt")
    torch.save(views, FOLDER / "views-protocol-1.pth", pickle_protocol=1, _use_new_zipfile_serialization=False)
    torch.serialization.set_crc32_options(False)
    torch.save(views, FOLDER / "views-unchecked.pt")
    torch.serialization.set_crc32_options(True)
    write_tar(views, FOLDER / "views-tar.pth")
    loaded = torch.load(FOLDER / "views-tar.pth", weights_only=False)
    assert all(torch.equal(loaded[key], view) for key, view in views.items())


def write_tar(views: dict[str, torch.Tensor], path: Path) -> None:
    """The format before PyTorch 0.1.10, which it still reads but no longer writes."""

    def dumps(value: object) -> bytes:
        return pickle.dumps(value, protocol=2)

    class Pickler(pickle.Pickler):
        def persistent_id(self, obj: object) -> str | None:
            return str(id(obj)) if isinstance(obj, torch.Tensor) else None

    values = views["whole"].numpy().tobytes()
    storages = dumps(1) + dumps((1, "cpu", torch.FloatStorage)) + struct.pack("<q", len(values) // 4) + values
    tensors = dumps(len(views))
    for view in views.values():
        # The storage 2 is a part of the storage 1.
        key, offset = (2, view.storage_offset() - 1) if view.storage_offset() else (1, 0)
        numbers = [view.ndim, *view.shape, *view.stride(), offset]
        tensors += dumps((id(view), key, torch.FloatTensor)) + struct.pack(f"<{len(numbers)}q", *numbers)
    main = io.BytesIO()
    Pickler(main, protocol=2).dump(collections.OrderedDict(views))
    members = {"pickle": main.getvalue(), "tensors": tensors, "storages": storages + dumps([(2, 1, 1, 23)])}
    with tarfile.open(path, "w") as tar:
        for name, content in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(content)
            tar.addfile(info, io.BytesIO(content))


def write_cluttered() -> None:
    """Weights among all else that people keep in a checkpoint."""
    model = nn.Sequential(nn.Conv2d(2, 3, 3), nn.ReLU(), nn.BatchNorm2d(3))
    state = torch.load(FOLDER / "conv.pt")
    model.load_state_dict(state)
    optimizer = torch.optim.Adam(model.parameters())
    model(torch.ones(2, 2, 4, 4)).sum().backward()
    optimizer.step()
    one = torch.ones(1)
    cycle: list[object] = [one]
    cycle.append(cycle)
    doubled: list[object] = []
    for _ in range(60):
        doubled = [doubled, doubled]
    plain = {
        "counts": collections.defaultdict(list, a=[1]),
        "recent": collections.deque([0.5, 0.25], maxlen=5),
        "keys": {(1, 2): 0, 0.5: 1, None: 2},
        "optimizer": optimizer,
        "args": argparse.Namespace(lr=0.1, path=Path("data"), mean=one),
        "numpy": [np.arange(600.0), np.float32(1)],
        "odd": [2**100, -(2**40), b"bytes", bytearray(3), {1}, range(3), 1j, "half \udc80", torch.device("cpu")],
        "doubled": doubled,
    }
    readable = {
        "recent": collections.deque([one]),
        "keys": {(1, 2): one, 7: one},
        "cycle": cycle,
        "float8": torch.tensor([1.5]).to(torch.float8_e4m3fn),
        "parameter": nn.Parameter(one),
    }
    unreadable = {
        "complex": torch.ones(2, dtype=torch.complex64),
        "e8m0": one.to(torch.float8_e8m0fnu),
        "sparse": one.to_sparse(),
        "meta": one.to("meta"),
        "negated": one._neg_view(),
        "huge": one.expand(2**40),
    }
    everything = {"model": state, **plain, "readable": readable, "unreadable": unreadable}
    torch.save(everything, FOLDER / "cluttered.pt")
    torch.save(everything, FOLDER / "cluttered-protocol-5.pt", pickle_protocol=5)
    torch.save(everything, FOLDER / "cluttered-legacy.pth", _use_new_zipfile_serialization=False)
    bomb: list[object] = [one]
    for _ in range(60):
        bomb = [bomb, bomb]
    torch.save(bomb, FOLDER / "doubled.pt")
    torch.save(torch.arange(3), FOLDER / "bare.pt")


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
    write_layouts()
    write_cluttered()
    write_dtypes()
