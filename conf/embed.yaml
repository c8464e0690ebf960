# Store an embedding for each window, image or track of an archive, for `search` and `propose`.
#
# examples:
#   chimpbench embed input=/media/drive backbone=birdnet.tflite out=embeddings
#   chimpbench embed input=photos backbone=facebook/dinov2-small out=embeddings
#   chimpbench embed input=tracked-study backbone=runs/visual pooling=mean out=embeddings
#   chimpbench embed input=/archive backbone=openai/whisper-tiny hydra/launcher=submitit_slurm shards=50
#
# Run the same command again to continue it, or to add new files.
defaults:
  - _self_
  - optional launcher_defaults: null  # follows hydra/launcher

input: ???        # a file, a directory tree or a study
backbone: ???     # any backbone of a behaviour model, or a run of one
out: null         # by default a directory under runs/
modality: auto    # audio or visual; by default as the backbone takes, or visual if the input has images or video
level: auto       # scene or track; by default a visual backbone takes a study's tracks, if it has any
window: null      # seconds in a window; by default 3
stride: null      # seconds between windows; by default half a window
pooling: none     # mean stores one embedding for each track or recording
layer: null       # as model.audio.layer or model.visual.layer
sample_rate: null # in Hz, for an ONNX or TFLite file that does not declare it
size: null        # pixels of a visual backbone's input; by default 224, or as a video model expects
channel: null     # mix, or a channel's number from 1
path_pattern: null  # such as "{site}/{year}/*", for the end of each recording's path
timezone: null    # of recorded_at, such as Africa/Conakry
recorder_timezone: null  # of recorder clocks that state no UTC offset, such as UTC; by default timezone
media_root: null  # the directory to which a study's recordings have moved
device: auto      # cpu, cuda or mps
precision: auto   # 16 bits where the hardware supports them; or fp32, bf16, fp16
batch_size: null  # chunks per batch
shards: null      # jobs, with hydra/launcher=joblib or submitit_slurm; by default as many as run at a time
trusted_modules: null  # such as [mylab]: the modules from which a checkpoint may name classes
cache:
  dir: null       # by default $CHIMPBENCH_CACHE, else the system's cache directory
  max_gb: 50
