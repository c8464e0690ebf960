model:
  pooling: attention
