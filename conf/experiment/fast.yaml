# @package _global_
# An audio model for large archives on a CPU: its network does a fifth of the default's work.
defaults:
  - override /model: audio
  - _self_

model:
  audio:
    backbone: mobilenetv3_large_100.ra_in1k
