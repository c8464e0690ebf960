model:
  size: 320
  augment: {occlusion: null, rotate: null}
