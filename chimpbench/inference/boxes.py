"""The predictor of the object detectors, for images and videos."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, cast

import numpy as np
import pandas as pd
from PIL import ImageDraw

from chimpbench.box_ops import XYXY_COLUMNS
from chimpbench.checkpoints.loaded import LoadedCheckpoint
from chimpbench.config.schemas import InferenceConfig, TrackingConfig
from chimpbench.console import track_progress
from chimpbench.data.image_store import letterbox_image
from chimpbench.errors import InputError
from chimpbench.inference.exported_network import ExportedDetector
from chimpbench.inference.outputs import EmbeddingOutput, ScoreOutput
from chimpbench.inference.predictor import (
    ErrorExample,
    Predictor,
    RecordingPredictions,
    RenderedExample,
    create_executor,
    select_thresholds,
)
from chimpbench.media.container import is_still
from chimpbench.media.track_interpolation import read_frames_at, select_frames_within
from chimpbench.media.video import Frame, compute_scaled_size, read_frames
from chimpbench.postprocessing.nms import LABEL, SCORE, DetectionPostprocessor, PostprocessingConfig
from chimpbench.runtime.execution import Executor, map_parallel
from chimpbench.study.body_parts import PERSON_LABEL
from chimpbench.study.detection_annotations import load_detections, to_box_table
from chimpbench.study.detection_files import DETECTION_COLUMNS, read_detections, save_detections
from chimpbench.study.score_files import PARQUET_SUFFIX
from chimpbench.study.tracks import SCENE, Tracks
from chimpbench.tracking.linking import FILLED_COLUMN, fill_gaps, index_animals, track_boxes
from chimpbench.tracking.tracker import Tracker, build_tracker, describe_tracker

if TYPE_CHECKING:  # an exported network is run without torch
    from torch import Tensor

    from chimpbench.networks.detector import Detector
    from chimpbench.runtime.devices import DeviceExecutor
    from chimpbench.tracking.appearance import AppearanceEmbedder

BOX_COLUMNS = ("file", "label", "x1", "y1", "x2", "y2", "score", "time", "frame")
CPU_BATCH_SIZE = 16
GPU_BATCH_SIZE = 64
BATCH_IMAGE_SIZE = 320  # those batch sizes are for this size; a batch of larger images has as many pixels
# The frames that one thread scales and submits at a time. A GPU merges those of several threads.
GPU_TASK_FRAME_COUNT = 8
OBSERVED_TASK_FRAME_COUNT = 2  # an observer retains the frames that await their detections
MAX_TASK_PIXELS = 16 * 1280 * 720  # of the decoded frames, which each thread's task retains
NOMINAL_FPS = 25  # for reporting the speed as a multiple of real time


class DetectionObserver(Protocol):
    """Sees a video's frames as they are decoded, and their detections soon afterwards."""

    def observe_frames(self, frames: Iterator[Frame]) -> Iterator[Frame]: ...

    def observe_detections(self, rows: np.ndarray, end_time: float) -> None: ...


class _BatchDetections(NamedTuple):
    """The `rows` of `DETECTION_COLUMNS` for a batch, and the end of its last frame in seconds."""

    rows: np.ndarray
    end_time: float


