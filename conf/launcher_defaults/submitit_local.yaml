# @package hydra.launcher
# For hydra/launcher=submitit_local: a trial on this machine, as many jobs at a time as there are cores for.
cpus_per_task: 4
timeout_min: 1440
