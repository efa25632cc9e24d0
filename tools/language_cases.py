"""Writes tests/fixtures/language: what transformers, PEFT, gguf and PyTorch give for tiny models.

With a folder as its argument, it instead checks that PEFT reads the adapters that the tests wrote there.

Needs: pip install torch transformers peft gguf
"""

import json
import shutil
import sys
from pathlib import Path
from typing import Any

import gguf
import peft
import torch
import transformers
from safetensors.torch import load_file, save_file
from torch import nn

FOLDER = Path(__file__).parents[1] / "tests/fixtures/language"
SIZES = {
    "vocab_size": 40,
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "rms_norm_eps": 1e-5,
    "max_position_embeddings": 256,
    "rope_theta": 500.0,
}
LONG = {"factor": 4.0, "original_max_position_embeddings": 64}
VARIANTS: list[dict[str, Any]] = [
    {"model_type": "llama"},
    {"model_type": "llama", "rope_scaling": {"type": "linear", "factor": 3.0}},
    {"model_type": "llama", "rope_scaling": {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0, **LONG}},
    {"model_type": "llama", "rope_scaling": {"rope_type": "yarn", "beta_fast": 4.0, **LONG}},
    {"model_type": "mistral", "sliding_window": 4},
]
IDS = torch.tensor([[3, 17, 5, 39, 0, 8, 21, 21, 4, 30, 11]])


class Mixed(nn.Module):
    """One of each kind of weight that takes an adapter."""

    def __init__(self) -> None:
        super().__init__()
        self.words, self.conv, self.fc = nn.Embedding(40, 6), nn.Conv1d(11, 5, 3), nn.Linear(4, 3)

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        return self.fc(self.conv(self.words(ids)))


class TiedAttention(nn.Module):
    """Its adapter has a tied weight, both projections of an attention, biases and running statistics."""

    def __init__(self) -> None:
        super().__init__()
        self.words, self.norm, self.head = nn.Embedding(40, 8), nn.BatchNorm1d(11), nn.Linear(8, 40)
        self.attn, self.head.weight = nn.MultiheadAttention(8, 2, batch_first=True), self.words.weight

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        x = self.norm(self.words(ids))
        return self.head(self.attn(x, x, x)[0])


def randomised(model: nn.Module) -> nn.Module:
    """The values are those of bf16, so that a file of half the size holds them."""
    for weight in model.parameters():
        weight.data = (torch.randn_like(weight) * 0.25 + (weight.dim() == 1)).bfloat16().float()
    return model


def llamas(cases: dict[str, torch.Tensor]) -> None:
    configs, weights = [{**SIZES, **variant} for variant in VARIANTS], None
    (FOLDER / "configs.json").write_text(json.dumps(configs) + "\n")
    for index, config in enumerate(configs):
        model = transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.for_model(**config)).eval()
        weights = weights or randomised(model).state_dict()
        model.load_state_dict(weights)
        cases[f"logits.{index}"] = model(IDS).logits
        cases[f"greedy.{index}"] = model.generate(IDS, max_new_tokens=8, do_sample=False, eos_token_id=None)[0, 11:]
    save_file({key: value.bfloat16() for key, value in (weights or {}).items()}, FOLDER / "model.safetensors")


def adapters(cases: dict[str, torch.Tensor]) -> None:
    model = randomised(Mixed())
    cases.update({f"mixed.{key}": value.clone() for key, value in model.state_dict().items()})
    options = {"rank_pattern": {"conv": 3}, "alpha_pattern": {"fc": 5}, "init_lora_weights": False, "use_rslora": True}
    tuned = peft.get_peft_model(model, peft.LoraConfig(r=2, target_modules=["words", "conv", "fc"], **options))
    tuned.save_pretrained(FOLDER / "adapter", save_embedding_layers=False)
    (FOLDER / "adapter/README.md").unlink()
    cases["adapted"] = tuned(IDS)


def norms(cases: dict[str, torch.Tensor]) -> None:
    for name in ("weight_norm", "spectral_norm"):
        layer, x = getattr(nn.utils.parametrizations, name)(nn.ConvTranspose1d(3, 4, 2, bias=False)), torch.randn(2, 3, 5)
        for weight in layer.parameters():
            weight.data += torch.randn_like(weight) * 0.3
        names = {"original": "", "original0": "_g", "original1": "", "_u": "_u", "_v": "_v"}
        for key, value in layer.state_dict().items():
            cases[f"{name}.state.weight{names[key.split('.')[-1]]}"] = value.clone()
        cases[f"{name}.x"] = x
        with torch.enable_grad():
            cases[f"{name}.y"] = layer(x)
            cases[f"{name}.y"].square().sum().backward()
        for key, weight in layer.named_parameters():
            cases[f"{name}.gradient.weight{names[key.split('.')[-1]]}"] = weight.grad


def blocks(cases: dict[str, torch.Tensor]) -> None:
    values = torch.randn(19, 64) * torch.logspace(-6, 3, 19)[:, None]
    values[0, :32], values[1, :32] = 0, torch.arange(-16, 16) / 2
    cases["blocks.values"] = values
    for kind in (gguf.GGMLQuantizationType.Q8_0, gguf.GGMLQuantizationType.Q4_0):
        stored = gguf.quants.quantize(values.numpy(), kind)
        cases[f"blocks.{kind.name}"] = torch.tensor(stored)
        cases[f"blocks.{kind.name}.values"] = torch.tensor(gguf.quants.dequantize(stored, kind))


def sampling(cases: dict[str, torch.Tensor]) -> None:
    steps = [
        transformers.RepetitionPenaltyLogitsProcessor(1.3),
        transformers.TemperatureLogitsWarper(0.7),
        transformers.TopKLogitsWarper(25),
        transformers.TopPLogitsWarper(0.9),
        transformers.MinPLogitsWarper(0.15),
    ]
    cases["sampling.logits"] = logits = torch.randn(1, 40)
    for count, step in enumerate(steps):
        logits = step(IDS, logits)
        cases[f"sampling.{count}"] = logits.softmax(-1)


def check(folder: Path) -> None:
    cases, model = load_file(FOLDER / "cases.safetensors"), Mixed()
    model.load_state_dict({key: cases[f"mixed.{key}"] for key in model.state_dict()})
    torch.testing.assert_close(peft.PeftModel.from_pretrained(model, folder / "adapter")(IDS), cases["adapted"])
    base, other = load_file(folder / "trained/base.safetensors"), TiedAttention()
    expected = base.pop("output")
    other.load_state_dict(base)
    torch.testing.assert_close(peft.PeftModel.from_pretrained(other, folder / "trained").eval()(IDS), expected)
    print("PEFT reads our adapters")


def main() -> None:
    torch.set_grad_enabled(False)
    if len(sys.argv) > 1:
        return check(Path(sys.argv[1]))
    shutil.rmtree(FOLDER, ignore_errors=True)
    FOLDER.mkdir()
    cases = {"ids": IDS}
    for add in (llamas, adapters, norms, blocks, sampling):
        torch.manual_seed(0)
        add(cases)
    save_file({key: value.detach().contiguous().clone() for key, value in cases.items()}, FOLDER / "cases.safetensors")


if __name__ == "__main__":
    main()
