# Find behaviour, calls or animals in a recording, a directory tree or a study.
#
# examples:
#   chimpbench predict detector=facebook/detr-resnet-50 input=/media/drive out=animals
#   chimpbench predict checkpoint=runs/audio/best.ckpt input=/media/drive out=predictions
#   chimpbench predict checkpoint=runs/audio/best.ckpt input=/media/drive out=predictions threshold=0.8 merge_gap=2
#   chimpbench predict checkpoint=runs/audiovisual detector=runs/yolo gate=runs/audio input=/media/drive out=predictions
#   chimpbench predict checkpoint=best.ckpt input=/archive out=predictions hydra/launcher=submitit_slurm shards=50
#
# Run the same command again to continue it, or to add new files. Changing only threshold, merge_gap,
# min_length, smoothing, calibration, path_pattern or a time zone rewrites the tables from the saved scores.
defaults:
  - _self_
  - shared/appearance@_here_
  - shared/post@_here_
  - shared/pretrained@_here_
  - tracker: motion  # for a detector: motion, siamese, moving_points or none
  - optional launcher_defaults: null  # follows hydra/launcher

checkpoint: null  # a run's best.ckpt, or an ensemble of runs: [a,b]
input: ???        # a file, a directory tree or a study
out: null         # by default a directory under runs/
media_root: null  # the directory to which the study's recordings have moved
detector: null    # a detector's run, a Hugging Face detector or a MegaDetector ONNX file: alone, or to find
                  # the tracks that a visual or audiovisual checkpoint scores
detector_fps: 5   # the maximum frame rate of the detector's input
identifier: null  # a run with data.label_column=individual, to predict who each track is
gate: null        # an audio run; video is processed only where its score reaches gate_threshold
gate_threshold: null  # by default half of its lowest threshold
gate_margin: 5.0  # seconds processed on each side of those points
threshold: null   # by default one for each class, selected on validation data
calibration: null  # the out= of `calibrate`: omit the events that score below its thresholds
merge_gap: null   # merge events up to this many seconds apart; by default 0, or for calls, as tuned
min_length: null  # then drop events shorter than this
smoothing: null   # for calls: seconds over which scores are averaged first
parts: null       # for a detector: the labels that are parts; by default as in training
level: auto       # scene, to score whole frames with a model that was trained on tracks
channel: null     # mix, or a channel's number from 1; by default as in training
modalities: null  # audio or visual, to disable the other encoder of an audiovisual model
path_pattern: null  # such as "{site}/{year}/*", for the end of each recording's path
timezone: null    # of recorded_at and start_at, such as Africa/Conakry
recorder_timezone: null  # of recorder clocks that state no UTC offset, such as UTC; by default timezone
embeddings: null  # for a model that was trained on stored embeddings: the directory of these recordings' files
device: auto      # cpu, cuda or mps
precision: auto   # 16 bits where the hardware supports them; or fp32, bf16, fp16
engine: auto      # on a CPU, an audio model is exported once for ONNX Runtime; or torch
batch_size: null  # chunks per batch
chunk: null       # seconds scored in one pass, where the backbone allows a choice
shards: null      # jobs, with hydra/launcher=joblib or submitit_slurm; by default as many as run at a time
trusted_modules: null  # such as [mylab]: the modules from which a checkpoint may name classes
cache:
  dir: null       # by default $CHIMPBENCH_CACHE, else the system's cache directory
  max_gb: 50
