# @package _global_
defaults:
  - shared/detector@model
  - shared/detector_training@_global_
  - /model/network@_global_.model.network: yolo
  - _self_

model:
  name: yolo
  # Null is derived from the training boxes.
  backbone: null  # as for any detector, or yolov4_tiny
  strides: null   # [8, 16, 32], [16, 32], [4, 8, 16, 32], [8, 16] or [4, 8, 16]
  neck:
    widths: null  # one for each stride
    depth: 1
    pooling: true
    bottom_up: false
  head: dense  # or anchors, as in YOLOv4
trainer:
  max_epochs: 30
options:
  head:  # the values of model.head
    dense: chimpbench.networks.AnchorFreeHead
    anchors: chimpbench.networks.AnchorHead
