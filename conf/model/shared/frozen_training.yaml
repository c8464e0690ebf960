# What changes if every encoder is frozen, so that only a head is trained.
model:
  head:
    hidden: []
    dropout: 0.0
  optimizer:
    lr: 0.0005
  module:
    backbone_lr: null
    trainable_blocks: null
data:
  batch_size: 32
  passes: 1.0
  min_steps: 40
  max_steps: 200
trainer:
  max_epochs: 5
