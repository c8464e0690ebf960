# Segment the animals in unlabelled images with a trained Mask R-CNN.
#
# examples:
#   chimpbench autolabel checkpoint=runs/masks/best.ckpt input=photos out=labelled
#   chimpbench autolabel checkpoint=runs/masks/best.ckpt input=videos frame_gap=30 threshold=0.9 out=labelled
#
# It writes a study with polygons, and an image of each in cutouts/. Delete incorrect ones before `compose`.
checkpoint: ???  # a run of model=mask_rcnn
input: ???       # a file, a directory tree or a study
out: null        # by default a directory under runs/
media_root: null  # the directory to which the study's recordings have moved
threshold: null  # by default one for each class, selected on validation data
frame_gap: 10.0  # minimum seconds between the frames sampled from a video
device: auto     # cpu, cuda or mps
precision: auto  # 16 bits where the hardware supports them; or fp32, bf16, fp16
trusted_modules: null  # such as [mylab]: the modules from which a checkpoint may name classes
