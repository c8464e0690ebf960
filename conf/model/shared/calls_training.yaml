# What the call detector changes in train.yaml.
data:
  batch_size: 8
  passes: 2.0
  min_steps: 30
trainer:
  max_epochs: 15
  gradient_clip_val: 1.0
