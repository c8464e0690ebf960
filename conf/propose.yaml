# Cut the clips that are most worth labelling out of an archive: by a model's scores, or as a diverse sample.
#
# examples:
#   chimpbench propose input=embeddings count=100 out=first-sample
#   chimpbench propose input=search-result count=50 format=raven out=to-label
#   chimpbench propose checkpoint=runs/audio input=/media/drive detector=runs/yolo out=to-label
#   chimpbench propose checkpoint=runs/audio input=my-study pick=uncertain count=200 format=raven out=round-2
#
# Label the clips, then: chimpbench import annotations=to-label/labels add=true out=my-study
defaults:
  - _self_
  - shared/appearance@_here_
  - shared/pretrained@_here_
  - tracker: motion

checkpoint: null # a run of any model; without one, the scores in input, the detector or a sample decide
input: ???       # a file, a directory tree, a study, or the output of predict, search or embed; what a
                 # study's reviewed.csv lists is not proposed again
out: null        # by default a directory under runs/
media_root: null  # the directory to which the study's recordings have moved
share: 0.07      # the fraction of the total duration to propose, or
count: null      # this many clips
length: 6.0      # seconds in a clip
pick: likeliest  # highest scores; or uncertain: nearest to the model's thresholds
classes: null    # the labels to rank by; by default all
seed: null       # of a sample; by default 0
format: via      # or raven, with audio-only clips
detector: null   # a detector, as for predict, to give each animal its own row of the timeline
detector_fps: 5  # the maximum frame rate of the detector's input
channel: null    # mix, or a channel's number from 1; by default as in training
device: auto     # cpu, cuda or mps
precision: auto  # 16 bits where the hardware supports them; or fp32, bf16, fp16
trusted_modules: null  # such as [mylab]: the modules from which a checkpoint may name classes
cache:
  dir: null
  max_gb: 50
