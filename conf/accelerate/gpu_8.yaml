# One rank on each of eight GPUs of this machine.
# train.precision picks bf16 or fp16.
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
gpu_ids: all
num_machines: 1
num_processes: 8
mixed_precision: "no"
