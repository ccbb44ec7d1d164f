# Two machines of 8 GPUs. On each, add --machine_rank N and --main_process_ip (that of machine 0).
# For other sizes, add --num_machines and --num_processes, which counts all machines' GPUs.
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
gpu_ids: all
num_machines: 2
num_processes: 16
main_process_port: 29500
rdzv_backend: static
same_network: true
mixed_precision: "no"
