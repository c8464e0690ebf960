# A video or image backbone on square crops along a track, or on whole frames.
_target_: chimpbench.networks.VisualEncoder
_optional_: [backbone, architecture, pretrained, temporal, frozen, static_gain, temporal_head]
backbone: ${model.visual.backbone}
architecture: ${model.visual.architecture}
pretrained: ${model.visual.pretrained}
temporal: ${model.visual.temporal}
frozen: ${model.visual.frozen}
static_gain: ${model.visual.still_gain}
temporal_head: ${model.visual.temporal_head}
image_size: ${model.visual.size}
box_smoothing_seconds: ${model.visual.steady}
box_margin: ${model.visual.margin}
fps: ${model.visual.fps}
window_seconds: ${model.visual.window}
stride_seconds: ${model.stride}
pooling: ${model.pooling}
