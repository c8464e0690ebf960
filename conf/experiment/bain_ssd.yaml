# @package _global_
# Bain et al.: SSD300 on VGG-16. It needs a GPU. See docs/detection.md.
defaults:
  - override /model: ssd
  - override /settings: fixed
  - _self_

data:
  batch_size: 16
  min_steps: 2
  max_steps: 100000
model:
  backbone: ssd300_vgg16
  augment: {mosaic: 0.0, zoom: 4, grey: 0.0}
  optimizer: {name: sgd, lr: 0.001, weight_decay: 0.0005}
trainer:
  max_epochs: 20
  accumulate_grad_batches: 2
