#!/usr/bin/env bash
# Each recipe checks its own result, and draws a picture in the folder that it is run in.
set -euo pipefail
checkout=$PWD
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
for recipe in unet diffusion graph; do
    cargo run --quiet --manifest-path "$checkout/Cargo.toml" --config "$checkout/.ci/optimised.toml" --example "$recipe"
    test -s "$recipe.png"
done
