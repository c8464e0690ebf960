"""The interface through which commands run any trained model."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
import pandas as pd
from PIL import Image

from chimpbench.checkpoints.loaded import LoadedCheckpoint
from chimpbench.config.schemas import InferenceConfig
from chimpbench.errors import InputError
from chimpbench.inference.exported_network import ExportedNetwork
from chimpbench.inference.outputs import EmbeddingOutput, ScoreOutput
from chimpbench.postprocessing.calibration_file import Calibration
from chimpbench.runtime.execution import Executor
from chimpbench.study.labels import Labels
from chimpbench.study.predictions import Predictions
from chimpbench.study.tracks import Tracks


@dataclass(frozen=True)
class RecordingPredictions:
    """The decoded predictions of one recording.

    Attributes:
        rows: Its rows of `Predictor.table_name`, sorted by time.
        scored_intervals: By track, the intervals that were scored: float64 [intervals, 2], in seconds.
        auxiliary_rows: Its rows of the tables in `Predictor.auxiliary_columns`, by table name.
        track_rows: If the predictor `writes_thumbnails`: each track's id, start, end and thumbnail name.
        recording_labels: Its classes, from a model that labels whole recordings.
    """

    rows: pd.DataFrame
    scored_intervals: dict[str, np.ndarray]
    auxiliary_rows: Mapping[str, pd.DataFrame] = field(default_factory=dict)
    track_rows: Sequence[tuple[str, float, float, str]] = ()
    recording_labels: Sequence[str] | None = None


class ModelInfo(Protocol):
    """What a prediction records about its model. A `LoadedCheckpoint` has these, and describes them."""

    @property
    def model_name(self) -> str: ...

    @property
    def modalities(self) -> Sequence[str]: ...

    @property
    def thresholds(self) -> Mapping[str, Mapping[str, float]]: ...

    @property
    def training_digests(self) -> frozenset[str]: ...


@dataclass(frozen=True)
class ErrorExample:
    """One row of `mistakes.csv`, with the annotations and predictions that it was found in.

    Attributes:
        time: In seconds.
        track: The track that was scored, or `SCENE`.
        tracks: The recording's tracks, or None if the whole scene was scored.
    """

    file: str
    time: float
    label: str
    track: str
    tracks: Tracks | None
    annotations: Labels
    predictions: Predictions

    @property
    def path(self) -> Path:
        return self.predictions.ground_truth.path(self.file)


class RenderedExample(NamedTuple):
    """An image of an `ErrorExample`, and the duration that it covers, which is 0 for a single frame."""

    image: Image.Image
    duration_seconds: float


class Predictor(ABC):
    """A trained network that is optimized for inference, with the decoder of its scores.

    Attributes:
        scores_suffix: The suffix of a recording's score file.
        auxiliary_suffixes: The suffixes of other files that `score_recording` may write beside that one.
        executor: Runs the network, and measures its speed.
        table_name: The table that the decoded rows are written to.
        columns: That table's columns. `PredictionRunner` adds tracks, frame indices and timestamps to events.
        reviewed_labels: The labels that scored intervals count as reviewed for; empty means all labels.
        auxiliary_columns: The columns of any other tables that have rows for each recording, by table name.
        writes_thumbnails: `score_recording` writes each track's thumbnails, which `tracks.csv` then lists.
        calibration: The decoded events below its thresholds are left out of the tables.
    """

    scores_suffix: str
    auxiliary_suffixes: Sequence[str] = ()
    executor: Executor
    table_name = "events.csv"
    columns: Sequence[str] = ("file", "start", "end", "label", "score")
    reviewed_labels: Sequence[str] = ()
    writes_thumbnails = False
    calibration: Calibration | None = None

    @property
    def auxiliary_columns(self) -> Mapping[str, Sequence[str]]:
        return {}

    @property
    @abstractmethod
    def metadata(self) -> dict[str, Any]:
        """The parameters that affect its results, for the `prediction` entry of `study.json`."""

    @abstractmethod
    def score_recording(
        self, path: Path, tracks: Tracks | None, scores_path: Path
    ) -> tuple[float, list[str]]:
        """Write the scores to `scores_path`. Return the duration in seconds, and the modalities used.

        Several threads may call this concurrently.
        """

    @abstractmethod
    def decode_predictions(
        self, path: Path, scores_path: Path, duration_seconds: float
    ) -> RecordingPredictions:
        """Decode the scores that `score_recording` wrote to `scores_path`."""

    def get_scores_suffix(self, path: Path) -> str:
        """Return the suffix of the score file that a prediction stores for the recording `path`."""
        return self.scores_suffix

    def predict_scores(self, path: Path, tracks: Tracks | None) -> ScoreOutput:
        """Return the scores that `score_recording` would write. `tracks` has at most one track."""
        raise InputError(f"{type(self).__name__} does not implement predict_scores.")

    def compute_embeddings(self, path: Path, tracks: Tracks | None) -> EmbeddingOutput:
        """Return the features from which the scores are computed. `tracks` has at most one track."""
        raise InputError(f"{type(self).__name__} does not implement compute_embeddings.")

    def render_error_example(self, example: ErrorExample) -> RenderedExample | None:
        """Render the network's input around `example.time`. None omits the example from the report."""
        return None


def create_executor(network: object, config: InferenceConfig) -> Executor:
    """Return the executor that `config` selects or, for an `ExportedNetwork`, one that needs no torch."""
    if isinstance(network, ExportedNetwork):
        return Executor()
    from chimpbench.runtime.devices import DeviceExecutor

    return DeviceExecutor.from_names(config.device, config.precision)


def select_thresholds(checkpoint: LoadedCheckpoint, threshold: float | None) -> dict[str, float]:
    """Return `threshold` for every class or, if it is None, the thresholds selected on validation data."""
    thresholds = checkpoint.thresholds[checkpoint.network.level]
    return dict(thresholds) if threshold is None else dict.fromkeys(thresholds, threshold)


def reject_postprocessing(config: InferenceConfig) -> None:
    """Raise InputError if a `post.*` key is set, for a model that predicts no boxes."""
    for key, value in config.postprocessing.items():
        if value is not None:
            raise InputError(f"post.{key}={value} applies only to a detector. Remove it.")
