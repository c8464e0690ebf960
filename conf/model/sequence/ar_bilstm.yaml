_target_: chimpbench.networks.AutoregressiveLstm
_partial_: true
_optional_: [name, directions, layers, width, dropout, direction_count, num_layers, hidden_size]
name: autoregressive
directions: 2
layers: 2
width: 128
dropout: 0.2
direction_count: ${.directions}
num_layers: ${.layers}
hidden_size: ${.width}
