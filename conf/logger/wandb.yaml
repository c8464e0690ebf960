# Sends settings, metrics and curves to Weights & Biases. No media, file names, printed output or checkpoints.
defaults:
  - csv
  - _self_

wandb:
  _target_: pytorch_lightning.loggers.WandbLogger
  project: chimpbench
  entity: null
  name: null   # by default the run's directory
  group: null  # by default the sweep's directory
  offline: false
  log_model: false
  settings:
    console: "off"
    disable_git: true
    x_disable_meta: true
