#!/usr/bin/env bash
# A crate outside the checkout, with no lock file, must train a model from the packaged crates.
# With the argument `git` it takes them from this repository's last commit, by URL.
set -euo pipefail
checkout=$PWD
target=$(cargo metadata --no-deps --format-version 1 | sed 's/.*"target_directory":"\([^"]*\)".*/\1/')
outside=$(mktemp -d)
trap 'rm -rf "$outside"' EXIT

mkdir "$outside/src"
# The program is the tutorial's.
sed -n '/^```rust/,/^```$/{/^```/!p}' docs/tutorial.md >"$outside/src/main.rs"
cp docs/data/iris.csv "$outside/data.csv"
printf '[package]\nname = "first-program"\nedition = "2024"\n\n[profile.dev]\ndebug = false\n\n' >"$outside/Cargo.toml"

if [ "${1:-}" = git ]; then
    printf '[dependencies]\nlayers-core = { git = "file://%s" }\n' "$checkout" >>"$outside/Cargo.toml"
else
    # The build below verifies the packages, so Cargo need not build them too.
    cargo package --no-verify --allow-dirty -p layers-derive -p layers-kernels -p layers-core
    printf '[dependencies]\nlayers-core = "*"\n\n[patch.crates-io]\n' >>"$outside/Cargo.toml"
    for crate in layers-core layers-derive layers-kernels; do
        mkdir "$outside/$crate"
        version=$(cargo pkgid "$crate" | sed 's/.*[#@]//')
        # A package's files have one fixed date, by which Cargo would keep what it built from an earlier package.
        tar -xzmf "$target/package/$crate-$version.crate" -C "$outside/$crate" --strip-components 1
        test -s "$outside/$crate/LICENSE-MIT"
        test -s "$outside/$crate/README.md"
        printf '%s = { path = "%s" }\n' "$crate" "$crate" >>"$outside/Cargo.toml"
    done
fi

cd "$outside"
cargo run --quiet --target-dir "$target/outside" 2>errors | grep -x setosa || { cat errors; exit 1; }
test -s model.onnx
# The sixth column is `val_accuracy`.
tail -n 1 run/history.csv | awk -F , '{ print } $6 < 0.9 { exit 1 }'
# This build is not optimised, which it says once.
[ "$(grep -c 'kernels are not optimised' errors)" = 1 ]

cargo tree --edges normal,build --prefix none | cut -d ' ' -f 1,2 | grep -v first-program | sort -u >crates
wc -l crates
[ "$(wc -l <crates)" -le 110 ] && ! grep burn crates
