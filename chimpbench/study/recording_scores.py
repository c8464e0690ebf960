"""`recording_scores.csv`, in which a prediction has one score per class for each recording."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal

import pandas as pd

from chimpbench.errors import TableError
from chimpbench.study.csv_blocks import CsvBlockReader
from chimpbench.study.value_parsing import read_numbers

# How the scores of a recording's points become its one score.
RecordingPooling = Literal["log_mean_exp", "linear_softmax", "mean", "max"]

RECORDING_SCORES_FILE = "recording_scores.csv"
LABEL_SEPARATOR = "; "


def build_score_table(
    scores: pd.DataFrame, thresholds: Mapping[str, float], is_exclusive: bool
) -> pd.DataFrame:
    """Return `file`, `label` and `score/<class>`, from `scores` with a row per file and a column per class.

    `label` lists the classes that reach their `thresholds` or, if `is_exclusive`, the most probable.
    """
    is_predicted = scores.eq(scores.max(axis=1), axis=0) if is_exclusive else scores.ge(dict(thresholds))
    labels = [
        LABEL_SEPARATOR.join(scores.columns[row]) for row in is_predicted[scores.columns].to_numpy(bool)
    ]
    table = scores.add_prefix("score/")
    table.insert(0, "label", labels)
    return table.rename_axis("file").reset_index()


def read_recording_scores(path: Path, classes: Sequence[str]) -> pd.DataFrame:
    """Return the scores in `path`, with a row per file and a column for each of `classes`."""
    columns = [f"score/{label}" for label in classes]
    tables = []
    for block in CsvBlockReader(path, ["file", *columns]).iter_blocks():
        scores = read_numbers(block, columns)
        if block.issues:
            raise TableError(block.issues)
        tables.append(pd.DataFrame(scores[columns].to_numpy(), block.cells["file"], list(classes)))
    return pd.concat(tables)
