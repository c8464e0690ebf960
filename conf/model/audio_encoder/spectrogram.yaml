# An image backbone on a log-mel spectrogram.
_target_: chimpbench.networks.AudioEncoder
_optional_: [front_end, backbone, architecture, pretrained, channel, silence_margin_seconds]
front_end:
  _target_: chimpbench.networks.LogMel
  sample_rate: ${model.audio.sample_rate}
  n_fft: ${model.audio.fft}
  hop_length: ${model.audio.hop}
  n_mels: ${model.audio.mels}
  f_min: ${model.audio.low_hz}
  f_max: ${model.audio.high_hz}
  corner_hz: ${model.audio.corner_hz}
  log_offset: ${model.audio.log_offset}
backbone: ${model.audio.backbone}
architecture: ${model.audio.architecture}
pretrained: ${model.audio.pretrained}
channel: ${model.audio.channel}
silence_margin_seconds: ${model.audio.silence_margin}
window_seconds: ${model.audio.window}
stride_seconds: ${model.stride}
pooling: ${model.pooling}
