"""What the page can ask for and do. Requests name a detection by its index in the prediction."""

import math
import secrets
from collections import OrderedDict
from datetime import UTC, datetime
from functools import lru_cache
from typing import Annotated, Any, Literal

import numpy as np
import pandas as pd
from pydantic import BaseModel, Field, StringConstraints

from chimpbench.errors import InputError, format_values
from chimpbench.study.decisions import (
    ACCEPTED,
    ADDED,
    CONFIRMING_VERDICTS,
    DECISION_COLUMN,
    DECISION_COLUMNS,
    REJECTED,
    RELABELLED,
    UNSURE,
    Decision,
    find_covering_events,
    match_decisions,
)
from chimpbench.study.detections import list_detection_classes, list_detections, select_track_boxes
from chimpbench.study.tables import Study
from chimpbench.study.timestamps import format_timestamps, parse_start_timestamps
from chimpbench.study.validation import find_near_duplicates
from chimpbench.verification.clips import POINT_MARGIN_SECONDS, Clip, ClipBuilder, Detection
from chimpbench.verification.ordering import QueueBuilder, QueueSettings, find_known_detections
from chimpbench.verification.store import ReviewState, ReviewStore, Row, to_json_row

RETAINED_CLIP_COUNT = 12
MAX_UNDO_COUNT = 10_000
PAGE_SIZE = 8

Name = Annotated[str, StringConstraints(strip_whitespace=True, max_length=200, pattern=r"^[^\x00-\x1f]*$")]
Seconds = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class ConflictError(InputError):
    """Another tab or process has changed what a request would replace."""


class QueueRequest(QueueSettings, frozen=True):
    """Up to `PAGE_SIZE` detections with this `status`, from `position` on."""

    status: Literal["undecided", "unsure", "all"] = "undecided"
    position: int = Field(default=0, ge=0)


class DecisionRequest(BaseModel, extra="forbid"):
    """A verdict on a detection, or an event to add in its clip.

    Attributes:
        start: The event's start in seconds, if the reviewer set it.
        label: The new label of a relabelled or an added event.
        is_on_track: Whether an added event is that of the detection's track.
        replaces: The id of the detection's decision as the page last saw it.
    """

    verdict: Literal["accepted", "rejected", "relabelled", "unsure", "added"]
    start: Seconds | None = None
    end: Seconds | None = None
    label: Name = ""
    is_on_track: bool = True
    sampled: bool = False
    replaces: str | None = None


class NameRequest(BaseModel, extra="forbid"):
    """A track's `individual`, and the one that the page last saw."""

    individual: Name
    replaces: str


