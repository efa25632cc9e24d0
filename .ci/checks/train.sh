#!/usr/bin/env bash
# Runs the `train` example: its accuracy, each kind of data, bad data, resuming, predicting, and TensorBoard on its events.
# The `pinn` example checks its own result.
set -euo pipefail

fashion=/usr/share/datasets/fashion-mnist
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
program=$(cargo build --config .ci/optimised.toml --example train --message-format json-render-diagnostics |
    sed -n 's/.*"executable":"\([^"]*\)".*/\1/p')
cp "$program" "$work/train"

# learns NAME LEAST_ACCURACY ARGUMENTS...
learns() {
    "$work/train" --out "$work/$1" "${@:3}" | grep -x 'test accuracy: [01]\.[0-9][0-9]' |
        awk -v least="$2" '{ print; accuracy = $3 } END { exit !(accuracy >= least) }'
    python tools/check_run.py "$work/$1.run" "$2"
}

# refuses CAUSE ARGUMENTS...
refuses() {
    fails "$1" --out "$work/refused" "${@:2}"
}

fails() {
    local status=0
    "$work/train" "${@:2}" >/dev/null 2>"$work/error" || status=$?
    [ "$status" = 1 ] && grep -- "$1" "$work/error" && return
    echo "expected an error about '$1', but the status is $status: $(cat "$work/error")"
    return 1
}

# predicts MODEL ARGUMENTS...: prints each id and class.
predicts() {
    "$work/train" predict --out "$work/predicted.csv" "$work/$1" "${@:2}" >/dev/null
    cut -d, -f1,2 "$work/predicted.csv"
}

"$work/train" --help | grep -- --resume
learns digits 0.97

timeout --foreground --signal KILL 0.4 "$work/train" --out "$work/resumed" >/dev/null || true
learns resumed 0.97 --resume
cmp "$work/digits" "$work/resumed"
cmp "$work/digits.run/history.csv" "$work/resumed.run/history.csv"

python tools/example_data.py "$work"
learns from-table 0.9 --data "$work/table.csv" --label kind
learns from-windows 0.9 --data "$work/windows.csv" --label kind --encoding windows-1252
learns from-images 0.9 --data "$work/images"
learns from-thumbnail 0.9 --data "$work/images-thumbnail"
learns from-sized 0.9 --data "$work/images" --image-size 12 16
learns from-idx 0.9 --data "$work/idx"
printf 'Sequential(  # an MLP\r\n  Flatten, Linear(out_features=256), Relu, Linear(out_features=10),\r\n)' >"$work/mlp.txt"
learns from-text 0.9 --model "$work/mlp.txt"
refuses 'overwrite' --model "$work/mlp.txt" --out "$work/mlp.txt"
refuses 'column 12.*Flatten' --model 'Sequential(Flaten, Linear(out_features=10))'
refuses 'cannot read' --data "$work/absent"
refuses '--label' --data "$work/table.csv"
refuses '--encoding.*windows-1252' --data "$work/windows.csv" --label kind
refuses 'overwrite' --data "$work/table.csv" --label kind --out "$work/table.csv"
refuses 'kind' --data "$work/table.csv" --label kinds
refuses 'label 7 is out of range' --data "$work/idx-label"
refuses '--image-size' --data "$work/idx" --image-size 12 16
refuses 'train-images' --data "$work/idx-truncated"
refuses 'broken.png' --data "$work/images-broken"
refuses '--drop-missing' --data "$work/images-broken"
learns from-broken 0.9 --data "$work/images-broken" --drop-missing
predicts from-broken "$work/images-broken/cedar" --drop-missing | grep -c cedar$
refuses 'there are 10 classes' --model 'Sequential(Flatten, Linear(out_features=12))'

sed '2s/,[0-9],/,,/' "$work/trees.csv" >"$work/gap.csv"
refuses 'name the column in .--id., .--categorical. or .--ignore.' --data "$work/gap.csv" --label kind
refuses '--fill-missing VALUE. or .--drop-missing' --data "$work/gap.csv" --label kind
learns from-filled 0.9 --data "$work/gap.csv" --label kind --id tag --categorical soil --fill-missing -1
learns from-dropped 0.9 --data "$work/gap.csv" --label kind --id tag --categorical soil --drop-missing

learns from-trees 0.9 --data "$work/trees.csv" --label kind --id tag --categorical soil
predicts from-trees "$work/new-trees.csv" --drop-missing | diff - <(printf '%s\n' tag,kind 007,cedar "'=1+1,birch")
"$work/train" predict "$work/from-trees" "$work/new-trees.csv" --drop-missing --out "$work/marked.csv" | grep "' before 1 of"
fails 'checkpoints in FILE.run' predict "$work/from-trees.run/best.safetensors" "$work/new-trees.csv" --out "$work/refused"
for model in from-images from-idx; do
    predicts "$model" "$work/images/birch" | grep -c 'birch/[0-9]*\.png,\(birch\|1\)$' | awk '{ n = $1 } END { exit !(n >= 36) }'
done
fails 'overwrite' predict "$work/from-trees" "$work/new-trees.csv" --out "$work/./new-trees.csv"
fails 'overwrite' predict "$work/from-trees" "$work/new-trees.csv" --out "$work/from-trees"
fails 'line 3, column 1' predict "$work/from-trees" "$work/new-trees.csv" --out "$work/refused"

cargo run --quiet --config .ci/optimised.toml --example pinn | grep 'largest error'

learns fashion 0.91 --data "$fashion" --epochs 3
