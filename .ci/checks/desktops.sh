#!/usr/bin/env bash
# The library compiles for Windows and macOS with no warning. Nothing is linked or run.
set -euo pipefail
source .ci/tools.sh
targets=(x86_64-pc-windows-msvc aarch64-apple-darwin)
use_rust 1.96.0 "${targets[@]}"

RUSTFLAGS="-D warnings" cargo check --profile cross -p layers-core --features image "${targets[@]/#/--target=}"
