"""The predictors of `checkpoint=[a,b]`, which merge their members' score files into one."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Generic, TypeVar

import numpy as np

from chimpbench.errors import InputError, MediaError
from chimpbench.inference.behaviour import NO_POINTS_MESSAGE, BehaviourPredictor
from chimpbench.inference.boxes import DetectionPredictor, to_box_output
from chimpbench.inference.calls import CallPredictor
from chimpbench.inference.outputs import ScoreOutput
from chimpbench.inference.predictor import Predictor, RecordingPredictions
from chimpbench.media.audio import NoAudioStreamError
from chimpbench.media.batch_loading import NoVideoStreamError
from chimpbench.postprocessing.box_fusion import fuse_detections
from chimpbench.postprocessing.calls import BLOCK_FRAMES
from chimpbench.postprocessing.nms import LABEL
from chimpbench.study.detection_files import DETECTION_COLUMNS, save_detections
from chimpbench.study.score_files import load_array, save_array
from chimpbench.study.scores import TIME_DECIMALS, Scores
from chimpbench.study.tracks import GRID_TOLERANCE, SCENE, Tracks, list_points_between

MemberT = TypeVar("MemberT", bound=Predictor)

# The entries of `Predictor.metadata` that change the meaning of a score.
SHARED_METADATA_KEYS = ("binary", "label_column")


class EnsemblePredictor(Predictor, Generic[MemberT]):
    """Scores a recording with every member. The first, `primary`, decodes the merged scores."""

    def __init__(self, members: Sequence[MemberT]) -> None:
        self.members = list(members)
        self.primary = members[0]
        self.class_names: list[str] = self.primary.metadata["classes"]
        self.scores_suffix = self.primary.scores_suffix
        self.executor = self.primary.executor
        self.table_name = self.primary.table_name
        self.columns = self.primary.columns
        self.reviewed_labels = self.primary.reviewed_labels

    @property
    def metadata(self) -> dict[str, Any]:
        return self.primary.metadata

    def score_recording(
        self, path: Path, tracks: Tracks | None, scores_path: Path
    ) -> tuple[float, list[str]]:
        score_paths = {}
        durations = []
        modalities: set[str] = set()
        errors = []
        with TemporaryDirectory(prefix="chimpbench-") as directory:
            for index, member in enumerate(self.members):
                member_path = Path(directory, f"{index}{self.scores_suffix}")
                member_tracks = tracks if self._can_score_tracks(member) else None
                try:
                    seconds, member_modalities = member.score_recording(path, member_tracks, member_path)
                except (NoAudioStreamError, NoVideoStreamError) as error:
                    if member_tracks is not None:
                        raise
                    errors.append(error)
                    continue
                score_paths[member] = member_path
                durations.append(seconds)
                modalities.update(member_modalities)
            if not score_paths:
                raise errors[0]
            self._merge_scores(score_paths, durations[0], scores_path)
        return durations[0], sorted(modalities)

    def decode_predictions(
        self, path: Path, scores_path: Path, duration_seconds: float
    ) -> RecordingPredictions:
        return self.primary.decode_predictions(path, scores_path, duration_seconds)

    def predict_scores(self, path: Path, tracks: Tracks | None) -> ScoreOutput:
        with TemporaryDirectory(prefix="chimpbench-") as directory:
            scores_path = Path(directory, f"scores{self.scores_suffix}")
            self.score_recording(path, tracks, scores_path)
            return self._load_output(scores_path)

    @property
    def auxiliary_columns(self) -> Mapping[str, Sequence[str]]:
        return self.primary.auxiliary_columns

    def get_scores_suffix(self, path: Path) -> str:
        return self.primary.get_scores_suffix(path)

    def _can_score_tracks(self, member: MemberT) -> bool:
        return False

    def _get_class_indices(self, member: MemberT) -> np.ndarray:
        """Return the index in the classes of `member` of each of `class_names`."""
        return np.array([member.metadata["classes"].index(label) for label in self.class_names])

    @abstractmethod
    def _merge_scores(
        self, score_paths: Mapping[MemberT, Path], duration_seconds: float, output_path: Path
    ) -> None:
        """Write one score file from those of the members that had input."""

    @abstractmethod
    def _load_output(self, scores_path: Path) -> ScoreOutput:
        """Return the contents of a merged score file."""


class BehaviourEnsemble(EnsemblePredictor[BehaviourPredictor]):
    """Averages the members' scores at the points of the primary member."""

    def _can_score_tracks(self, member: BehaviourPredictor) -> bool:
        return "visual" in member.inference.network.modalities

    def _merge_scores(
        self, score_paths: Mapping[BehaviourPredictor, Path], duration_seconds: float, output_path: Path
    ) -> None:
        stride = self.primary.stride_seconds
        scores = {
            member: Scores.load(path, member.stride_seconds, self.class_names)
            for member, path in score_paths.items()
        }
        if self.primary in scores:
            grids = {track: points for track, (points, _) in scores[self.primary].subjects.items()}
        else:
            grids = {SCENE: np.array(list_points_between(0, duration_seconds, stride))}
        subjects = {}
        for track, points in grids.items():
            values = [_interpolate_scores(source, track, points * stride) for source in scores.values()]
            subjects[track] = (points, _average_scores(values))
        Scores(stride, self.class_names, subjects).save(output_path)

    def _load_output(self, scores_path: Path) -> ScoreOutput:
        stride = self.primary.stride_seconds
        subjects = Scores.load(scores_path, stride, self.class_names).subjects
        if not subjects:
            raise MediaError(NO_POINTS_MESSAGE)
        ((points, values),) = subjects.values()
        return ScoreOutput(np.round(points * float(stride), TIME_DECIMALS), values, list(self.class_names))


