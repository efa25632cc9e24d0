"""Writes PyTorch's trajectories for each optimizer and schedule to tests/fixtures/train/trajectories.json.

tests/main/optim.rs builds the same optimizers under the same names.
"""

import copy
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from torch import nn
from torch.optim import LBFGS, SGD, Adam, AdamW, Muon, Optimizer, RMSprop, swa_utils
from torch.optim import lr_scheduler as schedules

STEPS = 16
# Five batches of 5, 5, 5, 5 and 3 rows.
BATCH = 5
ROWS = 23
SCORES = [5, 4, 4, 4.1, 3.9999, 3, 3.5, 3.5, 3.5, 3.5, 2, 2, 2, 2, 2, 2]

torch.manual_seed(0)
torch.set_default_dtype(torch.float64)
MODEL = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 2))
X, Y = torch.randn(ROWS, 3), torch.randn(ROWS, 2)


def flat(model: nn.Module) -> list[float]:
    return nn.utils.parameters_to_vector(model.parameters()).tolist()


def run(
    optimize: Callable[[Any], Any],
    schedule: Callable[[Optimizer], Any] | None = None,
    clip: Callable[[Any], object] | None = None,
    rows: int = BATCH,
    scores: list[float] | None = None,
) -> dict[str, list[float]]:
    model = copy.deepcopy(MODEL)
    optimizer = optimize(list(model.parameters()))
    scheduler = schedule(optimizer) if schedule else None
    batches, rates = list(zip(X.split(rows), Y.split(rows))), []
    for step in range(STEPS):
        x, y = batches[step % len(batches)]
        optimizer.zero_grad()
        nn.functional.mse_loss(model(x), y).backward()
        if clip:
            clip(model.parameters())
        rates.append(optimizer.param_groups[0]["lr"])
        optimizer.step()
        if scheduler and step + 1 < STEPS:
            scheduler.step(*([scores[step]] if scores else []))
    return {"rates": rates, "weights": flat(model)}


def groups(p: list[nn.Parameter]) -> Optimizer:
    return AdamW(
        [
            {"params": [p[0]]},
            {"params": [p[1]], "weight_decay": 0},
            {"params": [p[2]], "lr": 0.002},
            {"params": [p[3]], "lr": 0.002, "weight_decay": 0},
        ],
        0.02,
        weight_decay=0.5,
    )


def warm_cosine(optimizer: Optimizer) -> Any:
    parts = [schedules.LinearLR(optimizer, 1 / 5, total_iters=4), schedules.CosineAnnealingLR(optimizer, 12)]
    return schedules.SequentialLR(optimizer, parts, [4])


def sgd(p: Any) -> Optimizer:
    return SGD(p, 0.1)


def adam(p: Any) -> Optimizer:
    return Adam(p, 0.02)


class MuonAndAdamW:
    """Muon on the matrices, with its Newton-Schulz steps kept in float64, and AdamW on the rest."""

    def __init__(self, p: list[nn.Parameter], weight_decay: float = 0.1, **options: Any) -> None:
        self.parts = Muon(p[::2], 0.02, weight_decay, **options), AdamW(p[1::2], 0.02, weight_decay=weight_decay)
        self.param_groups = self.parts[0].param_groups

    def zero_grad(self) -> None:
        for part in self.parts:
            part.zero_grad()

    def step(self) -> None:
        with patch("torch.bfloat16", torch.float64):
            for part in self.parts:
                part.step()


def lbfgs(lr: float, **options: Any) -> list[float]:
    model = copy.deepcopy(MODEL)
    optimizer = LBFGS(model.parameters(), lr, **options)

    def loss() -> torch.Tensor:
        optimizer.zero_grad()
        value = nn.functional.mse_loss(model(X), Y)
        value.backward()
        return value

    for _ in range(3):
        optimizer.step(loss)
    return flat(model)


def average() -> list[float]:
    model = copy.deepcopy(MODEL)
    optimizer, ema = sgd(model.parameters()), swa_utils.AveragedModel(model, multi_avg_fn=swa_utils.get_ema_multi_avg_fn(0.8))
    for x, y in zip(X.split(BATCH), Y.split(BATCH)):
        optimizer.zero_grad()
        nn.functional.mse_loss(model(x), y).backward()
        optimizer.step()
        ema.update_parameters(model)
    return flat(ema)


