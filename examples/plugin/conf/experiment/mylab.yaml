# @package _global_
# Every example at once.
defaults:
  - override /model: audiovisual
  - override /model/network: normalized
  - override /model/audio_encoder: conv
  - override /model/module: smooth
  - override /model/loss: dice
  - override /model/transforms/waveform: noisy
  - override /model/fusion: sum
  - override /evaluator: brier
