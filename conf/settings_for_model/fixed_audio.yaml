data:
  passes: 2.0
trainer:
  max_epochs: 15
