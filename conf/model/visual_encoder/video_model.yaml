# VideoMAE or V-JEPA 2, on square crops along a track or on whole frames.
defaults:
  - /model/shared/video_model@_global_
  - _self_

_target_: chimpbench.networks.PretrainedVideoEncoder
backbone:
  _target_: chimpbench.networks.pretrained.load_video_backbone
  backbone: ${model.visual.backbone}
  layer: ${model.visual.layer}
  image_size: ${model.visual.size}
  segment_frames: ${model.visual.frames}
  pretrained: ${model.visual.pretrained}
frozen: ${model.visual.frozen}
box_smoothing_seconds: ${model.visual.steady}
box_margin: ${model.visual.margin}
fps: ${model.visual.fps}
window_seconds: ${model.visual.window}
stride_seconds: ${model.stride}
pooling: ${model.pooling}
