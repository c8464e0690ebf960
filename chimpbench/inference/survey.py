"""The predictor of `detector=` without a behaviour model, which reports what each recording holds."""

import hashlib
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from chimpbench.inference.boxes import DetectionPredictor
from chimpbench.inference.predictor import Predictor, RecordingPredictions
from chimpbench.inference.track_gallery import get_thumbnail_name
from chimpbench.media.container import is_still
from chimpbench.media.track_thumbnails import get_thumbnail_intervals, write_track_thumbnails
from chimpbench.media.video import read_frames
from chimpbench.study.body_parts import PERSON_LABEL
from chimpbench.study.tracks import Tracks, build_tracks

COUNTS_FILE = "recording_counts.csv"
ANIMAL_COLUMNS = ("has_animal", "max_animals", "max_animals_time", "animal_score")


class DetectorSurvey(Predictor):
    """Runs `detector` at up to `fps` frames per second. It adds `COUNTS_FILE`, and thumbnails of tracks."""

    def __init__(self, detector: DetectionPredictor, fps: float) -> None:
        self.detector = detector
        self.fps = fps
        self.executor = detector.executor
        self.scores_suffix = detector.scores_suffix
        self.table_name = detector.table_name
        self.columns = detector.columns
        self.reviewed_labels = detector.reviewed_labels
        self.writes_thumbnails = detector.tracker is not None
        parts = detector.postprocessor.species_by_part
        self._counted_labels = [label for label in detector.class_names if label not in parts]

    @property
    def metadata(self) -> dict[str, Any]:
        return self.detector.metadata | {"fps": self.fps}

    @property
    def auxiliary_columns(self) -> Mapping[str, Sequence[str]]:
        return {COUNTS_FILE: [*ANIMAL_COLUMNS, *(f"max_count/{label}" for label in self._counted_labels)]}

    def get_scores_suffix(self, path: Path) -> str:
        return self.detector.get_scores_suffix(path)

    def score_recording(
        self, path: Path, tracks: Tracks | None, scores_path: Path
    ) -> tuple[float, list[str]]:
        return self.detector.score_sampled_frames(path, scores_path, self.fps), ["visual"]

    def decode_predictions(
        self, path: Path, scores_path: Path, duration_seconds: float
    ) -> RecordingPredictions:
        predictions = self.detector.decode_predictions(path, scores_path, duration_seconds)
        boxes = predictions.rows[predictions.rows["label"].isin(self._counted_labels)]
        predictions = replace(predictions, auxiliary_rows={COUNTS_FILE: self._count_boxes(boxes)})
        if "track" not in boxes or is_still(path):
            return predictions
        track_rows = _write_thumbnails(path, boxes[boxes["track"].fillna("").ne("")], scores_path)
        return replace(predictions, track_rows=track_rows)

    def _count_boxes(self, boxes: pd.DataFrame) -> pd.DataFrame:
        """Return a recording's row of `COUNTS_FILE`. Only boxes that reach their threshold are counted."""
        boxes = boxes[boxes["score"] >= boxes["label"].map(self.detector.thresholds)]
        animals = boxes[boxes["label"].ne(PERSON_LABEL)]
        animal_counts = animals.groupby("time", dropna=False).size()
        values = ["false", 0, np.nan, np.nan]
        if len(animals):
            values = [
                "true",
                animal_counts.max(),
                animal_counts.index[animal_counts.argmax()],
                animals["score"].max(),
            ]
        row = dict(zip(ANIMAL_COLUMNS, values, strict=True))
        max_counts = boxes.groupby(["label", "time"], dropna=False).size().groupby("label").max()
        row |= {f"max_count/{label}": max_counts.get(label, 0) for label in self._counted_labels}
        return pd.DataFrame([row])


def _write_thumbnails(
    path: Path, boxes: pd.DataFrame, scores_path: Path
) -> list[tuple[str, float, float, str]]:
    """Write those that are missing, and return `RecordingPredictions.track_rows`."""
    tracks = build_tracks(boxes)
    rows = []
    for track, segments in tracks.items():
        # Another threshold or tracker gives other tracks, and a thumbnail's name must identify one animal.
        track_hash = hashlib.sha256(np.vstack(segments).tobytes()).hexdigest()[:6]
        name = get_thumbnail_name(f"{scores_path.stem}-{track_hash}", track)
        rows.append((track, float(segments[0][0, 0]), float(segments[-1][-1, 0]), name))
    directory = scores_path.parent.parent
    paths = {track: directory / name for track, _, _, name in rows if not (directory / name).exists()}
    if paths and path.exists():  # results are kept while the drive is unplugged
        tracks = {track: tracks[track] for track in paths}
        frames = read_frames(path, get_thumbnail_intervals(tracks))
        deque(write_track_thumbnails(frames, tracks, paths), maxlen=0)
    return rows
