# The backbone can also be ssd300_vgg16: torchvision's own SSD300, trained on COCO.
defaults:
  - shared/detector@_here_
  - shared/detector_training@_global_
  - /model/network@_global_.model.network: ssd
  - _self_

name: ssd
post:
  nms_overlap: 0.45
