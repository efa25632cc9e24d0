#!/usr/bin/env bash
# earlier.sh COMMIT FOLDER: builds the benchmark of that commit as FOLDER/speed.
set -euo pipefail
source="$2/$(git rev-parse "$1")"
if [ ! -d "$source" ]; then
    mkdir -p "$source"
    git -C "$(git rev-parse --show-toplevel)" archive "$1" | tar -x -C "$source"
fi
cd "$source"
program=$(cargo bench --bench speed --no-run --target-dir target --message-format json-render-diagnostics |
    sed -n 's/.*"executable":"\([^"]*\)".*/\1/p')
cp "$program" "$2/speed"
