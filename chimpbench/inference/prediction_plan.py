"""What scores an input: a model's predictor, with the recordings and their tracks."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from chimpbench.inference.prediction_runner import PredictionRunner
from chimpbench.inference.predictor import ModelInfo, Predictor
from chimpbench.media.catalog import Catalog
from chimpbench.study.tables import Study
from chimpbench.study.tracks import Tracks


@dataclass(frozen=True)
class PredictionPlan:
    """The arguments of a `PredictionRunner`, and its input.

    Attributes:
        study: The input, whose boxes are tracked if they had no tracks.
        tracking_errors: The error of each recording that could not be tracked.
    """

    model: ModelInfo
    predictor: Predictor
    tracks: Mapping[str, Tracks] | None
    study: Study
    tracking_errors: Mapping[str, str] = field(default_factory=dict)

    def create_runner(self, output_directory: Path, catalog: Catalog) -> PredictionRunner:
        runner = PredictionRunner(self.model, self.predictor, self.tracks, output_directory, catalog)
        runner.errors.update(self.tracking_errors)
        return runner
