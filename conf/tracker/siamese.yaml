# Bain et al. (2021)
name: siamese
sure_score: null
overlap: 0.5  # the IoU threshold after a frame at 25-30 frames/s; after n of those, its nth power
similarity: 0.5
missed_frames: 0  # of those that the detector examined
min_length: 0.0

_target_: chimpbench.tracking.SiameseTracker
_optional_: [name, sure_score, overlap, similarity, missed_frames, min_length]
high_score_threshold: ${.sure_score}
iou_threshold: ${.overlap}
similarity_threshold: ${.similarity}
max_missed_frames: ${.missed_frames}
min_length_seconds: ${.min_length}
