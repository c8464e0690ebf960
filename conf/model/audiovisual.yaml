# @package _global_
defaults:
  - shared/behaviour@model
  - shared/video_training@_global_
  - /model/network@_global_.model.network: audiovisual
  - /model/module@_global_.model.module: audiovisual
  - /model/audio_encoder@_global_.model.audio_encoder: spectrogram
  - /model/visual_encoder@_global_.model.visual_encoder: crops
  - /model/preset@_global_.model.preset: null  # follows the backbones
  - /model/head@_global_.model.head: null      # linear, mlp or attention
  - _self_

model:
  name: audiovisual
