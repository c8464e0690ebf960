_target_: chimpbench.networks.BehaviourNetwork
_optional_: [hidden_sizes, dropout]
encoders:
  visual: ${model.visual_encoder}
hidden_sizes: ${model.head.hidden}
dropout: ${model.head.dropout}
window_seconds: ${model.window}
stride_seconds: ${model.stride}
scoring: ${model.scoring}
