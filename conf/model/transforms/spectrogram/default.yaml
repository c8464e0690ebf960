mel_shift:
  _target_: chimpbench.transforms.RandomMelShift
  max_shift: ${model.audio.augment.shift_mels}
spec_augment:
  _target_: chimpbench.transforms.SpecAugment
  max_frequency_fraction: ${model.audio.augment.mask_mels}
  max_time_fraction: ${model.audio.augment.mask_time}
