#!/usr/bin/env bash
# Runs models, training and some of the PyTorch cases on wgpu, with software Vulkan. `.ci/slow` has the rest.
set -euo pipefail
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
# The Vulkan loader complains without one.
export XDG_RUNTIME_DIR="${XDG_RUNTIME_DIR:-$work}"
on_wgpu() { cargo "$1" --profile gpu --features wgpu "${@:2}"; }

DEVICE=wgpu on_wgpu test --test main -- devices:: gpu:: pytorch::{activations,convolutions}
on_wgpu run --example train -- --device wgpu --epochs 1 --out "$work/model" | grep -x 'test accuracy: 0.[89][0-9]'
