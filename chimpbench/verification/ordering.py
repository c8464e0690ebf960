"""The order in which a prediction's detections are presented, and the filters on them."""

import math
from datetime import date
from functools import cached_property, lru_cache
from typing import Literal

import numpy as np
import pandas as pd
from pydantic import BaseModel

from chimpbench.postprocessing.calibration import assign_strata
from chimpbench.study.detections import get_model_metadata
from chimpbench.study.labels import compute_overlap_seconds, get_reviewed_intervals, merge_intervals
from chimpbench.study.tables import Study
from chimpbench.study.timestamps import get_start_timestamps

Order = Literal["score", "uncertain", "stratified"]
IMAGE_SECONDS = 1e-3  # the duration given to an instant, so that it can overlap


class QueueSettings(BaseModel, frozen=True):
    """An order and filters. The days are inclusive, in local time."""

    order: Order = "score"
    label: str | None = None
    site: str | None = None
    first_day: date | None = None
    last_day: date | None = None

    @property
    def is_calibration_sample(self) -> bool:
        """Whether the queue is a random sample of all the detections of each of its classes."""
        return self.order == "stratified" and not (self.site or self.first_day or self.last_day)


class QueueBuilder:
    """Orders and filters `detections`, which are those of `prediction`.

    Args:
        prediction: Gives the thresholds, sites and start times.
        detections: From `list_detections`.
        is_known: Bool [detections]: whether its time was reviewed before. Only a sample includes these.
        sample_size: The detections of each class in the stratified order.
    """

    def __init__(
        self, prediction: Study, detections: pd.DataFrame, is_known: np.ndarray, sample_size: int
    ) -> None:
        self._prediction = prediction
        self._detections = detections
        self._is_known = is_known
        self._sample_size = sample_size
        self.build_queue = lru_cache(maxsize=8)(self._build_queue)

    @cached_property
    def sites(self) -> pd.Series:
        """The site of each recording, by file."""
        if not self._prediction.has_metadata("site"):
            return pd.Series("", self._prediction.files, object)
        return self._prediction.get_metadata("site")

    def _build_queue(self, settings: QueueSettings) -> np.ndarray:
        """Return the indices of the detections that pass the filters, in order."""
        detections = self._detections
        is_selected = np.ones(len(detections), bool)
        if settings.label:
            is_selected &= detections["label"].eq(settings.label).to_numpy()
        if settings.site:
            is_selected &= detections["file"].isin(self.sites.index[self.sites.eq(settings.site)]).to_numpy()
        if settings.first_day:
            is_selected &= self._days >= np.datetime64(settings.first_day)
        if settings.last_day:
            is_selected &= self._days <= np.datetime64(settings.last_day)
        if settings.order == "stratified":
            return self._draw_sample(is_selected)
        indices = np.flatnonzero(is_selected & ~self._is_known)
        priorities = -self._scores if settings.order == "score" else self._threshold_distances
        return indices[np.argsort(priorities[indices], kind="stable")]

    def _draw_sample(self, is_selected: np.ndarray) -> np.ndarray:
        """Take a detection from each stratum in turn, so that the sample is usable wherever it is stopped."""
        strata = self._strata[is_selected].sort_values("sampling_key", kind="stable")
        strata["round"] = strata.groupby(["label", "stratum"]).cumcount()
        # A second random order, or the largest strata, whose keys are the smallest, would lead each round.
        strata["shuffle_key"] = strata["sampling_key"] % np.uint64(2**16)
        strata = strata.sort_values(["round", "shuffle_key"], kind="stable")
        return strata.index[strata.groupby("label").cumcount() < self._sample_size].to_numpy()

    @cached_property
    def _scores(self) -> np.ndarray:
        return self._detections["score"].fillna(1.0).to_numpy()

    @cached_property
    def _strata(self) -> pd.DataFrame:
        return assign_strata(self._detections)

    @cached_property
    def _threshold_distances(self) -> np.ndarray:
        """Each score's distance from its class's threshold or, with none, from the class's median."""
        labels = self._detections["label"]
        metadata = get_model_metadata(self._prediction)
        medians = pd.Series(self._scores).groupby(labels).transform("median")
        # A call is detected when its class is the most probable, so the lowest scores are the least certain.
        defaults = 0.0 if "rule" in metadata else medians
        thresholds = labels.map(metadata.get("thresholds", {})).astype(float).fillna(defaults)
        return np.abs(self._scores - thresholds.to_numpy())

    @cached_property
    def _days(self) -> np.ndarray:
        """The local date of each detection, or NaT."""
        timestamps = get_start_timestamps(self._prediction)
        local_starts = {file: timestamp.tz_localize(None) for file, timestamp in timestamps.items()}
        starts = pd.Series(local_starts, dtype="datetime64[us]").reindex(self._detections["file"]).to_numpy()
        return (starts + self._detections["start"].to_numpy().astype("timedelta64[s]")).astype(
            "datetime64[D]"
        )


def find_known_detections(detections: pd.DataFrame, review: Study) -> np.ndarray:
    """Return bool [detections]: whether people reviewed most of each for its label. The files must agree."""
    is_known = np.zeros(len(detections), bool)
    reviewed = get_reviewed_intervals(review).query("source != 'model'")
    candidates = detections[detections["file"].isin(reviewed["file"])]
    reviewed_rows = reviewed.groupby("file").indices
    labels, tracks, starts, ends = (reviewed[name].to_numpy() for name in ("label", "track", "start", "end"))
    times = candidates[["start", "end"]].to_numpy() + np.array([0.0, IMAGE_SECONDS])
    groups: dict = candidates.groupby(["file", "label", "track"]).indices
    for (file, label, track), indices in groups.items():
        rows = reviewed_rows[file]
        rows = rows[np.isin(labels[rows], ["", label]) & np.isin(tracks[rows], ["", track])]
        last_time = math.ceil(times[indices].max())
        intervals = merge_intervals(starts[rows], np.minimum(ends[rows] + IMAGE_SECONDS, last_time))
        overlap_seconds = compute_overlap_seconds(times[indices, 0], times[indices, 1], intervals)
        is_known[candidates.index[indices]] = overlap_seconds > np.diff(times[indices])[:, 0] / 2
    return is_known
