# @package _global_
# pretrain train -m +sweep=submitit seed=0,1,2     Needs the extra: pip install '.[submitit]'
# Each job gets one GPU from Slurm. Add hydra.launcher.partition=NAME, and whatever else it needs.
defaults:
  - override /hydra/launcher: submitit_slurm

hydra:
  mode: MULTIRUN
  sweep:
    dir: runs/submitit  # each job's output is in .submitit/ there
  launcher:
    gpus_per_node: 1
    cpus_per_task: 8
    mem_gb: 32
    timeout_min: 240
    max_num_timeout: 10  # a job that runs out of time is queued again, and resumes
