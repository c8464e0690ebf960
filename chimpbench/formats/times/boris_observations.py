"""BORIS observations: selection, reviewed intervals, and detection of double coding."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from urllib.parse import quote, unquote

from chimpbench.errors import InputError, ValidationIssue, format_values
from chimpbench.formats.columns import to_metadata_name
from chimpbench.formats.export_context import format_seconds
from chimpbench.formats.export_manifest import limit_review
from chimpbench.formats.file_sequence import FileSequence
from chimpbench.formats.import_state import ImportState
from chimpbench.formats.records import AnnotatedRecording, Event, ReviewLimit
from chimpbench.formats.source import Source
from chimpbench.formats.times.boris_states import NO_MEDIA_REASON, BorisEventRow
from chimpbench.formats.unread_files import exclude_from_negatives, get_excluded_recordings
from chimpbench.study.labels import SOURCES

# The independent variable in which an exported project stores its reviewed intervals.
REVIEW_VARIABLE = "chimpbench_reviewed"
NOT_REVIEWED = "no"
# Two coders time one event differently, so a shorter event is padded to this duration before comparing.
MIN_COMPARED_SECONDS = 2.0
# Consecutive observations may overlap by about a frame.
OVERLAP_TOLERANCE_SECONDS = 0.1

_REVIEW_ENTRY = re.compile(rf"({'|'.join(SOURCES)})(?: (-?[\d.]+)-([\d.]+|end))?(?: (\S+))?")


@dataclass
class Observation:
    """One observation's metadata.

    Attributes:
        interval: The start and end of the observation, in seconds of the media.
        is_coded: Whether it has any row, including rows that are not imported.
    """

    name: str
    variables: Mapping[str, str]
    is_coded: bool
    interval: tuple[float, float] = (0.0, math.inf)


@dataclass
class _SubjectCoding:
    """The events of one subject in one observation and recording. Times are in seconds."""

    observation: str
    path: Path
    start: float
    end: float
    interval: tuple[float, float]
    labels: set[str]
    events: Sequence[Event]

    @cached_property
    def identities(self) -> set[tuple[float, float, str]]:
        return {(round(event.start, 6), round(event.end, 6), event.label) for event in self.events}


@dataclass
class _ImportedObservations:
    """The observations of all BORIS files in one import."""

    names: dict[str, None] = field(default_factory=dict)
    codings: dict[tuple[AnnotatedRecording, str], list[_SubjectCoding]] = field(
        default_factory=lambda: defaultdict(list)
    )


def select_observation(source: Source, name: str, files: Iterable[str], labels: Iterable[str]) -> bool:
    """Return whether `observations=` selects `name`. If not, count each of `labels` as a skipped row."""
    _get_state(source.import_state).names[name] = None
    patterns = source.options.observations
    if not patterns or any(_is_match(name, pattern) for pattern in patterns):
        return True
    for label in labels:
        source.skip_annotation("its observation is not among observations=", label)
    exclude_from_negatives(source, *files)
    return False


def validate_selection(import_state: ImportState) -> None:
    """Raise InputError if `observations=` or `time_offset=` had no effect."""
    options = import_state.options
    names = _get_state(import_state).names
    if "boris" not in import_state.formats and (options.observations or options.time_offset is not None):
        raise InputError(
            f"observations= and time_offset= apply to BORIS files: {options.annotations} has none."
        )
    for pattern in options.observations:
        if not any(_is_match(name, pattern) for name in names):
            raise InputError(f"observations={pattern} matches none of {format_values(names)}.")


def record_review(source: Source, observation: Observation, file_sequence: FileSequence) -> None:
    """Record the observation's reviewed interval, and its variables as metadata of its recordings."""
    variables = dict(observation.variables)
    stored_review = variables.pop(REVIEW_VARIABLE, "")
    for recording in file_sequence.parts:
        source.add_metadata(recording, {to_metadata_name(name): value for name, value in variables.items()})
    get_excluded_recordings(source.import_state).update(
        file_sequence.parts
    )  # some may be outside the interval
    if stored_review:
        limits = parse_review_limits(stored_review)
        limit_review(source, file_sequence.parts[0], limits, f"the variable {REVIEW_VARIABLE} lists")
    # Observations are often created in a batch, before they are coded.
    is_assumed_complete = source.options.reviewed == "all" or source.options.proposals
    if observation.is_coded or stored_review or is_assumed_complete:
        file_sequence.mark_reviewed(*observation.interval)
    else:
        source.add_warning(
            "the observation has no events, so it is unreviewed. If it is a true negative, give reviewed=all"
        )


def report_other_players(source: Source, files: Sequence[str]) -> None:
    """Leave unreviewed the `files` of the players after the first."""
    if files:
        source.add_warning(
            "events are imported for the first player only, so the other players' files are unreviewed"
        )
        exclude_from_negatives(source, *files)


