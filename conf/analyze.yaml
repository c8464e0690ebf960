# Turn predictions or annotations into time budgets, beats, times of day and figures.
#
# examples:
#   chimpbench analyze input=predictions out=analysis
#   chimpbench analyze input=my-study by=[site,sex] duration_by=[context,sex] beats.counts=n_beats out=analysis
#   chimpbench analyze input=predictions review=checked calibration=calibrated by=site out=analysis
#
# First identify each track's individual in the study's tracks.csv.
input: ???         # a study, such as a prediction
out: null          # by default a directory under runs/
media_root: null  # the directory to which the study's recordings have moved
review: null       # the out= of `review`, whose decisions and names correct the prediction
calibration: null  # the out= of `calibrate`, for rates without the expected false positives
by: null           # columns of tracks.csv or recordings.csv to compare; by default age and sex
duration_by: null  # the same for bout durations, with those of events.csv too
effort: nut_cracking  # the time spent on this behaviour is divided by
reward: eating        # the number of events of this one
bandwidth: 0.75    # hours over which times of day are smoothed
beats:
  classes: null    # the behaviours that have beats; by default those with "drum" in their names
  counts: null     # a column of events.csv with beat counts for some bouts, to fit the last three keys to
  channel: mix     # or a channel's number, from 1
  cutoff_hz: 800
  margin: 0.25     # seconds searched on each side of a bout
  range_db: 20     # levels this far below the bout's maximum are ignored
  rise: 0.2        # the onset threshold, as a fraction of the strongest onset
  min_interval: 0.03  # seconds
