# Estimate precision against score from a reviewed sample, and the threshold for a precision.
#
# examples:
#   chimpbench review input=predictions order=stratified out=checked
#   chimpbench calibrate input=predictions review=checked min_precision=0.9 out=calibrated
#
# Then give out as calibration= to `predict`, `analyze` or `export`.
input: ???          # the prediction
review: ???         # the out= of `review`
out: null           # by default a directory under runs/
media_root: null    # the directory to which the study's recordings have moved
min_precision: 0.9  # the fraction of the retained detections that must be correct
conservative: false # true requires it of the lower end of the 95% interval
