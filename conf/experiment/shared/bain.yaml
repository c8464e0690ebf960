# @package _global_
# What the recipes of Bain et al. (2021) share. docs/models.md lists where they depart from the paper.
defaults:
  - override /settings: fixed
  - _self_

data:
  batch_size: 16
  passes: 1.0  # an epoch is one pass over the reviewed time, however long that is
  min_steps: 1
  max_steps: 100000
  positive_share: 0.0  # windows are drawn uniformly
  jitter: 0.5
model:
  window: 3.0
  stride: 0.5
  scoring: window
  pooling: mean
  head: {hidden: [512, 256], dropout: 0.0}
  modality_dropout: 0.0
  audio:
    augment:
      gain_db: 0
      shift_mels: 0
      mask_mels: 0.0
      mask_time: 0.0
      background: {positives_only: true}
  visual: {window: 2.5, fps: 16, size: 128, still_gain: null, temporal_head: false, steady: 0}
  optimizer:
    name: sgd
    lr: 0.01
    momentum: 0.9
    weight_decay: 0.0005
    schedule: geometric
    warmup: 0.0
    final_lr: 1.0e-8
trainer:
  max_epochs: 20
callbacks:
  early_stopping: null
