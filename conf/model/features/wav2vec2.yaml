_target_: chimpbench.networks.Wav2Vec2FrontEnd
_optional_: [name, backbone, layer, pretrained]
name: wav2vec2  # or HuBERT, WavLM and related models
backbone: ${model.backbone}
layer: ${model.layer}
pretrained: ${model.pretrained}
