_target_: mylab.SumFusion
_partial_: true
output_dim: 256
