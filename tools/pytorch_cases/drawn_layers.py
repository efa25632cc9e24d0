"""Layers with options and sizes that are drawn at random. Each case's name is its layer's text."""

import itertools
import random
from collections.abc import Callable
from typing import Any

import torch
from table import Table, randn, text, ties
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

table = Table("drawn_layers")
rng = random.Random(0)
PYTORCH_NAMES = {"Rnn": "RNN", "Gru": "GRU", "Lstm": "LSTM"}


def add(layer: str, options: dict[str, Any], *inputs: Tensor, variant: str = "", call: Any = None, **more: Any) -> None:
    name = next((layer.replace(ours, theirs) for ours, theirs in PYTORCH_NAMES.items() if ours in layer), layer)
    table.attempt(text(layer, **options) + variant, getattr(nn, name)(**options, **more), *inputs, call=call)


def each(count: int, low: int, high: int) -> list[int]:
    return [rng.randint(low, high) for _ in range(count)]


def flag() -> bool:
    return rng.random() < 0.5


def image(count: int, channels: int = 2, draw: Callable[..., Tensor] = randn) -> Tensor:
    """With a batch of one or two, or with none."""
    return draw(*rng.choice([[], [1], [2]]), channels, *each(count, 3, [7, 5, 3][count - 1]))


