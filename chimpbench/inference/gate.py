"""An audio model that selects the intervals on which the video stages run."""

from pathlib import Path

import numpy as np

from chimpbench.inference.chunked_inference import ChunkedInference
from chimpbench.media.container import probe_media
from chimpbench.metrics.gating import compute_gate_intervals
from chimpbench.study.scores import Scores


class AudioActivityGate:
    """Selects intervals with `compute_gate_intervals`. A recording with no audio stream is selected whole.

    Args:
        inference: Runs the audio model.
        threshold: The minimum score, in any class, of an active point.
        margin_seconds: Added on each side of an active point.
    """

    def __init__(self, inference: ChunkedInference, threshold: float, margin_seconds: float) -> None:
        self.inference = inference
        self.threshold = threshold
        self.margin_seconds = margin_seconds
        self.stride_seconds = inference.input_spec.stride
        self.class_names = inference.network.class_names

    @property
    def metadata(self) -> dict[str, object]:
        return {
            "threshold": self.threshold,
            "margin": self.margin_seconds,
            "stride": self.stride_seconds,
            "classes": self.class_names,
        }

    def find_active_intervals(self, path: Path, scores_path: Path) -> np.ndarray:
        """Return [intervals, 2] in seconds. The scores are cached in `scores_path`."""
        media_info = probe_media(path)
        if not scores_path.exists():
            scores = Scores(self.stride_seconds, self.class_names, {})
            if media_info.channels:
                scores = self.inference.score_recording(self.inference.open_recording(path, None))
            scores.save(scores_path)
        scores = Scores.load(scores_path, self.stride_seconds, self.class_names)
        return compute_gate_intervals(scores, self.threshold, self.margin_seconds, media_info.duration)
