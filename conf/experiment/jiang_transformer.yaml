# @package _global_
# Jiang et al. (2023), pant-hoot phases, with the Transformer encoder.
defaults:
  - shared/jiang
  - override /model: calls
  - override /model/sequence: transformer
  - _self_

model:
  sequence: {layers: 6, width: 768, heads: 8, feed_forward: 1024, dropout: 0.4}
  optimizer: {lr: 0.0001}
