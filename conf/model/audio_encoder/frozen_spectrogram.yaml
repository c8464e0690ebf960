# An image backbone on a log-mel spectrogram, whose features are cached.
defaults:
  - spectrogram@backbone.encoder
  - _self_

_target_: chimpbench.networks.FrozenAudioEncoder
backbone:
  _target_: chimpbench.networks.SpectrogramBackbone
  encoder:
    window_seconds: ${model.audio.segment}  # by default 1,024 hops
    silence_margin_seconds: null
    chunk_point_count: 1
    pooling: mean
channel: ${model.audio.channel}
window_seconds: ${model.audio.window}
stride_seconds: ${model.stride}
pooling: ${model.pooling}
