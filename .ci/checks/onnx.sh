#!/usr/bin/env bash
# Exported models must pass ONNX's full check, give our outputs in ONNX Runtime, and fail there on refused inputs.
set -euo pipefail
LAYERS_TEST_OUT=$(mktemp -d)
export LAYERS_TEST_OUT
trap 'rm -rf "$LAYERS_TEST_OUT"' EXIT
cargo test --test main -- --include-ignored onnx:: defaults::export:: data_preprocessing:: pytorch:: functions::
python tools/check_onnx.py "$LAYERS_TEST_OUT"
