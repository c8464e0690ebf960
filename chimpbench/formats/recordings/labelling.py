"""Conversion of a recording's labels to events that span it."""

from collections.abc import Iterable
from pathlib import Path

from chimpbench.errors import InputError
from chimpbench.formats.import_state import ImportState
from chimpbench.formats.records import AnnotatedRecording, Attributes, Event, UnknownInterval
from chimpbench.formats.source import Source


def get_split_name(name: str) -> str:
    """Return `train`, `val` or `test` for a directory or file stem such as `Validation`, or else ""."""
    from chimpbench.study.splits import SPLIT_NAME_ALIASES  # it loads SciPy, which other formats do not need

    return SPLIT_NAME_ALIASES.get(name.casefold(), "")


def add_recording_label(
    source: Source, recording: AnnotatedRecording, label: str, attributes: Attributes
) -> None:
    """Add `label` as an event from 0 to the duration of `recording`, unless `source` has added it already."""
    resolved_label = source.options.resolve_label(label)
    if {label, resolved_label} & set(source.options.unknown_labels):
        source.import_state.labels[label] += 1
        source.skip_annotation("its label is in unknown_labels, so its recording is unreviewed", label)
        source.mark_unknown(recording, UnknownInterval())
        return
    end = 0.0
    if resolved_label is not None:
        end = _get_duration(source, recording)
        identity = Event(0.0, end, resolved_label, attributes).identity[2:]
        previous_rows = source.import_state.rows_by_path[recording][source.path]
        if any(isinstance(row, Event) and row.identity[2:] == identity for row in previous_rows):
            source.import_state.labels[label] += 1
            source.skip_annotation("its recording has this label already", label)
            return
    source.event(recording, 0.0, end, label, attributes)


def mark_recording_reviewed(
    source: Source, recording: AnnotatedRecording, labels: Iterable[str] | None
) -> None:
    """Mark `recording` as reviewed for `labels`, given after renaming, or for every label if that is None."""
    source.review(recording)
    reviewed_labels = source.import_state.reviewed_labels_by_recording
    previous_labels = reviewed_labels.get(recording, set())
    if labels is None or previous_labels is None:
        reviewed_labels[recording] = None
    else:
        reviewed_labels[recording] = previous_labels.union(labels)


def mark_unreviewed_labels(import_state: ImportState) -> None:
    """Apply the `labels` of `mark_recording_reviewed`, once every label of the import is known."""
    all_labels = {
        event.label for recording in import_state.annotated_recordings for event in recording.events
    }
    for recording, reviewed_labels in import_state.reviewed_labels_by_recording.items():
        if reviewed_labels is None:
            continue
        unreviewed_labels = all_labels - reviewed_labels - {event.label for event in recording.events}
        recording.unknown_intervals.update(map(UnknownInterval, unreviewed_labels))


def _get_duration(source: Source, recording: AnnotatedRecording) -> float:
    """Return the duration in seconds; 0 for an image, and for media reported as missing or unreadable."""
    properties = recording.media_properties
    if properties.is_still or recording.missing:
        return 0.0
    if properties.duration is None and properties.path is None:
        raise InputError(
            f"{source}: the label of {Path(recording.file).name!r} lasts as long as that file, which was not "
            "found. Give its directory as media=, or the length of every recording in seconds as duration=."
        )
    return properties.duration or 0.0
