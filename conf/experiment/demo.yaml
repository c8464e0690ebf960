# @package _global_
# Short enough for two CPU cores. Half of the synthetic drumming bouts last about 0.3 s.
defaults:
  - override /settings: fixed
  - _self_

data:
  classes: [nut_cracking, drumming, eating]
  batch_size: 6
  steps_per_epoch: 45
split:
  by: year
model:
  window: 1.5
  stride: 0.25
  audio:
    mels: 32
  visual:
    fps: 12.5
    size: 32
trainer:
  max_epochs: 4
