# The backbone can also be maskrcnn_resnet50_fpn: torchvision's own, trained on COCO.
defaults:
  - shared/detector@_here_
  - shared/detector_training@_global_
  - /model/network@_global_.model.network: mask_rcnn
  - _self_

name: mask_rcnn
optimizer:
  lr: 0.002
  schedule: two_stage
