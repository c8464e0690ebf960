# A pretrained audio model whose features are cached.
defaults:
  - /model/shared/audio_model@_global_
  - _self_

_target_: chimpbench.networks.FrozenAudioEncoder
backbone:
  _target_: chimpbench.networks.pretrained.load_audio_backbone
  backbone: ${model.audio.backbone}
  layer: ${model.audio.layer}
  sample_rate: ${model.audio.sample_rate}
  segment_seconds: ${model.audio.segment}
  pretrained: ${model.audio.pretrained}
  default_layer_count: 4
overlap: ${model.audio.overlap}
channel: ${model.audio.channel}
window_seconds: ${model.audio.window}
stride_seconds: ${model.stride}
pooling: ${model.pooling}
