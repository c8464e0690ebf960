"""The images and video frames that are annotated for detection, with their boxes."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import compress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from chimpbench.media.container import is_still
from chimpbench.study.decisions import DECISION_COLUMN
from chimpbench.study.detection_files import DETECTION_COLUMNS, read_detections
from chimpbench.study.ignore_regions import NO_REGIONS, IgnoreRegions, RegionIndex
from chimpbench.study.labels import EVERY_CLASS, Intervals, get_reviewed_intervals, is_label_implied
from chimpbench.study.tables import Study

MAX_TIME_ERROR_SECONDS = 0.02  # between the times that two programs report for the same frame


@dataclass(frozen=True)
class Boxes:
    """Parallel arrays of boxes.

    Attributes:
        xyxy: Float [n, 4], in pixels.
        label: Int [n] class indices.
        score: Float [n]; 1 where the table has none.
        track: Str [n] track ids.
        time: Float [n] seconds; 0 for an image.
        polygon: Str [n], in the format of `boxes.csv`.
    """

    xyxy: np.ndarray
    label: np.ndarray
    score: np.ndarray
    track: np.ndarray
    time: np.ndarray
    polygon: np.ndarray

    def __getitem__(self, rows: np.ndarray) -> "Boxes":
        return Boxes(*(values[rows] for values in vars(self).values()))

    def __len__(self) -> int:
        return len(self.label)


class FrameBoxPair(NamedTuple):
    """The ground-truth boxes, predicted boxes and ignore regions of one image or video frame."""

    true: Boxes
    predicted: Boxes
    ignore_regions: IgnoreRegions


class DetectionAnnotations:
    """A study's boxes of `classes`, in the intervals of `reviewed.csv` that have one of `sources`.

    Annotators typically label one video frame in hundreds, so a frame counts as annotated only if it has a
    box or was explicitly reviewed for a box label.
    """

    def __init__(self, study: Study, classes: list[str], sources: Collection[str]) -> None:
        self.study = study
        self._class_indices = {label: index for index, label in enumerate(classes)}
        reviewed = get_reviewed_intervals(study)
        reviewed = reviewed[~is_label_implied(reviewed, "events")]
        if DECISION_COLUMN in reviewed:  # a verdict says whether something is there, and not where its box is
            reviewed = reviewed[reviewed[DECISION_COLUMN].fillna("").eq("")]
        reviewed = reviewed.assign(
            is_explicit=reviewed["label"].ne("") & ~is_label_implied(reviewed, "boxes")
        )
        self._reviewed = reviewed[reviewed["source"].isin(sources) & reviewed["label"].isin([*classes, ""])]
        self._reviewed_rows = self._reviewed.groupby("file").indices
        self._box_rows = study.boxes.groupby("file").indices
        self._regions = RegionIndex(study.ignore_regions, classes)

    @property
    def files(self) -> list[str]:
        """The sorted recordings that can have annotated frames."""
        files_reviewed_by_label = set(self._reviewed.loc[self._reviewed["is_explicit"], "file"])
        return sorted(
            file
            for file in self._reviewed_rows
            if file in self._box_rows or file in files_reviewed_by_label or is_still(Path(file))
        )

    def iter_frames(self, file: str, predicted: pd.DataFrame) -> Iterator[FrameBoxPair]:
        """Return the annotated frames of `file` in time order, given its `predicted` rows of `boxes.csv`."""
        ground_truth = self._get_ground_truth(file)
        regions = self.get_regions(file)
        box_times = ground_truth["time"].to_numpy()
        annotation_times = np.union1d(box_times, np.array(list(regions), float))
        predicted_times = _align_times(predicted["time"].fillna(0.0).to_numpy(), annotation_times)
        frame_times, labelled_mask = self._compute_labelled_mask(file, box_times, predicted_times)
        frames = map(
            FrameBoxPair,
            self._group_by_frame(ground_truth, frame_times, labelled_mask),
            self._group_by_frame(predicted.assign(time=predicted_times), frame_times, labelled_mask),
            (regions.get(time, NO_REGIONS) for time in frame_times.tolist()),
        )
        return compress(frames, np.ravel(labelled_mask.any(axis=1)))

    def select_training_frames(
        self, file: str, duration_seconds: float, min_gap_seconds: float
    ) -> dict[float, Boxes]:
        """Return the boxes, by time, of frames that are annotated for every class, including empty frames."""
        ground_truth = self._get_ground_truth(file)
        box_times = np.unique(ground_truth["time"])
        region_times = np.array(list(self.get_regions(file)), float)
        annotation_times = np.union1d(box_times, region_times)
        grid_times = np.arange(0, duration_seconds - min_gap_seconds, min_gap_seconds)
        window_starts = np.searchsorted(annotation_times, grid_times - min_gap_seconds)
        window_stops = np.searchsorted(annotation_times, grid_times + min_gap_seconds)
        candidate_times = np.r_[grid_times[window_starts == window_stops], region_times]
        frame_times, labelled_mask = self._compute_labelled_mask(file, box_times, candidate_times)
        frame_boxes = self._group_by_frame(ground_truth, frame_times, labelled_mask)
        selected = {}
        last_time = -np.inf
        for time, is_labelled, boxes in zip(frame_times.tolist(), labelled_mask, frame_boxes, strict=False):
            if is_labelled.all() and time >= last_time + min_gap_seconds - 1e-6:
                selected[time] = boxes
                last_time = time
        return selected

    def get_regions(self, file: str) -> dict[float, IgnoreRegions]:
        """Return a recording's ignore regions by time in seconds, which is 0 for an image."""
        return self._regions.get_by_time(file)

    def _get_ground_truth(self, file: str) -> pd.DataFrame:
        return self.study.boxes.iloc[self._box_rows.get(file, [])].fillna({"time": 0.0})

    def _compute_labelled_mask(
        self, file: str, box_times: np.ndarray, candidate_times: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the sorted union of the times, and bool [times, classes]: whether each is annotated."""
        is_image = is_still(Path(file))
        frame_times = np.zeros(1) if is_image else np.union1d(box_times, candidate_times)
        class_count = len(self._class_indices)
        if not len(frame_times):
            return frame_times, np.empty((0, class_count), bool)
        reviewed = self._reviewed.iloc[self._reviewed_rows[file]]
        labels = reviewed["label"].map(self._class_indices).fillna(EVERY_CLASS).to_numpy(int)
        intervals = Intervals(reviewed["start"].to_numpy(), reviewed["end"].to_numpy(), labels)
        # A frame at the end time of an interval is outside it, unless the frame has a box.
        exclusive_ends = np.maximum(intervals.start, intervals.end - 1e-3)
        explicit_intervals = Intervals(intervals.start, exclusive_ends, labels)[
            reviewed["is_explicit"].to_numpy()
        ]
        has_box = np.isin(frame_times, box_times) | is_image
        return frame_times, np.where(
            has_box[:, None],
            intervals.compute_coverage(frame_times, class_count),
            explicit_intervals.compute_coverage(frame_times, class_count),
        )

    def _group_by_frame(
        self, table: pd.DataFrame, frame_times: np.ndarray, labelled_mask: np.ndarray
    ) -> Iterator[Boxes]:
        """Return each frame's boxes by descending score, without classes for which it is not annotated."""
        boxes = Boxes(
            xyxy=table[list(DETECTION_COLUMNS[:4])].to_numpy(),
            label=table["label"].map(self._class_indices).fillna(-1).to_numpy(int),
            score=table["score"].fillna(1.0).to_numpy(),
            track=table["track"].to_numpy(),
            time=table["time"].to_numpy(),
            polygon=table["polygon"].to_numpy(),
        )
        frame_indices = np.searchsorted(frame_times, boxes.time).clip(max=len(frame_times) - 1)
        order = np.lexsort((*boxes.xyxy.T, -boxes.score, frame_indices))  # independent of the row order
        keep_mask = (boxes.label >= 0) & labelled_mask[frame_indices, boxes.label]
        order = order[keep_mask[order]]
        boundaries = np.searchsorted(frame_indices[order], range(1, len(frame_times)))
        return (boxes[rows] for rows in np.split(order, boundaries))


def load_detections(path: Path, classes: list[str], min_score: float = 0.0) -> pd.DataFrame:
    """Return one recording's stored detections that score at least `min_score`, as rows of `boxes.csv`."""
    return to_box_table(read_detections(path, min_score), classes)


def to_box_table(rows: np.ndarray, classes: list[str]) -> pd.DataFrame:
    """Convert `rows` of `DETECTION_COLUMNS` to rows of `boxes.csv`."""
    boxes = pd.DataFrame(rows, columns=DETECTION_COLUMNS)
    labels = np.array(classes, object)[boxes["label"].astype(int)]
    frames = boxes["frame"].astype(int).astype(str)
    return boxes.assign(label=labels, frame=frames, score=boxes["score"].round(6), track="", polygon="")


def _align_times(times: np.ndarray, reference_times: np.ndarray) -> np.ndarray:
    """Return `times`, with the value nearest to each of `reference_times` set to it if within tolerance."""
    unique_times, inverse = np.unique(times, return_inverse=True)
    if not len(unique_times) or not len(reference_times):
        return times
    nearest = np.searchsorted((unique_times[:-1] + unique_times[1:]) / 2, reference_times)
    min_interval = min(np.diff(values).min(initial=np.inf) for values in (unique_times, reference_times))
    is_close = np.abs(unique_times[nearest] - reference_times) <= min(
        MAX_TIME_ERROR_SECONDS, 0.45 * min_interval
    )
    unique_times[nearest[is_close]] = reference_times[is_close]
    return unique_times[inverse]
