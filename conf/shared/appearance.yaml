appearance:  # for tracker=siamese, and for tracker.appearance above 0
  backbone: resnet18.a1_in1k
  architecture: null
  pretrained: true
  size: 128
