# Evaluate a checkpoint, or any program's predictions, against a study's annotations.
#
# examples:
#   chimpbench evaluate data.root=other-site checkpoint=runs/audio/best.ckpt out=runs/other-site
#   chimpbench evaluate data.root=my-study checkpoint=runs/audiovisual/best.ckpt modalities=visual
#   chimpbench evaluate data.root=my-study predictions=found split.by=year split.test=2013
#   chimpbench evaluate data.root=bonobos checkpoint=runs/orangutan-calls/best.ckpt binary=true
#   chimpbench evaluate -m data.root=my-study checkpoint=runs/yolo post.suppression=nms,soft_nms post.boost=0,0.1
#
# Recordings that the model was trained or validated on are excluded.
defaults:
  - _self_
  - shared/appearance@_here_
  - shared/post@_here_
  - task: null       # for predictions=; by default chosen from the tables of both studies
  - evaluator: null  # by default that of the task
  - tracker: motion  # for a detector: motion, siamese, moving_points or none

data:
  root: ???             # the study with the ground-truth annotations, or several: [a,b]
  classes: null         # the labels to evaluate, or with a binary call model, those that count as calls
  label_column: null    # a column of recordings.csv, in place of events.csv; by default as in training
  test_sources: [full]  # the sources in reviewed.csv to test on
checkpoint: null  # a run's best.ckpt, or an ensemble: [a,b]; or
predictions: null # a prediction study
out: null         # by default a directory under runs/
media_root: null  # the directory to which the study's recordings have moved
split:
  by: null        # a column of recordings.csv
  test: null      # its value or values to test on; by default all, or a split column's test
include_seen: false  # true also evaluates training and validation recordings
level: auto       # scene, track, frame (for calls) or box; by default as the prediction and the study allow
parts: null       # box labels that are body parts; by default head, face, arm, leg and body; or pairs: snout=bear
binary: false     # for calls: call or no call, whatever the label
onset_tolerance: 0.05  # seconds of onset error that are tolerated, for event F1
collar: 0.5       # seconds around each event that AP and F1 exclude
threshold: null   # for F1; by default the model's own, or for another program's events, all of them
gate_margin: null # for an audio model: plot recall against time skipped, as a gate with this margin in seconds
use: auto         # scores or events; by default the stored scores, if there are any
stride: 0.5       # seconds between the points at which another program's events are evaluated
channel: null     # mix, or a channel's number from 1; by default as in training
modalities: null  # audio or visual, to disable the other encoder of an audiovisual model
embeddings: null  # for a model that was trained on stored embeddings: the directory of these recordings' files
device: auto      # cpu, cuda or mps
precision: auto   # 16 bits where the hardware has them; or fp32, bf16, fp16
batch_size: null  # chunks per batch
chunk: null       # seconds scored in one pass, where the backbone allows a choice
trusted_modules: null  # such as [mylab]: the modules from which a checkpoint may name classes
cache:
  dir: null       # by default $CHIMPBENCH_CACHE, else the system's cache directory
  max_gb: 50
