"""Reading a prediction study, from chimpbench or another program, for comparison with the ground truth."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from chimpbench.errors import InputError, MediaError
from chimpbench.media.cache import Cache
from chimpbench.media.container import probe_media
from chimpbench.study.frame_labels import (
    ANY_CALL,
    FRAME_SECONDS,
    Calls,
    compute_frame_ranges,
    to_binary_calls,
)
from chimpbench.study.labels import Intervals, get_reviewed_intervals
from chimpbench.study.recording_matching import match_recordings
from chimpbench.study.scores import Scores
from chimpbench.study.spooled_tracks import SpooledTracks
from chimpbench.study.tables import Study
from chimpbench.study.tracks import SCENE, Tracks, get_event_tracks, iter_tracks, list_points_between
from chimpbench.study.value_parsing import parse_number

MAX_DURATION_SECONDS = 100 * 24 * 3600
BATCH_BOX_COUNT = 2**18
GATE_SUFFIX = ".gate.csv"


class Predictions:
    """A prediction study's rows and scores, keyed by the file names of the `ground_truth` study.

    Attributes:
        rows: The prediction study's row of `recordings.csv` for each recording that both studies list.
        metadata: The `classes`, `stride`, `thresholds` etc. that chimpbench stored. Empty for other programs.
        lowest_score: The minimum score of all events.
        estimated_duration_files: An ordered set of the files whose duration `get_duration` estimated.
    """

    def __init__(self, study: Study, ground_truth: Study, cache: Cache | None = None) -> None:
        self.study = study
        self.ground_truth = ground_truth
        self.metadata = study.info.get("prediction", {})
        matches = match_recordings(study, ground_truth, cache)
        self.rows = {
            matches[row["file"]]: row for row in study.recordings.to_dict("records") if row["file"] in matches
        }
        self._events = study.events.assign(track=get_event_tracks(study)).fillna({"score": 1.0})
        self._event_rows = self._events.groupby("file").indices
        self.lowest_score = float(np.float32(self._events["score"].min() if len(self._events) else 1.0))
        # A point with no event ranks last, even if the scores are logits.
        self._no_event_score = self.lowest_score - 1 if self.lowest_score <= 0 else 0.0
        self.estimated_duration_files: dict[str, None] = {}

    def get_scores_path(self, file: str) -> Path:
        """Return the path of the unthresholded scores that `predict` stored for `file`."""
        path = self.study.root / self.rows[file].get("scores", "")
        if not path.is_file():
            raise InputError(
                f"{path}: the scores of {file} are missing. To score events.csv, add use=events."
            )
        return path

    def load_scores(self, file: str) -> Scores:
        return Scores.load(self.get_scores_path(file), self.metadata["stride"], self.metadata["classes"])

    def load_gate_scores(self, file: str) -> Scores:
        """Return the scores of the audio gate's model, or the prediction's scores if there was no gate."""
        gate = self.metadata.get("gate")
        if gate is None:
            return self.load_scores(file)
        path = self.get_scores_path(file).with_suffix(GATE_SUFFIX)
        return Scores.load(path, gate["stride"], gate["classes"])

    @cached_property
    def tracks(self) -> Mapping[str, Tracks]:
        """The predicted tracks, by ground-truth file name."""
        files = {row["file"]: file for file, row in self.rows.items()}
        return SpooledTracks(
            (files[name], tracks) for name, tracks in iter_tracks(self.study) if name in files
        )

    def iter_boxes(self, files: Sequence[str]) -> Iterator[pd.DataFrame]:
        """Yield the rows of `boxes.csv` for each of `files`, holding those of only a few at a time."""
        names = np.array([self.rows[file]["file"] for file in files], object)
        box_counts = self.study.summarize_boxes().groupby("file")["count"].sum()
        batch_indices = box_counts.reindex(names, fill_value=0).to_numpy(int).cumsum() // BATCH_BOX_COUNT
        for batch_names in np.split(names, np.flatnonzero(np.diff(batch_indices)) + 1):
            boxes = self.study.select_files(batch_names.tolist()).boxes
            rows_by_name = boxes.groupby("file").indices
            yield from (boxes.iloc[rows_by_name.get(name, [])] for name in batch_names)

    def get_duration(self, file: str) -> float:
        """Return the duration of `file` in seconds.

        The sources are, in order: either study's `duration` column, the media file, the last reviewed time,
        and the last annotated or predicted time.
        """
        for text in (self._ground_truth_durations.get(file, ""), self.rows[file].get("duration", "")):
            seconds = _parse_duration(file, text)
            if math.isfinite(seconds):
                return seconds
        with suppress(MediaError):
            return probe_media(self.ground_truth.path(file)).duration
        reviewed_end = self._reviewed_end_times.get(file, 0.0)
        if not math.isinf(reviewed_end):
            return _check_duration(file, reviewed_end)
        self.estimated_duration_files[file] = None
        predicted_end = self._get_events(file)["end"].to_numpy().max(initial=0.0)
        return _check_duration(file, max(predicted_end, self._annotated_end_times.get(file, 0.0)))

    def get_event_calls(
        self,
        file: str,
        classes: list[str] | None,
        min_score: float | None,
        frame_seconds: float = FRAME_SECONDS,
    ) -> tuple[np.ndarray, Calls]:
        """Return frame scores from `events.csv`, and the events that score at least `min_score`.

        The scores are float32 [frames, 1 + classes], background first: the maximum over each frame's events.
        If `classes` is None, all events have one class, and overlapping ones are merged.
        """
        events = self._get_events(file).sort_values("start")
        frame_count = math.ceil(self.get_duration(file) / frame_seconds - 1e-6)
        events = events[events["label"].isin(classes or events["label"])]
        labels = np.array([classes.index(label) if classes else 0 for label in events["label"]], int)
        intervals = Intervals(events["start"].to_numpy(), events["end"].to_numpy(), labels)
        event_scores = events["score"].to_numpy()
        scores = np.full((frame_count, 1 + len(classes or [ANY_CALL])), self._no_event_score, np.float32)
        start_frames, stop_frames = compute_frame_ranges(intervals, frame_seconds=frame_seconds)
        for start, stop, label, score in zip(start_frames, stop_frames, labels, event_scores, strict=True):
            event_frames = scores[start:stop, label + 1]
            np.maximum(event_frames, score, out=event_frames)
        keep_mask = event_scores >= (-math.inf if min_score is None else min_score)
        if classes:
            return scores, Calls(intervals[keep_mask], event_scores[keep_mask])
        merged = to_binary_calls(intervals[keep_mask])
        first_event_indices = np.searchsorted(intervals.start[keep_mask], merged.start)
        return scores, Calls(merged, event_scores[keep_mask][first_event_indices])

    def get_event_scores(
        self, file: str, tracks: Collection[str], classes: Sequence[str], stride: float
    ) -> Scores:
        """Return scores from `events.csv` for the scene and `tracks`: the maximum over each point's events.

        A blank score is 1. An event with no track applies to every track, unless it is off screen.
        """
        events = self._get_events(file)
        duration = self.get_duration(file)
        points = np.array(list_points_between(0, duration, stride))
        track_scores = {
            track: np.full((len(points), len(classes)), self._no_event_score, "f4")
            for track in (SCENE, *tracks)
        }
        for event in events[events["label"].isin(classes)].itertuples():
            covered = list_points_between(event.start, event.end, stride)
            rows = slice(min(covered.start, len(points) - 1), covered.stop)
            event_tracks = () if event.offscreen else event.track or tracks
            for track in [SCENE, *event_tracks]:
                if track in track_scores and event.start <= duration:
                    event_points = track_scores[track][rows, classes.index(event.label)]
                    np.maximum(event_points, event.score, out=event_points)
        return Scores(
            stride, list(classes), {track: (points, values) for track, values in track_scores.items()}
        )

    def _get_events(self, file: str) -> pd.DataFrame:
        return self._events.iloc[self._event_rows.get(self.rows[file]["file"], [])]

    @cached_property
    def _ground_truth_durations(self) -> dict[str, str]:
        if "duration" not in self.ground_truth.recordings:
            return {}
        return self.ground_truth.get_metadata("duration").to_dict()

    @cached_property
    def _reviewed_end_times(self) -> pd.Series:
        return get_reviewed_intervals(self.ground_truth).groupby("file")["end"].max()

    @cached_property
    def _annotated_end_times(self) -> pd.Series:
        boxes = self.ground_truth.boxes.rename(columns={"time": "end"}).fillna({"end": 0.0})
        return pd.concat([self.ground_truth.events, boxes]).groupby("file")["end"].max()


def _parse_duration(file: str, text: str) -> float:
    try:
        return _check_duration(file, parse_number(text, clock=True))
    except ValueError as error:
        raise InputError(f"The duration of {file} is {text!r}, {error}.") from None


def _check_duration(file: str, seconds: float) -> float:
    """Return `seconds`, or raise `InputError` if it is not a plausible duration."""
    if seconds < 0 or seconds > MAX_DURATION_SECONDS:
        raise InputError(
            f"The duration of {file} is {seconds:g} s; the limit is 100 days. Give times in seconds."
        )
    return seconds
