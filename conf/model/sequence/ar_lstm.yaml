name: autoregressive
directions: 1
layers: 2
width: 128
dropout: 0.2