class DetectionPredictor(Predictor):
    """Stores every detection, and decodes those that reach their threshold or are part of a track.

    Args:
        network: An `ExportedDetector`, or a network that is optimized in place and so made untrainable.
        postprocessor: Filters its candidates.
        thresholds: By class, the minimum score of a high-confidence box.
        tracking: The tracker, if any, and its appearance model.
        executor: Runs the network. It is a `DeviceExecutor`, unless that is exported.
        batch_size: Frames per batch; None selects it from the device and the network's image size.
    """

    scores_suffix = ".npy"
    table_name = "boxes.csv"

    def __init__(
        self,
        network: Detector,
        postprocessor: DetectionPostprocessor,
        thresholds: Mapping[str, float],
        tracking: TrackingConfig,
        executor: Executor,
        batch_size: int | None = None,
    ) -> None:
        if not isinstance(network, ExportedDetector):
            from chimpbench.networks.optimization.prepare import optimize_for_inference

            optimize_for_inference(network, cast("DeviceExecutor", executor))
        elif network.is_tiled:  # before any thread starts, since importing torch changes how they are limited
            import chimpbench.networks.tiles  # noqa: F401
        self.network = network
        self.postprocessor = postprocessor
        self.thresholds = dict(thresholds)
        self.executor = executor
        self.network.candidate_count = postprocessor.config.candidate_count
        device_batch_size = CPU_BATCH_SIZE if executor.device_type == "cpu" else GPU_BATCH_SIZE
        pixel_ratio = max(1, network.image_size / BATCH_IMAGE_SIZE) ** 2
        self.batch_size = batch_size or max(1, int(device_batch_size / pixel_ratio))
        self.class_names = network.class_names
        self.reviewed_labels = network.class_names
        self.columns = [*BOX_COLUMNS, "animal"]
        self.tracker: Tracker | None = None
        self._tracker_metadata = describe_tracker(tracking.tracker)
        self._embedder: AppearanceEmbedder | None = None
        if tracking.tracker is not None:
            tracker = build_tracker(tracking.tracker)
            self.tracker = tracker
            self.columns = [*self.columns, "track", FILLED_COLUMN, *tracker.columns]
            if tracker.uses_appearance:
                from chimpbench.tracking.appearance import AppearanceEmbedder

                self._embedder = AppearanceEmbedder(tracking.appearance, executor.device_type)

    @classmethod
    def from_checkpoint(cls, checkpoint: LoadedCheckpoint, config: InferenceConfig) -> DetectionPredictor:
        """Build the predictor. Raises InputError if `config` sets a key that does not apply to this model."""
        unsupported_values = {
            "chunk": config.chunk_seconds,
            "channel": config.channel,
            "modalities": config.modalities,
            "smoothing": config.smoothing,
            "merge_gap": config.merge_gap,
            "min_length": config.min_length,
        }
        for key, value in unsupported_values.items():
            if value:
                raise InputError(f"{key}= is not for a detector. Remove it.")
        network = cast("Detector", checkpoint.network)
        overrides = {key: value for key, value in config.postprocessing.items() if value is not None}
        postprocessor = DetectionPostprocessor(
            PostprocessingConfig.from_settings({**network.postprocessing, **overrides}, "post"),
            network.class_names,
            network.parts if config.parts is None else config.parts,
        )
        thresholds = select_thresholds(checkpoint, config.threshold)
        executor = create_executor(network, config)
        return cls(network, postprocessor, thresholds, config, executor, config.batch_size)

    @property
    def metadata(self) -> dict[str, Any]:
        return {
            "classes": self.class_names,
            "level": self.network.level,
            "size": self.network.image_size,
            "parts": self.postprocessor.parts,
            "post": self.postprocessor.config.model_dump(by_alias=True, exclude_none=True),
            "thresholds": self.thresholds,
            "tracker": self._tracker_metadata,
        }

    @property
    def uses_appearance(self) -> bool:
        """Whether tracking decodes the video again."""
        return self._embedder is not None

    def get_scores_suffix(self, path: Path) -> str:
        return self.scores_suffix if is_still(path) else PARQUET_SUFFIX

    def score_recording(
        self, path: Path, tracks: Tracks | None, scores_path: Path
    ) -> tuple[float, list[str]]:
        return self._save_detections(_read_all_frames(path), scores_path), ["visual"]

    def score_sampled_frames(self, path: Path, scores_path: Path, fps: float) -> float:
        """Like `score_recording`, for up to `fps` frames per second. Return the duration in seconds."""
        frames = select_frames_within(_read_all_frames(path), np.array([[-np.inf, np.inf]]), 1 / fps)
        return self._save_detections(frames, scores_path)

    def detect_tracks(
        self,
        path: Path,
        scores_path: Path,
        fps: float,
        intervals: np.ndarray,
        observer: DetectionObserver | None = None,
    ) -> pd.DataFrame:
        """Return the tracked boxes of whole animals in a video.

        Args:
            path: The video.
            scores_path: Stores the detections. If it exists, they are not computed again.
            fps: The maximum rate at which frames are sampled.
            intervals: The times to process: [intervals, 2], in seconds.
            observer: Shares the pass over the video, if there is one.
        """
        if not scores_path.exists():
            frames = track_progress(read_frames(path, intervals), path.name)
            frames = observer.observe_frames(frames) if observer else frames
            self._save_detections(select_frames_within(frames, intervals, 1 / fps), scores_path, observer)
        return self.track_animals(path, read_detections(scores_path, self._min_score))

    def track_animals(self, path: Path, rows: np.ndarray) -> pd.DataFrame:
        """Return the tracked boxes of whole animals, for `rows` of `DETECTION_COLUMNS`."""
        from chimpbench.networks.pretrained.detectors import PretrainedDetector

        boxes = self._decode_boxes(path, rows[rows[:, SCORE] >= self._min_score])
        boxes = boxes.reindex(columns=[*DETECTION_COLUMNS, "track"])
        has_track = boxes["track"].fillna("").ne("")
        boxes = boxes[has_track & ~boxes["label"].isin(self.postprocessor.species_by_part)]
        if isinstance(self.network, PretrainedDetector):
            boxes = boxes[boxes["label"].ne(PERSON_LABEL)]
        return boxes[boxes["track"].duplicated(keep=False)]  # a track of one box has no duration to score

    def decode_predictions(
        self, path: Path, scores_path: Path, duration_seconds: float
    ) -> RecordingPredictions:
        boxes = self._decode_boxes(path, read_detections(scores_path, self._min_score))
        if is_still(path):
            return RecordingPredictions(boxes.assign(time=np.nan, frame=""), {SCENE: np.full((1, 2), np.nan)})
        return RecordingPredictions(boxes, {SCENE: np.array([[0.0, duration_seconds]])})

    def predict_scores(self, path: Path, tracks: Tracks | None) -> ScoreOutput:
        batches = map_parallel(self._detect_batch, self._iter_batches(_read_all_frames(path)))
        return to_box_output(np.concatenate([batch.rows for batch in batches]), self.class_names)

    def compute_embeddings(self, path: Path, tracks: Tracks | None) -> EmbeddingOutput:
        batches = list(map_parallel(self._embed_batch, self._iter_batches(_read_all_frames(path))))
        times = np.concatenate([batch.times for batch in batches])
        return EmbeddingOutput(times, np.concatenate([batch.embeddings for batch in batches]))

    def render_error_example(self, example: ErrorExample) -> RenderedExample:
        """Render the frame, with one label's annotated boxes in white and its predicted boxes in orange."""
        from chimpbench.media.thumbnails import WIDTH  # matplotlib is slow to import

        (frame,) = read_frames_at(example.path, [example.time])
        image = frame.resize_image(WIDTH).convert("RGB")
        ground_truth = example.predictions.ground_truth.boxes
        scores_path = example.predictions.get_scores_path(example.file)
        detections = load_detections(scores_path, self.class_names, min(0.5, self.thresholds[example.label]))
        layers = [
            (ground_truth[ground_truth["file"] == example.file], example.time, "white"),
            (detections, frame.time, "orange"),
        ]
        for boxes, time, colour in layers:
            is_in_frame = np.isclose(boxes["time"].fillna(0.0), time, rtol=0, atol=1e-4)
            frame_boxes = boxes[boxes["label"].eq(example.label) & is_in_frame]
            for box in frame_boxes[XYXY_COLUMNS].to_numpy() * image.width / frame.size[0]:
                ImageDraw.Draw(image).rectangle(box.tolist(), outline=colour, width=2)
        return RenderedExample(image, 0.0)

    @property
    def _min_score(self) -> float:
        """The score below which no box is decoded."""
        return min(self.tracker.low_score_threshold if self.tracker else 1.0, *self.thresholds.values())

    def _decode_boxes(self, path: Path, rows: np.ndarray) -> pd.DataFrame:
        species_by_part = self.postprocessor.species_by_part
        boxes = to_box_table(rows, self.class_names).assign(file="")
        high_confidence_mask = boxes["score"] >= boxes["label"].map(self.thresholds)
        if self.tracker and len(boxes) and not is_still(path):
            embed_crops = partial(self._embedder.embed_crops, path) if self._embedder else None
            boxes = boxes.assign(is_high_confidence=high_confidence_mask)
            tracked = track_boxes(boxes, self.tracker, species_by_part, embed_crops, self.thresholds)
            keep_mask = tracked["is_high_confidence"] | tracked["track"].ne("")
            boxes = pd.concat([tracked[keep_mask], fill_gaps(tracked, species_by_part)])
        else:
            boxes = index_animals(boxes[high_confidence_mask], species_by_part)
        return boxes.sort_values("time", kind="stable")

    def _save_detections(
        self, frames: Iterable[Frame], scores_path: Path, observer: DetectionObserver | None = None
    ) -> float:
        """Write rows of `DETECTION_COLUMNS` to `scores_path`. Return the last frame's end, in seconds."""
        end_time = 0.0
        batches = self._iter_batches(frames, OBSERVED_TASK_FRAME_COUNT if observer else None)

        def iter_rows() -> Iterator[np.ndarray]:
            nonlocal end_time
            for batch in map_parallel(self._detect_batch, batches):
                end_time = batch.end_time
                if observer:
                    observer.observe_detections(*batch)
                yield batch.rows

        save_detections(scores_path, iter_rows())
        return end_time

    def _iter_batches(self, frames: Iterable[Frame], max_size: int | None = None) -> Iterator[list[Frame]]:
        max_size = max_size or (
            self.batch_size if self.executor.device_type == "cpu" else GPU_TASK_FRAME_COUNT
        )
        frames = iter(frames)
        for frame in frames:
            size = min(max_size, self.batch_size, MAX_TASK_PIXELS // math.prod(frame.size))
            yield [frame, *islice(frames, max(0, size - 1))]

    def _detect_batch(self, batch: Sequence[Frame]) -> _BatchDetections:
        images = self._stack_frames(batch)
        candidates = self.executor.run_batch(self._find_candidates, self.batch_size, images=images)
        self.executor.scored_seconds += len(batch) / NOMINAL_FPS
        source_size = batch[0].size
        scale = np.divide(source_size, compute_scaled_size(source_size, self.network.image_size))
        detections = self.postprocessor.process_batch(candidates, scale, source_size)
        frame_columns = [(round(frame.time, 6), frame.index) for frame in batch]
        repeated_columns = np.repeat(frame_columns, [len(rows) for rows in detections], axis=0)
        return _BatchDetections(np.hstack([np.vstack(detections), repeated_columns]), batch[-1].end)

    def _find_candidates(self, batch: Mapping[str, Any]) -> Any:
        return self.network(batch["images"])

    def _embed_batch(self, batch: Sequence[Frame]) -> EmbeddingOutput:
        import torch

        from chimpbench.networks.tiles import iter_tiles

        def pool_feature_maps(images: Tensor) -> Tensor:
            tile_means = []
            for tile, pixels in iter_tiles(images, self.network.tiling):
                if tile.level == 0:
                    feature_maps = self.network.extract_feature_maps(pixels)
                    tile_means.append(torch.cat([values.mean(dim=(2, 3)) for values in feature_maps], dim=1))
            return torch.stack(tile_means).mean(dim=0)

        times = np.array([frame.time for frame in batch]).round(6)
        return EmbeddingOutput(times, self.executor(pool_feature_maps, self._stack_frames(batch)))

    def _stack_frames(self, batch: Sequence[Frame]) -> np.ndarray:
        return np.stack([letterbox_image(frame.resize_image(self.network.image_size)) for frame in batch])


def to_box_output(rows: np.ndarray, class_names: Sequence[str]) -> ScoreOutput:
    """Return the `rows` of `DETECTION_COLUMNS` with a score column for each class."""
    scores = np.zeros((len(rows), len(class_names)), np.float32)
    scores[np.arange(len(rows)), rows[:, LABEL].astype(int)] = rows[:, SCORE]
    return ScoreOutput(rows[:, DETECTION_COLUMNS.index("time")], scores, list(class_names), boxes=rows[:, :4])


def _read_all_frames(path: Path) -> Iterable[Frame]:
    frames = read_frames(path)
    return frames if is_still(path) else track_progress(frames, path.name)