def window(count: int) -> dict[str, Any]:
    kernel = each(count, 1, 3)
    return {"kernel_size": kernel, "stride": each(count, 1, 3), "padding": [rng.randint(0, k // 2) for k in kernel]}


for n, turn in itertools.product((1, 2, 3), range(8)):
    # Every fourth case has second derivatives.
    variant = f":{turn}" if turn % 4 else ""
    options: dict[str, Any] = window(n) | {"dilation": each(n, 1, 2), "ceil_mode": flag()}
    x = image(n, 1, ties if flag() else randn)
    # A dilated window may lie wholly in the padding.
    if all(d == 1 or p == 0 for d, p in zip(options["dilation"], options["padding"])):
        add(f"MaxPool{n}d", options, x, variant=variant, call=lambda m, x: (m(x)[0], *m(x)), return_indices=True)
    options = window(n) | {"ceil_mode": flag(), "count_include_pad": flag()}
    add(f"AvgPool{n}d", options | ({"divisor_override": 3} if n > 1 and turn % 3 == 0 else {}), image(n, 1), variant=variant)
    for kind in ("Avg", "Max"):
        add(f"Adaptive{kind}Pool{n}d", {"output_size": each(n, 1, 4)}, image(n, 1, ties if turn % 2 else randn), variant=variant)

    options, x = {"kernel_size": each(n, 2, 3), "stride": [3] * n, "padding": each(n, 0, 1)}, image(n, 1)
    pooled = getattr(nn, f"MaxPool{n}d")(**options, return_indices=True)(x)
    add(f"MaxUnpool{n}d", options, *pooled, x > 0, variant=variant, call=lambda m, y, i, x: m(y, i, x.shape))

    groups = rng.randint(1, 2)
    options = {"in_channels": 2, "out_channels": 2, "groups": groups, "bias": flag(), "dilation": each(n, 1, 2)}
    options |= window(n) | {"kernel_size": each(n, 1, 3 if n < 3 else 2)}
    mode = rng.choice(["zeros", "reflect", "replicate", "circular"])
    add(f"Conv{n}d", options | {"padding_mode": mode}, image(n), variant=f":{turn}")
    if n < 3:
        add(f"ConvTranspose{n}d", options | {"output_padding": each(n, 0, 1)}, randn(2, *each(n, 1, 3)), variant=f":{turn}")

for kind, turn in itertools.product(("Zero", "Constant", "Reflection", "Replication", "Circular"), range(4)):
    n = (3, 3, 2, 1)[turn]
    options = {"padding": each(2 * n, 0, 1 if n == 3 else 2)} | ({"value": -1.5} if kind == "Constant" else {})
    add(f"{kind}Pad{n}d", options, image(n, 1), variant=f":{turn}" if turn else "")

for turn in range(16):
    options = {"kernel_size": each(2, 1, 2), "dilation": each(2, 1, 2), "padding": each(2, 0, 1), "stride": each(2, 1, 3)}
    x, variant = image(2, 2 - turn % 2), f":{turn}" if turn % 4 else ""
    add("Unfold", options, x, variant=variant)
    add("Fold", {"output_size": x.shape[-2:]} | options, randn(*nn.Unfold(**options)(x).shape), variant=variant)


def packed(layer: Any, x: Tensor, lengths: Tensor, *state: Tensor) -> Any:
    sequences = pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False)
    output, last = whole(layer, sequences, *state)
    return pad_packed_sequence(output, batch_first=True, total_length=x.shape[1])[0], last


def whole(layer: Any, x: Any, *state: Tensor) -> Any:
    return layer(x, state[0] if len(state) == 1 else state or None)


KINDS: list[tuple[str, dict[str, Any]]] = [("Rnn", {}), ("Rnn", {"nonlinearity": "relu"}), ("Gru", {}), ("Lstm", {})]
for (layer, own), both, has_state in itertools.product([*KINDS, ("Lstm", {"proj_size": 1})], (False, True), (False, True)):
    options = {"input_size": 2, "hidden_size": 2, "num_layers": 1 + (both == has_state), "bidirectional": both, "bias": flag()} | own
    widths = [own.get("proj_size", 2), 2][: (1 + (layer == "Lstm")) * has_state]
    state = [randn(options["num_layers"] * (1 + both), 3, width) for width in widths]
    variant = "" if has_state and not both else f":{has_state}"
    add(layer, options, randn(3, 4, 2), torch.tensor([2, 4, 1]), *state, variant=variant, call=packed, batch_first=True)
    if "proj_size" in own:
        add(layer, options, randn(3, 3, 2), *state, variant=f":whole-{has_state}", call=whole, batch_first=True)
        add(layer, options, randn(2, 2), *(it[:, 0] for it in state), variant=f":unbatched-{has_state}", call=whole)

for (layer, own), batch, has_state in itertools.product(KINDS, ([], [3]), (False, True)):
    state = [randn(*batch, 3) for _ in range((1 + (layer == "Lstm")) * has_state)]
    options = {"input_size": 2, "hidden_size": 3, "bias": has_state or flag()} | own
    add(f"{layer}Cell", options, randn(*batch, 2), *state, variant="" if batch and state else f":{batch}{has_state}", call=whole)

for mode, padding in itertools.product(("sum", "mean", "max"), (None, 1, -1)):
    options = {"num_embeddings": 5, "embedding_dim": 2, "mode": mode} | ({"padding_idx": padding} if padding else {})
    indices, offsets = torch.tensor([4, 1, 1, 0, 2, 4, 1]), torch.tensor([0, 2, 2, 6, 7])
    add("EmbeddingBag", options, indices[:6].view(3, 2), variant=":rows")
    add("EmbeddingBag", options, indices, offsets, variant=":offsets")
    add("EmbeddingBag", options | {"include_last_offset": True}, indices, offsets, variant=":last")
    add("EmbeddingBag", options, indices, offsets[:3], randn(7), variant=":weights")

for bias, leading in itertools.product((True, False), ([], [2], [2, 1], [0])):
    options = {"in1_features": 2, "in2_features": 3, "out_features": 2, "bias": bias}
    add("Bilinear", options, randn(*leading, 2), randn(*leading, 3), variant="" if leading == [2] else f":{leading}")


def translate(model: Any, source: Tensor, target: Tensor, padding: Tensor | None = None) -> Tensor:
    causal = None if padding is None else torch.ones(target.shape[1], target.shape[1]).triu(1).bool()
    return model(source, target, tgt_mask=causal, src_key_padding_mask=padding, memory_key_padding_mask=padding)


sizes = {"d_model": 4, "nhead": 2, "num_encoder_layers": 1, "num_decoder_layers": 1, "dim_feedforward": 3, "dropout": 0.0}
# At width 4 this case's gradients cancel so much that PyTorch's own f16 misses the tolerance.
wider = sizes | {"d_model": 8, "layer_norm_eps": 0.5}
add("Transformer", wider, randn(2, 3, 8), randn(2, 2, 8), call=translate, batch_first=True)
options = sizes | {"num_encoder_layers": 2, "norm_first": True, "bias": False}
inputs = randn(2, 3, 4), randn(2, 2, 4), torch.tensor([[False, False, True], [False] * 3])
table.add(text("Transformer", **options, tgt_is_causal=True) + ":masked", nn.Transformer(**options, batch_first=True), *inputs, call=translate)

table.save()
