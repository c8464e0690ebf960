# What the models that take video change. A second of video costs about ten times a second of audio.
model:
  optimizer:
    lr: 0.002
data:
  batch_size: 8
  passes: 1.4
  min_steps: 30
trainer:
  max_epochs: 10
