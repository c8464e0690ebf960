# Zhang et al. (2018): trains on weighted means of two examples and of their targets.
mixup:
  _target_: chimpbench.transforms.Mixup
  alpha: 0.2
  probability: 0.5
