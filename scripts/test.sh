#!/usr/bin/env bash
# Set up if needed, then run the tests. Arguments are passed on to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."

scripts/setup.sh dev
unset PYTHONDONTWRITEBYTECODE # or each process that a test starts would compile its imports
exec .venv/bin/python -m pytest --numprocesses 2 --dist worksteal "$@"
