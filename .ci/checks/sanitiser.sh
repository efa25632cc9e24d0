#!/usr/bin/env bash
# The kernels hold all the unsafe code, so their tests run again under AddressSanitizer, with overflow checks.
# Stable Rust ships its runtime but hides the flag. Naming the target keeps the flag from build scripts.
set -euo pipefail
target=$(cargo metadata --no-deps --format-version 1 | sed 's/.*"target_directory":"\([^"]*\)".*/\1/')
kernels=profile.dev.package.layers-kernels

RUSTC_BOOTSTRAP=1 RUSTFLAGS=-Zsanitizer=address cargo test -p layers-kernels --tests \
    --target "$(rustc --print host-tuple)" --target-dir "$target/sanitiser" --config profile.dev.opt-level=1 \
    --config "$kernels.debug-assertions=true" --config "$kernels.overflow-checks=true"
