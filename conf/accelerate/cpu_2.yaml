# Two ranks on one machine's CPU, over gloo. MULTI_GPU is the type for which accelerate starts
# several processes itself: MULTI_CPU needs MPI, and starts only one without it. The ids hide any
# GPU from both ranks.
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
gpu_ids: "-1,-1"
num_machines: 1
num_processes: 2
mixed_precision: "no"
