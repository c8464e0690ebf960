# What also changes if frozen encoders learn from labels of whole clips, which say little about timing.
model:
  window: 3.0
  stride: 1.5
  pooling: mean
  optimizer:
    lr: 0.0015
# A short schedule regularizes the head. It is one epoch, since few validation clips cannot select the best.
data:
  passes: 2.0
  min_steps: 64
  max_steps: 1000
trainer:
  max_epochs: 1
