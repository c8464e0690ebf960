# Lee et al.
name: moving_points
sure_score: null
radius: 150     # pixels
weight: 0.1     # the smoothing factor of a point and its direction, per frame at 25-30 frames/s
look_back: 1.0  # seconds
history: 2.0    # seconds
missed_frames: 0  # of those that the detector examined
min_length: 0.0

_target_: chimpbench.tracking.MovingPointTracker
_optional_: [name, sure_score, radius, weight, look_back, history, missed_frames, min_length]
high_score_threshold: ${.sure_score}
radius_pixels: ${.radius}
smoothing_factor: ${.weight}
lookback_seconds: ${.look_back}
history_seconds: ${.history}
max_missed_frames: ${.missed_frames}
min_length_seconds: ${.min_length}
