#!/usr/bin/env bash
# On a machine with a GPU: check the GPU path against the stock model, then benchmark it.
# PYTHON=/path/to/python uses an environment of your own, which needs pytest too.
set -euo pipefail
cd "$(dirname "$0")/.."

if [ -z "${PYTHON:-}" ]; then
  scripts/setup.sh dev
  PYTHON=.venv/bin/python
fi
if ! "$PYTHON" -c 'import sys, torch; sys.exit(not torch.cuda.is_available())'; then
  echo "torch finds no GPU here." >&2
  exit 1
fi

export PYTHONPATH=.${PYTHONPATH:+:$PYTHONPATH}
"$PYTHON" -m pytest --gpu -q tests/gpu
for model in small base; do
  "$PYTHON" scripts/benchmark.py --model "$model" --rows 128 --seconds 2 --also compiled varlen
done
