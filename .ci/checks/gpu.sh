#!/usr/bin/env bash
# Runs models, training and some of the PyTorch cases on wgpu, with software Vulkan, and type-checks `cuda`.
# docs/gpu.md has the command for all the cases.
set -euo pipefail

if ! compgen -G '/usr/share/vulkan/icd.d/lvp_icd*.json' >/dev/null; then
    root=$([ "$(id -u)" = 0 ] || echo sudo)
    $root apt-get update -qq
    $root apt-get install -qq -y --no-install-recommends mesa-vulkan-drivers libvulkan1
fi

# The Vulkan loader complains without one.
export XDG_RUNTIME_DIR="${XDG_RUNTIME_DIR:-/tmp}"
DEVICE=wgpu cargo test --profile gpu --features wgpu --test main -- \
    devices:: gpu:: pytorch::activations pytorch::convolutions

# With DOCS_RS, the engine's build scripts do not download LLVM, which only linking needs.
DOCS_RS=1 cargo check --profile gpu --features cuda --package layers-core
