#!/usr/bin/env bash
# Set up if needed, then run the tests. Arguments are passed on to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."

scripts/setup.sh dev
exec .venv/bin/python -m pytest --numprocesses auto --maxprocesses 4 --dist worksteal "$@"
