# What a detector changes in train.yaml. Its epoch is counted in images.
data:
  batch_size: 8
  passes: 1.0
  min_steps: 30
  max_steps: 60
trainer:
  max_epochs: 20