class ReviewSession:
    """One reviewer's work on `prediction`. Several threads may use it.

    Args:
        prediction: The detections.
        store: Receives the decisions.
        clip_builder: Cuts the clips.
        reviewer: The name that is saved with each decision.
        sample_size: The detections of each class in the stratified order.
    """

    def __init__(
        self,
        prediction: Study,
        store: ReviewStore,
        clip_builder: ClipBuilder,
        reviewer: str,
        sample_size: int,
    ) -> None:
        self.prediction = prediction
        self.store = store
        self.reviewer = reviewer
        self.detections = list_detections(prediction)
        self.classes = list_detection_classes(prediction, self.detections)
        self.get_clip = lru_cache(RETAINED_CLIP_COUNT)(self._build_clip)
        self._clip_builder = clip_builder
        self._recordings = prediction.recordings.set_index("file", drop=False)
        # By the id of a decision made here: its detection's index, and the decision that it replaced.
        self._history: OrderedDict[str, tuple[int, Decision | None]] = OrderedDict()
        with store.read_state() as state:
            if similar_labels := find_near_duplicates({*self.classes, *state.study.classes}):
                raise InputError(
                    f"{prediction.root} and {store.root} have the labels {format_values(similar_labels[0])}, "
                    "which differ only by case or spacing. Use one spelling."
                )
            is_known = self._find_known_detections(state)
        self.known_count = int(is_known.sum())
        self.queues = QueueBuilder(prediction, self.detections, is_known, sample_size)

    def describe_session(self) -> dict[str, Any]:
        """Return the values that fill the page's controls."""
        with self.store.read_state() as state:
            labels = self._list_labels(state)
            individuals = self._list_individuals(state)
        return {
            "prediction": self.prediction.name,
            "out": str(self.store.root),
            "reviewer": self.reviewer,
            "classes": self.classes,
            "labels": labels,
            "individuals": individuals,
            "sites": sorted(set(self.queues.sites) - {""}),
            "has_dates": self.prediction.has_metadata("recorded_at"),
            "detection_count": len(self.detections),
            "known_count": self.known_count,
        }

    def list_items(self, request: QueueRequest) -> dict[str, Any]:
        """Return the queue's `total` size, the `counts` of its verdicts, and the requested `items`."""
        settings = QueueSettings(**request.model_dump(include=set(QueueSettings.model_fields)))
        queue = self.queues.build_queue(settings)
        with self.store.read_state() as state:
            all_decisions = state.list_decisions()
            decisions = match_decisions(self.detections, all_decisions)
            verdicts = decisions["verdict"].reindex(queue)
            is_selected = {"undecided": verdicts.isna(), "unsure": verdicts.eq(UNSURE)}.get(request.status)
            positions = np.arange(len(queue)) if is_selected is None else np.flatnonzero(is_selected)
            positions = positions[positions >= request.position][:PAGE_SIZE]
            added_events = all_decisions[all_decisions["verdict"].eq(ADDED)]
            items = [
                {"position": position, **self._describe_item(int(queue[position]), decisions, added_events)}
                for position in positions.tolist()
            ]
        return {
            "total": len(queue),
            "counts": verdicts.value_counts().to_dict(),
            "sampled": settings.is_calibration_sample,
            "items": items,
        }

    def describe_track(self, index: int) -> dict[str, str]:
        """Return the `individual` of a detection's track, and the `suggestion` of the model that named it."""
        detection = self._get_detection(index)
        tracks = self.prediction.tracks
        rows = tracks[tracks["file"].eq(detection.file) & tracks["track"].eq(detection.track)]
        row = (rows.to_dict("records") or [{}])[0]
        individual = row.get("individual", "")
        boxes = self._select_boxes(detection)
        with self.store.read_state() as state:
            if len(boxes) and (track := state.find_track(detection.file, boxes)):
                names = state.select_rows("tracks", detection.file).set_index("track")["individual"]
                individual = names.get(track, "")
        return {
            "individual": individual,
            "suggestion": row.get("predicted_individual", ""),
            "suggestion_score": row.get("predicted_individual_score", ""),
        }

    def save_decision(self, index: int, request: DecisionRequest) -> Row:
        """Save a verdict or an added event, and return its row. Raises ConflictError and InputError."""
        detection = self._get_detection(index)
        clip_start, clip_end = self._clip_builder.find_clip_interval(detection)
        question_start, question_end = self._clip_builder.get_question_interval(detection)
        start = question_start if request.start is None else request.start
        end = question_end if request.end is None else request.end
        requested_times = [time for time in (request.start, request.end) if time is not None]
        if start > end or not all(clip_start - 1e-3 <= time <= clip_end + 1e-3 for time in requested_times):
            raise InputError(f"An event must lie within the clip, from {clip_start:g} to {clip_end:g} s.")
        with self.store.update_state() as state:
            verdict: str = request.verdict
            label = _find_spelling(request.label, self._list_labels(state))
            if verdict in (RELABELLED, ADDED) and not label:
                raise InputError("The event needs a label.")
            if verdict == RELABELLED and label == detection.label:
                verdict = ACCEPTED
            previous = None
            if verdict == ADDED:
                track = detection.track if request.is_on_track else ""
                detection = Detection(detection.file, start, end, label, track, math.nan)
            else:
                previous = self._remove_current_decision(state, index, request.replaces)
            has_new_bounds = verdict in (ACCEPTED, RELABELLED)
            decision = Decision(
                *detection,
                verdict=verdict,
                new_start=start if has_new_bounds and start != question_start else math.nan,
                new_end=end if has_new_bounds and end != question_end else math.nan,
                new_label=label if verdict == RELABELLED else "",
                sampled=request.sampled or bool(previous and previous.sampled),
                reviewer=self.reviewer,
                decided_at=datetime.now(UTC).isoformat(timespec="seconds"),
                decision=f"d{secrets.token_hex(6)}",  # the letter keeps it text in a spreadsheet
            )
            self._add_decision(state, index, decision)
            self._history[decision.decision] = (index, previous)
            if len(self._history) > MAX_UNDO_COUNT:
                self._history.popitem(last=False)
        return to_json_row(vars(decision))

    def undo_decision(self, decision_id: str) -> None:
        """Delete a decision, and restore any that it replaced. Raises ConflictError."""
        with self.store.update_state() as state:
            if not state.decisions[DECISION_COLUMN].eq(decision_id).any():
                raise ConflictError("That decision was changed in another tab, so it was not undone.")
            state.remove_decision(decision_id)
            index, previous = self._history.get(decision_id, (0, None))
            if previous:
                self._add_decision(state, index, previous)

    def set_individual(self, index: int, request: NameRequest) -> dict[str, str]:
        """Set the individual of a detection's track, and return `describe_track`. Raises ConflictError."""
        detection = self._get_detection(index)
        boxes = self._select_boxes(detection)
        if boxes.empty:
            raise InputError("This detection has no track to name.")
        with self.store.update_state() as state:
            if (individual := self.describe_track(index)["individual"]) != request.replaces:
                raise ConflictError(f"This track was named {individual!r} in another tab.")
            individual = _find_spelling(request.individual, self._list_individuals(state))
            state.set_individual(
                detection.file, state.add_track(detection.file, boxes), individual, self.reviewer
            )
        return self.describe_track(index)

    def count_decisions(self) -> dict[str, int]:
        """Return the number of decisions on this prediction, by verdict."""
        with self.store.read_state() as state:
            decisions = match_decisions(self.detections, state.list_decisions())
        return {str(verdict): int(count) for verdict, count in decisions["verdict"].value_counts().items()}

    def _get_detection(self, index: int) -> Detection:
        if index >= len(self.detections):
            raise InputError(f"There is no detection {index}.")
        return Detection(*(self.detections.at[index, name] for name in Detection._fields))

    def _build_clip(self, index: int) -> Clip:
        return self._clip_builder.build_clip(self._get_detection(index))

    def _select_boxes(self, detection: Detection) -> pd.DataFrame:
        """Return the timed boxes of a detection's track. It is empty if there is none."""
        if not detection.track:
            return pd.DataFrame()
        boxes = select_track_boxes(self._clip_builder.get_boxed_study(), detection.file, detection.track)
        return boxes.dropna(subset="time")

    def _list_labels(self, state: ReviewState) -> list[str]:
        return list(dict.fromkeys([*self.classes, *state.study.events["label"]]))

    def _list_individuals(self, state: ReviewState) -> list[str]:
        return sorted({*self.prediction.tracks["individual"], *state.study.tracks["individual"]} - {""})

    def _find_known_detections(self, state: ReviewState) -> np.ndarray:
        """Return which detections were reviewed other than by a decision on this prediction."""
        study = state.study
        assert study.reviewed is not None
        decisions = match_decisions(self.detections, state.list_decisions())
        is_from_prediction = study.reviewed.reindex(columns=[DECISION_COLUMN])[DECISION_COLUMN].isin(
            decisions[DECISION_COLUMN]
        )
        study = study.replace_tables(reviewed=study.reviewed[~is_from_prediction]).rename_files(
            state.prediction_files
        )
        is_known = find_known_detections(self.detections, study)
        is_known[decisions.index] = False
        return is_known

    def _describe_item(self, index: int, decisions: pd.DataFrame, added_events: pd.DataFrame) -> Row:
        detection = self._get_detection(index)
        start, end = self._clip_builder.get_question_interval(detection)
        recording = self._recordings.loc[[detection.file]]
        timestamps = parse_start_timestamps(recording)
        file_events = added_events[added_events["file"].eq(detection.file)]
        current_decisions = decisions[decisions.index == index].to_dict("records")
        return to_json_row(detection._asdict()) | {
            "index": index,
            "question": [start, end],
            "site": self.queues.sites[detection.file],
            "start_at": format_timestamps(timestamps[detection.file], [start])[0] if timestamps else "",
            "decision": to_json_row(current_decisions[0]) if current_decisions else None,
            "added": list(map(to_json_row, file_events.to_dict("records"))),
        }

    def _remove_current_decision(
        self, state: ReviewState, index: int, expected_id: str | None
    ) -> Decision | None:
        """Remove and return a detection's decision. Raises ConflictError unless its id is `expected_id`."""
        rows = match_decisions(self.detections.loc[[index]], state.list_decisions())
        current = Decision(*rows[DECISION_COLUMNS].iloc[0].tolist()) if len(rows) else None
        if current and current.decision != expected_id:
            raise ConflictError(
                f"{current.reviewer} has marked this detection {current.verdict} in another tab."
            )
        if current:
            state.remove_decision(current.decision)
        return current

    def _add_decision(self, state: ReviewState, index: int, decision: Decision) -> None:
        """Add `decision` with its event, and with the time that it makes known for each label."""
        if decision.verdict == UNSURE:
            state.add_decision(decision, [], [])
            return
        detection = self._get_detection(index)
        clip_interval = self._clip_builder.find_clip_interval(detection)
        start, end = self._clip_builder.get_question_interval(detection)
        if decision.verdict == ADDED:
            start, end = decision.start, decision.end
        track = decision.track
        if track and len(boxes := self._select_boxes(detection)):
            track = state.add_track(decision.file, boxes)

        def make_reviewed_row(label: str, start: float, end: float) -> Row:
            margin = POINT_MARGIN_SECONDS if start == end else 0.0
            start, end = np.clip([start - margin, end + margin], *clip_interval).round(6).tolist()
            return {"start": start, "end": end, "label": label, "track": track}

        events = []
        reviewed = (
            [make_reviewed_row(decision.label, start, end)]
            if decision.verdict in (REJECTED, RELABELLED)
            else []
        )
        if decision.verdict in CONFIRMING_VERDICTS:
            label = decision.new_label or decision.label
            event_start = start if math.isnan(decision.new_start) else decision.new_start
            event_end = end if math.isnan(decision.new_end) else decision.new_end
            existing_events = state.select_rows("events", decision.file)
            existing_events = existing_events[
                existing_events["label"].eq(label) & existing_events["track"].eq(track)
            ]
            if find_covering_events(existing_events, event_start, event_end).empty:  # or it would count twice
                events.append({"start": event_start, "end": event_end, "label": label, "track": track})
                reviewed.append(make_reviewed_row(label, min(start, event_start), max(end, event_end)))
        state.add_decision(decision, events, reviewed)


def _find_spelling(name: str, known_names: list[str]) -> str:
    """Return the one of `known_names` that differs from `name` only in case or spacing, or else `name`."""
    return next(
        (known for known in known_names if known == name or find_near_duplicates([known, name])), name
    )
