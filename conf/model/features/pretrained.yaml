# Whisper, AST, or a wav2vec 2.0 model that is fine-tuned.
_target_: chimpbench.networks.BackboneFrontEnd
_optional_: [name]
name: pretrained
backbone:
  _target_: chimpbench.networks.pretrained.load_audio_backbone
  backbone: ${model.backbone}
  layer: ${model.layer}
  pretrained: ${model.pretrained}