LBFGS_CASES = {
    "fixed": lbfgs(0.3, max_iter=4, history_size=3),
    "search": lbfgs(1, max_iter=6, line_search_fn="strong_wolfe"),
    "search short": lbfgs(0.01, max_iter=3, max_eval=12, line_search_fn="strong_wolfe"),
    "search long": lbfgs(30, max_iter=3, max_eval=6, line_search_fn="strong_wolfe"),
}
CASES = {
    "sgd": run(sgd),
    "sgd momentum": run(lambda p: SGD(p, 0.1, momentum=0.9, dampening=0.2, weight_decay=0.1)),
    "sgd nesterov": run(lambda p: SGD(p, 0.1, momentum=0.8, nesterov=True, weight_decay=0.01)),
    "adam": run(adam),
    "adam options": run(lambda p: Adam(p, 0.02, betas=(0.5, 0.9), eps=1e-3, weight_decay=0.1)),
    "adamw": run(lambda p: AdamW(p, 0.02)),
    "adamw options": run(lambda p: AdamW(p, 0.02, betas=(0.8, 0.95), eps=1e-4, weight_decay=0.3)),
    "rmsprop": run(lambda p: RMSprop(p, 0.01)),
    "rmsprop options": run(
        lambda p: RMSprop(p, 0.01, alpha=0.9, eps=1e-4, weight_decay=0.1, momentum=0.5, centered=True)
    ),
    "groups": run(groups, lambda o: schedules.CosineAnnealingLR(o, STEPS, 1e-3)),
    "step": run(sgd, lambda o: schedules.StepLR(o, 5, 0.5)),
    "warm-up": run(sgd, lambda o: schedules.LinearLR(o, 1 / 7, total_iters=6)),
    "warm-up cosine": run(adam, warm_cosine),
    "one-cycle adam": run(adam, lambda o: schedules.OneCycleLR(o, 0.02, STEPS)),
    "one-cycle sgd": run(sgd, lambda o: schedules.OneCycleLR(o, 0.1, STEPS, pct_start=0.5, base_momentum=0.5)),
    "one-cycle fixed momentum": run(
        sgd, lambda o: schedules.OneCycleLR(o, 0.1, STEPS, cycle_momentum=False, div_factor=5, final_div_factor=2)
    ),
    "plateau": run(sgd, lambda o: schedules.ReduceLROnPlateau(o, "min", 0.5, 1, cooldown=1, min_lr=0.02), scores=SCORES),
    "plateau max": run(sgd, lambda o: schedules.ReduceLROnPlateau(o, "max", patience=3), scores=SCORES),
    "clip norm": run(sgd, clip=lambda p: nn.utils.clip_grad_norm_(p, 0.8)),
    "clip value": run(sgd, clip=lambda p: nn.utils.clip_grad_value_(p, 0.1)),
    "limits": run(lambda p: Adam(p, 0.02, eps=0), lambda o: schedules.StepLR(o, 8, 2)),
    "one-cycle rising": run(sgd, lambda o: schedules.OneCycleLR(o, 0.1, STEPS, pct_start=1.0)),
    "muon": run(MuonAndAdamW),
    "muon options": run(
        lambda p: MuonAndAdamW(p, 0.3, momentum=0.8, nesterov=False, ns_steps=3, adjust_lr_fn="match_rms_adamw")
    ),
    # What accumulating three batches must equal: steps of 15 and of 8 rows.
    "accumulate": run(adam, clip=lambda p: nn.utils.clip_grad_norm_(p, 0.5), rows=3 * BATCH),
}

if __name__ == "__main__":
    given = {"x": X.flatten().tolist(), "y": Y.flatten().tolist(), "start": flat(MODEL), "scores": SCORES}
    path = Path(__file__).parent.parent / "tests/fixtures/train/trajectories.json"
    path.write_text(json.dumps({**given, "cases": CASES, "lbfgs": LBFGS_CASES, "ema": average()}) + "\n")
