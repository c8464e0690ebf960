model:
  backbone: mobilenetv3_small_100.lamb_in1k
  size: 320
  strides: [8, 16, 32]
  neck: {widths: [32, 64, 96]}
  augment: {occlusion: null, rotate: null}
