# What changes if a pretrained Transformer is trained, whose weights a large learning rate would destroy.
model:
  backbone_lr: 5.0e-5
  optimizer:
    lr: 0.001
  head:
    hidden: []
data:
  batch_size: 8
  passes: 1.0
trainer:
  max_epochs: 5
  gradient_clip_val: 1.0
