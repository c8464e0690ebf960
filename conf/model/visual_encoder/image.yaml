# An image backbone on each frame separately.
defaults:
  - /model/shared/image_model@_global_
  - _self_

_target_: chimpbench.networks.ImageEncoder
backbone: ${model.visual.backbone}
architecture: ${model.visual.architecture}
pretrained: ${model.visual.pretrained}
frozen: ${model.visual.frozen}
image_size: ${model.visual.size}
fps: ${model.visual.fps}
window_seconds: ${model.visual.window}
stride_seconds: ${model.stride}
pooling: ${model.pooling}
