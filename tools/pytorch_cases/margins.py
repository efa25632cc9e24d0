"""The margin losses and CTC, over their options. Each case's name is its loss's text."""

import itertools
from typing import Any

import torch
from table import Table, randn, text
from torch import Tensor, nn

table = Table("margins")


def add(loss: str, options: dict[str, Any], *inputs: Tensor, variant: str = "", call: Any = None) -> None:
    table.add(text(loss, **options) + variant, getattr(nn, loss.replace("Ctc", "CTC"))(**options), *inputs, call=call)


def signs(*sizes: int) -> Tensor:
    return torch.randint(0, 2, sizes) * 2 - 1


def align(loss: Any, logits: Tensor, *rest: Tensor) -> Tensor:
    """PyTorch's gradient is right only through `log_softmax`."""
    return loss(logits.log_softmax(-1).transpose(0, 1), *rest)


for reduction, batch in itertools.product(("mean", "sum", "none"), ([4], [1], [])):
    plain, variant = {"reduction": reduction}, "" if batch == [4] else f":{batch}"
    for margin in (0.0, 0.5):
        options = plain | {"margin": margin}
        add("CosineEmbeddingLoss", options, randn(*batch, 3), randn(*batch, 3), signs(*batch), variant=variant)
        add("MarginRankingLoss", options, randn(*batch), randn(*batch), signs(*batch), variant=variant)
        add("HingeEmbeddingLoss", options, randn(*batch, 2), signs(*batch, 2), variant=variant)
    add("SoftMarginLoss", plain, randn(*batch, 2), signs(*batch, 2), variant=variant)
    for p, swap in ((2.0, False), (2.0, True), (1.0, True), (3.0, False)):
        options = plain | {"margin": 2.0, "p": p, "swap": swap, "eps": 0.25 if swap else 1e-6}
        add("TripletMarginLoss", options, *(randn(*batch, 3) for _ in range(3)), variant=variant)
    add("MultiLabelSoftMarginLoss", plain, randn(*batch, 3), torch.randint(0, 2, (*batch, 3)), variant=variant)
    # PyTorch has no second derivative of the rest.
    for power in (1, 2):
        labels = torch.randint(0, 3, batch)
        add("MultiMarginLoss", plain | {"p": power, "margin": 1.5}, randn(*batch, 3), labels, variant=f":{batch}")
    add("MultiLabelMarginLoss", plain, randn(*batch, 4), torch.randint(-1, 4, (*batch, 4)), variant=f":{batch}")

add("MarginRankingLoss", {}, torch.ones(2), torch.ones(2), signs(2), variant=":equal")
add("SoftMarginLoss", {}, torch.tensor([60.0, -60]), torch.ones(2).long(), variant=":far")
weight = torch.tensor([0.5, 2, 1])
table.add("multi_margin_weighted:plain", nn.MultiMarginLoss(weight=weight), randn(4, 3), torch.tensor([0, 1, 1, 2]))
table.add("multilabel_weighted", nn.MultiLabelSoftMarginLoss(weight), randn(2, 3), torch.randint(0, 2, (2, 3)))

for reduction, blank in itertools.product(("mean", "sum", "none"), (0, 3)):
    options = {"blank": blank, "reduction": reduction}
    targets = torch.tensor([[1, 1, 2], [2, 1, -1], [-1, -1, -1]])
    lengths = torch.tensor([5, 3, 4]), torch.tensor([3, 2, 0])
    add("CtcLoss", options, randn(3, 5, 4), targets, *lengths, variant=":padded", call=align)
    add("CtcLoss", options, randn(3, 5, 4), targets[targets > 0], *lengths, variant=":joined", call=align)
    lengths = torch.tensor([3, 2, 0]), lengths[1]
    add("CtcLoss", options | {"zero_infinity": True}, randn(3, 3, 4), targets, *lengths, variant=":short", call=align)
add("CtcLoss", {}, randn(3, 3, 4), targets, *lengths, variant=":infinite", call=lambda *it: align(*it).detach())
lengths = torch.tensor([40]), torch.tensor([12])
add("CtcLoss", {}, randn(1, 40, 3) * 4, torch.randint(1, 3, (1, 12)), *lengths, variant=":long", call=align)

table.save()
