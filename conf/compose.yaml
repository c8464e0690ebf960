# Paste segmented animals onto backgrounds, to train a detector on.
#
# examples:
#   chimpbench compose data.root=my-study out=composed
#   chimpbench compose data.root=my-study split.by=year split.test=2013 cutouts=labelled backgrounds=forest out=composed
#
# It writes a study whose split column keeps real images for validation and testing. Those are never sources.
data:
  root: ???        # a study with boxes
cutouts: null      # a study with polygons, such as autolabel's; by default the training split of data.root
backgrounds: null  # a directory of images with no animal; by default the empty regions of the training images
out: null          # by default a directory under runs/
media_root: null  # the directory to which the study's recordings have moved
pictures: 1000     # the number of images
originals: true    # also keep the real training images
size: 416          # an image's width and height in pixels
animals: 3         # the maximum number of animals in an image
scale: [0.25, 0.9] # an animal's longer side, as a fraction of size
occlusion: 0.5     # the probability that foliage partly occludes an animal
least_visible: 0.2 # an animal or a body part gets a box if more than this fraction is visible
parts: null        # box labels that are body parts; by default head, face, arm, leg and body; or pairs: snout=bear
frame_gap: 1.0     # the minimum seconds between the frames that are sampled from a video
seed: 0
split:  # as for train
  by: null
  test: null
  val: null
  folds: null
  shares: null
  seed: 0
cache:
  dir: null
  max_gb: 50
