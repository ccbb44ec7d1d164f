#!/usr/bin/env bash
# On a machine with a GPU: test the GPU path, benchmark it, and write one report. Under 10 minutes.
# Usage: scripts/gpu_check.sh [REPORT [CORPUS]]     By default, gpu_report.txt and the embedded text.
# PYTHON=/path/to/python uses an environment of your own, which needs pytest and pytest-xdist too.
set -euo pipefail
report=$(realpath -m "${1:-gpu_report.txt}")
corpus=(${2:+--corpus "$(realpath "$2")"})
cd "$(dirname "$0")/.."

if [ -z "${PYTHON:-}" ]; then
  scripts/setup.sh dev
  PYTHON=.venv/bin/python
fi
if ! "$PYTHON" -c 'import sys, torch; sys.exit(not torch.cuda.is_available())'; then
  echo "torch finds no GPU here." >&2
  exit 1
fi
export PYTHONPATH=$PWD${PYTHONPATH:+:$PYTHONPATH} PYTHONUNBUFFERED=1 WANDB_MODE=disabled

failed=()
part() { # TITLE SECONDS COMMAND...: a part that fails, or runs out of time, does not stop the next
  printf '\n== %s\n' "$1" | tee -a "$report"
  timeout --kill-after 5 "${@:2}" 2>&1 | tee -a "$report" || failed+=("$1")
}

: >"$report"
part "GPU" 10 nvidia-smi --query-gpu=name,memory.total,driver_version --format=csv,noheader
part "Versions" 10 "$PYTHON" -c 'import importlib.metadata as m, os, platform
print("Python", platform.python_version(), "on", os.cpu_count(), "cores")
print(*(f"{name} {m.version(name)}" for name in ("torch", "transformers", "accelerate")), sep=", ")'
part "Tests" 200 "$PYTHON" -m pytest --gpu --numprocesses logical --maxprocesses 8 \
  --dist worksteal -q -rpf --tb=short --disable-warnings --show-capture=no tests/gpu/test_gpu.py
part "Each speed setting" 250 "$PYTHON" benchmarks/gpu.py "${corpus[@]}"
part "Small models" 100 "$PYTHON" benchmarks/gpu.py "${corpus[@]}" --seconds 0.5 \
  --shapes tiny:16 small:16 small:512 --only Trainer default no-graphs

printf '\nFailed: %s. It took %d s.\n' "${failed[*]:-nothing}" "$SECONDS" | tee -a "$report"
echo "The report is in $report"
[ ${#failed[@]} -eq 0 ]
