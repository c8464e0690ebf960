# View the runs of a sweep with: tensorboard --logdir OUT
defaults:
  - csv
  - _self_
tensorboard:
  _target_: pytorch_lightning.loggers.TensorBoardLogger
  name: logs
  version: tensorboard  # one directory, also when the run is continued
  default_hp_metric: false
