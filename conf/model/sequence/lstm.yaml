_target_: chimpbench.networks.Lstm
_partial_: true
_optional_: [name, directions, layers, width, dropout, direction_count, num_layers, hidden_size]
name: lstm
directions: 1
layers: 2
width: 128
dropout: 0.2
direction_count: ${.directions}
num_layers: ${.layers}
hidden_size: ${.width}
