defaults: [default, _self_]
white_noise:
  _target_: mylab.AddWhiteNoise
  std: 0.01
