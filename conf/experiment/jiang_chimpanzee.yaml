# @package _global_
# Jiang et al. (2023), pant-hoot phases: two layers of 1,024 units in each direction.
defaults:
  - shared/jiang
  - override /model: calls
  - override /model/sequence: bilstm
  - _self_

model:
  sequence: {dropout: 0.4}
  optimizer: {lr: 0.0001}
