# @package _global_
# Lee et al.: five epochs of the heads at 0.001, then five of everything at a tenth of that. It needs a GPU.
defaults:
  - override /model: mask_rcnn
  - override /settings: fixed
  - _self_

data:
  batch_size: 2
  min_steps: 100
  max_steps: 100000
model:
  backbone: maskrcnn_resnet50_fpn
  size: 800
  augment: {mosaic: 0.0}
  optimizer: {name: sgd, lr: 0.001, weight_decay: 0.0001, warmup: 0.0}
trainer:
  max_epochs: 10
