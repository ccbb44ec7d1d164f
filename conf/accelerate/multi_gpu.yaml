# One rank on each of two GPUs of this machine; add --num_processes N for more.
# train.precision picks bf16 or fp16.
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
gpu_ids: all
num_machines: 1
num_processes: 2
mixed_precision: "no"
