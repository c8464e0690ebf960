# For the call detector: masks bands of features and intervals of frames.
spec_augment:
  _target_: chimpbench.transforms.FeatureMasking
  max_feature_fraction: 0.2
  max_time_fraction: 0.02
