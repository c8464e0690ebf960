# @package _global_
defaults:
  - shared/behaviour@model
  - shared/video_training@_global_
  - /model/network@_global_.model.network: visual
  - /model/module@_global_.model.module: visual
  - /model/visual_encoder@_global_.model.visual_encoder: crops
  - /model/preset@_global_.model.preset: null  # follows the backbones
  - /model/head@_global_.model.head: null      # linear, mlp or attention
  - _self_

model:
  name: visual
