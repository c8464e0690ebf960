# Draw a study's boxes, tracks and events on its videos and images.
#
# examples:
#   chimpbench render input=tracked out=videos
#   chimpbench render input=predictions files=[a.mp4,site2/b.mp4] min_score=0.8 out=to-show
#
# Videos keep their audio, and play in a browser. Run the same command again to continue it.
input: ???      # a study, such as a prediction
out: null       # by default a directory under runs/
media_root: null  # the directory to which the study's recordings have moved
files: []       # recordings, by the ends of their paths; by default all that have boxes or events
min_score: 0.2  # leave out events, and boxes with no track, with a lower score
parts: null     # box labels that are body parts; by default head, face, arm, leg and body; or pairs: snout=bear
width: 1280     # the maximum width in pixels
