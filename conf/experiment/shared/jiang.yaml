# @package _global_
# What the recipes of Jiang et al. (2023) share. docs/calls.md lists where they depart from the paper.
defaults:
  - override /settings: fixed
  - _self_

data:
  batch_size: 1
  passes: 1.0
  min_steps: 1
  max_steps: 100000
  positive_share: 0.0
split:
  shares: [0.8, 0.1, 0.1]
seed: ${split.seed}
monitor: val/f1_weighted
model:
  labels: touched
  backbone: facebook/wav2vec2-base
  layer: null
  feature_chunk: 120.0  # whole clips, up to two minutes
  chunk: 120.0
  standardise: false
  feature_dropout: 0.0
  class_weights: 1.0
  sequence: {layers: 2, width: 1024}
  events: {smoothing: 0.0, threshold: 0.5, merge_gap: 0.0, min_length: 0.0}
  optimizer: {name: adam, weight_decay: 0.0001, schedule: plateau, warmup: 0.0}
trainer:
  max_epochs: 200
  gradient_clip_val: null
callbacks:
  early_stopping: {patience: 50}
hydra:
  sweeper:
    params:  # with -m
      split.seed: 0,42,3407
