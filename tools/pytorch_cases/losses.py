"""Losses."""

import torch
import torch.nn.functional as F
from table import Table, randn, ties
from torch import nn

table = Table("losses")
add = table.add
LABELS = torch.tensor([0, 3, 1, 1, 2])
IGNORED = torch.tensor([0, -100, 1, -100, 3])


def unit(*sizes: int) -> torch.Tensor:
    """Values between 0 and 1."""
    return torch.randint(1, 64, sizes) / 64


add("cross_entropy", F.cross_entropy, randn(5, 4), LABELS)
add("cross_entropy:ignored", F.cross_entropy, randn(5, 4), IGNORED)
add("cross_entropy:all_ignored", F.cross_entropy, randn(2, 4), torch.tensor([-100, -100]))
add("cross_entropy:image", F.cross_entropy, randn(2, 4, 3, 2), torch.randint(4, (2, 3, 2)))
add("cross_entropy:unbatched", F.cross_entropy, randn(4), torch.tensor(2))
add("cross_entropy:empty", F.cross_entropy, randn(0, 4), LABELS[:0])
add(
    "cross_entropy:large",
    F.cross_entropy,
    torch.tensor([[1000, -1000, 0], [0, -torch.inf, 1]]),
    torch.tensor([1, 2]),
)
add("cross_entropy:probabilities", F.cross_entropy, randn(3, 4), unit(3, 4))
add("cross_entropy_sum", nn.CrossEntropyLoss(ignore_index=3, reduction="sum"), randn(5, 4), LABELS)
add("cross_entropy_none", nn.CrossEntropyLoss(reduction="none"), randn(5, 4), IGNORED)
add(
    "cross_entropy_none:image",
    nn.CrossEntropyLoss(reduction="none"),
    randn(2, 4, 3),
    torch.randint(4, (2, 3)),
)
add("cross_entropy_smooth", nn.CrossEntropyLoss(label_smoothing=0.2), randn(5, 4), LABELS)
add("cross_entropy_smooth:ignored", nn.CrossEntropyLoss(label_smoothing=0.2), randn(5, 4), IGNORED)
add("cross_entropy_weighted", nn.CrossEntropyLoss(unit(4)), randn(5, 4), LABELS, keep_weights=True)
add("cross_entropy_weighted:ignored", nn.CrossEntropyLoss(unit(4)), randn(5, 4), IGNORED, keep_weights=True)
add(
    "cross_entropy_everything",
    nn.CrossEntropyLoss(unit(4), label_smoothing=0.3),
    randn(5, 4),
    IGNORED,
    keep_weights=True,
)
add(
    "cross_entropy_everything:image",
    nn.CrossEntropyLoss(unit(4), label_smoothing=0.3),
    randn(2, 4, 3),
    torch.tensor([[0, -100, 3], [1, 1, 2]]),
    keep_weights=True,
)
add(
    "cross_entropy_everything:probabilities",
    nn.CrossEntropyLoss(unit(4), label_smoothing=0.3),
    randn(2, 4, 3),
    unit(2, 4, 3),
    keep_weights=True,
)
add("nll", F.nll_loss, randn(5, 4), LABELS)
add("nll:ignored", F.nll_loss, randn(5, 4), IGNORED)
add("nll:image", F.nll_loss, randn(2, 4, 3), torch.randint(4, (2, 3)))
add("nll:unbatched", F.nll_loss, randn(4), torch.tensor(2))
add("nll_weighted", nn.NLLLoss(unit(4), ignore_index=0), randn(5, 4), LABELS, keep_weights=True)
add("nll_none", nn.NLLLoss(reduction="none"), randn(5, 4), IGNORED)
add("mse", F.mse_loss, randn(3, 5), randn(3, 5))
add("mse:empty", F.mse_loss, randn(0, 2), randn(0, 2))
add("mse:scalar", F.mse_loss, randn(), randn())
add("mse_sum", nn.MSELoss(reduction="sum"), randn(3, 5), randn(3, 5))
add("mse_none", nn.MSELoss(reduction="none"), randn(3, 5), randn(3, 5))
add("l1", F.l1_loss, randn(3, 5), randn(3, 5))
add("l1:ties", F.l1_loss, ties(9), ties(9))
add("l1_sum", nn.L1Loss(reduction="sum"), randn(3, 5), randn(3, 5))
add("huber", F.huber_loss, randn(3, 5), randn(3, 5))
add("huber:ties", F.huber_loss, ties(9), ties(9))
add("huber_delta", nn.HuberLoss("none", 0.5), randn(3, 5), randn(3, 5))
add("smooth_l1", F.smooth_l1_loss, randn(3, 5), randn(3, 5))
add("smooth_l1_beta", nn.SmoothL1Loss(beta=2), randn(3, 5), randn(3, 5))
add("smooth_l1_zero", nn.SmoothL1Loss(beta=0), ties(9), ties(9))
add("bce_logits", F.binary_cross_entropy_with_logits, randn(3, 4), unit(3, 4))
add(
    "bce_logits:large",
    F.binary_cross_entropy_with_logits,
    torch.tensor([100.0, -100, 0, 0, 30]),
    torch.tensor([0.0, 1, 0, 1, 1]),
)
add(
    "bce_logits_weighted",
    nn.BCEWithLogitsLoss(unit(4), reduction="none", pos_weight=unit(4) * 4),
    randn(3, 4),
    unit(3, 4),
    keep_weights=True,
)
# PyTorch's own second derivative of this loss is off by the 1e-12 that it adds to each probability.
add("bce", lambda x, y: -(y * x.log() + (1 - y) * (-x).log1p()).mean(), unit(3, 4), unit(3, 4))
add("bce:builtin", F.binary_cross_entropy, unit(3, 4), unit(3, 4))
add(
    "bce_saturated:builtin",
    lambda x, y: F.binary_cross_entropy(x, y.to(x.dtype)),
    torch.tensor([0, 1, 0.5]),
    torch.tensor([0, 1, 1]),
)
add("bce_weighted:builtin", nn.BCELoss(unit(4), reduction="sum"), unit(3, 4), unit(3, 4), keep_weights=True)
add("kl", F.kl_div, randn(3, 4), unit(3, 4))
add("kl_zeros", lambda x, y: F.kl_div(x, y.to(x.dtype)), randn(3), torch.tensor([0, 1, 0]))
add("kl_batchmean", nn.KLDivLoss(reduction="batchmean"), randn(3, 4), unit(3, 4))
add("kl_log_target", nn.KLDivLoss(reduction="none", log_target=True), randn(3, 5), randn(3, 5))

add("cross_entropy:bytes", F.cross_entropy, randn(3, 4), torch.tensor([0, 3, 1], dtype=torch.uint8))

table.save()
