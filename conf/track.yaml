# Link a study's boxes into tracks.
#
# examples:
#   chimpbench track input=detections out=tracked
#   chimpbench track input=megadetector-boxes tracker.sure_score=0.3 out=tracked
#   chimpbench track input=detections tracker=siamese out=tracked
#   chimpbench track input=detections tracker=moving_points --cfg job      (shows the tracker's settings too)
#
# Only appearance needs the videos. Events and identities on previous tracks are transferred to the new ones.
# Run the same command again to continue it.
defaults:
  - _self_
  - shared/appearance@_here_
  - tracker: motion  # motion, siamese or moving_points

input: ???  # a study with boxes
out: null   # by default a directory under runs/
media_root: null  # the directory to which the study's recordings have moved
parts: null # box labels that are body parts; by default head, face, arm, leg and body; or pairs: snout=bear
fill: true  # add an interpolated box, marked `filled`, in each frame where a track was missed
