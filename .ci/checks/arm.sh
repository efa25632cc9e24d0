#!/usr/bin/env bash
# The kernels' tests and the PyTorch cases on 64-bit Arm Linux, under QEMU. Arguments choose other tests of `tests/main`.
set -euo pipefail
source .ci/tools.sh
target=aarch64-unknown-linux-gnu
install_debian qemu-user gcc-aarch64-linux-gnu libc6-dev-arm64-cross
# The last version that has a standard library for this target there. It is older than ours, and knows no `if let` guards.
use_rust 1.94.0 "$target"

export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc
export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER="qemu-aarch64 -cpu cortex-a72 -L /usr/aarch64-linux-gnu"
on_arm() { cargo test --profile cross --target "$target" --ignore-rust-version "$@"; }

on_arm --test main -- "${@:-pytorch::}"
on_arm -p layers-kernels --tests
