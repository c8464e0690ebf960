crop:
  _target_: chimpbench.transforms.RandomResizedClipCrop
  min_crop_scale: ${model.visual.augment.smallest_crop}
  flip_probability: ${model.visual.augment.flip}
color_jitter:
  _target_: chimpbench.transforms.ClipColorJitter
  strength: ${model.visual.augment.colour}
