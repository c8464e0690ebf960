# Measure how well two observers' studies agree, on the time that both reviewed.
#
# examples:
#   chimpbench agreement studies=[first-observer,second-observer] out=agreement
#   chimpbench agreement studies=[a,b] level=individual classes=[grooming,eating] tolerance=1
studies: ???      # two studies of the same recordings
out: null         # by default a directory under runs/
media_root: null  # the directory to which the studies' recordings have moved
classes: null     # by default all
level: null       # scene, track or individual; by default track if both studies follow tracks
tolerance: 0.5    # seconds between the starts of two events that count as one
