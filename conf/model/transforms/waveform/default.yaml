gain:
  _target_: chimpbench.transforms.RandomGain
  max_gain_db: ${model.audio.augment.gain_db}
