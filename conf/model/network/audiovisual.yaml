_target_: chimpbench.networks.BehaviourNetwork
_optional_: [fusion, hidden_sizes, dropout]
encoders:
  audio: ${model.audio_encoder}
  visual: ${model.visual_encoder}
fusion: ${model.fusion}
hidden_sizes: ${model.head.hidden}
dropout: ${model.head.dropout}
window_seconds: ${model.window}
stride_seconds: ${model.stride}
scoring: ${model.scoring}
