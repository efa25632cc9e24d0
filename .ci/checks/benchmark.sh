#!/usr/bin/env bash
# The benchmark runs each kind of workload once, to show that it works. Its times mean nothing here.
set -euo pipefail

cargo bench --config .ci/optimised.toml --profile dev --bench speed -- --rounds 1 --seconds 0 \
    mlp penalty other-{cnn-train-5,resnet18-infer,separable-train,temporal-train,dropout-train,lstm-train}
cargo bench --config .ci/optimised.toml --profile dev --bench speed -- --rounds 1 --seconds 0 --einsum
cargo bench --config .ci/optimised.toml --profile dev --bench speed -- --rounds 1 --seconds 0 \
    --compiled --runtimes onnxruntime {resnet18,minilm,vit,mobilenet}-1
cargo bench --config .ci/optimised.toml --profile dev --bench operations -- --rounds 1 --seconds 0 --worst 0
