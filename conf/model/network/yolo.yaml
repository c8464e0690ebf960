_target_: chimpbench.networks.Yolo
_optional_: [backbone, architecture, pretrained, tiling, strides, neck, head]
backbone: ${model.backbone}
architecture: ${model.architecture}
pretrained: ${model.pretrained}
image_size: ${model.size}
parts: ${model.parts}
postprocessing: ${model.post}
tiling: ${model.tiling}
strides: ${model.strides}
neck:
  _target_: chimpbench.networks.PanNeck
  _partial_: true
  widths: ${model.neck.widths}
  depth: ${model.neck.depth}
  spp: ${model.neck.pooling}
  bottom_up: ${model.neck.bottom_up}
head:
  _target_: ${options.head.${model.head}}
  _partial_: true
