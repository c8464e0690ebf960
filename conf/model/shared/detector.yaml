# What the three detectors share.
defaults:
  - /task@_global_.task: detection
  - /evaluator@_global_.evaluator: detection
  - /data@_global_.data: detection
  - /model/module@_global_.model.module: detection
  - /model/transforms/batch@_global_.model.transforms.batch: none
  - /model/shared/optimization@_global_
  - /model/lr_scheduler@_global_.model.lr_scheduler: default
  - _self_

backbone: mobilenetv3_large_100.ra_in1k  # a timm name or a weights file
architecture: null  # the network that a weights file is for; by default its name, else resnet18
pretrained: true
init: null          # a run of the same model to start from, with its architecture
size: null          # pixels along an image's longer side; by default derived from the training boxes
frame_gap: 0.4      # the minimum seconds between the training frames of a video
parts: null         # labels, or their last words; by default head, face, arm, leg and body; or pairs: snout=bear

tiling:  # for small animals, in pixels at model.size; null is derived from the training boxes
  crop: null     # the side of a training crop; false trains on whole images
  tile: null     # the maximum side of a tile in prediction; false predicts on whole images
  overlap: null  # of the tiles; also the longer side of the largest box that a level detects
  levels: null   # of the image pyramid, each a quarter of the size of the last

augment:
  mosaic: 0.3  # the probability that an image is tiled with three others
  zoom: 1.5    # the maximum factor by which an image is scaled down; 1 for no change
  flip: 0.5
  colour: 0.3
  grey: 0.1    # the probability of grayscale, as in night images
  occlusion: 0.4  # the probability that random shapes hide part of an animal
  rotate: 0.0     # the probability of a rotation by 90, 180 or 270 degrees, as for images taken from above

post:  # from candidates to boxes; evaluate and predict can change these
  suppression: nms   # or soft_nms
  nms_overlap: 0.5
  sigma: 0.5         # of Soft-NMS
  boost: 0.0         # added to a low-confidence box that overlaps a high-confidence one of another part of the same species
  boost_below: 0.5   # the score below which a box has low confidence
  boost_overlap: 0.1
  boost_measure: iou # or smaller: the intersection over the smaller box
  boost_from: parts  # or any, as in the paper: also low-confidence boxes, and a box's own duplicates
  max_boxes: null    # per image; by default derived from the training boxes

optimizer:
  name: adamw  # adamw, adam or sgd
  lr: 0.001
  weight_decay: 0.05
  momentum: 0.9
  schedule: cosine  # or two_stage: half with the backbone frozen, then half at a tenth of the rate
  warmup: 0.05
  final_lr: 1.0e-5
