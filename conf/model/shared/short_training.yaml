# What changes in a run of a few epochs, which is too short to follow its validation curve.
weight_averaging: null
model:
  optimizer:
    schedule: cosine
