#!/usr/bin/env bash
# Set up if needed, then pretrain a small BERT. Arguments are passed on: data.train=corpus.txt
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)

"$root/scripts/setup.sh"
exec "$root/.venv/bin/python" -m pretrain train +experiment=ngram "$@"
