"""The workloads of `models.rs` on eager PyTorch. It answers the requests described in `worker.rs`."""

import copy
import statistics
import sys
import time
from collections.abc import Callable
from itertools import pairwise

import torch
import torchvision
from torch import nn

Step = Callable[[], None]
DEVICE = torch.device(sys.argv[1] if len(sys.argv) > 1 else "cpu")


class Outputs(nn.LSTM):
    """An LSTM that leaves out its final state."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return super().forward(x)[0]


def mlp(widths: list[int], activation: Callable[[], nn.Module] = nn.ReLU) -> list[nn.Module]:
    return [layer for a, b in pairwise(widths) for layer in (activation(), nn.Linear(a, b))][1:]


def conv_norm_relu(inputs: int, outputs: int, kernel: int, stride: int = 1, groups: int = 1) -> list[nn.Module]:
    conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
    return [conv, nn.BatchNorm2d(outputs), nn.ReLU()]


def layers_and_sample(family: str, sizes: list[int]) -> tuple[list[nn.Module], list[int]]:
    """A model's layers, and the shape of one of its inputs."""
    layers: list[nn.Module] = []
    match family, sizes:
        case "mlp", widths:
            return mlp(widths), widths[:1]
        case "cnn", [side, *channels]:
            for a, b in pairwise(channels):
                layers += [*conv_norm_relu(a, b, 3), nn.MaxPool2d(2)]
            head = mlp([channels[-1] * (side // 4) ** 2, 128, 10])
            return [*layers, nn.Flatten(), *head], [channels[0], side, side]
        case "penalty", widths:
            return mlp(widths, nn.Tanh), widths[:1]
        case "convpenalty", [side, a, b, c]:
            layers = [nn.Conv2d(a, b, 3, 1, 1), nn.LeakyReLU(0.2), nn.MaxPool2d(2), nn.Conv2d(b, c, 3, 2, 1)]
            return [*layers, nn.LeakyReLU(0.2), nn.Flatten(), nn.Linear(c * (side // 4) ** 2, 1)], [a, side, side]
        case "resnet18", [side]:
            return [torchvision.models.resnet18()], [3, side, side]
        case "separable", [side, *channels]:
            for index, (a, b) in enumerate(pairwise(channels)):
                layers += [*conv_norm_relu(a, a, 3, 1 + min(index, 1), a), *conv_norm_relu(a, b, 1)]
            head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels[-1], 10)]
            return layers + head, [channels[0], side, side]
        case "temporal", [length, inputs, width, kernel]:
            for a, dilation in [(inputs, 1), (width, 2), (width, 4)]:
                layers += [nn.Conv1d(a, width, kernel, 1, kernel // 2 * dilation, dilation), nn.GELU()]
            return [*layers, nn.AdaptiveAvgPool1d(1), nn.Flatten(), nn.Linear(width, 10)], [inputs, length]
        case "lstm", [length, width]:
            return [Outputs(width, width, batch_first=True)], [length, width]
        case "encoder" | "dropout", [length, width, heads, hidden, depth]:
            dropout = 0.1 if family == "dropout" else 0.0
            for _ in range(depth):
                layers.append(nn.TransformerEncoderLayer(width, heads, hidden, dropout, "gelu", batch_first=True))
            return layers, [length, width]
    raise ValueError(f"there is no workload {family} {sizes}")


def penalised(critic: nn.Module, x: torch.Tensor) -> torch.Tensor:
    at = x.detach().requires_grad_()
    (slopes,) = torch.autograd.grad(critic(at).sum(), at, create_graph=True)
    return critic(x).mean() + (slopes.flatten(1).norm(dim=1) - 1).square().mean()


def make_step(net: nn.Module, x: torch.Tensor, train: bool, family: str) -> Step:
    regression = family in ("encoder", "dropout", "lstm")
    net.train(train)
    optimizer = torch.optim.AdamW(net.parameters(), 1e-3, fused=True)
    loss = nn.MSELoss() if regression else nn.CrossEntropyLoss()
    target = torch.randn_like(x) if regression else torch.arange(len(x), device=DEVICE) % 10

    def learn() -> None:
        optimizer.zero_grad()
        (penalised(net, x) if family.endswith("penalty") else loss(net(x), target)).backward()
        optimizer.step()

    return learn if train else lambda: net(x)


def median_ms(step: Step, train: bool, seconds: float) -> float:
    times: list[float] = []
    end = time.perf_counter() + seconds
    with torch.inference_mode(not train):
        while not times or time.perf_counter() < end:
            before = time.perf_counter()
            step()
            if DEVICE.type == "cuda":
                torch.cuda.synchronize(DEVICE)
            times.append(time.perf_counter() - before)
    return statistics.median(times) * 1e3


def build(family: str, train: bool, batch: int, sizes: list[int]) -> Step:
    """A warmed-up step. Images get whichever memory format is faster."""
    layers, sample = layers_and_sample(family, sizes)
    net, x = nn.Sequential(*layers).to(DEVICE), torch.randn(batch, *sample, device=DEVICE)
    variants = [(net, x)]
    if x.dim() == 4:
        last = torch.channels_last
        variants.append((copy.deepcopy(net).to(memory_format=last), x.contiguous(memory_format=last)))
    steps = [make_step(net, x, train, family) for net, x in variants]
    trials = [[median_ms(step, train, 0.03) for step in steps] for _ in range(4)]
    return min(zip(steps, map(min, zip(*trials))), key=lambda pair: pair[1])[0]


def main() -> None:
    step: Step = lambda: None
    train = False
    for line in sys.stdin:
        match line.split():
            case ["time", seconds]:
                print(median_ms(step, train, float(seconds)), flush=True)
            case [family, mode, batch, *sizes]:
                train = mode == "train"
                step = build(family, train, int(batch), [int(size) for size in sizes])
                print("ready", flush=True)


if __name__ == "__main__":
    main()
