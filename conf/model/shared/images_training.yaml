# What changes if a backbone is trained on still images.
model:
  backbone_lr: 3.0e-4
  head:
    hidden: []
    dropout: 0.0
  optimizer:
    lr: 0.008
  visual:
    augment:
      smallest_crop: 0.8
data:
  batch_size: 16
  passes: 1.0
trainer:
  max_epochs: 10
  gradient_clip_val: 1.0
