# @package hydra.launcher
# For hydra/launcher=submitit_slurm: a job array. It also takes partition, account, gpus_per_node and so on.
cpus_per_task: 4
mem_gb: 16
timeout_min: 480
max_num_timeout: 5     # a job that runs out of time is queued again, and continues its work
array_parallelism: 32  # jobs at a time
