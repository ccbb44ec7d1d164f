#!/usr/bin/env bash
# Create .venv with the tested versions. Does nothing, and needs no network, once that is done.
# Usage: scripts/setup.sh [dev]     PYTHON=/path/to/python chooses the interpreter.
set -euo pipefail
cd "$(dirname "$0")/.."

extra=${1:-}
wanted=$(pwd | cat - pyproject.toml constraints.txt | cksum)
stamp=".venv/.installed$extra"
if [ "$(cat "$stamp" 2>/dev/null)" = "$wanted" ]; then
  exit 0
fi

supported() {
  "$1" -c 'import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 14))' 2>/dev/null
}

if ! { supported .venv/bin/python && [ -x .venv/bin/pip ]; }; then
  candidates=(python3 python3.13 python3.12 python3.11)
  if [ -n "${PYTHON:-}" ]; then
    candidates=("$PYTHON")
  fi
  found=
  for python in "${candidates[@]}"; do
    if supported "$python"; then
      found=$python
      break
    fi
  done
  if [ -z "$found" ]; then
    echo "pretrain needs Python 3.11, 3.12 or 3.13. Install one, or name it in PYTHON." >&2
    exit 1
  fi
  "$found" -m venv .venv
fi

echo "Installing into .venv; the first time, this takes a few minutes." >&2
# torch goes first and alone, so that a build you have installed or configured is the one kept.
install=(.venv/bin/python -m pip install --quiet --no-compile)
"${install[@]}" "$(grep '^torch==' constraints.txt)"
# pip uses one core, so torch is compiled on another in the meantime.
.venv/bin/python -m compileall -qq -x '/test(s|ing)/' .venv/lib/*/site-packages/{torch,sympy} &
"${install[@]}" --constraint constraints.txt --editable ".${extra:+[$extra]}"
wait
# Compiling every installed module would take most of the time. This compiles those that a run
# imports, also where Python is told to keep no bytecode.
PYTHONDONTWRITEBYTECODE= .venv/bin/python -c \
  'import pretrain.commands.train, transformers.models.bert.modeling_bert' >/dev/null
echo "$wanted" | tee .venv/.installed >"$stamp"
