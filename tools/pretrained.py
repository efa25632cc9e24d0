"""Writes tests/pretrained/reference.json: what PyTorch computes with four public checkpoints.

Needs: pip install torch timm transformers
"""
import json
from pathlib import Path
from typing import Any

import timm
import torch
import transformers
from torch.nn import functional as F


def numbers(t: torch.Tensor) -> list[float]:
    return [float(f"{v:.7g}") for v in t.flatten().tolist()]


def wave(*shape: int) -> torch.Tensor:
    """Element i, in row-major order, is sin(i * i mod 1009), computed in f64."""
    i = torch.arange(torch.Size(shape).numel())
    return (i * i % 1009).double().sin().float().reshape(shape)


def grad_norms(model: torch.nn.Module) -> dict[str, float]:
    return {k: float(f"{p.grad.norm():.6g}") for k, p in model.named_parameters() if p.grad is not None}


def resnet18() -> dict[str, Any]:
    name = "timm/resnet18.a1_in1k"
    model = timm.create_model(f"hf_hub:{name}", pretrained=True).eval()
    logits = model(wave(1, 3, 224, 224))
    loss = F.cross_entropy(model.double().train()(wave(4, 3, 65, 97).double()), torch.tensor([0, 1, 500, 999]))
    loss.backward()
    return {
        "model": name,
        "eval": {"input": "wave(1, 3, 224, 224)", "logits": numbers(logits)},
        "train": {"input": "wave(4, 3, 65, 97)", "computed_in": "f64", "labels": [0, 1, 500, 999], "loss": loss.item(), "grad_norms": grad_norms(model)},
    }


def minilm() -> dict[str, Any]:
    name = "sentence-transformers/all-MiniLM-L6-v2"
    texts = ["A derive macro writes the module.", "Short one."]
    batch = transformers.AutoTokenizer.from_pretrained(name)(texts, padding=True, return_tensors="pt")
    hidden = transformers.AutoModel.from_pretrained(name).eval()(**batch).last_hidden_state
    mask = batch["attention_mask"].unsqueeze(-1)
    pooled = F.normalize((hidden * mask).sum(1) / mask.sum(1))
    return {
        "model": name,
        "texts": texts,
        "input_ids": batch["input_ids"].tolist(),
        "attention_mask": batch["attention_mask"].tolist(),
        "mean_pooled_normalized": [numbers(row) for row in pooled],
    }


def distilgpt2() -> dict[str, Any]:
    name, prompt = "distilbert/distilgpt2", "The first layer of the network"
    ids = transformers.AutoTokenizer.from_pretrained(name)(prompt, return_tensors="pt").input_ids
    model = transformers.AutoModelForCausalLM.from_pretrained(name).eval()
    greedy = model.generate(ids, max_new_tokens=20, do_sample=False, pad_token_id=50256)
    loss = model(ids, labels=ids).loss
    loss.backward()
    return {
        "model": name,
        "prompt": prompt,
        "input_ids": ids[0].tolist(),
        "greedy_20": greedy[0, ids.shape[1]:].tolist(),
        "next_token_loss_eval_mode": loss.item(),
        "grad_norms": grad_norms(model),
    }


def smollm2() -> dict[str, Any]:
    name, message = "HuggingFaceTB/SmolLM2-135M-Instruct", "Why is the sky blue?"
    chat = [{"role": "user", "content": message}]
    batch = transformers.AutoTokenizer.from_pretrained(name).apply_chat_template(
        chat, add_generation_prompt=True, return_tensors="pt", return_dict=True
    )
    model, ids = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).eval(), batch["input_ids"]
    return {
        "model": name,
        "message": message,
        "input_ids": ids[0].tolist(),
        "every_97th_of_the_last_logits": numbers(model(ids).logits[0, -1, ::97]),
        "greedy_30": model.generate(**batch, max_new_tokens=30, do_sample=False)[0, ids.shape[1]:].tolist(),
    }


if __name__ == "__main__":
    cases = {f.__name__: f() for f in (resnet18, minilm, distilgpt2, smollm2)}
    path = Path(__file__).resolve().parents[1] / "tests/pretrained/reference.json"
    path.write_text(json.dumps({"torch": torch.__version__, **cases}) + "\n")
