model:
  size: 300
  augment: {occlusion: null, rotate: null}
