# Train a model, and test it on held-out recordings.
#
# examples:
#   chimpbench train data.root=my-study model=audio split.by=year split.test=2013 out=runs/audio
#   chimpbench train data.root=my-study model=calls model/features=log_mel model.binary=true
#   chimpbench train data.root=my-study experiment=bain_audio logger=wandb
#   chimpbench train -m data.root=my-study model=audio,visual,audiovisual split.test=each seed=0,1,2 out=ablation
#   chimpbench train -m data.root=my-study data.train_fraction=0.1,0.3,1 seed=0,1,2 out=label-efficiency
#   chimpbench train -m data.root=my-study model=audiovisual model/loss=bce,focal model/fusion=concat,gated
#   chimpbench train --config-path runs/audio --config-name config seed=1 out=runs/audio-seed-1
#   chimpbench train -m data.root=my-study split.by=camera split.folds=5 hydra/launcher=submitit_slurm
#   chimpbench train -m data.root=my-study hydra/sweeper=optuna "model.optimizer.lr=tag(log,interval(1e-4,1e-2))"
#   chimpbench train model=visual --cfg job      (also shows the model's and the trainer's keys)
#
# Run the same command again to continue it.
defaults:
  - _self_
  - optional launcher_defaults: null  # follows hydra/launcher: joblib, submitit_local or submitit_slurm
  - trainer: default   # default, cpu, gpu or ddp
  - model: audio       # audio, visual, audiovisual, calls, yolo, ssd or mask_rcnn
  - logger: csv        # csv, tensorboard, wandb or none
  - callbacks: default # default or none
  - settings: derived  # from the training data; or fixed, as in the papers' recipes
  - optional settings_for_task@_global_: ${settings}_${task}
  - optional settings_for_model@_global_: ${settings}_${model}
  - experiment: null   # a paper's recipe: bain_*, jiang_* or lee_*
  - debug: null        # quick or profile

data:
  root: ???             # the study's directory, or several: [a,b]
  classes: null         # the labels to train on, such as [drumming,eating]; by default all
  label_column: null    # a column of recordings.csv or tracks.csv with the labels, in place of events.csv
  train_fraction: null  # such as 0.25: train on this fraction of the training recordings, drawn by seed; or
  examples_per_class: null  # on this many recordings of each class, and as many with no event
  test_sources: [full]  # the sources in reviewed.csv to test on
  batch_size: 16        # chunks
  passes: 1.0           # over the reviewed time in each epoch, but
  min_steps: 25         # at least this many steps and
  max_steps: 400        # at most this many
  steps_per_epoch: null # overrides those three
  positive_share: 0.5   # the fraction of the chunks that are centred on an event
  jitter: null          # seconds each way; by default model.stride
  workers: null         # loader processes; by default up to 8 for an NVIDIA GPU, and otherwise none
split:
  by: null    # a column of recordings.csv; by default split, else year, else recordings at random
  test: null  # a value, a list, or with -m, each; [] for no test set; by default test, else the latest
  val: null   # by default val, else whole groups from the training data
  folds: null # divide the groups into this many folds; test and val are then fold numbers
  shares: null  # such as [0.8,0.1,0.1], to draw the training, validation and test groups at random
  seed: 0     # for random splits; separate from the model's seed
level: auto   # scene or track; by default track if events are tied to tracks
collar: 0.5   # seconds around each event that AP and F1 leave out
onset_tolerance: 0.05  # seconds by which a call's onset may be off, for event F1
monitor: val/score  # selects best.ckpt; each model's page in the manual says what it is
weight_averaging: true  # validate and save a moving average of the weights
seed: 0
out: null     # by default a directory under runs/
media_root: null  # the directory to which the study's recordings have moved
trusted_modules: null  # such as [mylab]: the modules from which a checkpoint may name classes
cache:
  dir: null   # by default $CHIMPBENCH_CACHE, else the system's cache directory
  max_gb: 50
