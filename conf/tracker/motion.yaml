name: motion
sure_score: null # the minimum score to start a track; by default the detector's threshold, else 0.5
weak_score: 0.1  # the minimum score to continue one
overlap: 0.3     # the minimum IoU with the track's predicted box
patience: 1.0    # seconds without a detection after which a track ends
appearance: 0.0  # the weight of appearance similarity; above 0 it needs the videos
min_length: 0.1  # seconds of detections, below which a track is dropped

_target_: chimpbench.tracking.KalmanTracker
_optional_: [name, sure_score, weak_score, overlap, patience, appearance, min_length]
high_score_threshold: ${.sure_score}
low_score_threshold: ${.weak_score}
iou_threshold: ${.overlap}
timeout_seconds: ${.patience}
appearance_weight: ${.appearance}
min_length_seconds: ${.min_length}