def add_events(
    source: Source,
    observation: Observation,
    file_sequence: FileSequence | None,
    intervals: Iterable[tuple[BorisEventRow, float]],
    start_recordings: Mapping[int | str, AnnotatedRecording] | None = None,
) -> None:
    """Add an observation's events, and check that no other observation has coded them.

    Args:
        source: The BORIS file.
        observation: The observation.
        file_sequence: Its recordings, or None if it has no media.
        intervals: Each event's first row and its end time in seconds.
        start_recordings: By line, the recording in which the event starts, if the file order was inferred.
    """
    for event_row, end in intervals:
        source.location = event_row.location
        if file_sequence:
            start_recording = (start_recordings or {}).get(event_row.location)
            file_sequence.add_event(
                event_row.time, end, event_row.label, event_row.attributes, start_recording
            )
        else:
            source.skip_annotation(NO_MEDIA_REASON, event_row.label)
    if file_sequence:
        _check_double_coding(source, observation, file_sequence)


def _check_double_coding(source: Source, observation: Observation, file_sequence: FileSequence) -> None:
    """Report a previous observation that codes the same subject, time and behaviour."""
    events_by_subject = defaultdict(list)
    label_mapping = source.options.rename_labels
    accepted_labels = set(filter(source.accepts_label, {event.label for _, event in file_sequence.events}))
    for recording, event in file_sequence.events:
        if event.label in accepted_labels and not recording.missing:
            subject = event.attributes.get("individual") or event.attributes.get("track", "")
            renamed_event = (
                event._replace(label=label_mapping[event.label]) if event.label in label_mapping else event
            )
            events_by_subject[recording, subject.casefold()].append(renamed_event)
    for (recording, subject), subject_events in events_by_subject.items():
        coding = _summarise_coding(source, observation, subject_events)
        codings = _get_state(source.import_state).codings[recording, subject]
        conflict = next((previous for previous in codings if _is_double_coded(previous, coding)), None)
        if conflict:
            individual = subject_events[0].attributes.get("individual") or subject
            message = _describe_conflict(conflict, coding, recording, individual)
            source.diagnostics.issues.append(
                ValidationIssue(str(source.path), "double-coded recording", message)
            )
        codings.append(coding)


def format_review_limits(limits: Sequence[ReviewLimit]) -> str:
    """Return the value of `REVIEW_VARIABLE`, such as `full` or `model 0.0-20.0; model 40.0-end hoot`."""
    entries = []
    for start, end, label, source in limits:
        tokens = [source]
        if label or (start, end) != (0, math.inf):
            tokens.append(f"{format_seconds(start)}-{'end' if end == math.inf else format_seconds(end)}")
        if label:
            tokens.append(quote(label, safe=""))
        entries.append(" ".join(tokens))
    return "; ".join(entries) or NOT_REVIEWED


def parse_review_limits(text: str) -> list[ReviewLimit]:
    """Parse the output of `format_review_limits`. Raise ValueError if `text` is malformed."""
    if text == NOT_REVIEWED:
        return []
    limits = []
    for entry in text.split(";"):
        if not (match := _REVIEW_ENTRY.fullmatch(entry.strip())):
            raise ValueError(
                f"{REVIEW_VARIABLE} is {entry[:40]!r}, not {NOT_REVIEWED!r}, 'full' or like 'full 40-80'"
            )
        source, start, end, label = match.groups(default="")
        end_seconds = math.inf if end in ("", "end") else float(end)
        limits.append(ReviewLimit(float(start or 0), end_seconds, unquote(label), source))
    return limits


def _get_state(import_state: ImportState) -> _ImportedObservations:
    return import_state.reader_state.setdefault("boris", _ImportedObservations())


def _is_match(name: str, pattern: str) -> bool:
    return name == pattern or fnmatchcase(name, pattern)


def _summarise_coding(source: Source, observation: Observation, events: Sequence[Event]) -> _SubjectCoding:
    midpoints = [(event.start + event.end) / 2 for event in events]
    start = min(min(event.start for event in events), min(midpoints) - MIN_COMPARED_SECONDS / 2)
    end = max(max(event.end for event in events), max(midpoints) + MIN_COMPARED_SECONDS / 2)
    return _SubjectCoding(
        observation.name,
        source.path,
        start,
        end,
        observation.interval,
        {event.label for event in events},
        events,
    )


def _is_double_coded(first: _SubjectCoding, second: _SubjectCoding) -> bool:
    """Return whether two codings of one subject overlap in time and share a label."""
    if first.interval[1] <= second.interval[0] or second.interval[1] <= first.interval[0]:
        return False
    if min(first.end, second.end) - max(first.start, second.start) <= OVERLAP_TOLERANCE_SECONDS:
        return False
    # A project and its export contain the same events, which are imported once.
    is_copy = first.identities <= second.identities or second.identities <= first.identities
    if is_copy and first.observation == second.observation and first.path != second.path:
        return False
    return not first.labels.isdisjoint(second.labels)


def _describe_conflict(
    first: _SubjectCoding, second: _SubjectCoding, recording: AnnotatedRecording, individual: str
) -> str:
    other_file = "" if first.path == second.path else f" (in {first.path})"
    if first.observation == second.observation:
        hint = "Select one with annotations=FILE, or sheet= in a workbook"
    else:
        hint = f'Select one with "observations=[{second.observation}]", where * matches any text'
    shared_labels = format_values(sorted(first.labels & second.labels))
    return (
        f"the observations {first.observation!r}{other_file} and {second.observation!r} both code "
        f"{shared_labels} for {individual or 'no focal subject'} at the same time in {recording.file}, "
        f"so events would be counted twice. {hint}."
    )
