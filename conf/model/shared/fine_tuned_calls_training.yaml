# What changes if the call detector's backbone is trained.
model:
  backbone_lr: 5.0e-5
  module:
    backbone_lr: ${model.backbone_lr}
    trainable_blocks: ${model.trainable_blocks}
