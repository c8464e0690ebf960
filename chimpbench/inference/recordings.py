"""The predictor of `level=recording`: scores over time, and one pooled score per class for each recording."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import torch

from chimpbench.checkpoints.io import LoadedCheckpoint
from chimpbench.config.schemas import InferenceConfig
from chimpbench.inference.behaviour import BehaviourPredictor
from chimpbench.inference.predictor import RecordingPredictions, select_thresholds
from chimpbench.networks.recording_pooling import pool_scores
from chimpbench.study.recording_labels import RECORDING_LEVEL
from chimpbench.study.recording_scores import LABEL_SEPARATOR, RECORDING_SCORES_FILE, build_score_table
from chimpbench.study.scores import Scores
from chimpbench.study.tracks import SCENE


class RecordingPredictor(BehaviourPredictor):
    """Also writes each recording's pooled scores to `recording_scores.csv`.

    Attributes:
        recording_thresholds: By class, the pooled score from which a recording has that label.
    """

    recording_thresholds: Mapping[str, float]

    @classmethod
    def from_checkpoint(
        cls, checkpoint: LoadedCheckpoint, config: InferenceConfig, stream: bool = True
    ) -> Self:
        # Events are decoded from the scores over time, which have thresholds of their own.
        event_checkpoint = replace(checkpoint, thresholds={RECORDING_LEVEL: checkpoint.thresholds["scene"]})
        predictor = super().from_checkpoint(event_checkpoint, config, stream)
        predictor.recording_thresholds = select_thresholds(checkpoint, config.threshold)
        return predictor

    @property
    def auxiliary_columns(self) -> Mapping[str, Sequence[str]]:
        return {RECORDING_SCORES_FILE: ["file", "label", *(f"score/{label}" for label in self.class_names)]}

    @property
    def metadata(self) -> dict[str, Any]:
        network = self.inference.network
        return super().metadata | {
            "level": RECORDING_LEVEL,
            "recording_pooling": network.recording_pooling,
        }

    def decode_scores(
        self, scores: Scores, scores_path: Path, duration_seconds: float
    ) -> RecordingPredictions:
        _, values = scores.subjects[SCENE]
        logits = pool_scores(torch.tensor(values), self.inference.network.recording_pooling)
        pooled_scores = pd.DataFrame([logits.sigmoid().numpy()], columns=self.class_names, dtype=np.float32)
        rows = build_score_table(
            pooled_scores, self.recording_thresholds, self.inference.network.is_exclusive
        )
        return replace(
            super().decode_scores(scores, scores_path, duration_seconds),
            auxiliary_rows={RECORDING_SCORES_FILE: rows},
            recording_labels=list(filter(None, rows["label"].iloc[0].split(LABEL_SEPARATOR))),
        )
