# Write a study's events or boxes, or a trained model, for another program.
#
# Annotations can be opened, corrected and imported again. Files in out are never overwritten.
#
# formats:
#   events:  raven audacity textgrid elan boris via
#   boxes:   via coco labelme mot megadetector
#   labels of whole recordings:  recording_table
#   every table, typed for R and pandas:  parquet
#   for ecology:  detection_history independent_detections camtrap_dp
#   a media file for each detection:  clips
#   models:  onnx, for model=audio, yolo or ssd
#
# examples:
#   chimpbench export input=predictions format=boris out=to-check
#   chimpbench export input=predictions format=raven min_score=0.8 out=confident
#   chimpbench export input=tracked format=mot out=tracks
#   chimpbench export input=predictions format=parquet out=tables
#   chimpbench export input=predictions review=checked format=detection_history occasion=7 out=occupancy
#   chimpbench export input=predictions format=clips count=20 out=best-clips
#   chimpbench export input=runs/audio format=onnx seconds=10 out=for-the-camera
input: ???        # a study, such as a prediction; for onnx, a run
format: null
out: null         # by default ./export-FORMAT
media_root: null  # the directory to which the study's recordings have moved
min_score: null   # omit events and boxes with a lower score
review: null      # the out= of `review`, whose decisions and names correct the prediction
confirmed: false  # true keeps only the detections that a reviewer confirmed
calibration: null # the out= of `calibrate`: omit unconfirmed detections below its thresholds
fps: null         # frames per second, for videos whose files are missing
size: null        # such as 1920x1080, for media whose files are missing; for onnx, by default 1280x720
seconds: 10       # for onnx: the duration of an audio model's input
trusted_modules: null  # such as [mylab]: the modules from which a checkpoint may name classes
by: site          # for ecology: the column of recordings.csv that names the sites
deployments: null # a table of site, start, end, latitude and longitude; triggered cameras need one
occasion: 1       # for detection_history: days
align: survey     # or site: whose first day starts the first occasion
min_gap: 1800     # for independent_detections: seconds
margin: 1.0       # for clips: seconds on each side
count: null       # for clips: only this many of each class, with the highest scores
camtrap:
  title: null     # of the project
  contact: null   # a person or an organisation
  sampling_design: null  # simpleRandom, systematicRandom, clusteredRandom, experimental, targeted or opportunistic
  capture_method: activityDetection  # or timeLapse
  species: null   # the scientific name of every animal; or label, if the labels are scientific names
  timezone: null  # such as Africa/Conakry, for clock times that state no UTC offset
