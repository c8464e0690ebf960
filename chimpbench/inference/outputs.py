"""The scores and embeddings of one recording, in memory."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from chimpbench.box_ops import XYXY_COLUMNS


@dataclass(frozen=True)
class ScoreOutput:
    """Unthresholded scores, with one row for each time point or, from a detector, for each box.

    Attributes:
        times: Float64 [rows], in seconds: the centre of a window or of a 20 ms audio frame, or the
            timestamp of a box's video frame.
        scores: Float32 [rows, classes], from 0 to 1. NaN where there was no input. A box has its score in
            the column of its class, and 0 in the others.
        class_names: The label of each column.
        boxes: From a detector, float64 [rows, 4]: x1, y1, x2, y2 in pixels of the upright input image.
    """

    times: np.ndarray
    scores: np.ndarray
    class_names: list[str]
    boxes: np.ndarray | None = None

    def to_dataframe(self) -> pd.DataFrame:
        """Return a table of `time`, a `score/<class>` column for each class, and any box coordinates."""
        table = pd.DataFrame(self.scores, columns=[f"score/{label}" for label in self.class_names])
        table.insert(0, "time", self.times)
        if self.boxes is not None:
            table[XYXY_COLUMNS] = self.boxes
        return table


@dataclass(frozen=True)
class EmbeddingOutput:
    """Embeddings, with one row for each time point or video frame.

    Attributes:
        times: Float64 [rows], in seconds, as in `ScoreOutput`.
        embeddings: Float32 [rows, embedding_dim]. NaN where there was no input.
    """

    times: np.ndarray
    embeddings: np.ndarray
