# What still images change. They have one frame, which is one point.
model:
  window: 0.5
  stride: 0.5
  pooling: mean
  visual:
    backbone: facebook/dinov2-small
    size: 112
    fps: 2
