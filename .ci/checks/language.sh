#!/usr/bin/env bash
# The `chat` and `lora` examples as a user runs them, the Hub's offline mode, and PEFT reading our adapter.
set -euo pipefail
work=$(mktemp -d)
trap 'rm -r "$work"' EXIT
example() { cargo run --quiet --config .ci/optimised.toml --features pretrained --example "$1" -- "${@:2}"; }
ask() { example chat --temperature 0 --tokens 20 "$@" <<<"What is the capital of France?"; }

ask | grep Paris
HF_HUB_OFFLINE=1 ask --quantize Q8_0 | grep Paris
if HF_HUB_OFFLINE=1 HF_HUB_CACHE="$work/empty" ask 2>"$work/error"; then exit 1; fi
grep HF_HUB_OFFLINE "$work/error"

head -c 5000 LICENSE-APACHE | tr -s ' \n' ' ' >"$work/text.txt"
example lora "$work/text.txt" --output "$work/tuned" --epochs 2 | grep 'held-out loss' |
    awk '{ print; falls = $5 < $3 } END { exit !falls }'
ask --adapter "$work/tuned" | grep Paris

LAYERS_TEST_OUT="$work" cargo test --test main -- language::adapters::
python tools/language_cases.py "$work"
