defaults:
  - shared/behaviour@_here_
  - /model/network@_global_.model.network: audio
  - /model/module@_global_.model.module: audio
  - /model/audio_encoder@_global_.model.audio_encoder: spectrogram
  - /model/preset@_global_.model.preset: null  # follows the backbones
  - /model/head@_global_.model.head: null      # linear, mlp or attention
  - _self_

name: audio
