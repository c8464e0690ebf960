"""Detection of events that were annotated twice, in two files or by two annotators."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from chimpbench.errors import ValidationIssue
from chimpbench.formats.diagnostics import Diagnostics, SkippedRow
from chimpbench.formats.records import AnnotatedRecording, Event, EventOrigin

DUPLICATE_REASON = "the same as an annotation in another file"
# Annotators rarely agree on the time of a point event, so shorter events are extended to this for comparison.
MIN_DURATION_SECONDS = 0.5
# Formats round times differently, so adjacent events can overlap by this much.
ROUNDING_TOLERANCE_SECONDS = 0.002

_SUBJECT_ATTRIBUTES = ("individual", "track", "channel")


class _Entry(NamedTuple):
    event: Event
    origin: EventOrigin


def resolve_duplicates(
    recording: AnnotatedRecording,
    events_by_origin: Mapping[EventOrigin, Sequence[Event]],
    diagnostics: Diagnostics,
) -> None:
    """Remove exact copies of events from `recording`, and report two codings of one event as an issue.

    Args:
        recording: The recording, whose `events` are modified.
        events_by_origin: The same events, grouped by origin.
        diagnostics: Receives the skipped copies and the issue.
    """
    if len(events_by_origin) < 2:
        return
    entries_by_label: dict[str, list[_Entry]] = defaultdict(list)
    for origin, origin_events in events_by_origin.items():
        for event in origin_events:
            entries_by_label[event.label].append(_Entry(event, origin))
    copy_ids: set[int] = set()
    conflict = None
    for entries in entries_by_label.values():
        shared_ids = set()
        for original, copy in _find_copies(entries):
            copy_ids.add(id(copy.event))
            shared_ids |= {id(original.event), id(copy.event)}
            diagnostics.skipped.append(
                SkippedRow(copy.origin.file, recording.file, DUPLICATE_REASON, copy.event.label)
            )
        conflict = conflict or _find_conflict(
            [entry for entry in entries if id(entry.event) not in shared_ids]
        )
    recording.events = [event for event in recording.events if id(event) not in copy_ids]
    if conflict:
        diagnostics.issues.append(
            ValidationIssue(recording.file, "coded twice", _describe_conflict(*conflict))
        )


def _find_copies(entries: Sequence[_Entry]) -> Iterator[tuple[_Entry, _Entry]]:
    """Yield (original, copy). The original is the one that names its subject, if only one does."""
    originals: dict[tuple[float, float], list[_Entry]] = defaultdict(list)
    for entry in sorted(entries, key=lambda entry: not _has_subject(entry.event)):
        simultaneous = originals[round(entry.event.start, 3), round(entry.event.end, 3)]
        original = next((other for other in simultaneous if _can_be_same_event(other, entry)), None)
        if original:
            yield original, entry
        else:
            simultaneous.append(entry)


def _find_conflict(entries: Sequence[_Entry]) -> tuple[_Entry, _Entry] | None:
    """Return the first two entries that overlap in time and can be the same event."""
    # Only the last-ending event of each origin and subject can overlap a later one.
    active: dict[tuple[object, ...], tuple[float, _Entry]] = {}
    for entry in sorted(entries, key=lambda entry: entry.event.start):
        start, end, _, attributes = entry.event
        active = {key: item for key, item in active.items() if item[0] > start + ROUNDING_TOLERANCE_SECONDS}
        for _, other in active.values():
            if _can_be_same_event(other, entry):
                return other, entry
        key = entry.origin, *(attributes.get(name) for name in _SUBJECT_ATTRIBUTES)
        end = max(end, start + MIN_DURATION_SECONDS)
        if key not in active or end > active[key][0]:
            active[key] = end, entry
    return None


def _has_subject(event: Event) -> bool:
    return bool(event.attributes.get("individual") or event.attributes.get("track"))


def _can_be_same_event(entry_a: _Entry, entry_b: _Entry) -> bool:
    """Return whether the origins differ and the subjects are compatible. A blank subject matches any."""
    if entry_a.origin == entry_b.origin:
        return False
    attributes_a = entry_a.event.attributes
    attributes_b = entry_b.event.attributes
    if "observation" in attributes_a and "observation" in attributes_b:
        return False  # the BORIS reader compares observations itself
    for name in _SUBJECT_ATTRIBUTES:
        if attributes_a.get(name) and attributes_b.get(name) and attributes_a[name] != attributes_b[name]:
            return False
    return True


def _describe_conflict(first: _Entry, second: _Entry) -> str:
    if first.origin.annotator != second.origin.annotator:
        hint = f"Select one with annotator={first.origin.annotator or second.origin.annotator}."
    elif first.origin.file == second.origin.file:
        hint = "Select one with sheet=."
    else:
        hint = "Select one with annotations=, or name the individuals if they differ."
    return (
        f"{first.origin} has {first.event.label!r} at {first.event.start:g} s, and {second.origin} has it at "
        f"{second.event.start:g} s. Importing both would count it twice. {hint}"
    )
