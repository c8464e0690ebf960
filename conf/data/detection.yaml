module:
  _target_: chimpbench.data.DetectionDataModule
  batch_size: ${data.batch_size}
  passes_per_epoch: ${data.passes}
  min_steps: ${data.min_steps}
  max_steps: ${data.max_steps}
  steps_per_epoch: ${data.steps_per_epoch}
  num_workers: ${data.workers}
  seed: ${seed}
  min_frame_interval_seconds: ${model.frame_gap}
  augmentation:
    _target_: chimpbench.transforms.DetectionAugmentation
    mosaic_probability: ${model.augment.mosaic}
    max_zoom: ${model.augment.zoom}
    flip_probability: ${model.augment.flip}
    color_jitter: ${model.augment.colour}
    grayscale_probability: ${model.augment.grey}
    occlusion_probability: ${model.augment.occlusion}
    rotation_probability: ${model.augment.rotate}
