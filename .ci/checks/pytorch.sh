#!/usr/bin/env bash
# Runs the cases through PyTorch again, to show that the committed fixtures are what their scripts make.
set -euo pipefail

for script in tools/pytorch_cases/*.py; do
    [ "$(basename "$script")" = table.py ] || python -B -W ignore "$script" --check
done
python -B tools/absent_layers.py --check
[ "$(cat tests/fixtures/pytorch/* | wc -c)" -lt 1500000 ]
