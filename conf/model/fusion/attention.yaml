# Self-attention across the modalities at each point.
_target_: chimpbench.networks.AttentionFusion
_partial_: true
hidden_size: 256
num_heads: 4
