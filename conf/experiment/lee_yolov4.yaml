# @package _global_
# Lee et al., YOLOv4: CSPDarknet53, spatial pyramid pooling and a path aggregation neck.
defaults:
  - shared/lee
  - override /model: yolo
  - _self_

model:
  backbone: cspdarknet53.ra_in1k
  neck: {widths: [128, 256, 512], depth: 2, pooling: true, bottom_up: true}
