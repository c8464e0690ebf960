# @package _global_
# Bain et al. (2021), scene-level audio. Their weights were pretrained on VGGSound, and these on ImageNet.
defaults:
  - shared/bain
  - override /model: audio
  - _self_

model:
  optimizer: {name: adam, lr: 0.005, weight_decay: 0.0, schedule: constant}
