"""Behaviour on each animal of a raw video, in four stages: gate, detect, track and score."""

import hashlib
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import numpy as np
import pandas as pd

from chimpbench.files import read_json_object, write_atomically, write_json
from chimpbench.inference.behaviour import BehaviourPredictor
from chimpbench.inference.boxes import BOX_COLUMNS, DetectionPredictor
from chimpbench.inference.crop_prefetching import CropPrefetcher
from chimpbench.inference.ensemble import BehaviourEnsemble
from chimpbench.inference.gate import AudioActivityGate
from chimpbench.inference.predictor import RecordingPredictions
from chimpbench.inference.track_gallery import get_thumbnail_name
from chimpbench.media.batch_loading import NoVideoStreamError
from chimpbench.media.container import probe_media
from chimpbench.media.damage import DamageLog, record_damage, report_damage
from chimpbench.media.track_interpolation import get_track_intervals
from chimpbench.media.track_thumbnails import encode_thumbnail, write_track_thumbnails
from chimpbench.media.video import read_frames
from chimpbench.study.detection_files import DETECTION_COLUMNS
from chimpbench.study.predictions import GATE_SUFFIX
from chimpbench.study.score_files import load_array
from chimpbench.study.scores import Scores
from chimpbench.study.tracks import SCENE, Tracks, build_tracks, clip_tracks

TRACKED_COLUMNS = (*DETECTION_COLUMNS, "track")
BOXES_SUFFIX = ".boxes.parquet"
TRACKS_SUFFIX = ".tracks.parquet"
FORMAT_1_TRACKS_SUFFIX = ".tracks.npy"
TRACKS_METADATA_SUFFIX = ".tracks.json"


