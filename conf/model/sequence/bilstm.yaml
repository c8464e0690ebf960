name: lstm
directions: 2
layers: 2
width: 128
dropout: 0.2
