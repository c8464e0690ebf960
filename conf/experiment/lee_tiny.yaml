# @package _global_
# Lee et al., YOLOv4-Tiny, which was their best. It starts from random weights, unless given model.init.
defaults:
  - shared/lee
  - override /model: yolo
  - _self_

model:
  backbone: yolov4_tiny
  pretrained: false
  strides: [16, 32]
  neck: {widths: [128, 256], depth: 0, pooling: false, bottom_up: false}
