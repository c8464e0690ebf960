"""The intersection of the reviewed intervals of a ground-truth study and a study compared with it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from chimpbench.console import log_info
from chimpbench.errors import InputError
from chimpbench.media.container import is_still
from chimpbench.study.labels import get_reviewed_intervals, merge_intervals
from chimpbench.study.predictions import Predictions
from chimpbench.study.tables import Study

POINT_SECONDS = 1e-9  # the length given to a reviewed instant, which `merge_intervals` would drop

# By label and track: float64 [intervals, 2] seconds.
Coverage = dict[tuple[str, str], np.ndarray]


def restrict_to_common_coverage(
    predictions: Predictions, files: Sequence[str], score_source: str, ignore_labels: bool
) -> Study:
    """Return the ground-truth study, with only the time that both studies reviewed.

    Args:
        predictions: The compared study.
        files: The recordings to evaluate.
        score_source: The `use` key of `evaluate`. Stored scores mark their gaps with NaN.
        ignore_labels: Whether a review for any label counts as a review for all labels.
    """
    ground_truth = predictions.ground_truth
    coverages = _find_partial_coverages(predictions, files, score_source, ignore_labels)
    if not coverages:
        return ground_truth
    reviewed = get_reviewed_intervals(ground_truth)
    is_partial = reviewed["file"].isin(coverages)
    box_labels = set(ground_truth.boxes["label"]) - set(ground_truth.events["label"])
    box_times = {
        file: np.unique(times.dropna()) for file, times in ground_truth.boxes.groupby("file")["time"]
    }
    rows = []
    for row in reviewed[is_partial].to_dict("records"):
        for part in _intersect_row(row, coverages[row["file"]]):
            if part["label"] in box_labels and not row["label"] and not is_still(Path(row["file"])):
                # A row that names a box label would turn the frames without boxes into negatives.
                times = box_times.get(row["file"], np.zeros(0))
                start_index, stop_index = times.searchsorted([part["start"], part["end"]])
                rows += [part | {"start": time, "end": time} for time in times[start_index:stop_index]]
            else:
                rows.append(part)
    intersections = pd.DataFrame(rows, columns=reviewed.columns).astype(reviewed.dtypes)
    common = pd.concat([reviewed[~is_partial], intersections], ignore_index=True)
    original_files = set(files) & set(reviewed["file"])
    common_files = set(files) & set(common["file"])
    if original_files and not common_files:
        raise InputError(
            f"{predictions.study.root / 'reviewed.csv'} has no time in common with what {ground_truth.root} "
            "reviewed. List the time that was examined there, or delete that file if all of it was."
        )
    log_info(
        "Evaluating the time that both studies reviewed, "
        f"in {len(common_files):,} of {len(original_files):,} recordings."
    )
    return replace(ground_truth, reviewed=common)


def _find_partial_coverages(
    predictions: Predictions, files: Sequence[str], score_source: str, ignore_labels: bool
) -> dict[str, Coverage]:
    """Return the coverage of each recording that the compared study reviewed only in part."""
    study = predictions.study
    metadata = predictions.metadata
    # What a gate, a detector or a tracker skipped is the model's decision, and so counts against it.
    skips_time = bool(metadata.keys() & {"gate", "detector"}) or metadata.get("level") in ("track", "box")
    if study.reviewed is None or skips_time or (metadata and score_source != "events"):
        return {}
    reviewed = get_reviewed_intervals(study)
    if ignore_labels:
        reviewed = reviewed.assign(label="")
    is_complete = reviewed["start"].le(0) & np.isinf(reviewed["end"]) & reviewed["label"].eq("")
    is_complete &= reviewed["track"].eq("")
    if not metadata:
        # In another program's output, gaps and skipped time look alike. In chimpbench's, gaps are damage.
        is_model = reviewed["source"].eq("model")
        if len(reviewed) and is_model.all():
            return {}
        is_complete |= is_model
    exempt_files = {*reviewed.loc[is_complete, "file"], *study.failed_files}
    files_by_name = {predictions.rows[file]["file"]: file for file in files}
    coverages: dict[str, Coverage] = {
        file: {} for name, file in files_by_name.items() if name not in exempt_files
    }
    starts = reviewed["start"].to_numpy()
    ends = reviewed["end"].to_numpy() + POINT_SECONDS
    groups: dict[Any, Any] = reviewed.groupby(["file", "label", "track"]).indices
    for (name, label, track), indices in groups.items():
        if files_by_name.get(name) in coverages:
            coverages[files_by_name[name]][label, track] = merge_intervals(starts[indices], ends[indices])
    return coverages


def _intersect_row(row: dict[Any, Any], coverage: Coverage) -> Iterator[dict[Any, Any]]:
    """Yield the parts of a row of `reviewed.csv` that lie in `coverage`. A blank label or track means all."""
    for (label, track), intervals in coverage.items():
        if len({label, row["label"]} - {""}) > 1 or len({track, row["track"]} - {""}) > 1:
            continue
        start_index = np.searchsorted(intervals[:, 1], row["start"])
        stop_index = np.searchsorted(intervals[:, 0], row["end"], side="right")
        for start, end in intervals[start_index:stop_index].tolist():
            overlap = {"start": max(start, row["start"]), "end": min(end, row["end"])}
            is_instant = row["start"] == row["end"] or end - start < 2 * POINT_SECONDS
            if is_instant or overlap["end"] - overlap["start"] > 2 * POINT_SECONDS:
                yield row | overlap | {"label": label or row["label"], "track": track or row["track"]}
