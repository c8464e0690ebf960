# Embeddings that another program computed.
_target_: chimpbench.networks.StoredAudioEncoder
backbone:
  _target_: chimpbench.networks.StoredEmbeddings
  backbone: ${model.audio.backbone}
window_seconds: ${model.audio.window}
stride_seconds: ${model.stride}
pooling: ${model.pooling}
