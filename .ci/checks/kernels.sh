#!/usr/bin/env bash
# Only an optimised build sends large operations to the kernels, so their tests run again in one. Then the
# benchmark runs each kind of workload once, to show that it works. Its times mean nothing here.
set -euo pipefail

cargo test --config .ci/optimised.toml --test main -- --include-ignored kernels::
cargo bench --config .ci/optimised.toml --profile dev --bench speed -- --rounds 1 --seconds 0 \
    mlp other-{cnn-train-5,resnet18-infer,separable-train,temporal-train,dropout-train,lstm-train}
