model:
  chunk: 6.0
  feature_chunk: 10.0
  optimizer: {schedule: cosine}
