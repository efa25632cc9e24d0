#!/usr/bin/env bash
# WebAssembly: the example's page and the library in Chromium, and the kernels' tests in Node.js.
# With the argument `speed` it compares the library's speed with ONNX Runtime Web's instead.
set -euo pipefail
source .ci/tools.sh
check=$PWD/examples/browser/check
install_debian chromium
command -v npm >/dev/null || install_debian npm
npm ci --prefix "$check" --ignore-scripts --silent

built() {
    cargo build -p browser "$@" --message-format json-render-diagnostics | sed -n 's/.*"executable":"\([^"]*\)".*/\1/p'
}
builder=$(built --bin browser)
native=$(built --example native)
[ "${1:-}" = speed ] || cargo clippy -p browser --all-targets -- -D warnings

use_rust 1.96.0 wasm32-unknown-unknown
"$builder"
"$native"
[ "${1:-}" != speed ] || exec node "$check/speed.js"
node "$check/test.js" "$native"

export CARGO_TARGET_WASM32_UNKNOWN_UNKNOWN_RUSTFLAGS=-Ctarget-feature=+simd128
export CARGO_TARGET_WASM32_UNKNOWN_UNKNOWN_RUNNER="node $check/runner.js"
cargo test --profile web --target wasm32-unknown-unknown -p layers-kernels --tests
cargo clippy --profile web --target wasm32-unknown-unknown -p browser -p layers-core -p layers-kernels --lib -- -D warnings
