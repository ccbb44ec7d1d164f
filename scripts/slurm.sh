#!/usr/bin/env bash
# From the checkout, with .venv set up: sbatch scripts/slurm.sh model=base data.train=corpus/
#
# Before the time limit the job saves and queues itself again, and Slurm queues a pre-empted one.
# Either way it resumes, so the run folder must be on a file system that the nodes share.
#SBATCH --job-name=pretrain
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=8
#SBATCH --cpus-per-task=32
#SBATCH --time=24:00:00
#SBATCH --signal=B:USR1@180
#SBATCH --requeue
#SBATCH --open-mode=append
set -uo pipefail

export TORCH_ELASTIC_SHUTDOWN_TIMEOUT=150 # seconds that the ranks have to save in
export MAIN_HOST PROCESSES
MAIN_HOST=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
PROCESSES=$((SLURM_JOB_NUM_NODES * SLURM_GPUS_ON_NODE))

# Slurm 22.05 to 23.11 would give the step one core, whatever the job has.
# shellcheck disable=SC2016 # each node expands these for itself
srun --kill-on-bad-exit --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" \
  bash -c 'exec "${ACCELERATE:-.venv/bin/accelerate}" launch \
  --config_file conf/accelerate/multi_node.yaml \
  --num_machines "$SLURM_JOB_NUM_NODES" --num_processes "$PROCESSES" \
  --machine_rank "$SLURM_NODEID" --main_process_ip "$MAIN_HOST" \
  --main_process_port "${MAIN_PORT:-29500}" -m pretrain train "$@"' launcher "$@" &
step=$!

out_of_time() {
  scancel --signal=TERM "$SLURM_JOB_ID" # reaches the launchers, and not this script
  wait "$step"
  scontrol requeue "$SLURM_JOB_ID"
  exit 0
}
trap out_of_time USR1
trap 'wait "$step"' TERM # when pre-empted, stay until the ranks have saved
wait "$step"
