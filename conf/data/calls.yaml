module:
  _target_: chimpbench.data.CallDataModule
  batch_size: ${data.batch_size}
  passes_per_epoch: ${data.passes}
  min_steps: ${data.min_steps}
  max_steps: ${data.max_steps}
  steps_per_epoch: ${data.steps_per_epoch}
  num_workers: ${data.workers}
  seed: ${seed}
  positive_fraction: ${data.positive_share}
