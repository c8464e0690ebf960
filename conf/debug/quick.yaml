# @package _global_
# A few steps, to see that everything runs.
data:
  batch_size: 2
  steps_per_epoch: 2
trainer:
  max_epochs: 1