class CallEnsemble(EnsemblePredictor[CallPredictor]):
    """Averages the members' scores at the centre of each frame of the primary member."""

    def _merge_scores(
        self, score_paths: Mapping[CallPredictor, Path], duration_seconds: float, output_path: Path
    ) -> None:
        column_count = 1 + len(self.class_names)
        sources = {member: load_array(path, column_count) for member, path in score_paths.items()}
        frame_count = len(sources[self.primary])

        def read_block(member: CallPredictor, start: int) -> np.ndarray:
            centres = np.arange(start, min(start + BLOCK_FRAMES, frame_count)) + 0.5
            rows = (centres * (self.metadata["stride"] / member.metadata["stride"])).astype(int)
            scores = sources[member][rows.clip(max=len(sources[member]) - 1)]
            return scores[:, np.r_[0, 1 + self._get_class_indices(member)]]

        blocks = (
            _average_scores([read_block(member, start) for member in sources])
            for start in range(0, frame_count, BLOCK_FRAMES)
        )
        save_array(output_path, blocks, column_count)

    def _load_output(self, scores_path: Path) -> ScoreOutput:
        scores = np.load(scores_path)
        times = ((np.arange(len(scores)) + 0.5) * self.metadata["stride"]).round(TIME_DECIMALS)
        return ScoreOutput(times, scores[:, 1:], list(self.class_names))


class DetectionEnsemble(EnsemblePredictor[DetectionPredictor]):
    """Fuses the members' boxes in each frame."""

    def _merge_scores(
        self, score_paths: Mapping[DetectionPredictor, Path], duration_seconds: float, output_path: Path
    ) -> None:
        save_detections(output_path, self._iter_fused_frames(score_paths))

    def _load_output(self, scores_path: Path) -> ScoreOutput:
        return to_box_output(np.load(scores_path), self.class_names)

    def _iter_fused_frames(self, score_paths: Mapping[DetectionPredictor, Path]) -> Iterator[np.ndarray]:
        sources = []
        for member, path in score_paths.items():
            rows = load_array(path, len(DETECTION_COLUMNS))
            frame_indices = np.array(rows[:, DETECTION_COLUMNS.index("frame")])
            sources.append((rows, frame_indices, np.argsort(self._get_class_indices(member))))
        for frame_index in np.unique(np.concatenate([frame_indices for _, frame_indices, _ in sources])):
            detections = []
            for rows, frame_indices, class_indices in sources:
                start, stop = frame_indices.searchsorted([frame_index, frame_index + 1])
                frame_rows = np.array(rows[start:stop])
                frame_rows[:, LABEL] = class_indices[frame_rows[:, LABEL].astype(int)]
                detections.append(frame_rows)
            yield fuse_detections(detections)


def combine_predictors(members: Sequence[Any]) -> Predictor:
    """Return the ensemble of the predictors of an `EnsembleCheckpoint`'s members. Raises InputError."""
    for key in SHARED_METADATA_KEYS:
        values = dict.fromkeys(member.metadata.get(key) for member in members)
        if len(values) > 1:
            raise InputError(
                f"checkpoint: the members have {key}={' and '.join(map(str, values))}. Use runs that agree."
            )
    if isinstance(members[0], BehaviourPredictor):
        return BehaviourEnsemble(members)
    if isinstance(members[0], CallPredictor):
        return CallEnsemble(members)
    if isinstance(members[0], DetectionPredictor):
        return DetectionEnsemble(members)
    raise InputError(
        f"checkpoint: the scores of {type(members[0]).__name__} cannot be averaged. Give one run."
    )


def _average_scores(scores: Sequence[np.ndarray], weights: np.ndarray | float = 1.0) -> np.ndarray:
    """Return the float32 weighted mean of equally shaped `scores` without their NaNs; NaN where all are."""
    stacked = np.stack(scores)
    valid_weights = ~np.isnan(stacked) * weights
    with np.errstate(invalid="ignore"):
        return (np.nansum(stacked * valid_weights, axis=0) / valid_weights.sum(axis=0)).astype(np.float32)


def _interpolate_scores(scores: Scores, track: str, times: np.ndarray) -> np.ndarray:
    """Return float32 [times, classes], linear between the points on either side of each time in seconds."""
    positions = times / scores.stride
    lower_points = np.floor(positions + GRID_TOLERANCE).astype(int)
    fractions = positions - lower_points
    fractions[fractions < GRID_TOLERANCE] = 0.0
    points, indices = np.unique(np.r_[lower_points, lower_points + 1], return_inverse=True)
    neighbours = np.split(scores.get_values(track, points)[indices], 2)
    return _average_scores(neighbours, np.stack([1 - fractions, fractions])[..., None])
