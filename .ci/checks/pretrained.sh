#!/usr/bin/env bash
# The public checkpoints: PyTorch's numbers, ONNX, the length of the definitions, and the examples as a user runs them.
set -euo pipefail
work=$(mktemp -d)
trap 'rm -r "$work"' EXIT

# Counts the lines that are neither blank nor comments, under our formatting and under rustfmt's defaults.
at_most() {
    local limit=$1 file=$2 style count
    touch "$work/defaults.toml"
    for style in rustfmt.toml "$work/defaults.toml"; do
        count=$(rustfmt --edition 2024 --config-path "$style" <"$file" | grep -cvE '^\s*(//|$)')
        echo "$file: $count lines with $(basename "$style")"
        [ "$count" -le "$limit" ] || { echo "the limit is $limit" >&2; return 1; }
    done
}
at_most 40 examples/models/resnet.rs
at_most 110 examples/models/bert.rs

run_cargo() { cargo "$1" --quiet --config .ci/optimised.toml --features pretrained "${@:2}"; }
run_cargo test --test pretrained -- --nocapture --test-threads 1
mkdir "$work/onnx"
LAYERS_TEST_OUT="$work/onnx" run_cargo test --test pretrained -- --ignored --test-threads 1 onnx::
python tools/check_onnx.py "$work/onnx"

# Runs an example, shows what it prints, and fails unless line $1 of that matches $2.
expect() {
    run_cargo run --example "$3" -- "${@:4}" | tee "$work/printed"
    sed -n "$1p" "$work/printed" | grep -qE "$2" || { echo "expected $2 on line $1" >&2; return 1; }
}

# Each example is tuned to give an answer that it did not give before.
python - "$work" <<'PYTHON'
import pathlib, sys
from PIL import Image, ImageDraw

for name, draw in [("discs", "ellipse"), ("squares", "rectangle")]:
    folder = pathlib.Path(sys.argv[1], "shapes", name)
    folder.mkdir(parents=True)
    for index in range(5):
        image = Image.new("RGB", (64, 64), "white")
        getattr(ImageDraw.Draw(image), draw)((8 + 2 * index, 10, 46 + 2 * index, 48), fill=(40 * index, 0, 200))
        image.save(folder / f"{index}.png" if index != 2 else folder.parents[1] / f"{name}.png")
PYTHON
expect 2 '%  [a-z]+' resnet18 classify "$work/discs.png"
expect 1 'epoch 1' resnet18 tune "$work/shapes" --output "$work/resnet" --epochs 12 --lr 1e-3
expect 2 discs resnet18 classify --model "$work/resnet" "$work/discs.png"
expect 2 squares resnet18 classify --model "$work/resnet" "$work/squares.png"

sentences=("My cat is asleep." "Interest rates rose again.")
printf '%s\t%s\n' "a kitten" "${sentences[1]}" "the central bank" "${sentences[0]}" >"$work/pairs.tsv"
expect 1 cat minilm rank "a kitten" "${sentences[@]}"
expect 1 'epoch 1' minilm tune "$work/pairs.tsv" --output "$work/minilm" --epochs 12
expect 1 rates minilm rank --model "$work/minilm" "a kitten" "${sentences[@]}"

echo "The first layer of the network is made of marzipan and rope." >"$work/text.txt"
expect 1 '^The first layer of the network .' distilgpt2 generate "The first layer of the network" --tokens 10
expect 1 'epoch 1' distilgpt2 tune "$work/text.txt" --output "$work/gpt2" --epochs 8 --lr 2e-4
expect 1 marzipan distilgpt2 generate --model "$work/gpt2" "The first layer of the network" --tokens 10
