# What also changes if that backbone is the default, DINOv2, which learns in fewer and smaller steps.
model:
  backbone_lr: 2.5e-5
  trainable_blocks: 6
  optimizer:
    lr: 0.003
trainer:
  max_epochs: 5
