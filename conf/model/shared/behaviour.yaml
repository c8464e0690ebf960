# What the three behaviour models share. Each ignores the encoder it lacks, so one sweep can vary both.
defaults:
  - /task@_global_.task: behaviour
  - /evaluator@_global_.evaluator: behaviour
  - /data@_global_.data: behaviour
  - /model/loss@_global_.model.loss: bce
  - /model/fusion@_global_.model.fusion: concat
  - /model/transforms/waveform@_global_.model.transforms.waveform: default
  - /model/transforms/spectrogram@_global_.model.transforms.spectrogram: default
  - /model/transforms/video@_global_.model.transforms.video: default
  - /model/transforms/batch@_global_.model.transforms.batch: none
  - /model/shared/optimization@_global_
  - /model/lr_scheduler@_global_.model.lr_scheduler: default
  - _self_

window: null       # seconds pooled around each scored point; by default about as long as a typical event
stride: null       # seconds between points; by default a sixth to a third of the window
scoring: one_pass  # or window: the backbone takes each window separately, as in the paper
chunk: null        # seconds in a training chunk; by default two windows or twelve strides
pooling: centred   # the means of the window and of its centre; or attention; or mean, as in the paper
recording_pooling: null  # of scores over time, for level=recording: linear_softmax, log_mean_exp, mean or max
head:
  hidden: [512, 256]
  dropout: 0.1
modality_dropout: 0.5  # audiovisual only: the weight in the loss of scores from one modality
backbone_lr: null       # the backbones' learning rate; by default optimizer.lr, or 5e-5 for a Transformer
trainable_blocks: null  # train only this many of each backbone's last blocks

audio:
  backbone: resnet18.a1_in1k  # a timm or Hugging Face name; a weights, ONNX or TFLite file; or embeddings
  architecture: null          # the network that a weights file is for; by default its name, else resnet18
  pretrained: true
  frozen: null                # true trains only the head, on cached features
  layer: null                 # of an audio model: a number, a list, or in ONNX and TFLite a tensor's name
  segment: null               # seconds that an audio model takes at a time; by default as its weights expect
  overlap: null               # the fraction by which the segments of an ONNX or TFLite model overlap
  init: null                  # a run whose encoder, with its config, initializes this one
  window: null                # by default model.window
  channel: mix                # or a channel's number, from 1
  silence_margin: null        # seconds from any sound beyond which silence scores 0; by default half a stride
  # The spectrogram. By default each is derived from the training split; see docs/audio-settings.md.
  sample_rate: null
  fft: null         # samples
  hop: null         # samples
  mels: null        # the number of bands
  low_hz: null
  high_hz: null
  corner_hz: null   # bands are evenly spaced below it, and logarithmically above; 700 is the mel scale
  log_offset: null  # added to the magnitudes before the logarithm
  augment:
    gain_db: 10     # each way
    shift_mels: 2   # each way
    mask_mels: 0.2  # the maximum width of two masked bands, as a fraction
    mask_time: 0.1
    background:
      share: 0.5             # the probability of adding background noise to a chunk
      below_db: [5, 25]      # the range of the signal-to-noise ratio
      positives_only: false  # true, as in the paper, makes the mixing itself a cue

visual:
  backbone: resnet18.a1_in1k  # as for audio; or VideoMAE, V-JEPA 2 or a torchvision network such as r3d_18
  architecture: null
  pretrained: true
  init: null
  window: null
  temporal: auto  # inflated (for plain ResNets) or per_frame (under a small temporal head)
  frozen: false   # train only the head, on cached features
  layer: null     # of VideoMAE or V-JEPA 2: a number or a list; by default the last
  frames: null    # that V-JEPA 2 takes at a time; by default as its weights expect
  still_gain: 0.03    # inflated only: the initial gain of a clip's static part; null for no filter
  temporal_head: true # inflated only: temporal convolutions replace the last stage
  size: 48        # pixels; the paper's 128 takes seven times as long
  fps: null       # by default eight frames a stride, and at most 25
  steady: 1.0     # seconds over which a track's boxes are averaged, to remove jitter
  margin: 0.0     # added to each side of a box, as a fraction of its size
  augment:
    smallest_crop: 0.9  # fraction of the area
    flip: 0.5
    colour: 0.15

optimizer:
  name: adamw  # adamw, adam or sgd
  lr: 0.001
  weight_decay: 0.01
  momentum: 0.9
  schedule: adaptive  # adaptive, cosine, geometric, constant or plateau
  warmup: 0.05      # fraction of the steps
  final_lr: 1.0e-5
