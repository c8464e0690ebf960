# @package _global_
# One epoch, with where its time went written under logs/.
trainer:
  max_epochs: 1
  profiler:
    _target_: pytorch_lightning.profilers.SimpleProfiler
    filename: profile
