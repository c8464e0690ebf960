# A learned gate weights the modalities at each point.
_target_: chimpbench.networks.GatedFusion
_partial_: true
hidden_size: 512
