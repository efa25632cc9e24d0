"""Writes the table in docs/layers.md of the classes of `torch.nn` that Layers lacks. With `--check` it only compares."""

import inspect
import re
import sys
from pathlib import Path

from torch import nn

ROOT = Path(__file__).resolve().parent.parent
PAGE = ROOT / "docs/layers.md"
HEADER = "| absent | in its place |\n|---|---|\n"
# The first pattern that matches a name gives its replacement.
REPLACEMENTS = {
    "Lazy.*": "the layer's `lazy`",
    "(Module|Parameter)(List|Dict)": "a `Vec` or an `IndexMap` as a field",
    "Module|Container|RNNBase|RNNCellBase": "`#[derive(Cell)]`",
    "DataParallel|SyncBatchNorm": "[`Trainer::distributed`](distributed.md), where each rank has its own batch statistics",
    "Upsampling.*": "`Upsample` with a `mode`",
    "NLLLoss2d": "`NllLoss`",
    "Softmax2d": "`Softmax::new(-3)`",
    "Softmin": "`(-x)?.softmax(axis)`",
    "CELU": "`(x / a)?.elu(1.0)? * a`",
    "RReLU": "`PRelu`, or `LeakyRelu`",
    "Threshold": "`x.gt(t)?.where_cond(x, value)`",
    "Hardshrink": "`x.masked_fill(&x.abs()?.le(l)?, 0)`",
    "Softshrink": "`x - x.clamp(-l, l)`",
    "Tanhshrink": "`x - x.tanh()`",
    "ChannelShuffle": '`rearrange!(x, "n (g c) ... -> n (c g) ...", g = groups)`',
    "CosineSimilarity": "`a.cosine_similarity(&b, axis)`",
    "PairwiseDistance": "`(a - b)?.vector_norm(p, -1)`",
    "LPPool.*": "the root of an `AvgPool` of `x.pow(p)`, with `divisor_override(1)`",
    "FractionalMaxPool.*": "`AdaptiveMaxPool`, whose windows are not random",
    "LocalResponseNorm|CrossMapLRN2d": "`GroupNorm`, or an `AvgPool1d` of the squares along the channels",
    "GaussianNLLLoss": "the mean of `(var.log() + (x - y)² / var) / 2`",
    "PoissonNLLLoss": "the mean of `x.exp() - y * x`",
    "TripletMarginWithDistanceLoss": "the mean of `(near - far + margin).relu()`",
    "AdaptiveLogSoftmaxWithLoss|LinearCrossEntropyLoss": "`Linear`, then `cross_entropy`",
}


def table() -> str:
    exports = "".join((ROOT / "layers-core/src" / folder / "mod.rs").read_text() for folder in ("nn", "loss"))
    ours = {name.lower() for line in re.findall(r"^pub use ([^;]*);", exports, re.MULTILINE) for name in re.findall(r"\w+", line)}
    theirs = sorted(name for name, it in vars(nn).items() if inspect.isclass(it) and issubclass(it, nn.Module))
    rows: dict[str, list[str]] = {text: [] for text in REPLACEMENTS.values()}
    for name in (name for name in theirs if name.lower() not in ours):
        found = [text for pattern, text in REPLACEMENTS.items() if re.fullmatch(pattern, name)]
        assert found, f"give {name} a replacement"
        rows[found[0]].append(f"`{name}`")
    print(f"Layers has {len(theirs) - sum(map(len, rows.values()))} of the {len(theirs)} classes.")
    return HEADER + "".join(f"| {', '.join(names)} | {text} |\n" for text, names in rows.items() if names)


if __name__ == "__main__":
    old = PAGE.read_text()
    new, count = re.subn(re.escape(HEADER) + r"(\|.*\n)*", lambda _: table(), old)
    assert count == 1 and (new == old or "--check" not in sys.argv), f"run this script to bring {PAGE.name} up to date"
    PAGE.write_text(new)
