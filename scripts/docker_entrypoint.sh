#!/usr/bin/env bash
# The image's entry point: `train` gets one rank on each GPU that the container sees.
set -euo pipefail

gpus=0
if [ "${1:-}" = train ] && [ -z "${RANK:-}" ]; then
  gpus=$(python -c 'import torch; print(torch.cuda.device_count())')
fi
if [ "$gpus" -gt 1 ]; then
  exec python -m accelerate.commands.launch --multi_gpu --num_processes "$gpus" --num_machines 1 \
    --mixed_precision no --dynamo_backend no -m pretrain "$@"
fi
exec python -m pretrain "$@"
