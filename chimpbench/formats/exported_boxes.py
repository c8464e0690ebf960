"""The boxes that an export writes, converted to records one batch at a time."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator

import pandas as pd

from chimpbench.formats.conversion import to_boxes
from chimpbench.formats.records import Box
from chimpbench.study.tables import Study


class ExportedBoxes:
    """The boxes of `study` that have no score or at least `min_score`, except those of `excluded_files`.

    Attributes:
        counts: By file and then by (label, whether the score is below `min_score`), the number of boxes,
            including those of `excluded_files`.
        scored_files: The recordings that have a box with a score, exported or not.
        files: The recordings that have an exported box.
        labels: The labels of the exported boxes.
        lowest_score: That of the exported boxes, where a blank is 1. It is 1 if there are none.
    """

    def __init__(self, study: Study, min_score: float | None, excluded_files: Collection[str]) -> None:
        self._study = study
        self._min_score = -math.inf if min_score is None else min_score
        self._excluded_files = excluded_files
        self.counts: dict[str, dict[tuple[str, bool], int]] = defaultdict(dict)
        self.scored_files: set[str] = set()
        self.files: set[str] = set()
        self.labels: set[str] = set()
        lowest_scores = []
        for batch in study.iter_batches("boxes", ["label", "score"]):
            keys = ["file", "label", batch["score"] < self._min_score]
            for (file, label, is_below), count in batch.groupby(keys, sort=False).size().items():
                self.counts[file][label, is_below] = count
            self.scored_files.update(batch.loc[batch["score"].notna(), "file"].unique())
            if len(rows := self._select_rows(batch)):
                self.files.update(rows["file"].unique())
                self.labels.update(rows["label"].unique())
                lowest_scores.append(float(rows["score"].fillna(1.0).min()))
        self.lowest_score = min(lowest_scores, default=1.0)
        self._batches: Iterator[pd.DataFrame] = iter(())
        self._boxes_by_file: dict[str, list[Box]] = {}

    def read_boxes(self, file: str) -> list[Box]:
        """Return a recording's boxes, sorted by time. It is fast for files in the order of the study."""
        if file not in self.files:
            return []
        while file not in self._boxes_by_file:
            self._boxes_by_file = {}
            if (batch := next(self._batches, None)) is None:
                self._batches = self._study.iter_batches("boxes")
            else:
                self._boxes_by_file = to_boxes(self._select_rows(batch), self._study.root)
        return self._boxes_by_file[file]

    def _select_rows(self, batch: pd.DataFrame) -> pd.DataFrame:
        excluded_files = [file for file in batch["file"].unique() if file in self._excluded_files]
        return batch[~(batch["score"] < self._min_score) & ~batch["file"].isin(excluded_files)]
