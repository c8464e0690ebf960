module:
  _target_: chimpbench.data.BehaviourDataModule
  batch_size: ${data.batch_size}
  passes_per_epoch: ${data.passes}
  min_steps: ${data.min_steps}
  max_steps: ${data.max_steps}
  steps_per_epoch: ${data.steps_per_epoch}
  num_workers: ${data.workers}
  seed: ${seed}
  positive_fraction: ${data.positive_share}
  time_jitter_seconds: ${data.jitter}
  background_noise:
    _target_: chimpbench.transforms.AddBackgroundNoise
    probability: ${model.audio.augment.background.share}
    snr_db: ${model.audio.augment.background.below_db}
    positives_only: ${model.audio.augment.background.positives_only}
