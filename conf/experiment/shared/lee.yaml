# @package _global_
# What the recipes of Lee et al. share. They also tried model.size=160 and 416. See docs/detection.md.
defaults:
  - override /settings: fixed
  - _self_

data:
  batch_size: 8
  min_steps: 1
  max_steps: 100000
monitor: val/ap45
model:
  size: 320
  head: anchors
  post: {suppression: soft_nms, boost: 0.1, boost_from: any}
trainer:
  max_epochs: 100
