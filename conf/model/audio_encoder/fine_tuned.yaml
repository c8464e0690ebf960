# Whisper, AST or a wav2vec 2.0 model, trained with the head.
defaults:
  - /model/shared/audio_model@_global_
  - _self_

_target_: chimpbench.networks.FineTunedAudioEncoder
backbone:
  _target_: chimpbench.networks.pretrained.load_audio_backbone
  backbone: ${model.audio.backbone}
  layer: ${model.audio.layer}
  sample_rate: ${model.audio.sample_rate}
  segment_seconds: ${model.audio.segment}
  pretrained: ${model.audio.pretrained}
channel: ${model.audio.channel}
window_seconds: ${model.audio.window}
stride_seconds: ${model.stride}
pooling: ${model.pooling}
