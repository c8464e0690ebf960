# best.ckpt and last.ckpt are always written.
early_stopping:
  _target_: pytorch_lightning.callbacks.EarlyStopping
  monitor: ${monitor}
  mode: max
  patience: 15  # epochs; a last resort, since the adaptive schedule anneals and ends a run before that
