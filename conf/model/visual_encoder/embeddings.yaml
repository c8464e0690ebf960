# Embeddings that another program computed.
_target_: chimpbench.networks.StoredVisualEncoder
backbone:
  _target_: chimpbench.networks.StoredEmbeddings
  backbone: ${model.visual.backbone}
fps: ${model.visual.fps}
window_seconds: ${model.visual.window}
stride_seconds: ${model.stride}
pooling: ${model.pooling}
