_target_: chimpbench.networks.Transformer
_partial_: true
_optional_: [name, layers, width, heads, feed_forward]
name: transformer
layers: 2
width: 128
heads: 4
feed_forward: 256
dropout: 0.1
num_layers: ${.layers}
hidden_size: ${.width}
num_heads: ${.heads}
dim_feedforward: ${.feed_forward}
