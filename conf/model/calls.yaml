defaults:
  - features: log_mel   # or wav2vec2, spectrogram or waveform, as in model/features=wav2vec2
  - sequence: bilstm    # or lstm, transformer, ar_lstm or ar_bilstm
  - /task@_global_.task: calls
  - /evaluator@_global_.evaluator: calls
  - /data@_global_.data: calls
  - /model/loss@_global_.model.loss: cross_entropy
  - /model/transforms/features@_global_.model.transforms.features: none
  - /model/transforms/batch@_global_.model.transforms.batch: none
  - /model/network@_global_.model.network: calls
  - /model/module@_global_.model.module: calls
  - /model/shared/optimization@_global_
  - /model/lr_scheduler@_global_.model.lr_scheduler: default
  - shared/calls_training@_global_
  - _self_
  - /model/preset@_global_.model.preset: null  # follows frozen

name: calls
binary: false   # true: call or no call, whatever the label
labels: centre  # a frame takes the label at its centre; or touched, as in the paper
channel: mix    # or a channel's number, from 1

# Setting backbone, layer, pretrained or frozen=false selects a speech model in place of log_mel.
backbone: facebook/wav2vec2-base-960h  # or Whisper or AST: a Hugging Face name, a directory or a weights file
layer: 0          # whose output is used: 0 is before the first Transformer layer, and null the last
pretrained: true
frozen: null            # false fine-tunes the backbone
backbone_lr: null       # its learning rate; by default 5e-5
trainable_blocks: null  # train only this many of its last blocks
feature_chunk: null  # seconds of audio that the front end takes at a time; by default 500 frames
standardise: true    # each feature, by its mean and standard deviation in training
feature_dropout: 0.1
chunk: null          # seconds that the sequence model takes at a time; by default 300 frames
class_weights: 0.5   # a label's weight is its frequency to the minus this power

events:  # from frames to calls; each is tuned on validation data unless it is given
  smoothing: null   # seconds
  threshold: null
  merge_gap: null   # seconds
  min_length: null  # seconds

optimizer:
  name: adamw  # adamw, adam or sgd
  lr: 0.003
  weight_decay: 0.01
  momentum: 0.9
  schedule: adaptive  # adaptive, cosine, geometric, constant or plateau
  warmup: 0.05      # fraction of the steps
  final_lr: 1.0e-5
