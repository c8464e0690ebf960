_target_: chimpbench.networks.MaskRcnn
_optional_: [backbone, architecture, pretrained, tiling]
backbone: ${model.backbone}
architecture: ${model.architecture}
pretrained: ${model.pretrained}
image_size: ${model.size}
parts: ${model.parts}
postprocessing: ${model.post}
tiling: ${model.tiling}
