"""The peers' side of one job of `main.rs`, which gets its figure and the peak of memory in MiB.

The arguments are the model's folder, and one in which the job `prepare` keeps the tokens of a text and llama.cpp's files.
"""

import json
import os
import re
import resource
import statistics
import subprocess
import sys
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

MODEL, WORK = map(Path, sys.argv[1:])
TEXT = Path(__file__).resolve().parents[2] / "LICENSE-APACHE"
THREADS = os.environ["OMP_NUM_THREADS"]
DECODED = 32


def write_gguf(kind: str) -> None:
    """Every matrix has the one type, as ours do."""
    import gguf
    from safetensors.torch import load_file

    config, tokenizer = (json.loads((MODEL / name).read_text()) for name in ("config.json", "tokenizer.json"))
    heads, key_heads = config["num_attention_heads"], config["num_key_value_heads"]
    writer = gguf.GGUFWriter(WORK / f"{kind}.gguf", "llama")
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads)
    writer.add_head_count_kv(key_heads)
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(tokenizer["model"]["vocab"], key=tokenizer["model"]["vocab"].get))
    writer.add_token_merges([it if isinstance(it, str) else " ".join(it) for it in tokenizer["model"]["merges"]])
    writer.add_add_bos_token(False)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for key, tensor in load_file(MODEL / "model.safetensors").items():
        # llama.cpp pairs neighbouring features.
        if count := {"q_proj": heads, "k_proj": key_heads}.get(key.split(".")[-2]):
            tensor = tensor.unflatten(0, (count, 2, -1)).transpose(1, 2).flatten(0, 2)
        stored = gguf.GGMLQuantizationType[kind.upper() if tensor.dim() == 2 else "F32"]
        values = gguf.quants.quantize(tensor.float().numpy(), stored)
        writer.add_tensor(names.get_name(key, try_suffixes=[".weight"]), values, raw_dtype=stored)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def prepare() -> None:
    import numpy as np
    from safetensors.numpy import save_file
    from tokenizers import Tokenizer

    done = WORK / "model.txt"
    if done.exists() and done.read_text() == str(MODEL):
        return
    WORK.mkdir(parents=True, exist_ok=True)
    for kind in ("bf16", "Q8_0", "Q4_0"):
        write_gguf(kind)
    # Runs of spaces, which the two tokenizers might cut differently, become one.
    text = " ".join(TEXT.read_text().split())
    (WORK / "text.txt").write_text(text)
    ids = Tokenizer.from_file(str(MODEL / "tokenizer.json")).encode(text).ids
    save_file({"tokens": np.array(ids)}, WORK / "tokens.safetensors")
    done.write_text(str(MODEL))


def on_llama_cpp(task: str, kind: str, count: int) -> float:
    def run(program: str, *options: object) -> Any:
        command = [program, "-m", WORK / f"{kind}.gguf", "-t", THREADS, *options]
        return subprocess.run(list(map(str, command)), capture_output=True, text=True, check=True)

    if task == "perplexity":
        printed = run("llama-perplexity", "-f", WORK / "text.txt", "-c", count, "-b", count)
        return float(re.findall(r"PPL = ([\d.]+)", printed.stdout + printed.stderr)[0])
    sizes = ["-p", count, "-n", 0] if task == "prompt" else ["-p", 0, "-n", DECODED, "-d", count]
    # The quicker of its two kinds of attention.
    results = json.loads(run("llama-bench", *sizes, "-fa", "0,1", "-r", 1, "-o", "json").stdout)
    return min(it["avg_ns"] for it in results) / 1e6 / (1 if task == "prompt" else DECODED)


def median_ms(step: Callable[[], object], count: int) -> float:
    times = []
    for _ in range(1 + count):
        before = time.perf_counter()
        step()
        times.append(time.perf_counter() - before)
    return statistics.median(times[1:]) * 1e3


def on_pytorch(task: str, kind: str, count: int) -> float:
    import torch
    from transformers import AutoModelForCausalLM, DynamicCache, logging

    logging.disable_progress_bar()
    dtype = {"f32": torch.float32, "bf16": torch.bfloat16}[kind]
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=dtype)
    if task == "decode":
        cache, config = DynamicCache(), model.config
        for layer in range(config.num_hidden_layers):
            keys, values = torch.randn(2, 1, config.num_key_value_heads, count, config.head_dim, dtype=dtype)
            cache.update(keys, values, layer)
        with torch.inference_mode(), warnings.catch_warnings(action="ignore", category=FutureWarning):
            return median_ms(lambda: model(torch.tensor([[5]]), past_key_values=cache).logits.argmax(), DECODED // 4)

    from peft import LoraConfig, get_peft_model

    tuned = get_peft_model(model, LoraConfig(r=8, target_modules="all-linear"))
    optimizer = torch.optim.AdamW([it for it in tuned.parameters() if it.requires_grad], 1e-4, fused=True)
    ids = torch.randint(model.config.vocab_size, (2, count // 2))

    def step() -> None:
        tuned(input_ids=ids, labels=ids, use_cache=False).loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    return median_ms(step, 3)


def main() -> None:
    match sys.stdin.readline().strip().split("/"):
        case ["prepare"]:
            prepare()
            print("ready", flush=True)
        case ["llama.cpp", task, kind, count]:
            figure = on_llama_cpp(task, kind, int(count))
            print(figure, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024, flush=True)
        case [_, task, kind, count]:
            figure = on_pytorch(task, kind, int(count))
            print(figure, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024, flush=True)


if __name__ == "__main__":
    main()