class TrackBehaviourPipeline(BehaviourPredictor):
    """The predictor of a model that scores tracks. Each stage saves its output, so a rerun resumes after it.

    Args:
        predictor: That of the behaviour model, or of an ensemble.
        detector: Produces the tracks; None if the study has them.
        detector_fps: The maximum frame rate of the detector's input.
        gate: Selects the intervals to process; None for whole recordings.
        write_thumbnails: Write thumbnails of each track, from which users identify the animal.
    """

    auxiliary_suffixes = (
        GATE_SUFFIX,
        BOXES_SUFFIX,
        TRACKS_SUFFIX,
        FORMAT_1_TRACKS_SUFFIX,
        TRACKS_METADATA_SUFFIX,
    )

    def __init__(
        self,
        predictor: BehaviourPredictor | BehaviourEnsemble,
        detector: DetectionPredictor | None,
        detector_fps: float,
        gate: AudioActivityGate | None,
        write_thumbnails: bool,
    ) -> None:
        primary = predictor.primary if isinstance(predictor, BehaviourEnsemble) else predictor
        super().__init__(primary.inference, primary.decoder)
        self.predictor = predictor
        self.detector = detector
        self.detector_fps = detector_fps
        self.gate = gate
        self.writes_thumbnails = write_thumbnails

    @property
    def auxiliary_columns(self) -> Mapping[str, Sequence[str]]:
        return {"boxes.csv": [*BOX_COLUMNS, "track", "filled"]} if self.detector else {}

    @property
    def metadata(self) -> dict[str, Any]:
        stages = {"detector": self.detector, "gate": self.gate}
        return super().metadata | {name: stage.metadata for name, stage in stages.items() if stage}

    def score_recording(
        self, path: Path, tracks: Tracks | None, scores_path: Path
    ) -> tuple[float, list[str]]:
        media_info = probe_media(path)
        tracks = tracks or {}
        if self.detector and not (media_info.has_video and media_info.duration):
            raise NoVideoStreamError("is not a video, so detector= cannot track animals in it")
        with ExitStack() as stack:
            damage_log = stack.enter_context(record_damage(path))
            intervals = self._find_intervals(path, scores_path)
            prefetcher = self._create_prefetcher(path, scores_path, intervals, stack)
            if self.detector:
                if not scores_path.with_suffix(TRACKS_SUFFIX).exists():
                    self._save_tracks(path, scores_path, intervals, damage_log, prefetcher)
                # Frames that were tracked before an interruption are not decoded again. Replay their damage.
                for damage in _read_tracks_metadata(scores_path).get("damage", []):
                    report_damage(path, *damage)
                tracks = build_tracks(self._load_boxes(scores_path))
            elif self.gate:
                tracks = clip_tracks(tracks, intervals)
            if tracks and self.writes_thumbnails and media_info.has_video:
                self._save_thumbnails(path, tracks, scores_path, prefetcher, damage_log)
        if not tracks:
            Scores(self.stride_seconds, self.class_names, {}).save(scores_path)
            modalities = ["visual"] if self.detector and len(intervals) else []
            return media_info.duration, modalities
        return self.predictor.score_recording(path, tracks, scores_path)

    def decode_predictions(
        self, path: Path, scores_path: Path, duration_seconds: float
    ) -> RecordingPredictions:
        predictions = super().decode_predictions(path, scores_path, duration_seconds)
        if self.writes_thumbnails:
            prefix = _get_thumbnail_prefix(scores_path)
            track_rows = [
                (track, float(intervals[0, 0]), float(intervals[-1, 1]), get_thumbnail_name(prefix, track))
                for track, intervals in predictions.scored_intervals.items()
                if len(intervals)
            ]
            predictions = replace(predictions, track_rows=track_rows)
        if not self.detector:
            return predictions
        # Every interval that the detector processed counts as scored, even if it has no animal.
        return replace(
            predictions,
            scored_intervals={SCENE: self._find_intervals(path, scores_path)},
            auxiliary_rows={"boxes.csv": self._load_boxes(scores_path)},
        )

    def _find_intervals(self, path: Path, scores_path: Path) -> np.ndarray:
        if self.gate:
            return self.gate.find_active_intervals(path, scores_path.with_suffix(GATE_SUFFIX))
        return np.array([[0.0, round(probe_media(path).duration, 6)]])

    def _load_boxes(self, scores_path: Path) -> pd.DataFrame:
        """Return a recording's rows of `boxes.csv`, from the file that `_save_tracks` wrote."""
        assert self.detector
        if (format1_path := scores_path.with_suffix(FORMAT_1_TRACKS_SUFFIX)).exists():
            boxes = pd.DataFrame(
                np.array(load_array(format1_path, len(TRACKED_COLUMNS))), columns=TRACKED_COLUMNS
            )
        else:
            boxes = pd.read_parquet(scores_path.with_suffix(TRACKS_SUFFIX))
        boxes = boxes.astype({"label": int, "frame": int, "track": int})
        return boxes.assign(
            label=np.take(self.detector.class_names, boxes["label"]),
            track=boxes["track"].astype(str),
            filled=np.where(boxes["score"].isna(), "true", ""),
        )

    def _save_tracks(
        self,
        path: Path,
        scores_path: Path,
        intervals: np.ndarray,
        damage_log: DamageLog,
        prefetcher: CropPrefetcher | None,
    ) -> None:
        assert self.detector
        detections_path = scores_path.with_suffix(BOXES_SUFFIX)
        boxes = self.detector.detect_tracks(path, detections_path, self.detector_fps, intervals, prefetcher)
        boxes["label"] = boxes["label"].map(self.detector.class_names.index)
        rows = boxes[list(TRACKED_COLUMNS)].to_numpy(float)
        # Another device may number the tracks differently, and a thumbnail's name must identify one animal.
        tracks_hash = hashlib.sha256(rows.tobytes()).hexdigest()
        metadata = {
            "thumbnail_prefix": f"{scores_path.stem}-{tracks_hash[:6]}",
            "damage": damage_log.intervals,
        }
        write_json(scores_path.with_suffix(TRACKS_METADATA_SUFFIX), metadata)
        with write_atomically(scores_path.with_suffix(TRACKS_SUFFIX)) as partial_path:
            pd.DataFrame(rows, columns=TRACKED_COLUMNS).to_parquet(
                partial_path, compression="zstd", index=False
            )
        detections_path.unlink()  # the tracker is part of the run's identity, so nothing reads them again

    def _create_prefetcher(
        self, path: Path, scores_path: Path, intervals: np.ndarray, stack: ExitStack
    ) -> CropPrefetcher | None:
        """Return None unless the detector's pass can also cut the images of `_save_thumbnails`."""
        detector = self.detector
        input_spec = self.inference.input_spec
        if (
            not detector
            or detector.uses_appearance
            or not (self.writes_thumbnails and "visual" in input_spec.timings)
        ):
            return None
        scores_path.parent.mkdir(exist_ok=True)
        # The system's temporary directory may be in memory.
        file = stack.enter_context(TemporaryFile(dir=scores_path.parent))  # noqa: SIM115 - `stack` closes it
        return CropPrefetcher(
            input_spec,
            lambda rows: build_tracks(detector.track_animals(path, rows)),
            intervals,
            self.detector_fps,
            file,
        )

    def _save_thumbnails(
        self,
        path: Path,
        tracks: Tracks,
        scores_path: Path,
        prefetcher: CropPrefetcher | None,
        damage_log: DamageLog,
    ) -> None:
        """Write the thumbnails and cache the crops, in at most one pass over the video."""
        prefix = _get_thumbnail_prefix(scores_path)
        output_directory = scores_path.parent.parent
        thumbnail_paths = {track: output_directory / get_thumbnail_name(prefix, track) for track in tracks}
        frames = prefetcher and prefetcher.replay_frames(path, tracks)
        # A cache entry records the damage that is found while it is written.
        if not frames or damage_log.intervals:
            frames = read_frames(path, get_track_intervals(*tracks.values()))
        encode = prefetcher.thumbnails.read_box if prefetcher else encode_thumbnail
        frames = write_track_thumbnails(frames, tracks, thumbnail_paths, encode)
        input_spec = self.inference.input_spec
        if "visual" in input_spec.timings:
            input_spec.open_crops(
                self.inference.cache, path, tracks, frames, prefetcher.crops.read_box if prefetcher else None
            )
        deque(frames, maxlen=0)  # exhausts the iterator, which is unread if no crops were cut


def _read_tracks_metadata(scores_path: Path) -> dict[str, Any]:
    return read_json_object(scores_path.with_suffix(TRACKS_METADATA_SUFFIX))


def _get_thumbnail_prefix(scores_path: Path) -> str:
    """Return the prefix that the detector stage saved. A study's tracks are hashed in `scores_path.stem`."""
    return _read_tracks_metadata(scores_path).get("thumbnail_prefix", scores_path.stem)
