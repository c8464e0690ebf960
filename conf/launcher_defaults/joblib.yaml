# @package hydra.launcher
# For hydra/launcher=joblib: several jobs at a time on this machine, which divide its cores.
n_jobs: 2  # each takes 1 to 3 GB of memory
batch_size: 1
