# @package _global_
# Jiang et al. (2023), long calls, with the autoregressive LSTM. For transfer they set model.binary=true.
defaults:
  - shared/jiang
  - override /model: calls
  - override /model/sequence: ar_lstm
  - _self_

model:
  sequence: {dropout: 0.2}
  optimizer: {lr: 0.0005}
